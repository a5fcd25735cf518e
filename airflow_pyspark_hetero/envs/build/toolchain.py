"""The programs and variables under which a package's own build gives code for the target."""

from __future__ import annotations

import json
import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.envs.build import compiler
from airflow_pyspark_hetero.envs.build.relocation import PLACEHOLDER_PREFIX

ERRORS = "compiler-errors"
"""A file in the tools' folder. It exists once a compiler has failed, or was called where there is none."""

_COMPILERS = {"cc": "gcc", "gcc": "gcc", "c++": "g++", "g++": "g++"}
_ABSENT = ("gfortran", "cargo", "rustc", "clang", "clang++")
_BINARY_TOOLS = ("ar", "as", "ld", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip")
# As on x86_64, so that both CPUs compute the same: char is signed, and a * b + c is rounded twice.
_DEFAULT_FLAGS = ("-O2", "-fsigned-char", "-ffp-contract=off", "-pthread")
# Much published C predates these, which newer compilers made errors.
_C_FLAGS = ("-std=gnu17", "-Wno-error=incompatible-pointer-types", "-Wno-error=int-conversion")
_SITE_CUSTOMIZE = """import os, sysconfig
variables = sysconfig.get_config_vars()
for name in {{"EXT_SUFFIX", "SO", "SOABI", "MULTIARCH"}} & set(variables):
    variables[name] = variables[name].replace({host!r}, {target!r})
uname = os.uname_result((*os.uname()[:4], {target!r}))
os.uname = lambda: uname
"""
_MESON_CROSS_FILE = """[binaries]
c = 'cc'
cpp = 'c++'
ar = 'ar'
strip = 'strip'
pkg-config = 'pkg-config'
[properties]
needs_exe_wrapper = true
[host_machine]
system = 'linux'
cpu_family = '{target}'
cpu = '{target}'
endian = 'little'
"""


@dataclass(frozen=True)
class Toolchain:
    architecture: str
    compilers: Path
    """Where conda-forge's compilers for this architecture are installed."""
    environment: Path
    """The target's Python and conda packages."""

    def prepare(self, folder: Path, host_python: Path) -> dict[str, str]:
        """Writes the tools into `folder`, and gives the variables that lead a build to them."""
        variables = prepare_without_compilers(folder)
        target, prefix = self.architecture, self.environment
        programs = f"{self.compilers}/bin/{target}-conda-linux-gnu-"
        settings = {
            "architecture": target,
            "compilers": {
                "gcc": [f"{programs}gcc", *_DEFAULT_FLAGS, *_C_FLAGS],
                "g++": [f"{programs}g++", *_DEFAULT_FLAGS],
            },
            "moved": dict.fromkeys([str(host_python.parents[1]), PLACEHOLDER_PREFIX], str(prefix)),
            "last": [
                *(f"-isystem{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath-link,{prefix}/lib", "-g0"),
                f"-ffile-prefix-map={folder.parent}=.",
                *["-Wl,-z,max-page-size=65536"] * (target == "aarch64"),
            ],
            "errors": str(folder / ERRORS),
        }
        (folder / "settings.json").write_text(json.dumps(settings))
        script = [sys.executable, "-I", "-S", compiler.__file__, str(folder / "settings.json")]
        for name, real in _COMPILERS.items():
            _write_script(folder / name, f'exec {shlex.join([*script, real])} "$@"')
        for name in _BINARY_TOOLS:
            (folder / name).symlink_to(programs + name)
        for path in prefix.glob("bin/*[-_]config"):
            if not path.name.startswith("python") and path.read_bytes().startswith(b"#!"):
                (folder / path.name).symlink_to(path)
        variables |= {
            "LDSHARED": "cc -shared",
            "LDCXXSHARED": "c++ -shared",
            "AR": "ar",
            "PKG_CONFIG_LIBDIR": f"{prefix}/lib/pkgconfig:{prefix}/share/pkgconfig",
            "PKG_CONFIG_PATH": "",
            "CMAKE_PREFIX_PATH": str(prefix),
        }
        return variables if target == host_architecture() else variables | self._prepare_cross(folder)

    def _prepare_cross(self, folder: Path) -> dict[str, str]:
        target = self.architecture
        (site := folder / "site").mkdir()
        (site / "sitecustomize.py").write_text(
            _SITE_CUSTOMIZE.format(host=host_architecture(), target=target)
        )
        (cmake := folder / "cross.cmake").write_text(
            f"set(CMAKE_SYSTEM_NAME Linux)\nset(CMAKE_SYSTEM_PROCESSOR {target})\n"
            "set(CMAKE_POLICY_DEFAULT_CMP0190 OLD)\n"  # else FindPython wants an emulator
        )
        (meson := folder / "cross.ini").write_text(_MESON_CROSS_FILE.format(target=target))
        cross_file = shlex.quote(f"--cross-file={meson}")
        _write_script(
            folder / "cross-meson", f'[ "$1" = setup ] && set -- "$@" {cross_file}\nexec meson "$@"'
        )
        return {
            "_PYTHON_HOST_PLATFORM": f"linux-{target}",
            "PYTHONPATH": str(site),
            "CMAKE_TOOLCHAIN_FILE": str(cmake),
            "MESON": str(folder / "cross-meson"),
        }


def prepare_without_compilers(folder: Path) -> dict[str, str]:
    """Every compiler fails, so a build that succeeds without calling one suits all architectures."""
    folder.mkdir()
    errors = shlex.quote(str(folder / ERRORS))
    for name in (*_COMPILERS, *_ABSENT):
        _write_script(folder / name, f"echo 'error: there is no {name}' | tee -a {errors} >&2\nexit 1")
    return {
        "PATH": f"{folder}:{os.environ.get('PATH', os.defpath)}",
        "CC": "cc",
        "CXX": "c++",
        "FC": "gfortran",
        "RUSTC": "rustc",
        "CARGO": "cargo",
        "MATURIN_NO_INSTALL_RUST": "1",
    }


def _write_script(path: Path, body: str) -> None:
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
