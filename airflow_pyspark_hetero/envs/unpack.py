"""The cache of environments unpacked on this machine, for the client-mode driver.

Each archive has a slot: a folder with `files`, which appears whole by a rename, their `size`, and two
locks. Users share `use.lock`, whose time is that of the last use; eviction needs it alone. The kernel
drops a killed process's locks, so nothing stays locked.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import logging
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from airflow_pyspark_hetero.cache import CACHE_VARIABLE, cache_folder, writing_to_cache
from airflow_pyspark_hetero.envs.extract import extract
from airflow_pyspark_hetero.errors import SettingsError

SIZE_VARIABLE = "PYSPARK_HETERO_CACHE_GB"
DEFAULT_SIZE_GB = 20
_SLOT_NAME = re.compile(r"[0-9a-f]{32}")

log = logging.getLogger(__name__)

Opener = Callable[[], AbstractContextManager[BinaryIO]]


@contextmanager
def unpacked(key: str, opener: Opener, name: str) -> Iterator[Path]:
    """The folder that holds the archive's top, kept until the block ends. `key` identifies the content."""
    limit = _size_limit()
    cache = _private_cache()
    slot = cache / hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()[:32]
    try:
        with ExitStack() as held:
            with writing_to_cache(cache):
                use = held.enter_context(_locked(slot / "use.lock", fcntl.LOCK_SH))
                if not (slot / "files").is_dir():
                    _trim(cache, limit)
                    _fill(slot, opener, name)
                    _trim(cache, limit)
                os.utime(use, ns=(time.time_ns(),) * 2)
            try:
                yield slot / "files"
            finally:
                os.utime(use, ns=(time.time_ns(),) * 2)
    finally:
        _trim(cache, limit)


def _private_cache() -> Path:
    cache = cache_folder("environments")
    status = cache.stat()
    if status.st_uid not in (0, os.geteuid()) or status.st_mode & stat.S_IWOTH:
        raise SettingsError(
            f"Another user can write to {cache}, and could plant an interpreter there. "
            f"Point {CACHE_VARIABLE} at a folder of your own."
        )
    return cache


def _size_limit() -> float:
    text = os.environ.get(SIZE_VARIABLE, "").strip() or str(DEFAULT_SIZE_GB)
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", text):
        raise SettingsError(f"{SIZE_VARIABLE} is {text!r}. Set it to a number of gigabytes, such as 20.")
    return float(text) * 10**9


@contextmanager
def _locked(path: Path, operation: int) -> Iterator[int]:
    while True:
        with suppress(FileExistsError):
            os.makedirs(path.parent, 0o700)
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        except FileNotFoundError:
            continue
        try:
            fcntl.flock(descriptor, operation)
            # An eviction may have removed the lock while we waited for it.
            if _is_at(descriptor, path):
                yield descriptor
                return
        finally:
            os.close(descriptor)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _fill(slot: Path, opener: Opener, name: str) -> None:
    with _locked(slot / "unpack.lock", fcntl.LOCK_EX):
        if (slot / "files").is_dir():
            return
        log.info("Unpacking %s into %s", name, slot / "files")
        _remove(slot / "partial")
        try:
            with opener() as file:
                size = extract(file, name, slot / "partial")
            (slot / "size").write_text(str(size))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise SettingsError(
                f"There is no room to unpack {name} in {slot.parent}. "
                f"Free some, lower {SIZE_VARIABLE}, or point {CACHE_VARIABLE} at a larger disk."
            ) from None
        (slot / "partial").rename(slot / "files")


def _trim(cache: Path, limit: float) -> None:
    """Removes what killed tasks left, then the least recently used, until the rest fits."""
    whole = []
    for slot in cache.iterdir():
        if _SLOT_NAME.fullmatch(slot.name):
            try:
                (slot / "files").stat()
                whole.append(((slot / "use.lock").stat().st_mtime_ns, int((slot / "size").read_text()), slot))
            except (OSError, ValueError):
                _evict(slot, only_leftovers=True)
    total = sum(size for _, size, _ in whole)
    for _, size, slot in sorted(whole):
        if total > limit and _evict(slot, only_leftovers=False):
            total -= size


def _evict(slot: Path, *, only_leftovers: bool) -> bool:
    try:
        with _locked(slot / "use.lock", fcntl.LOCK_EX | fcntl.LOCK_NB):
            # Another task may have finished the slot since we looked.
            if only_leftovers and (slot / "files").is_dir() and _has_size(slot):
                return False
            _remove(slot / "partial")
            with suppress(FileNotFoundError):
                (slot / "files").rename(slot / "partial")
            _remove(slot / "partial")
            for name in ("size", "unpack.lock", "use.lock"):
                (slot / name).unlink(missing_ok=True)
            with suppress(OSError):  # a new user is already here
                slot.rmdir()
    except BlockingIOError:
        return False
    except OSError as error:
        log.warning("Could not remove %s from the cache: %s", slot, error)
        return False
    return True


def _has_size(slot: Path) -> bool:
    return (slot / "size").is_file() and (slot / "size").read_text().isdigit()


def _remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
