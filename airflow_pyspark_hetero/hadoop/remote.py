"""A file system of the cluster's, through a client process. An outage is waited out, up to a limit."""

from __future__ import annotations

import io
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import cached_property
from typing import Any, BinaryIO, TypeVar, cast
from urllib.parse import quote, urlsplit

from airflow_pyspark_hetero.containers.pyspark_hetero_group.protocol import PARTIAL
from airflow_pyspark_hetero.hadoop import client_choice
from airflow_pyspark_hetero.hadoop.client_process import (
    ClientProcess,
    NoConnectorError,
    OutageError,
    RefusalError,
    Session,
    SilenceError,
)
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.hadoop.files import (
    CHUNK_BYTES,
    FileSystem,
    NoClientError,
    Status,
    UnavailableError,
)
from airflow_pyspark_hetero.hadoop.user_names import find_user

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
# How long a NameNode may be silent before the next is asked. It doubles, in case all are merely slow.
FAILOVER_SECONDS = 6.0
# An object store uploads as a file is closed, and renames by copying.
_TRANSFER_SECONDS = 900
# After a long job, the client's ticket may have run out.
_IDLE_SECONDS = 600
_READ_AHEAD_BYTES = 2**20
_WHOLE_WRITERS = ("s3", "s3a", "s3n", "gs", "oss")
_OBJECT_STORES = (*_WHOLE_WRITERS, "obs", "cos", "cosn", "wasb", "wasbs", "abfs", "abfss")
_OTHER_SCHEMES = ("hdfs", "viewfs", "webhdfs", "swebhdfs", "ofs", "o3fs", "alluxio", "maprfs", "jfs", "adl")
_ANSWERS = (FileNotFoundError, FileExistsError, NotADirectoryError, PermissionError, RefusalError)

T = TypeVar("T")


class _SourceError(Exception):
    """Carries an error of the data being written past the handling of the file system's own."""


