"""Serves HDFS calls over the socket on its standard input. See hdfs.py for why it is a process."""

from __future__ import annotations

import signal
from itertools import count
from multiprocessing.connection import Connection
from typing import Any

import hdfs_native


class Server:
    def __init__(self, url: str, conf: dict[str, str], principal: str | None, keytab: str | None) -> None:
        self.client = hdfs_native.Client(url, conf, kerberos_principal=principal, kerberos_keytab=keytab)
        self.open_files: dict[int, Any] = {}
        self.handles = count()

    def status(self, path: str) -> tuple[Any, ...]:
        return _fields(self.client.get_file_info(path))

    def children(self, path: str) -> list[tuple[Any, ...]]:
        return [_fields(status) for status in self.client.list_status(path)]

    def open(self, path: str) -> tuple[int, int]:
        reader = self.client.read(path)
        return self._keep(reader), len(reader)

    def read(self, handle: int, offset: int, length: int) -> bytes:
        return bytes(self.open_files[handle].read_range(offset, length))

    def create(self, path: str, mode: int) -> int:
        options = hdfs_native.WriteOptions(permission=mode, overwrite=False, create_parent=False)
        return self._keep(self.client.create(path, options))

    def write(self, handle: int, chunk: bytes) -> None:
        self.open_files[handle].write(chunk)

    def close(self, handle: int) -> None:
        self.open_files.pop(handle).close()

    def _keep(self, file: Any) -> int:
        handle = next(self.handles)
        self.open_files[handle] = file
        return handle


def _fields(status: Any) -> tuple[Any, ...]:
    name, modified = status.path.rpartition("/")[2], status.modification_time / 1000
    return name, status.length, modified, status.isdir, status.permission & 0o7777, status.owner


def serve(channel: Connection) -> None:
    arguments, server = channel.recv(), None
    while True:
        name, values = channel.recv()
        try:
            server = server or Server(*arguments)
            channel.send((None, (getattr(server, name, None) or getattr(server.client, name))(*values)))
        except Exception as error:
            channel.send((f"{type(error).__name__}: {error}", None))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        serve(Connection(0))
    except (EOFError, ConnectionError):
        raise SystemExit from None
