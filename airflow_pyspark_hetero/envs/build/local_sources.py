"""Wheels, project folders and wheel folders on this machine, identified by their content."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from airflow_pyspark_hetero.errors import SettingsError

MAX_PROJECT_FILES = 50_000
PACKAGE_SUFFIXES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".zip")
_NEVER_SOURCE = {
    *(".git", ".hg", ".svn", ".idea", ".vscode", ".DS_Store", ".tox", ".nox", ".eggs", ".coverage"),
    *("__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis"),
}
_OUTPUT_FOLDERS = {"build", "dist", "environments"}


def file_digest(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()


def source_digest(path: Path) -> str:
    if path.is_file():
        return f"{path.name}:{file_digest(path)}"
    if not any((path / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise SettingsError(
            f"{path} is neither a package file nor a folder with a pyproject.toml or setup.py. "
            "A relative path starts at the file that names it."
        )
    files = list(_project_files(path))
    executable = sorted(file.relative_to(path).as_posix() for file in files if file.stat().st_mode & 0o100)
    return _listing_digest(path, files, executable)


def describe_commit(project: Path) -> str:
    """A project's version may come from its tags."""
    if not (project / ".git").exists() or not shutil.which("git"):
        return ""
    command = ["git", "describe", "--tags", "--always", "--long"]
    return subprocess.run(command, cwd=project, capture_output=True, text=True).stdout


def wheel_folder_digest(links: Path) -> str:
    return _listing_digest(links.parent if links.is_file() else links, linked_files(links))


def linked_files(links: Path) -> list[Path]:
    """The packages in a --find-links folder, or a page of links and the packages beside it."""
    files = (links.parent if links.is_file() else links).iterdir()
    return [path for path in files if path.name.endswith(PACKAGE_SUFFIXES) or path == links]


def copy_project(project: Path, copy: Path) -> None:
    """Build tools write into the project and pack what earlier builds left there, so they get a copy."""
    for file in _project_files(project):
        target = copy / file.relative_to(project)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
        target.chmod(0o755 if file.stat().st_mode & 0o100 else 0o644)
    if (project / ".git").exists():  # for versions that come from tags
        (copy / ".git").symlink_to(project / ".git")


def _listing_digest(root: Path, files: list[Path], executable: Sequence[str] = ()) -> str:
    listing = sorted((file.relative_to(root).as_posix(), file_digest(file)) for file in files)
    return hashlib.sha256(ascii([*listing, *executable]).encode()).hexdigest()


def _project_files(project: Path) -> Iterator[Path]:
    seen = 0
    for parent, folders, files in os.walk(project, followlinks=True, onerror=_raise):
        folders[:] = [name for name in folders if _holds_source(Path(parent, name), project)]
        seen += len(folders) + len(files)
        if seen > MAX_PROJECT_FILES:
            raise SettingsError(
                f"The project {project} has over {MAX_PROJECT_FILES:,} files. "
                "Build a wheel of it and name the wheel instead."
            )
        paths = (Path(parent, name) for name in files if name not in _NEVER_SOURCE)
        yield from (path for path in paths if path.is_file())


def _holds_source(folder: Path, project: Path) -> bool:
    if folder.name in _NEVER_SOURCE or folder.name.endswith(".egg-info"):
        return False
    if folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve()):
        return False
    if folder.parent == project and folder.name in _OUTPUT_FOLDERS:
        return any(folder.glob("*.py"))
    return not (folder / "pyvenv.cfg").exists() and not (folder / "conda-meta").exists()


def _raise(error: OSError) -> None:
    raise error
