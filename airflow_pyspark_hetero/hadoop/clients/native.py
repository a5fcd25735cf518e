"""HDFS through hdfs-native, which starts in a tenth of a second where a JVM takes several."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import hdfs_native

from airflow_pyspark_hetero.hadoop.clients.serving import serve

# Java reads this as -1. A NameNode with access times turned off refuses any other value.
_KEEP_ACCESS_TIME = 2**64 - 1
_LOOK_SECONDS = 0.01


class Session:
    def __init__(self, client: hdfs_native.Client) -> None:
        self._client = client

    def has_modes(self) -> bool:
        return True

    def status(self, path: str) -> tuple[Any, ...]:
        return _fields(self._client.get_file_info(path))

    def children(self, path: str) -> list[tuple[Any, ...]]:
        return [_fields(status) for status in self._client.list_status(path)]

    def open(self, path: str) -> tuple[Any, ...]:
        self._reader = self._client.read(path)
        name, _, *others = self.status(path)
        return name, len(self._reader), *others

    def read(self, offset: int, length: int) -> bytes:
        return bytes(self._reader.read_range(offset, length))

    def create(self, path: str, mode: int, overwrite: bool, create_parent: bool) -> None:
        options = hdfs_native.WriteOptions(permission=mode, overwrite=overwrite, create_parent=create_parent)
        self._path, self._writer = path, self._client.create(path, options)

    def write(self, chunk: bytes) -> None:
        self._writer.write(chunk)

    def finish(self, readable_size: int | None) -> None:
        """Given a size, it returns once that much can be read. Closing often sleeps half a second after."""
        if readable_size is None:
            return self._writer.close()
        closing = ThreadPoolExecutor(1).submit(self._writer.close)
        while wait([closing], _LOOK_SECONDS).not_done:
            if self._client.get_file_info(self._path).length == readable_size:
                return None
        return closing.result()

    def make_folder(self, path: str, mode: int) -> None:
        self._client.mkdirs(path, mode, True)

    def rename(self, source: str, target: str, overwrite: bool) -> None:
        self._client.rename(source, target, overwrite)

    def delete(self, path: str, recursive: bool) -> None:
        self._client.delete(path, recursive)

    def touch(self, path: str, milliseconds: int) -> None:
        self._client.set_times(path, milliseconds, _KEEP_ACCESS_TIME)

    def end(self) -> None:
        """The library holds nothing open between calls."""


def _fields(status: Any) -> tuple[Any, ...]:
    name, modified = status.path.rpartition("/")[2], status.modification_time / 1000
    return name, status.length, modified, status.isdir, status.permission & 0o7777, status.owner


def _start(url: str, conf: dict[str, str], principal: str | None, keytab: str | None) -> partial[Session]:
    # `conf` is whole, and the library cannot read every site file that Hadoop can.
    client = hdfs_native.Client(url, conf, os.devnull, kerberos_principal=principal, kerberos_keytab=keytab)
    return partial(Session, client)


if __name__ == "__main__":
    serve(_start, lambda error: f"{type(error).__name__}: {error}".partition("\\n")[0].partition("\n")[0])
