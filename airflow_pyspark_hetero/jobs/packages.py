"""Ships the folders among py_files unpacked, so that packages can open their data files."""

from __future__ import annotations

import os
import tarfile
from collections.abc import Sequence
from pathlib import Path

from airflow_pyspark_hetero.errors import SettingsError

MAX_FILES = 20_000
MAX_BYTES = 1024**3
_SKIPPED = {"__pycache__", ".git", ".hg", ".svn", ".venv", ".env", ".mypy_cache", ".pytest_cache"}


def pack_folders(folders: Sequence[Path], output: Path) -> None:
    members: dict[str, Path] = {}
    size = 0
    for folder in folders:
        for parent, subfolders, names in os.walk(folder, followlinks=True):
            subfolders[:] = sorted(set(subfolders) - _SKIPPED)
            for path in (Path(parent, name) for name in sorted(set(names) - _SKIPPED)):
                if path.is_file():
                    members[str(path.relative_to(folder.parent))] = path
                    size += path.stat().st_size
            if len(members) > MAX_FILES or size > MAX_BYTES:
                raise SettingsError(
                    f"The folders in py_files hold over {MAX_FILES:,} files or {MAX_BYTES // 1024**3} GiB, "
                    f"counting up to {parent}. Name only your packages, and put the rest in requirements."
                )
    with tarfile.open(output, "w:gz", compresslevel=1, dereference=True) as archive:
        for name, path in members.items():
            archive.add(path, name)