class RemoteFiles(FileSystem):
    def __init__(self, url: str, hadoop: HadoopSettings, wait_seconds: float) -> None:
        self._url, self._hadoop, self._wait_seconds = url, hadoop, wait_seconds
        self._scheme = url.partition(":")[0]
        self._clients = client_choice.choose_clients(url, hadoop)
        if not self._clients:
            raise self._no_client("Spark's jars and Java are not on this machine; set spark_home")
        self._has_spare = client_choice.has_spare_namenode(url, hadoop.conf)
        self._starting = threading.Lock()
        self._process: ClientProcess | None = None
        self._turn = self._closings = 0

    @cached_property
    def user(self) -> str:
        return find_user(self._hadoop)

    @property
    def home(self) -> str:
        """Worked out here, so that it is the same whichever client is in use."""
        conf = self._hadoop.conf
        prefix = conf.get("dfs.user.home.dir.prefix") if self._scheme in ("hdfs", "viewfs") else None
        if self._scheme == "viewfs":
            prefix = conf.get(
                f"fs.viewfs.mounttable.{urlsplit(self._url).netloc or 'default'}.homedir", prefix
            )
        return f"{(prefix or '/user').rstrip('/')}/{self.user}"

    @cached_property
    def has_modes(self) -> bool:
        return self._scheme not in _OBJECT_STORES and bool(self._call("has_modes"))

    @property
    def writes_whole(self) -> bool:
        return self._scheme in _WHOLE_WRITERS

    def location(self, path: str) -> str:
        return self._url + quote(path)

    def status(self, path: str) -> Status | None:
        try:
            return Status(*self._call("status", path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def children(self, path: str) -> list[Status]:
        try:
            return [Status(*fields) for fields in self._call("children", path)]
        except FileNotFoundError:
            if self.has_modes:
                raise
            return []

    def open(self, path: str) -> BinaryIO:
        return cast(BinaryIO, io.BufferedReader(_Reader(self, path), _READ_AHEAD_BYTES))

    def create(self, path: str, chunks: Iterable[bytes], mode: int, *, overwrite: bool = False) -> None:
        """Starts again after an outage, unless `chunks` is an iterator that has been partly used."""
        self._create(path, chunks, mode, overwrite)

    def deliver(self, path: str, content: bytes) -> None:
        if self.writes_whole:
            return self._create(path, [content], 0o600, overwrite=True)
        self._create(path + PARTIAL, [content], 0o600, overwrite=True, readable_size=len(content))
        self.rename(path + PARTIAL, path)

    def _create(
        self, path: str, chunks: Iterable[bytes], mode: int, overwrite: bool, readable_size: int | None = None
    ) -> None:
        was_tried = is_ours = has_data = False
        transfer_seconds = self._wait_seconds if self.has_modes else _TRANSFER_SECONDS

        def create(seconds: float) -> None:
            nonlocal was_tried, is_ours, has_data
            if has_data and iter(chunks) is chunks:
                raise UnavailableError(f"the upload of {self.location(path)} was cut short. Try again")
            # An empty file may be that of a try whose answer was lost.
            if (is_ours and not self.writes_whole) or (
                was_tried and (status := self.status(path)) and not status.size
            ):
                self.delete(path)
            was_tried = True
            with closing(self.open_session()) as session:
                session.call(seconds, "create", path, mode, overwrite, not self.has_modes)
                is_ours, source = True, iter(chunks)
                while (chunk := _next_chunk(source)) is not None:
                    has_data = True
                    session.call(transfer_seconds, "write", chunk)
                session.call(transfer_seconds, "finish", readable_size)

        try:
            self.persist(create)
        except _SourceError as error:
            raise error.args[0] from None

    def make_folder(self, path: str, mode: int) -> None:
        self._call("make_folder", path, mode)

    def rename(self, source: str, target: str, *, overwrite: bool = False) -> None:
        was_tried, at_least = False, 0 if self.has_modes else _TRANSFER_SECONDS

        def rename(seconds: float) -> None:
            nonlocal was_tried
            if was_tried and not self.status(source) and self.status(target):
                return  # only the answer was lost
            was_tried = True
            with closing(self.open_session()) as session:
                session.call(max(seconds, at_least), "rename", source, target, overwrite)

        self.persist(rename)

    def delete(self, path: str) -> None:
        self._call("delete", path, False)

    def delete_folder(self, path: str) -> None:
        self._call("delete", path, True)

    def touch(self, path: str, when: float) -> None:
        if self.has_modes:
            self._call("touch", path, int(when * 1000))
        elif (status := Status(*self._call("status", path))).size == 0 and not status.is_folder:
            self.create(path, [], status.mode, overwrite=True)

    def close(self) -> None:
        self._closings += 1
        self._stop()

    def open_session(self) -> Session:
        return self._start().open_session()

    def persist(self, attempt: Callable[[float], T]) -> T:
        """Repeats `attempt`, which is told how long a call may take, until it gets a real answer."""
        closings, limit, cause = self._closings, FAILOVER_SECONDS, None
        deadline = time.monotonic() + self._wait_seconds
        while True:
            turn, client, started = self._turn, self._clients[0], time.monotonic()
            try:
                self._start()  # a JVM's start is not the NameNode's silence
                left = max(deadline - time.monotonic(), RETRY_SECONDS)
                return attempt(min(limit, left) if self._has_spare else left)
            except (*_ANSWERS, UnavailableError):
                raise
            except NoConnectorError as error:
                raise self._no_client(str(error)) from None
            except OutageError as error:
                if isinstance(error, SilenceError) and turn == self._turn and closings == self._closings:
                    self._turn, limit = turn + 1, 2 * limit
                    self._stop()  # or the call might still be made, long after we gave up on it
                if cause is None:
                    log.info("%s is away (%s); waiting up to %d s", self._url, error, self._wait_seconds)
                    if not isinstance(error, SilenceError):  # it may have come late in a long upload
                        deadline += time.monotonic() - started
                cause = cause if cause and isinstance(error, SilenceError) else error
            except OSError as error:
                if client == self._clients[-1]:
                    if re.search("UnknownHost|failed to lookup address", str(error)):
                        raise OSError(
                            f"{error}. Correct the host, or hadoop_conf_dir if it is a name service"
                        ) from None
                    raise
                log.info("Changing to Hadoop's own client for %s, after: %s", self._url, error)
                self._clients = self._clients[-1:]
                self._stop()
                continue
            time.sleep(RETRY_SECONDS)
            if time.monotonic() > deadline or closings != self._closings:
                raise UnavailableError(
                    f"{self._url} stayed away for {self._wait_seconds:g} s ({cause}). Check that it runs, "
                    "that the host and port are right, and that this machine may reach them"
                )

    def _call(self, name: str, *values: Any) -> Any:
        def call(seconds: float) -> Any:
            with closing(self.open_session()) as session:
                return session.call(seconds, name, *values)

        return self.persist(call)

    def _start(self) -> ClientProcess:
        with self._starting:
            if self._process and time.monotonic() - self._process.last_used > _IDLE_SECONDS:
                self._stop()
            if not (process := self._process):
                client = self._clients[0]
                process = ClientProcess(client, client_choice.client_environment(self._hadoop))
                settings = client_choice.client_settings(client, self._url, self._hadoop, self._turn)
                try:
                    with closing(process.open_session()) as session:
                        session.call(self._wait_seconds, "start", *settings)
                except BaseException:
                    process.close()
                    raise
                self._process = process
            return process

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()

    def _no_client(self, reason: str) -> OSError:
        if self._scheme in _OBJECT_STORES + _OTHER_SCHEMES or f"fs.{self._scheme}.impl" in self._hadoop.conf:
            return NoClientError(f"we have no client for {self._scheme}:// ({reason})")
        return OSError(
            f"{self._scheme}:// is no file system that Hadoop knows here. Correct the scheme, such as to "
            f"hdfs://, or name its connector in fs.{self._scheme}.impl"
        )


def _next_chunk(source: Any) -> bytes | None:
    try:
        return cast("bytes | None", next(source, None))
    except OSError as error:
        raise _SourceError(error) from None


class _Reader(io.RawIOBase):
    """After an outage it opens the file again, and goes on where it was."""

    def __init__(self, files: RemoteFiles, path: str) -> None:
        self._files, self._path = files, path
        self._session: Session | None = None
        self._position = 0
        self._status = files.persist(self._open)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._status.size)[whence]
        if position < 0:
            raise OSError(22, "seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), CHUNK_BYTES, self._status.size - self._position)
        if length <= 0:
            return 0
        data = self._files.persist(lambda seconds: self._read(seconds, length))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        """The inherited one would make a call for each 8 KiB."""
        return b"".join(iter(lambda: self.read(CHUNK_BYTES), b""))

    def close(self) -> None:
        self._end_session()
        super().close()

    def _open(self, seconds: float) -> Status:
        self._end_session()
        self._session = self._files.open_session()
        return Status(*self._session.call(seconds, "open", self._path))

    def _read(self, seconds: float, length: int) -> bytes:
        try:
            if not self._session and self._open(seconds) != self._status:
                raise UnavailableError(
                    f"{self._files.location(self._path)} changed as it was read. Try again"
                )
            assert self._session
            return cast(bytes, self._session.call(seconds, "read", self._position, length))
        except BaseException:
            self._end_session()
            raise

    def _end_session(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()
