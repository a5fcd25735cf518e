"""What the tar and zip readers share: file suffixes, one kind of member, and the limits."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from typing import NamedTuple

from airflow_pyspark_hetero.errors import ArchiveError

SUFFIXES = (".zip", ".jar", ".tar", ".tar.gz", ".tgz")
MAX_ENTRIES = 1_000_000
MAX_UNPACKED_BYTES = 32 * 10**9
MAX_PATH_LENGTH = 2048
CHUNK_BYTES = 256 * 1024


class Kind(enum.Enum):
    FILE = enum.auto()
    FOLDER = enum.auto()
    SYMLINK = enum.auto()
    HARD_LINK = enum.auto()
    ZIP_SYMLINK = enum.auto()  # YARN unpacks it as a file that holds the target's name


class Member(NamedTuple):
    path: str  # relative, with no empty, "." or ".." part
    kind: Kind
    size: int
    modified: Callable[[], float]
    chunks: Callable[[], Iterator[bytes]]  # in a tar, usable only until the next entry
    target: str = ""
    checksum: int | None = None


def archive_suffix(name: str) -> str:
    for suffix in SUFFIXES:
        if name.lower().endswith(suffix):
            return suffix
    raise ArchiveError(
        f"{name} is not in a format that YARN unpacks. "
        f"Pack the environment as {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}, and name it so."
    )


def damaged(name: str, cause: object) -> ArchiveError:
    return ArchiveError(f"{name} is truncated or corrupt: {cause}. Pack it or upload it again.")


def shown(text: str) -> str:
    """Text from an archive, made fit for one line of a message."""
    short = text if len(text) <= 200 else f"{text[:80]}...{text[-117:]}"
    return short if short.isprintable() else ascii(short)


def inner_path(raw: str, name: str) -> str:
    """Where the entry lands. Like tar, this drops a leading slash and refuses to climb."""
    if len(raw) > MAX_PATH_LENGTH:
        raise ArchiveError(
            f"{name} holds {shown(raw)}, a path past the limit of {MAX_PATH_LENGTH:,} characters. "
            "Pack the environment without it."
        )
    if "\0" in raw:
        raise damaged(name, f"the path {shown(raw)} holds a NUL")
    parts = raw.split("/")
    if ".." in parts:
        raise ArchiveError(
            f"{name} holds {shown(raw)}, which would be unpacked outside its folder. "
            "Pack the environment again, from inside its folder or the one above."
        )
    return "/".join([part for part in parts if part and part != "."]) if "" in parts or "." in parts else raw


def check_limits(name: str, *, entries: int = 0, size: int = 0) -> None:
    if entries > MAX_ENTRIES:
        excess = f"holds more than the limit of {MAX_ENTRIES:,} entries"
    elif size > MAX_UNPACKED_BYTES:
        excess = f"unpacks to more than the limit of {MAX_UNPACKED_BYTES / 10**9:g} GB"
    else:
        return
    raise ArchiveError(f"{name} {excess}. Leave data and package caches out of the environment.")
