"""Content digests of local files, remembered while the files stay untouched."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from airflow_pyspark_hetero.cache import cache_folder

DIGEST_LENGTH = 32
# A file written again within one tick of the file system's clock would look untouched.
_SETTLING_SECONDS = 2


def digest_of_text(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:DIGEST_LENGTH]


def fingerprint(paths: Sequence[Path]) -> str:
    found = [(str(path), path.stat()) for path in paths]
    return digest_of_text([(path, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in found])


def digest_of_files(paths: Sequence[Path]) -> str:
    """Of the files' bytes, joined in order."""
    memo = cache_folder("digests") / fingerprint(paths)
    if memo.exists() and len(known := memo.read_text()) == DIGEST_LENGTH:
        return known
    settled = all(time.time() - os.stat(path).st_ctime > _SETTLING_SECONDS for path in paths)
    hasher = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                hasher.update(chunk)
    digest = hasher.hexdigest()[:DIGEST_LENGTH]
    if settled:
        with suppress(OSError):  # a full or read-only cache only costs the next task this reading
            memo.write_text(digest)
    return digest
