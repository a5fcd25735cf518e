"""Reads a zip's directory as a stream. `zipfile` keeps all of it, at some 700 bytes an entry."""

from __future__ import annotations

import os
import stat
import struct
import time
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from isal import isal_zlib

from airflow_pyspark_hetero.envs.inspect.entries import (
    CHUNK_BYTES,
    Entry,
    Kind,
    check_limits,
    damaged,
    inner_path,
    shown,
)
from airflow_pyspark_hetero.errors import ArchiveError

_END = struct.Struct("<4s6xHII2x")
_LOCATOR_64 = struct.Struct("<4s4xQ4x")
_END_64 = struct.Struct("<4s28xQQQ")
_RECORD = struct.Struct("<4sxB2xHHIIIIHHH4xII")
_LOCAL = struct.Struct("<4s22xHH")
_LONGEST_FIELD = 0xFFFF
_SEE_ZIP64 = 0xFFFFFFFF
_ZIP64_FIELD, _UNIX_TIME_FIELD = 0x0001, 0x5455
_STORED, _DEFLATED = 0, 8
_UNIX_LIKE_MAKERS = (3, 19)
_FIRST_READ_BYTES = 32 * 1024


class _Member(NamedTuple):
    file: BinaryIO
    archive: str
    path: str
    method: int
    checksum: int
    size: int
    packed_size: int
    offset: int
    dos_time: int
    extra: bytes

    def modified(self) -> float:
        exact = _extra_field(self.extra, _UNIX_TIME_FIELD)
        if len(exact) >= 5 and exact[0] & 1:
            return int.from_bytes(exact[1:5], "little")
        day, clock = divmod(self.dos_time, 1 << 16)
        date = (1980 + (day >> 9), day >> 5 & 15, day & 31)
        return time.mktime((*date, clock >> 11, clock >> 5 & 63, (clock & 31) * 2, 0, 0, -1))

    def chunks(self) -> Iterator[bytes]:
        size = checksum = 0
        for chunk in self._inflated() if self.method == _DEFLATED else self._packed():
            size += len(chunk)
            if size > self.size:
                break
            checksum = isal_zlib.crc32(chunk, checksum)
            yield chunk
        if (size, checksum) != (self.size, self.checksum):
            raise damaged(self.archive, f"{shown(self.path)} does not match its checksum")

    def _inflated(self) -> Iterator[bytes]:
        inflater = isal_zlib.decompressobj(-15)
        try:
            for packed in self._packed():
                while not inflater.eof and (chunk := inflater.decompress(packed, CHUNK_BYTES)):
                    yield chunk
                    packed = inflater.unconsumed_tail
        except isal_zlib.error as error:  # type: ignore[misc]
            raise damaged(self.archive, f"{shown(self.path)} cannot be inflated ({error})") from None

    def _packed(self) -> Iterator[bytes]:
        signature, *lengths = _LOCAL.unpack(_read_at(self.file, self.archive, self.offset, _LOCAL.size))
        if signature != b"PK\3\4":
            raise damaged(self.archive, f"{shown(self.path)} is not where the zip's directory says")
        position = self.offset + _LOCAL.size + sum(lengths)
        end, step = position + self.packed_size, _FIRST_READ_BYTES
        while position < end:
            yield _read_at(self.file, self.archive, position, min(step, end - position))
            position += step
            step = min(2 * step, CHUNK_BYTES)


def zip_entries(file: BinaryIO, name: str) -> Iterator[Entry]:
    position, end = _find_directory(file, name)
    directory_start, buffer, at, count, total = position, b"", 0, 0, 0
    while at < len(buffer) or position < end:
        if len(buffer) - at < _RECORD.size + 3 * _LONGEST_FIELD and position < end:
            more = _read_at(file, name, position, min(4 * CHUNK_BYTES, end - position))
            buffer, at, position = buffer[at:] + more, 0, position + len(more)
        if not buffer.startswith(b"PK\1\2", at) or len(buffer) - at < _RECORD.size:
            raise damaged(name, "the zip's directory cannot be read")
        (_, maker, flags, method, dos_time, checksum, packed_size, size, *lengths, attributes, offset) = (
            _RECORD.unpack_from(buffer, at)
        )
        path_end = at + _RECORD.size + lengths[0]
        raw_path = buffer[at + _RECORD.size : path_end].decode(errors="surrogateescape")
        extra = buffer[path_end : path_end + lengths[1]]
        at = path_end + lengths[1] + lengths[2]
        if _SEE_ZIP64 in (size, packed_size, offset):
            size, packed_size, offset = _widened(extra, size, packed_size, offset)
        count, total = count + 1, total + size
        check_limits(name, entries=count, size=total)
        path = inner_path(raw_path, name)
        if offset + packed_size > directory_start:
            raise damaged(name, f"{shown(path)} lies past the end of the data")
        if flags & 1 or method not in (_STORED, _DEFLATED):
            how = "encrypted" if flags & 1 else f"compressed by method {method}"
            raise ArchiveError(
                f"{name} holds {shown(path)}, which is {how}, so YARN cannot unpack it. "
                "Pack the environment with plain `zip -r`, or as .tar.gz."
            )
        if raw_path.endswith("/"):
            kind = Kind.FOLDER
        elif maker in _UNIX_LIKE_MAKERS and stat.S_ISLNK(attributes >> 16):
            kind = Kind.ZIP_SYMLINK
        else:
            kind = Kind.FILE
        if path:
            member = _Member(file, name, path, method, checksum, size, packed_size, offset, dos_time, extra)
            yield Entry(path, kind, size, member.modified, member.chunks, "", checksum)


def _find_directory(file: BinaryIO, name: str) -> tuple[int, int]:
    length = file.seek(0, os.SEEK_END)
    tail_start = max(0, length - _LONGEST_FIELD - _END.size - _LOCATOR_64.size)
    tail = _read_at(file, name, tail_start, length - tail_start)
    at = tail.rfind(b"PK\5\6", 0, max(0, len(tail) - _END.size + 4))
    if at < 0:
        raise damaged(name, "the directory at the end of the zip is missing")
    _, count, size, start = _END.unpack_from(tail, at)
    end = tail_start + at
    if at >= _LOCATOR_64.size and tail.startswith(b"PK\6\7", at - _LOCATOR_64.size):
        end = min(end, _LOCATOR_64.unpack_from(tail, at - _LOCATOR_64.size)[1])
        _, count, size, start = _END_64.unpack(_read_at(file, name, end, _END_64.size))
    if start + size != end:
        raise damaged(name, "bytes were lost or added before the zip's directory")
    check_limits(name, entries=count)
    return start, end


def _read_at(file: BinaryIO, name: str, position: int, size: int) -> bytes:
    file.seek(position)
    data = file.read(size)
    if len(data) < size:
        raise damaged(name, "it ends too early")
    return data


def _extra_field(extra: bytes, wanted: int) -> bytes:
    at = 0
    while at + 4 <= len(extra):
        field, length = struct.unpack_from("<HH", extra, at)
        at += 4 + length
        if field == wanted:
            return extra[at - length : at]
    return b""


def _widened(extra: bytes, *values: int) -> list[int]:
    field = _extra_field(extra, _ZIP64_FIELD)
    wide = (int.from_bytes(field[at : at + 8], "little") for at in range(0, len(field), 8))
    return [next(wide, value) if value == _SEE_ZIP64 else value for value in values]
