"""Chooses the client for a location."""

from __future__ import annotations

import os
from urllib.parse import unquote, urlsplit

from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.hadoop.files import FileSystem, LocalFiles, local_path
from airflow_pyspark_hetero.hadoop.hdfs import HdfsFiles


class FileSystems:
    """Finds the file system of a location, and keeps one client for each."""

    def __init__(self, hadoop: HadoopSettings) -> None:
        self.hadoop = hadoop
        self._clients: dict[str, HdfsFiles] = {}

    def resolve(self, location: str) -> tuple[FileSystem, str]:
        if path := local_path(location):
            return LocalFiles(), os.path.abspath(path)
        parts, default = urlsplit(location), urlsplit(self.hadoop.default_file_system)
        if parts.scheme not in ("hdfs", "viewfs"):
            raise OSError(f"only HDFS and local files can be read, not {parts.scheme}")
        authority = parts.netloc or (default.netloc if default.scheme == parts.scheme else "")
        if not authority:
            raise OSError("the Hadoop configuration names no NameNode; set hadoop_conf_dir")
        url = f"{parts.scheme}://{authority}"
        if url not in self._clients:
            self._clients[url] = HdfsFiles(url, self.hadoop)
        return self._clients[url], unquote(parts.path).rstrip("/") or "/"

    def close(self) -> None:
        for client in self._clients.values():
            client.close()
