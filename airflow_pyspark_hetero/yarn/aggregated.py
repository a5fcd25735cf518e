"""Finds a finished application's logs after its nodes have moved them to HDFS."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress

from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.hadoop.files import FileSystem
from airflow_pyspark_hetero.yarn.application import Application
from airflow_pyspark_hetero.yarn.tfile import log_tail

# A node deletes its copy a moment before the aggregated file gets its final name.
_UPLOAD_SECONDS = 10


def aggregated_tail(
    file_systems: FileSystems, application: Application, host: str, container: str, name: str, size: int
) -> tuple[int, bytes] | None:
    hadoop = file_systems.hadoop
    root = hadoop.conf.get("yarn.nodemanager.remote-app-log-dir", "/tmp/logs")
    suffix = hadoop.conf.get("yarn.nodemanager.remote-app-log-dir-suffix", "logs")
    deadline = time.monotonic() + _UPLOAD_SECONDS
    with suppress(OSError):
        files, root = file_systems.resolve(root if "://" in root else hadoop.default_file_system + root)
        while True:
            paths = list(_node_files(files, f"{root}/{application.user}", suffix, application.id, host))
            for path in (path for path in paths if not path.endswith(".tmp")):
                with files.open(path) as file:
                    if found := log_tail(file, container, name, size):
                        return found
            if not any(path.endswith(".tmp") for path in paths) or time.monotonic() > deadline:
                break
            time.sleep(0.2)
    return None


def _node_files(files: FileSystem, folder: str, suffix: str, application_id: str, host: str) -> Iterator[str]:
    bucket = int(application_id.rpartition("_")[2]) % 10_000
    # Newest layout first.
    for layout in (f"bucket-{suffix}-tfile/{bucket:04d}", f"{suffix}-tfile", suffix):
        with suppress(FileNotFoundError):
            for status in files.children(parent := f"{folder}/{layout}/{application_id}"):
                if status.name.startswith(f"{host}_"):
                    yield f"{parent}/{status.name}"
