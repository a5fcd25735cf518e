"""Unpacks an archive as YARN would, without ever writing outside the folder."""

from __future__ import annotations

import contextlib
import errno
import os
from pathlib import Path
from typing import BinaryIO

from airflow_pyspark_hetero.envs.inspect.formats import is_zip, read_members
from airflow_pyspark_hetero.envs.inspect.members import Kind, Member, check_limits, damaged, shown

_BLOCK_BYTES = 4096
_READ_AND_RUN = 0o555
_CONFLICTS = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ENOENT, errno.EPERM)


def extract(file: BinaryIO, name: str, folder: Path) -> int:
    """Fills a new folder, and returns the disk space taken."""
    if is_zip(name):
        # A zip's directory tells beforehand whether it is past the limits.
        for _ in read_members(file, name):
            pass
    folder.mkdir()
    writer = _Writer(str(folder), name)
    try:
        for member in read_members(file, name):
            writer.add(member)
        writer.make_symlinks()
    except OSError as error:
        path = str(error.filename2 or error.filename)
        if error.errno in _CONFLICTS and path.startswith(f"{folder}/"):
            inner = shown(path.removeprefix(f"{folder}/"))
            raise damaged(name, f"{inner} cannot be unpacked ({error.strerror})") from None
        raise
    return writer.size


class _Writer:
    """Paths hold no "..", and no symlink exists until all else is written, so none can lead outside."""

    def __init__(self, top: str, name: str) -> None:
        self._top, self._name = top, name
        self._folders = {""}
        self._symlinks: dict[str, str] = {}
        self.size = 0

    def add(self, member: Member) -> None:
        self._symlinks.pop(member.path, None)
        if member.kind is Kind.FOLDER:
            self._make_folder(member.path)
            return
        self._make_folder(member.path.rpartition("/")[0])
        if member.kind is Kind.SYMLINK:
            self._symlinks[member.path] = member.target
        elif member.kind is not Kind.HARD_LINK:
            self._write(member)
        elif member.target in self._symlinks:
            self._symlinks[member.path] = self._symlinks[member.target]
        elif member.target != member.path:
            os.link(f"{self._top}/{member.target}", self._vacated(member.path))

    def make_symlinks(self) -> None:
        # Every parent is a real folder by now, so a symlink in place of one fails here.
        for path, target in self._symlinks.items():
            os.symlink(target, self._vacated(path))

    def _make_folder(self, path: str) -> None:
        missing = []
        while path not in self._folders:
            missing.append(path)
            path = path.rpartition("/")[0]
        for path in reversed(missing):
            os.mkdir(f"{self._top}/{path}")
            self._folders.add(path)
            self.size += _BLOCK_BYTES
        check_limits(self._name, entries=len(self._folders))

    def _write(self, member: Member) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            descriptor = os.open(f"{self._top}/{member.path}", flags, _READ_AND_RUN)
        except FileExistsError:
            descriptor = os.open(self._vacated(member.path), flags, _READ_AND_RUN)
        try:
            for chunk in member.chunks():
                while chunk:
                    chunk = chunk[os.write(descriptor, chunk) :]
            # Bytecode is valid only while its source keeps its time.
            os.utime(descriptor, (member.modified(),) * 2)
        finally:
            os.close(descriptor)
        self.size += member.size + -member.size % _BLOCK_BYTES

    def _vacated(self, path: str) -> str:
        """A later entry replaces an earlier one of the same name."""
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{self._top}/{path}")
        return f"{self._top}/{path}"
