"""The few file operations that we need, and their local implementation. Failures are OSErrors."""

from __future__ import annotations

import os
import pwd
import re
import shutil
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote, urlsplit

from airflow_pyspark_hetero.containers.pyspark_hetero_group.protocol import PARTIAL

CHUNK_BYTES = 4 * 1024 * 1024


class UnavailableError(OSError):
    """The file system stayed away for as long as we waited. It may be back later."""


class NoClientError(OSError):
    """This machine has no client for the file system, though Spark may have one. That lasts."""


@dataclass(frozen=True)
class Status:
    name: str
    size: int
    modified: float
    is_folder: bool
    mode: int
    owner: str


class FileSystem(ABC):
    @property
    @abstractmethod
    def user(self) -> str: ...

    @property
    @abstractmethod
    def home(self) -> str: ...

    @property
    def has_modes(self) -> bool:
        """False for an object store, whose modes and owners are made up: its own policy guards it.

        Its folders are made up too, and vanish for a moment with their last file. So there a missing
        folder has no children, and a file can be created in it.
        """
        return True

    @property
    def writes_whole(self) -> bool:
        """True where a file is seen only once it is complete. There a rename is a slow copy."""
        return False

    @abstractmethod
    def location(self, path: str) -> str:
        """What to tell Spark, or a user, for this path."""

    @abstractmethod
    def status(self, path: str) -> Status | None: ...

    @abstractmethod
    def children(self, path: str) -> list[Status]: ...

    @abstractmethod
    def open(self, path: str) -> BinaryIO: ...

    @abstractmethod
    def create(self, path: str, chunks: Iterable[bytes], mode: int, *, overwrite: bool = False) -> None:
        """Raises FileExistsError, unless told to overwrite."""

    @abstractmethod
    def make_folder(self, path: str, mode: int) -> None:
        """Makes parents too, and leaves an existing folder as it is."""

    @abstractmethod
    def rename(self, source: str, target: str, *, overwrite: bool = False) -> None: ...

    @abstractmethod
    def delete(self, path: str) -> None:
        """Removes one file, if it is there."""

    @abstractmethod
    def delete_folder(self, path: str) -> None:
        """Removes a folder with all that it holds, if it is there."""

    @abstractmethod
    def touch(self, path: str, when: float) -> None:
        """For empty files only: an object store writes the file again, and uses its own clock."""

    def deliver(self, path: str, content: bytes) -> None:
        """A private file for one reader who watches its folder. It has its name only once it is whole."""
        self.create(path + PARTIAL, [content], 0o600, overwrite=True)
        self.rename(path + PARTIAL, path)

    def make_private_folder(self, path: str) -> None:
        """Raises PermissionError if the folder is there, and its mode or owner lets others in."""
        self.make_folder(path, 0o700)
        if self.has_modes:
            status = self.status(path)
            if status is None or status.owner != self.user or status.mode & 0o077:
                raise PermissionError(f"{self.location(path)} is not private to {self.user}; delete it")


class LocalFiles(FileSystem):
    @property
    def user(self) -> str:
        return _user_name(os.geteuid())

    @property
    def home(self) -> str:
        return str(Path.home())

    def location(self, path: str) -> str:
        return path

    def status(self, path: str) -> Status | None:
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        is_folder, mode = stat.S_ISDIR(found.st_mode), stat.S_IMODE(found.st_mode)
        owner = _user_name(found.st_uid)
        return Status(os.path.basename(path), found.st_size, found.st_mtime, is_folder, mode, owner)

    def children(self, path: str) -> list[Status]:
        return [found for name in os.listdir(path) if (found := self.status(f"{path}/{name}"))]

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")

    def create(self, path: str, chunks: Iterable[bytes], mode: int, *, overwrite: bool = False) -> None:
        flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if overwrite else os.O_EXCL)
        with open(os.open(path, flags, mode), "wb") as file:
            os.fchmod(file.fileno(), mode)
            file.writelines(chunks)

    def make_folder(self, path: str, mode: int) -> None:
        try:
            os.makedirs(path, mode)
        except FileExistsError:
            return
        os.chmod(path, mode)

    def rename(self, source: str, target: str, *, overwrite: bool = False) -> None:
        if overwrite:
            os.replace(source, target)
        else:
            os.link(source, target)
            os.unlink(source)

    def delete(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)

    def delete_folder(self, path: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(path)

    def touch(self, path: str, when: float) -> None:
        os.utime(path, (when, when))


def scheme_of(location: str) -> str:
    match = re.match(r"([A-Za-z][A-Za-z0-9+.-]*):(?=/)", location)
    return match[1].lower() if match else ""


def local_path(location: str) -> Path | None:
    """The path that a location names on this machine, or None if it is elsewhere."""
    scheme = scheme_of(location)
    if scheme == "file":
        return Path(unquote(urlsplit(location).path))
    return None if scheme else Path(os.path.expanduser(location))


def chunks_of(file: BinaryIO) -> Iterator[bytes]:
    """Closes the file at its end."""
    with file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # containers often run as an id with no name
        return str(uid)
