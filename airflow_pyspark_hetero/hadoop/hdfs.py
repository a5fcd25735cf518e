"""HDFS, through hdfs-native in a child process.

The library takes its user from the process environment, which we must not change, and a call into it
cannot be interrupted. A child has its own environment and can be given a time limit.
"""

from __future__ import annotations

import io
import os
import re
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, BinaryIO, cast
from urllib.parse import quote

from airflow_pyspark_hetero.hadoop import kerberos
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.hadoop.files import CHUNK_BYTES, FileSystem, Status

CALL_SECONDS = 120
# Java reads this as -1. A NameNode with access times turned off refuses any other value.
_KEEP_ACCESS_TIME = 2**64 - 1
_ERRORS: dict[str, type[OSError]] = {
    "FileNotFound": FileNotFoundError,
    "FileExists|AlreadyExists|AlreadyBeingCreated": FileExistsError,
    "AccessControlException|PermissionError": PermissionError,
}


class HdfsFiles(FileSystem):
    def __init__(self, url: str, hadoop: HadoopSettings) -> None:
        self._url, self._hadoop = url, hadoop
        self._lock = threading.Lock()
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    @cached_property
    def user(self) -> str:
        if self._hadoop.is_secure and not self._hadoop.proxy_user:
            return kerberos.short_name(self._hadoop)
        return self._hadoop.simple_user

    @property
    def home(self) -> str:
        return f"{self._hadoop.conf.get('dfs.user.home.dir.prefix', '/user')}/{self.user}"

    def location(self, path: str) -> str:
        return self._url + quote(path)

    def status(self, path: str) -> Status | None:
        try:
            return Status(*self.call("status", path))
        except FileNotFoundError:
            return None

    def children(self, path: str) -> list[Status]:
        return [Status(*fields) for fields in self.call("children", path)]

    def open(self, path: str) -> BinaryIO:
        return cast(BinaryIO, io.BufferedReader(_Reader(self, *self.call("open", path)), 64 * 1024))

    def create(self, path: str, chunks: Iterable[bytes], mode: int) -> None:
        handle = self.call("create", path, mode)
        for chunk in chunks:
            self.call("write", handle, chunk)
        self.call("close", handle)

    def make_folder(self, path: str, mode: int) -> None:
        self.call("mkdirs", path, mode, True)

    def rename(self, source: str, target: str, *, overwrite: bool = False) -> None:
        self.call("rename", source, target, overwrite)

    def delete(self, path: str) -> None:
        self.call("delete", path, False)

    def delete_folder(self, path: str) -> None:
        self.call("delete", path, True)

    def touch(self, path: str, when: float) -> None:
        self.call("set_times", path, int(when * 1000), _KEEP_ACCESS_TIME)

    def call(self, name: str, *values: Any) -> Any:
        with self._lock:
            channel = self._channel()
            try:
                channel.send((name, values))
                if not channel.poll(CALL_SECONDS):
                    raise TimeoutError(f"{self._url} gave no answer in {CALL_SECONDS} s")
                failure, result = channel.recv()
            except BaseException as error:
                self.close()  # its late answer would be taken for the next call's
                if isinstance(error, EOFError):
                    raise ConnectionError(f"the HDFS client for {self._url} stopped") from None
                raise
        if failure is None:
            return result
        kind = next((kind for pattern, kind in _ERRORS.items() if re.search(pattern, failure)), OSError)
        raise kind(re.split(r"\n|\\n", failure)[0])

    def close(self) -> None:
        if self._child:
            (process, channel), self._child = self._child, None
            channel.close()
            process.kill()
            process.wait()

    def _channel(self) -> Connection:
        if not self._child:
            hadoop = self._hadoop
            environment = {**hadoop.environment, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
            if not hadoop.is_secure:
                environment["HADOOP_USER_NAME"] = hadoop.simple_user
            elif hadoop.proxy_user:
                environment["HADOOP_PROXY_USER"] = hadoop.proxy_user
            ours, theirs = socket.socketpair()
            with theirs:
                command = [sys.executable, "-S", str(Path(__file__).with_name("hdfs_process.py"))]
                process = subprocess.Popen(
                    command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, env=environment
                )
            self._child = process, Connection(ours.detach())
            login = (hadoop.principal, hadoop.keytab) if hadoop.keytab and hadoop.is_secure else (None, None)
            self._child[1].send((self._url, dict(hadoop.conf), *login))
        return self._child[1]


class _Reader(io.RawIOBase):
    """Reads further ahead the longer the reading stays sequential, as each call costs milliseconds."""

    def __init__(self, files: HdfsFiles, handle: int, size: int) -> None:
        self._files, self._handle, self._size = files, handle, size
        self._position = self._start = 0
        self._window = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(22, "seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        offset = self._position - self._start
        if not 0 <= offset < len(self._window):
            ahead = 2 * len(self._window) if offset == len(self._window) else 0
            length = min(max(len(buffer), ahead), 2 * CHUNK_BYTES, self._size - self._position)
            self._window = memoryview(self._files.call("read", self._handle, self._position, length))
            self._start, offset = self._position, 0
        data = self._window[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        if not self.closed and self._files._child:
            with suppress(OSError):
                self._files.call("close", self._handle)
        super().close()
