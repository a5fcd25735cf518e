"""Runs uv, which resolves and unpacks wheels for any CPU."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli
import tomli_w
from uv import find_uv_bin

from airflow_pyspark_hetero.envs.build.indexes import UV_SOURCE_VARIABLES
from airflow_pyspark_hetero.envs.build.local_sources import file_digest, linked_files
from airflow_pyspark_hetero.envs.build.pins import Pin
from airflow_pyspark_hetero.envs.build.request import WITH_PKG_RESOURCES, Request
from airflow_pyspark_hetero.envs.build.requirements_file import RequirementsReader, local_path
from airflow_pyspark_hetero.envs.build.stand_ins import write_pyspark_stand_ins
from airflow_pyspark_hetero.envs.build.workspace import Workspace
from airflow_pyspark_hetero.errors import BuildError

_PROGRAM = find_uv_bin()  # here, since the search is not safe in threads
_GLIBC_MINORS = (17, 28, *range(31, 41))  # the manylinux platforms that uv can name
_SHOWN_ERROR_CHARACTERS = 4000
_OPTIONS_READ_BY_UV = ("--no-index", "--no-binary", "--only-binary")
_FIRST_UNNAMED_GLIBC = 24  # no wheel asks for one between 2.17 and this
_TRUST_SETTINGS = ("tls-ca-store", "system-certs", "native-tls")
_WITHHELD_VARIABLES = {
    *("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX", "UV_COMPILE_BYTECODE", "UV_PYTHON"),
    *("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE", "UV_NO_CONFIG", *UV_SOURCE_VARIABLES),
    *("CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"),
    *("LIBRARY_PATH", "LD_RUN_PATH"),
}


class UvError(BuildError):
    """uv's own words, without credentials. Callers add what was being done."""

    def __init__(self, output: str) -> None:
        super().__init__(_shorten(output))
        self.output = output


