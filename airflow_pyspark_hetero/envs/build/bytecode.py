"""Bytecode that holds wherever it is unpacked, compiled once for all architectures."""

from __future__ import annotations

import marshal
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from airflow_pyspark_hetero.envs.build.listing import Listing
from airflow_pyspark_hetero.errors import BuildError

_MARSHAL_VERSION = 2  # one that every Python reads alike
# Run by the target's Python. It imports only what is built in, since whatever a process has
# loaded before can change the bytes that marshal writes. Flag 1 is "hash-based, unchecked".
_COMPILER = f"""
import _imp, gc, marshal, sys
from _frozen_importlib_external import MAGIC_NUMBER
gc.disable()
compiled = {{}}
for key, (name, source) in marshal.loads(sys.stdin.buffer.read()).items():
    try:
        code = marshal.dumps(compile(source, name, "exec", dont_inherit=True))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        continue
    digest = _imp.source_hash(int.from_bytes(MAGIC_NUMBER, "little"), source)
    compiled[key] = MAGIC_NUMBER + (1).to_bytes(4, "little") + digest + code
sys.stdout.buffer.write(marshal.dumps(compiled, {_MARSHAL_VERSION}))
"""


def add_bytecode(listing: Listing, python_minor: str) -> None:
    tag = f"cpython-{python_minor.replace('.', '')}"
    for path, entry in list(listing.items()):
        folder, _, name = path.rpartition("/")
        is_module = name.endswith(".py") and path.startswith(f"lib/python{python_minor}/")
        # Test modules import fine from source. Compiling pandas' and SciPy's makes a build a third longer.
        is_test = "/tests/" in path and name.startswith(("test_", "conftest."))
        if is_module and not entry.link and not is_test:
            listing[f"{folder}/__pycache__/{name[:-3]}.{tag}.pyc"] = replace(
                entry, bytecode_of=path, digest=f"{entry.digest} compiled as {path}", executable=False
            )


def compile_sources(python: Path, sources: Mapping[str, tuple[str, bytes]]) -> dict[str, bytes]:
    """Each key's .pyc, from its file name and source. Those that fail, like templates, are left out."""
    if not sources:
        return {}
    result = subprocess.run(
        [python, "-S", "-B", "-c", _COMPILER],
        input=marshal.dumps(dict(sources), _MARSHAL_VERSION),
        capture_output=True,
        cwd=python.parent,
        env={"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"},
    )
    if result.returncode:
        raise BuildError(
            f"{python} ended with status {result.returncode} while compiling: "
            f"{result.stderr.decode(errors='replace')[-500:]}\n"
            "It needs a machine with glibc, and a cache folder from which programs may run."
        )
    return dict(marshal.loads(result.stdout))
