"""Runs uv, which resolves and unpacks wheels for any CPU."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli
import tomli_w
from uv import find_uv_bin

from airflow_pyspark_hetero.envs.build.indexes import UV_SOURCE_VARIABLES
from airflow_pyspark_hetero.envs.build.local_sources import file_digest, linked_files
from airflow_pyspark_hetero.envs.build.request import Request
from airflow_pyspark_hetero.envs.build.requirements_file import local_path
from airflow_pyspark_hetero.envs.build.workspace import Workspace
from airflow_pyspark_hetero.errors import BuildError

_GLIBC_MINORS = (17, 28, *range(31, 41))  # the manylinux platforms that uv can name
_SHOWN_ERROR_CHARACTERS = 4000
_OPTIONS_READ_BY_UV = ("--no-index", "--no-binary", "--only-binary")
# Without compilers, optional extensions fall back to Python, and required ones fail at once.
_NO_COMPILERS = dict.fromkeys(("CC", "CXX", "FC", "RUSTC", "CARGO"), "false")
_WITHHELD_VARIABLES = {
    *("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX", "UV_COMPILE_BYTECODE", "UV_PYTHON"),
    *("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE", "UV_NO_CONFIG", *UV_SOURCE_VARIABLES),
}


class UvError(BuildError):
    """uv's own words, without credentials. Callers add what was being done."""


class Uv:
    def __init__(self, request: Request, workspace: Workspace, python: Path, python_version: str) -> None:
        """`python` is the target's Python, for this machine's CPU."""
        self.request = request
        self.workspace = workspace
        self.python_version = python_version
        self._python = python
        self._program = find_uv_bin()
        # Index URLs go in a private file, where `ps` does not show their credentials.
        self._settings_file = workspace.scratch / "uv.toml"
        self._settings_file.touch(0o600)
        settings = request.indexes.uv_settings
        indexes = [*self._join_folders(), *settings.get("index", [])]
        if len(indexes) > 1 and indexes[-1].get("default"):
            # Sites list the public index as an extra, where a stranger's package would hide theirs.
            public = self._public_index()
            *firsts, last = sorted(indexes, key=lambda index: index["url"].rstrip("/") == public)
            indexes = [*({**index, "default": False} for index in firsts), {**last, "default": True}]
        self._settings_file.write_text(tomli_w.dumps(settings | {"index": indexes}), encoding="utf-8")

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
        output = self._run(["compile", "-", "--no-header", "--emit-index-url"], [], {})
        return output.split()[1] if output.startswith("--index-url") else ""

    def platform(self, architecture: str) -> list[str]:
        minor = max(each for each in _GLIBC_MINORS if each <= int(self.request.glibc.split(".")[1]))
        return ["--python-platform", f"{architecture}-manylinux_2_{minor}"]

    def lock(
        self, requirements: Iterable[str], constraints: Iterable[str], arguments: Sequence[str]
    ) -> list[dict[str, Any]]:
        """The `packages` of a pylock.toml."""
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", dir=self.workspace.scratch, suffix=".txt"
        ) as file:
            file.write("\n".join(constraints))
            file.flush()
            command = ["compile", "-", "-c", file.name, "--format", "pylock.toml", "--no-header", *arguments]
            return list(tomli.loads(self._run(command, requirements, {})).get("packages", []))

    def install_wheels(self, pins: Sequence[str], architecture: str, prefix: Path) -> None:
        self._install(pins, prefix, self.platform(architecture), {})

    def install_source(self, pin: str, prefix: Path) -> None:
        # Its own cache: the user's may hold a wheel compiled for this machine, and should not get ours.
        self._install([pin], prefix, ["--cache-dir", str(self.workspace.source_builds)], _NO_COMPILERS)

    def _install(
        self, pins: Iterable[str], prefix: Path, arguments: list[str], extra: Mapping[str, str]
    ) -> None:
        command = ["install", "-r", "-", "--no-deps", "--prefix", str(prefix), "--link-mode", "hardlink"]
        if any(line.hashes for line in self.request.pip.requirements) or self._has_option("--require-hashes"):
            command.append("--require-hashes")
        self._run([*command, "--no-compile", *arguments], pins, extra)

    def _has_option(self, option: str) -> bool:
        return any(line.name == option for line in self.request.pip.options)

    def _run(self, arguments: Sequence[str], lines: Iterable[str], extra: Mapping[str, str]) -> str:
        command = [self._program, "pip", *arguments, "--python", str(self._python)]
        command += ["--python-version", self.python_version, "--no-sources", "--color", "never"]
        if self._has_option("--pre"):
            command += ["--prerelease", "allow"]
        options = [line.text() for line in self.request.pip.options if line.name in _OPTIONS_READ_BY_UV]
        environment = {name: value for name, value in os.environ.items() if name not in _WITHHELD_VARIABLES}
        environment |= self.request.indexes.uv_variables | {"UV_CONFIG_FILE": str(self._settings_file)}
        result = subprocess.run(
            command,
            input="\n".join([*options, *lines]),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd=self.workspace.scratch,
            env={**environment, **extra, "UV_NO_WRAP": "1"},
        )
        if result.returncode:
            raise UvError(_shorten(self.request.mask(result.stderr.strip())))
        return result.stdout


def _shorten(text: str) -> str:
    half = _SHOWN_ERROR_CHARACTERS // 2
    return text if len(text) <= 2 * half else f"{text[:half]}\n[...]\n{text[-half:]}"
