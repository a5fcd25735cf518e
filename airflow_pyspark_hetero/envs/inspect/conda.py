"""What an environment's records say: its packages, and what activating it would set."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from airflow_pyspark_hetero.envs.inspect.tree import Tree

MANIFEST = "pyspark-hetero.json"
_CONDA_RECORD = re.compile(r"(.+)-([^-]+)-[^-]+\.json")
_PYTHON_RECORD = re.compile(r"(.+?)-(\d[^-]*)(-.*)?\.(dist|egg)-info")
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_UNSET = "***unset***"  # what `conda env config vars unset` leaves behind
_ABSOLUTE_PATH = re.compile(r"/[\w./+@-]+")
_PLACEHOLDER = re.compile(r"_placehold_p\w*|^/opt/anaconda1anaconda2anaconda3")
_SHEBANG_PREFIX = re.compile(r"""(?:#! ?|#!/bin/sh\n'''exec' ["']?)(/.{1,1024}?)/bin/python""")
_SYSTEM_PREFIXES = {"", "/usr", "/usr/local"}


def packages(tree: Tree, root: str, python_folder: str | None, architecture: str | None) -> dict[str, str]:
    """What pip installed comes last, since it may have replaced what conda did."""
    found = _versions(_CONDA_RECORD, tree.names(f"{root}/conda-meta"))
    found += _strings(tree.text(MANIFEST), "environments", architecture or "", "packages").items()
    if python_folder:
        found += _versions(_PYTHON_RECORD, tree.names(f"{root}/{python_folder}/site-packages"))
    return dict(sorted({re.sub(r"(?<=.)[-_.]+", "-", name).lower(): v for name, v in found}.items()))


def activation_scripts(tree: Tree, root: str) -> tuple[str, ...]:
    paths = (f"etc/conda/activate.d/{name}" for name in tree.names(f"{root}/etc/conda/activate.d"))
    return tuple(path for path in paths if path.endswith(".sh") and tree.file(f"{root}/{path}"))


def variables(tree: Tree, root: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in tree.names(f"{root}/etc/conda/env_vars.d"):
        found |= _strings(tree.text(f"{root}/etc/conda/env_vars.d/{name}"))
    found |= _strings(tree.text(f"{root}/conda-meta/state"), "env_vars")
    return {
        name: value
        for name, value in found.items()
        if _VARIABLE_NAME.fullmatch(name) and value != _UNSET and "\0" not in value
    }


def build_prefixes(tree: Tree, root: str, texts: Iterable[str]) -> tuple[str, ...]:
    """The environment's former locations that these texts mention, longest first."""
    text = "\n".join(texts)
    paths = set(_ABSOLUTE_PATH.findall(text))
    if not paths:
        return ()
    found = {path[: placeholder.end()] for path in paths if (placeholder := _PLACEHOLDER.search(path))}
    for prefix in {prefix.rstrip("/") for prefix in _recorded_prefixes(tree, root)} - _SYSTEM_PREFIXES:
        if re.search(rf"(?:(?<![\w.])|(?<=-[IL])){re.escape(prefix)}(?![\w.+@-])", text):
            found.add(prefix)
    return tuple(sorted(found, key=lambda prefix: (-len(prefix), prefix)))


def _recorded_prefixes(tree: Tree, root: str) -> Iterator[str]:
    for name in tree.names(f"{root}/lib/pkgconfig"):
        if name.startswith("python-"):
            yield from re.findall(r"^prefix=(/[^\r\n]*)", tree.text(f"{root}/lib/pkgconfig/{name}"), re.M)
    for name in ("pip", "pydoc3"):
        if shebang := _SHEBANG_PREFIX.match(tree.text(f"{root}/bin/{name}")):
            yield shebang[1]
    # conda-pack rewrites all of the above, but not the user's own variables.
    for line in tree.text(f"{root}/conda-meta/history").splitlines():
        if line.startswith("# cmd:") and "--clone" not in line:
            yield from re.findall(r" (?:-p|--prefix)[ =](/\S+)", line)


def _versions(record: re.Pattern[str], names: list[str]) -> list[tuple[str, str]]:
    return [(match[1], match[2]) for match in map(record.fullmatch, names) if match]


def _strings(text: str, *keys: str) -> dict[str, str]:
    """The plain values of one object in a JSON text. A broken record does not stop Python from running."""
    try:
        value: Any = json.loads(text)
        for key in keys:
            value = value[key]
        return {name: str(item) for name, item in value.items() if isinstance(item, str | int | float)}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return {}
