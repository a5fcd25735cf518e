"""Reads a project's folder, pyproject.toml or lock file as lines of a requirements file."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from airflow_pyspark_hetero.digests import digest_of_text
from airflow_pyspark_hetero.envs.build import poetry
from airflow_pyspark_hetero.envs.build.key_text import without_credentials
from airflow_pyspark_hetero.envs.build.local_sources import source_digest
from airflow_pyspark_hetero.envs.build.requirements_file import RequirementsReader, read_text
from airflow_pyspark_hetero.errors import SettingsError

Table = dict[str, Any]
_LOCAL_SOURCES = ("editable", "directory", "path")
_GROUP_MARKER = re.compile(r"""["']([\w.-]+)["']\s+(not\s+)?in\s+(extras|dependency_groups)""")


@dataclass(frozen=True)
class UvLock:
    """uv reads it during the build, so that a worker which only reuses the archive needs no uv."""

    folder: Path
    with_project: bool
    digest: str
    has_code: bool
    """Whether it installs anything from this machine."""


@dataclass(frozen=True)
class Project:
    requires_python: str = ""
    uv_lock: UvLock | None = None
    lock_names: tuple[str, ...] = ()


def is_project(path: Path) -> bool:
    return (
        path.is_dir() or path.suffix.lower() == ".toml" or path.name in ("uv.lock", "poetry.lock", "setup.py")
    )


def read_project(path: Path, pip: RequirementsReader) -> Project:
    """The requirements go to `pip`."""
    path = path.absolute()
    try:
        if path.name.lower().startswith("pylock.") and not path.is_dir():
            lock = _load(path)
            _add(pip, _pylock_lines(lock, path.parent), path)
            return Project(lock.get("requires-python", ""))
        return _read_project(path, pip)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = error if isinstance(error, ValueError) else f"an entry is missing or misplaced ({error})."
        raise SettingsError(pip.found.mask(f"Cannot use {path}: {cause}")) from None


def _read_project(path: Path, pip: RequirementsReader) -> Project:
    folder = path if path.is_dir() else path.parent
    is_pyproject = path != folder and path.suffix.lower() == ".toml"
    file = path if is_pyproject else folder / "pyproject.toml"
    if path != folder:
        read_text(path)
    has_setup = (folder / "setup.py").is_file()
    if not file.is_file() and not has_setup:
        raise ValueError(
            "a project needs a pyproject.toml or a setup.py. Else name a requirements.txt or environment.yml."
        )
    document = _load(file) if file.is_file() else {}
    project, tools = document.get("project", {}), document.get("tool", {})
    uv_settings, python = tools.get("uv", {}), project.get("requires-python", "")
    if not isinstance(project.get("dependencies", []), list):
        raise ValueError("`dependencies` must be a list.")
    for index in uv_settings.get("index", []):
        _add(pip, [f"--{'' if index.get('default') else 'extra-'}index-url {index['url']}"], file)

    if (folder / "uv.lock").is_file() and path.name != "poetry.lock":
        lock = _load(folder / "uv.lock")
        _check_is_current(lock, project)
        named = (project.get("name", ""), *(Requirement(it).name for it in project.get("dependencies", [])))
        return Project(lock.get("requires-python", python), _read_lock(folder, lock, not is_pyproject), named)

    lines = list(project.get("dependencies", []))
    names = {canonicalize_name(Requirement(line).name) for line in lines}
    has_sources = names & set(map(canonicalize_name, uv_settings.get("sources", {})))
    if has_sources or uv_settings.get("override-dependencies"):
        raise ValueError(
            f"`tool.uv.{'sources' if has_sources else 'override-dependencies'}` is followed only through a "
            "uv.lock beside it. Run `uv lock`, or for a workspace's member, `uv export -o requirements.txt`."
        )
    _add(pip, uv_settings.get("constraint-dependencies", []), file, constraints=True)
    if "poetry" in tools or (folder / "poetry.lock").is_file():
        settings = tools.get("poetry", {})
        python = python or poetry.read_python(settings)
        lines = lines or poetry.read_dependencies(settings)
        _add(pip, poetry.read_indexes(settings), file)
        if (folder / "poetry.lock").is_file():
            _add(pip, poetry.read_lock(_load(folder / "poetry.lock"), lines), file, constraints=True)
    is_listed = "poetry" in tools or (project and "dependencies" not in project.get("dynamic", []))
    is_package = (has_setup or "build-system" in document) and uv_settings.get("package", True)
    is_package = is_package and tools.get("poetry", {}).get("package-mode", True)
    if not is_listed and not is_package and not project:
        raise ValueError("it has no [project] table to list the dependencies. Name the file that does.")
    # Only its own build can tell the dependencies of a project that does not list them.
    if not is_listed or (is_package and not is_pyproject and path.name != "poetry.lock"):
        lines.append(folder.as_uri())
    _add(pip, lines, file)
    return Project(python)


def _load(path: Path) -> Table:
    try:
        return tomli.loads(read_text(path))
    except tomli.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}.") from None


