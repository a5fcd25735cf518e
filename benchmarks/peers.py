"""The usual ways to make these archives, for comparison: micromamba and uv, then conda-pack or `zip -r`.

Needs `micromamba` and `zip` on PATH, and conda-pack from the `benchmarks` dependency group.
"""

from __future__ import annotations

import hashlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from airflow_pyspark_hetero.cache import cache_folder
from airflow_pyspark_hetero.envs.build.request import CONDA_PLATFORMS, DEFAULT_GLIBC

PYTHON = "3.11"
# These have no wheels for Python 3.11, so each is compiled for each CPU.
COMPILED = ("crcmod==1.7", "jieba_fast==0.53", "thriftpy2==0.4.16")
SUFFIXES = {"conda-pack": ".tar.gz", "zip": ".zip"}


def peer_archive(packages: Sequence[str], architecture: str, packer: str = "conda-pack") -> Path:
    """The archive that `packer` ("conda-pack" or "zip") makes. Made once, then taken from the cache."""
    archive = cached_path(packages, architecture, packer)
    if not archive.exists():
        with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
            prefix = Path(folder, "environment")
            install(packages, architecture, prefix)
            pack(prefix, packer, archive)
    return archive


def cached_path(packages: Sequence[str], architecture: str, packer: str) -> Path:
    key = hashlib.sha256(repr([PYTHON, DEFAULT_GLIBC, sorted(packages)]).encode()).hexdigest()[:12]
    return cache_folder("benchmarks") / f"{key}-{architecture}{SUFFIXES[packer]}"


def install(packages: Sequence[str], architecture: str, prefix: Path, *, bytecode: bool = True) -> None:
    host_python = _host_python()
    _create(prefix, "--platform", CONDA_PLATFORMS[architecture], f"python={PYTHON}")
    if packages:
        platform = f"{architecture}-manylinux_{DEFAULT_GLIBC.replace('.', '_')}"
        command = [find_uv_bin(), "pip", "install", "--python", host_python, "--prefix", prefix]
        command += ["--python-platform", platform]
        if set(packages) & set(COMPILED):
            # uv's usual cache would hold the wheels from the time before.
            command = ["env", *_install_compilers(architecture, prefix), *command, "--no-cache"]
        else:
            command += ["--only-binary", ":all:"]
        command += ["--link-mode", "copy"]  # with hard links, conda-pack writes a file that tar rejects
        _run(*command, *["--compile-bytecode"] * bytecode, "--", *packages)


def pack(prefix: Path, packer: str, archive: Path) -> None:
    with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
        aside = Path(folder, archive.name)
        if packer == "zip":
            _run("zip", "-qr", aside, ".", cwd=prefix)
        else:
            program = Path(sys.executable).with_name("conda-pack")
            _run(program, "-q", "-p", prefix, "-o", aside, "--n-threads", "-1", "--ignore-missing-files")
        aside.replace(archive)


def _install_compilers(architecture: str, prefix: Path) -> list[str]:
    """conda-forge's, as the builder uses. Gives the variables with which setuptools cross-compiles."""
    tools, platform = prefix.with_name(f"{prefix.name}-compilers"), CONDA_PLATFORMS[architecture]
    _create(tools, f"gxx_impl_{platform}>=13,<15", f"sysroot_{platform}={DEFAULT_GLIBC}")
    gcc, gxx = (f"{tools}/bin/{architecture}-conda-linux-gnu-{name}" for name in ("gcc", "g++"))
    return [
        *(f"CC={gcc}", f"CXX={gxx}", f"LDSHARED={gcc} -shared", f"LDCXXSHARED={gxx} -shared"),
        f"CFLAGS=-O2 -g0 -Wno-error=incompatible-pointer-types -I{prefix}/include/python{PYTHON}",
        f"SETUPTOOLS_EXT_SUFFIX=.cpython-{PYTHON.replace('.', '')}-{architecture}-linux-gnu.so",
        f"_PYTHON_HOST_PLATFORM=linux-{architecture}",
    ]


def _host_python() -> Path:
    """uv compiles with an interpreter that can run here."""
    prefix = cache_folder("benchmarks") / f"python-{PYTHON}"
    if not (prefix / "ready").exists():
        shutil.rmtree(prefix, ignore_errors=True)
        _create(prefix, f"python={PYTHON}")
        (prefix / "ready").touch()
    return prefix / "bin/python3"


def _create(prefix: Path, *arguments: str) -> None:
    command = ["micromamba", "create", "-qy", "--root-prefix", cache_folder("benchmarks") / "micromamba"]
    command += ["-p", prefix, "--override-channels", "-c", "conda-forge", *arguments]
    _run("env", f"CONDA_OVERRIDE_GLIBC={DEFAULT_GLIBC}", *command)


def _run(*command: str | Path, cwd: Path | None = None) -> None:
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
