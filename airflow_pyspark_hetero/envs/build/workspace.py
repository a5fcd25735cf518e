"""The build cache: shared between builds, bounded, and left sound by a kill."""

from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from airflow_pyspark_hetero.cache import cache_folder

MAX_PIECE_BYTES = 4 << 30
MAX_SOURCE_BUILD_BYTES = 1 << 30
MAX_PREFIXES = 16


@dataclass(frozen=True)
class Workspace:
    """Items are made in `scratch` and renamed into the other folders, so those hold only whole ones."""

    scratch: Path
    pieces: Path
    prefixes: Path
    source_builds: Path


@contextmanager
def open_workspace() -> Iterator[Workspace]:
    root = cache_folder("build")
    # Builds share the lock. Only a build that finds itself alone deletes anything.
    with open(root / "lock", "a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        folders = [root / name for name in ("scratch", "pieces", "prefixes", "source-builds")]
        for folder in folders:
            folder.mkdir(exist_ok=True)
        workspace = Workspace(Path(tempfile.mkdtemp(dir=folders[0])), *folders[1:])
        try:
            yield workspace
        finally:
            shutil.rmtree(workspace.scratch, ignore_errors=True)
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _prune(workspace)


def _prune(workspace: Workspace) -> None:
    kept = 0
    for piece in _newest_first(workspace.pieces):
        kept += piece.stat().st_size
        if kept > MAX_PIECE_BYTES:
            piece.unlink()
    unwanted = _newest_first(workspace.prefixes)[MAX_PREFIXES:]
    if _folder_bytes(workspace.source_builds) > MAX_SOURCE_BUILD_BYTES:
        unwanted.append(workspace.source_builds)
    # Moved first, so that a kill cannot leave half a folder under a name that builds trust.
    for folder in unwanted:
        folder.rename(tempfile.mkdtemp(dir=workspace.scratch.parent))
    shutil.rmtree(workspace.scratch.parent, ignore_errors=True)


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime, reverse=True)


def _folder_bytes(folder: Path) -> int:
    return sum(os.lstat(f"{parent}/{name}").st_size for parent, _, names in os.walk(folder) for name in names)
