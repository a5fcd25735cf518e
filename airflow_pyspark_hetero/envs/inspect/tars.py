"""Reads a tar in one forward pass, keeping nothing of the entries behind it."""

from __future__ import annotations

import gzip
import tarfile
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO, cast

from isal import igzip, isal_zlib

from airflow_pyspark_hetero.envs.inspect.members import (
    CHUNK_BYTES,
    Kind,
    Member,
    check_limits,
    damaged,
    inner_path,
    shown,
)
from airflow_pyspark_hetero.errors import ArchiveError

_LATEST_TIME = 2**33
_LONGEST_HEADER = 2**20


class _Forward:
    """The tar's bytes. A seek only moves forward, and running out of bytes is an error."""

    def __init__(self, source: BinaryIO, name: str) -> None:
        self._source, self._name = source, name
        self._buffer, self._buffer_start, self._position = b"", 0, 0
        # tarfile keeps an extended header whole, whatever size it claims.
        self.limit = _LONGEST_HEADER

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> int:
        if position < self._position:
            raise damaged(self._name, "an entry overlaps the one before it")
        self._position = position
        return position

    def read(self, size: int) -> bytes:
        if size < 0 or self._position + size > self.limit:
            raise damaged(self._name, "a header claims an impossible size")
        while self._buffer_start + len(self._buffer) < self._position + size:
            more = self._more()
            if not more:
                raise damaged(self._name, "it ends too early")
            used = min(self._position - self._buffer_start, len(self._buffer))
            self._buffer, self._buffer_start = self._buffer[used:] + more, self._buffer_start + used
        at = self._position - self._buffer_start
        self._position += size
        return self._buffer[at : at + size]

    def drain(self) -> None:
        """gzip's checksum comes after the tar's end mark, and a hole of zeros looks like that mark."""
        padding_end = self._position + tarfile.RECORDSIZE
        while self._buffer:
            if self._buffer[max(0, padding_end - self._buffer_start) :].strip(b"\0"):
                raise damaged(self._name, "data follows the tar's end mark, and would not be unpacked")
            self._buffer_start += len(self._buffer)
            self._buffer = self._more()

    def _more(self) -> bytes:
        check_limits(self._name, size=self._buffer_start)
        try:
            return self._source.read(CHUNK_BYTES)
        except (EOFError, gzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
            raise damaged(self._name, f"gzip says {str(error)!r}") from None


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a damaged header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except (tarfile.HeaderError, ValueError, IndexError, RecursionError) as error:
            raise tarfile.ReadError(f"a tar header cannot be read ({error})") from None


def tar_members(file: BinaryIO, name: str, *, compressed: bool) -> Iterator[Member]:
    source = igzip.open(file) if compressed else file  # type: ignore[no-untyped-call]
    stream = _Forward(source, name)
    count = total = 0
    member = None
    try:
        archive = tarfile.TarFile(fileobj=cast(BinaryIO, stream), tarinfo=_StrictHeader, encoding="utf-8")
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            stream.limit = archive.offset + _LONGEST_HEADER
            if member.size < 0:
                raise damaged(name, f"{shown(member.name)} has a negative size")
            count, total = count + 1, total + member.size
            check_limits(name, entries=count, size=total)
            path, kind = inner_path(member.name, name), _kind(member)
            if path and kind:
                chunks = partial(_chunks, archive, stream, member)
                yield Member(
                    path, kind, member.size, partial(_modified, member), chunks, _target(member, name)
                )
    except tarfile.TarError as error:
        if member and member.islnk() and member.size:
            raise ArchiveError(
                f"{name} is corrupt: the hard link {shown(member.name)} is followed by data, which tar "
                "cannot unpack. conda-pack writes that for files that are hard links to each other. Install "
                "them as copies (uv: --link-mode copy), then pack again."
            ) from None
        raise damaged(name, error) from None
    stream.drain()


def _kind(member: tarfile.TarInfo) -> Kind | None:
    if member.isreg():
        return Kind.FILE
    if member.isdir():
        return Kind.FOLDER
    if member.issym():
        return Kind.SYMLINK
    return Kind.HARD_LINK if member.islnk() else None


def _target(member: tarfile.TarInfo, name: str) -> str:
    if member.islnk():
        return inner_path(member.linkname, name)
    if member.issym() and (not 0 < len(member.linkname) < 4096 or "\0" in member.linkname):
        raise damaged(name, f"the link {shown(member.name)} has no valid target")
    return member.linkname if member.issym() else ""


def _modified(member: tarfile.TarInfo) -> float:
    return member.mtime if 0 <= member.mtime < _LATEST_TIME else 0


def _chunks(archive: tarfile.TarFile, stream: _Forward, member: tarfile.TarInfo) -> Iterator[bytes]:
    # extractfile fills in a sparse file's holes, but is slower for the others.
    source = (member.issparse() and archive.extractfile(member)) or stream
    for done in range(0, member.size, CHUNK_BYTES):
        yield source.read(min(CHUNK_BYTES, member.size - done))