def _add(pip: RequirementsReader, lines: Iterable[str], file: Path, *, constraints: bool = False) -> None:
    pip.add_text("\n".join(lines), file, constraints=constraints, numbered=False)


def _check_is_current(lock: Table, project: Table) -> None:
    """`uv lock --check` would need the indexes that the lock was made with."""
    name = canonicalize_name(project.get("name", ""))
    entries = [package for package in lock.get("package", []) if package["name"] == name]
    locked = [each for entry in entries for each in entry.get("metadata", {}).get("requires-dist", [])]
    for wanted in map(Requirement, project.get("dependencies", [])):
        if not any(
            each["name"] == canonicalize_name(wanted.name)
            and (
                wanted.specifier == each.get("specifier", "")
                or each.keys() & {*_LOCAL_SOURCES, "git", "url", "virtual"}
            )
            for each in locked
        ):
            raise ValueError(f"uv.lock was made before pyproject.toml asked for {wanted}. Run `uv lock`.")


def _read_lock(folder: Path, lock: Table, with_project: bool) -> UvLock:
    sources = [package.get("source", {}) for package in lock.get("package", [])]
    paths = [source[kind] for source in sources for kind in _LOCAL_SOURCES if kind in source]
    contents = [source_digest(folder / path) for path in paths if with_project or path != "."]
    lines = [without_credentials(line) for line in read_text(folder / "uv.lock").splitlines()]
    return UvLock(folder, with_project, digest_of_text(repr([lines, contents, with_project])), bool(contents))


def _pylock_lines(lock: Table, folder: Path) -> Iterator[str]:
    def settle_group(test: re.Match[str]) -> str:
        is_in = test[3] == "dependency_groups" and test[1] in lock.get("default-groups", [])
        return f"python_version {'>' if is_in != bool(test[2]) else '<'} '0'"

    def locate(entry: Table) -> str:
        return str(entry.get("url") or (folder / entry["path"]).resolve().as_uri())

    if "lock-version" not in lock:
        raise ValueError("it has no `lock-version`. Write it with `uv export -o pylock.toml`.")
    for package in lock.get("packages", []):
        direct = package.get("vcs") or package.get("directory") or package.get("archive")
        if not direct:
            line = f"{package['name']}=={package['version']}"
        elif "vcs" in package:
            line = f"{package['name']} @ {direct['type']}+{locate(direct)}@{direct['commit-id']}"
        else:
            line = f"{package['name']} @ {locate(direct)}"
        if direct and "subdirectory" in direct:
            line += f"{'/' if 'directory' in package else '#subdirectory='}{direct['subdirectory']}"
        if "marker" in package:
            line += f" ; {_GROUP_MARKER.sub(settle_group, package['marker'])}"
        files = [direct or {}, package.get("sdist", {}), *package.get("wheels", [])]
        hashes = [
            f"--hash={kind}:{value}" for file in files for kind, value in file.get("hashes", {}).items()
        ]
        yield " ".join([line, *hashes])
