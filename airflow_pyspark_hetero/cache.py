"""Where this machine keeps downloads, unpacked environments and working files."""

from __future__ import annotations

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from platformdirs.unix import Unix

from airflow_pyspark_hetero.errors import SettingsError

CACHE_VARIABLE = "PYSPARK_HETERO_CACHE"
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)


def cache_folder(name: str) -> Path:
    """A folder that only this user can enter, since environments may hold private code."""
    folder = Path(os.environ.get(CACHE_VARIABLE) or Unix("pyspark-hetero").user_cache_dir, name).absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SettingsError(
            f"The cache {folder} cannot be made: {error.strerror}. Set {CACHE_VARIABLE} to a writable folder."
        ) from None
    return folder


def writing_to_cache(folder: Path) -> AbstractContextManager[None]:
    """Names the cache if the block finds it full or read-only."""
    return _writing_to(f"The cache {folder}", CACHE_VARIABLE, only_in=str(folder))


def writing_to_temporary_folder(folder: Path | str = "") -> AbstractContextManager[None]:
    """Names this folder, or else the system's, if the block finds it full or read-only."""
    name = folder or os.environ.get("TMPDIR") or "/tmp"
    return _writing_to(f"The temporary folder {name}", "TMPDIR", only_in=str(folder))


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A private folder for the block, which is named if it cannot be made or runs full."""
    with writing_to_temporary_folder():
        folder = tempfile.TemporaryDirectory(prefix="pyspark-hetero-")
    with folder, writing_to_temporary_folder(folder.name):
        yield Path(folder.name)


@contextmanager
def _writing_to(place: str, variable: str, only_in: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_elsewhere = error.filename is not None and not str(error.filename).startswith(only_in)
        has_no_folder = "No usable temporary directory" in str(error)
        if (error.errno not in _CANNOT_WRITE and not has_no_folder) or is_elsewhere:
            raise
        raise SettingsError(
            f"{place} cannot be written: {error.strerror}. Set {variable} to a writable folder with room."
        ) from None
