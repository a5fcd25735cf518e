"""Reads a zip with `zipfile`, and refuses what that accepts but YARN does not."""

from __future__ import annotations

import io
import stat
import struct
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

from isal import isal_zlib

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

MAX_DIRECTORY_BYTES = 128 * 2**20
_FIRST_READ_BYTES = 32 * 1024
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_UNIX_TIME_FIELD = 0x5455
_UNIX_LIKE_SYSTEMS = (3, 19)


class _Guarded:
    """zipfile reads the whole directory in one call, and takes a failed read for a bad zip."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self.tell, self.seekable = file.tell, file.seekable
        self.failure: OSError | None = None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if offset < 0 and (whence != io.SEEK_END or -offset > self._file.seek(0, io.SEEK_END)):
            raise zipfile.BadZipFile("it ends too early")
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        if size > MAX_DIRECTORY_BYTES:
            raise ArchiveError(
                f"{self._name} lists more than the limit of {MAX_DIRECTORY_BYTES >> 20} MiB of entries. "
                "Leave data and package caches out of the environment."
            )
        try:
            return self._file.read(size)
        except OSError as error:
            self.failure = error
            raise

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, EOFError, NotImplementedError, ValueError, isal_zlib.error) as error:  # type: ignore[misc]
            raise self.failure or damaged(self._name, shown(str(error) or "it ends too early")) from None


def zip_members(file: BinaryIO, name: str) -> Iterator[Member]:
    source: Any = _Guarded(file, name)
    with source.explained():
        archive = zipfile.ZipFile(source)
    infos = archive.infolist()
    check_limits(name, entries=len(infos), size=sum(info.file_size for info in infos))
    # zipfile shifts every offset to make up for them, but YARN reads a zip from its start.
    if min((info.header_offset for info in infos), default=0) != 0:
        raise damaged(name, "bytes were lost or added before the zip's directory")
    for info in infos:
        if path := inner_path(_raw_path(info), name):
            if info.header_offset + info.compress_size > archive.start_dir:
                raise damaged(name, f"{shown(path)} lies past the end of the data")
            _refuse_what_java_cannot_read(info, path, name)
            chunks = partial(_chunks, source, archive, info)
            yield Member(path, _kind(info), info.file_size, partial(_modified, info), chunks, "", info.CRC)


def _raw_path(info: zipfile.ZipInfo) -> str:
    """Java takes every name for UTF-8, and zipfile only those that say so."""
    if info.flag_bits & _UTF8_NAME or info.orig_filename.isascii():
        return info.orig_filename
    return info.orig_filename.encode("cp437").decode(errors="surrogateescape")


def _refuse_what_java_cannot_read(info: zipfile.ZipInfo, path: str, name: str) -> None:
    if info.flag_bits & _ENCRYPTED or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        how = "encrypted" if info.flag_bits & _ENCRYPTED else f"compressed by method {info.compress_type}"
        raise ArchiveError(
            f"{name} holds {shown(path)}, which is {how}, so YARN cannot unpack it. "
            "Pack the environment with plain `zip -r`, or as .tar.gz."
        )


def _kind(info: zipfile.ZipInfo) -> Kind:
    if info.orig_filename.endswith("/"):
        return Kind.FOLDER
    is_link = info.create_system in _UNIX_LIKE_SYSTEMS and stat.S_ISLNK(info.external_attr >> 16)
    return Kind.ZIP_SYMLINK if is_link else Kind.FILE


def _modified(info: zipfile.ZipInfo) -> float:
    """Bytecode is valid only with the exact time. A zip's own is local, and rounded to two seconds."""
    extra = info.extra
    while len(extra) >= 9:
        field, length, flags, exact = struct.unpack_from("<HHBI", extra)
        if field == _UNIX_TIME_FIELD and flags & 1:
            return float(exact)
        extra = extra[4 + length :]
    return time.mktime((*info.date_time, 0, 0, -1))


def _chunks(source: _Guarded, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    with source.explained(), archive.open(info) as member:
        if info.compress_type == zipfile.ZIP_DEFLATED:
            # zipfile has no setting for this. With zlib, unpacking a 456 MB zip takes 2 s longer.
            member._decompressor = isal_zlib.decompressobj(-15)  # type: ignore[attr-defined]
        size = _FIRST_READ_BYTES  # a check wants only the start
        while chunk := member.read(size):
            yield chunk
            size = min(2 * size, CHUNK_BYTES)