class Uv:
    def __init__(self, request: Request, workspace: Workspace, python: Path, python_version: str) -> None:
        """`python` is the target's Python, for this machine's CPU."""
        self.request = request
        self.workspace = workspace
        self.python_version = python_version
        self.python = python
        self._settings: dict[str, Any] = {}
        settings = request.indexes.uv_settings
        indexes = [*self._join_folders(), *settings.get("index", [])]
        if len(indexes) > 1 and indexes[-1].get("default"):
            # Sites list the public index as an extra, where a stranger's package would hide theirs.
            public = self._public_index()
            *firsts, last = sorted(indexes, key=lambda index: index["url"].rstrip("/") == public)
            indexes = [*({**index, "default": False} for index in firsts), {**last, "default": True}]
        write_pyspark_stand_ins(request, sparks := workspace.scratch / "pyspark")
        self._settings = settings | {
            "index": [{"url": sparks.as_uri(), "format": "flat"}, *indexes],
            "find-links": [sparks.as_uri(), *settings.get("find-links", [])],
        }

    def _join_folders(self) -> list[dict[str, Any]]:
        """One index of all --find-links folders, since each may hold one CPU's wheel of a package."""
        paths = [local_path(url, Path()) for url in self.request.indexes.uv_settings.get("find-links", [])]
        if len(folders := [path for path in paths if path and path.is_dir()]) < 2:
            return []
        links = [f'<a href="{file.as_uri()}"></a>' for folder in folders for file in linked_files(folder)]
        (page := self.workspace.scratch / "links.html").write_text("\n".join(links))
        # uv files its downloads under the index's place, so that must not change from build to build.
        page = page.replace(self.workspace.pieces / f"{file_digest(page)}.html")
        return [{"url": page.as_uri(), "format": "flat"}]

    def _public_index(self) -> str:
        """uv's default, asked while the settings are still empty."""
        output = self._run(["compile", "-", "--no-header", "--emit-index-url"], [])
        return output.split()[1] if output.startswith("--index-url") else ""

    def lock(
        self, requirements: Iterable[str], constraints: Iterable[str], arguments: Sequence[str], python: str
    ) -> list[dict[str, Any]]:
        """The `packages` of a pylock.toml."""
        # Even an empty file of constraints must say something, or uv warns of it.
        with self._private_file("\n".join(["pyspark", *constraints]), ".txt") as file:
            command = ["compile", "-", "-c", file, "--format", "pylock.toml", "--no-header", *arguments]
            return list(tomli.loads(self._run(command, requirements, python=python)).get("packages", []))

    def install_wheels(self, pins: Sequence[Pin], architecture: str, prefix: Path) -> None:
        arguments = [*platform_arguments(architecture, self.request.glibc), *self._hash_arguments()]
        self._run([*_install_arguments(prefix), *arguments], map(self._with_hashes, pins))

    def install_own_wheel(self, wheel: Path, prefix: Path) -> None:
        """One that the user did not ask for, so the file's options do not apply."""
        command = ["pip", "install", str(wheel), *_install_arguments(prefix)[3:], "--no-index", "--no-config"]
        _run_uv([*command, "--no-cache", "--python", str(self.python)], self.request, self.workspace.scratch)

    def build_wheel(
        self, project: Path, folder: Path, variables: Mapping[str, str], *, offline: bool
    ) -> None:
        """The tools have a cache apart from the user's, since `variables` reach their builds too."""
        command = ["build", str(project), "--wheel", "--out-dir", str(folder), *["--offline"] * offline]
        command += ["--cache-dir", str(self.workspace.source_builds / "tools")]
        self._run_with_settings(
            [*command, *["--no-index"] * self._has_option("--no-index")], variables=variables
        )

    def install_source(
        self,
        pin: Pin,
        work: Path,
        architecture: str | None,
        variables: Mapping[str, str],
        limits: Sequence[str],
    ) -> None:
        """Into `work`/prefix. The `variables` reach this package's build, and not its tools'."""
        # Its own cache: another may hold a wheel or objects compiled for this machine.
        arguments = [*_install_arguments(work / "prefix"), "--cache-dir", str(work / "cache")]
        arguments += [] if pin.location else [f"--no-binary={pin.name}"]
        arguments += [] if pin.is_tree else self._hash_arguments()
        arguments += platform_arguments(architecture, self.request.glibc) if architecture else []
        theirs = self._settings.get("extra-build-variables", {})
        settings = {"extra-build-variables": theirs | {pin.name: {**theirs.get(pin.name, {}), **variables}}}
        self._run(arguments, [self._with_hashes(pin)], settings=settings, build_limits=limits)

    def hashes(self, pin: Pin) -> list[str]:
        lines = [*self.request.pip.requirements, *self.request.pip.constraints]
        named = [
            line for line in lines if line.name == pin.name or (pin.location and pin.location in line.text())
        ]
        return [digest for line in named for digest in line.hashes]

    def _with_hashes(self, pin: Pin) -> str:
        return " ".join([str(pin), *(f"--hash={digest}" for digest in self.hashes(pin))])

    def _hash_arguments(self) -> list[str]:
        has_hashes = any(line.hashes for line in self.request.pip.requirements)
        return ["--require-hashes"] if has_hashes or self._has_option("--require-hashes") else []

    def _has_option(self, option: str) -> bool:
        return any(line.name == option for line in self.request.pip.options)

    @contextmanager
    def _private_file(self, text: str, suffix: str) -> Iterator[str]:
        """For what holds URLs, whose credentials `ps` would show in a command."""
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", dir=self.workspace.scratch, suffix=suffix
        ) as file:
            file.write(text)
            file.flush()
            yield file.name

    def _run(
        self,
        arguments: Sequence[str],
        lines: Iterable[str],
        *,
        python: str = "",
        settings: Mapping[str, Any] | None = None,
        build_limits: Sequence[str] = (),
    ) -> str:
        command = ["pip", *arguments, "--python-version", python or self.python_version]
        options = [line.text() for line in self.request.pip.options if line.name in _OPTIONS_READ_BY_UV]
        return self._run_with_settings(command, "\n".join([*options, *lines]), settings, build_limits)

    def _run_with_settings(
        self,
        arguments: Sequence[str],
        text: str = "",
        settings: Mapping[str, Any] | None = None,
        build_limits: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> str:
        command = [*arguments, "--python", str(self.python), "--no-sources"]
        if self._has_option("--pre"):
            command += ["--prerelease", "allow"]

        def run(limits: Sequence[str]) -> str:
            with (
                self._private_file(tomli_w.dumps({**self._settings, **(settings or {})}), ".toml") as config,
                self._private_file("\n".join(limits), ".txt") as file,
            ):
                more = ["--config-file", config, *(["--build-constraints", file] if limits else [])]
                return _run_uv([*command, *more], self.request, self.workspace.scratch, text, variables)

        try:
            return run(build_limits)
        except UvError as error:
            if "No module named 'pkg_resources'" not in error.output:
                raise
        return run([*build_limits, WITH_PKG_RESOURCES])


def platform_arguments(architecture: str, glibc: str, *, round_up: bool = True) -> list[str]:
    """For a glibc that uv cannot name, the next one. The caller then weeds out wheels that need it."""
    minor = int(glibc.split(".")[1])
    if round_up and _FIRST_UNNAMED_GLIBC <= minor <= _GLIBC_MINORS[-1]:
        named = min(each for each in _GLIBC_MINORS if each >= minor)
    else:
        named = max(each for each in _GLIBC_MINORS if each <= minor)
    return ["--python-platform", f"{architecture}-manylinux_2_{named}"]


def with_locked_requirements(request: Request) -> Request:
    """What a uv.lock installs, without the development groups."""
    if not (lock := request.uv_lock):
        return request
    command = ["export", "--frozen", "--no-default-groups", "--no-header", "--no-annotate", "--no-config"]
    command += ["--format", "requirements.txt", "--offline", "--no-python-downloads"]
    try:
        text = _run_uv(command + ["--no-emit-project"] * (not lock.with_project), request, lock.folder)
    except UvError as error:
        raise BuildError(f"Cannot read {lock.folder}/uv.lock:\n{error}\nRun `uv lock` there.") from None
    reader = RequirementsReader()
    reader.add_text(text, lock.folder / "uv.lock", numbered=False)
    return replace(request, pip=replace(request.pip, requirements=reader.found.requirements))


def _install_arguments(prefix: Path) -> list[str]:
    return [
        "install",
        "-r",
        "-",
        "--no-deps",
        "--prefix",
        str(prefix),
        "--link-mode",
        "hardlink",
        "--no-compile",
    ]


def _run_uv(
    arguments: Sequence[str],
    request: Request,
    folder: Path,
    text: str = "",
    variables: Mapping[str, str] | None = None,
) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in _WITHHELD_VARIABLES}
    environment |= request.indexes.uv_variables | {"UV_NO_WRAP": "1", **(variables or {})}
    environment.pop("UV_CONFIG_FILE", None)
    in_variables = any(f"UV_{name.upper().replace('-', '_')}" in environment for name in _TRUST_SETTINGS)
    if not in_variables and not request.indexes.uv_settings.keys() & _TRUST_SETTINGS:
        environment["UV_TLS_CA_STORE"] = "system,bundled"  # as pip trusts
    result = subprocess.run(
        [_PROGRAM, *arguments, "--color", "never"],
        input=text,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        cwd=folder,
        env=environment,
    )
    if result.returncode:
        chatter = r"(?m)^(warning: The requested Python version|Using (CPython|Python) ).*\n"
        raise UvError(request.mask(re.sub(chatter, "", result.stderr).strip()))
    return result.stdout


def _shorten(text: str) -> str:
    half = _SHOWN_ERROR_CHARACTERS // 2
    return text if len(text) <= 2 * half else f"{text[:half]}\n[...]\n{text[-half:]}"
