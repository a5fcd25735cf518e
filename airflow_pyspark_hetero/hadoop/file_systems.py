"""Finds the file system of a location."""

from __future__ import annotations

import os
from urllib.parse import unquote, urlsplit

from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.hadoop.files import FileSystem, LocalFiles, NoClientError, local_path
from airflow_pyspark_hetero.hadoop.remote import RemoteFiles

WAIT_SECONDS = 120
# Spark fetches these by itself, or expects them on the nodes.
_ONLY_FOR_SPARK = ("http", "https", "ftp", "local")


class FileSystems:
    """Keeps one client for each. A call gives up on an outage after `wait_seconds`."""

    def __init__(self, hadoop: HadoopSettings, wait_seconds: float = WAIT_SECONDS) -> None:
        self.hadoop, self._wait_seconds = hadoop, wait_seconds
        self._clients: dict[str, RemoteFiles] = {}

    def resolve(self, location: str) -> tuple[FileSystem, str]:
        if path := local_path(location):
            return LocalFiles(), os.path.abspath(path)
        try:
            parts, default = urlsplit(location), urlsplit(self.hadoop.default_file_system)
            if not parts.netloc and default.scheme == parts.scheme:
                parts = parts._replace(netloc=default.netloc)
            _ = parts.port
        except ValueError as error:
            raise OSError(
                f"its host or port is malformed ({error}). Write it as in hdfs://host:8020/"
            ) from None
        if parts.scheme in _ONLY_FOR_SPARK:
            raise NoClientError(f"only Spark reads {parts.scheme}: locations")
        if parts.scheme == "hdfs" and not parts.netloc:
            raise NoClientError("the Hadoop configuration names no NameNode; set hadoop_conf_dir")
        url = f"{parts.scheme}://{parts.netloc}"
        if url not in self._clients:
            self._clients[url] = RemoteFiles(url, self.hadoop, self._wait_seconds)
        return self._clients[url], unquote(parts.path).rstrip("/") or "/"

    def close(self) -> None:
        for client in self._clients.values():
            client.close()
