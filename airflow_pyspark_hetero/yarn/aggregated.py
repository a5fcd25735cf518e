"""Finds a finished application's logs after its nodes have moved them to HDFS."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

from airflow_pyspark_hetero.errors import UnreachableError
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.hadoop.files import FileSystem
from airflow_pyspark_hetero.yarn.application import Application
from airflow_pyspark_hetero.yarn.node_logs import unframe
from airflow_pyspark_hetero.yarn.tfile import log_tail

# A node deletes its copy a moment before the aggregated file gets its final name.
_UPLOAD_SECONDS = 10
_COMMAND_SECONDS = 90
_OWN_KEYS, _SHARED_KEYS = "yarn.log-aggregation.TFile.remote-app-log-", "yarn.nodemanager.remote-app-log-"


def aggregated_tail(
    file_systems: FileSystems, application: Application, host: str, container: str, name: str, size: int
) -> tuple[int, bytes] | None:
    hadoop = file_systems.hadoop
    root = hadoop.conf.get(f"{_OWN_KEYS}dir") or hadoop.conf.get(f"{_SHARED_KEYS}dir", "/tmp/logs")
    shared = hadoop.conf.get(f"{_SHARED_KEYS}dir-suffix", "logs")
    suffixes = hadoop.conf.get(f"{_OWN_KEYS}dir-suffix") or f"{shared}-tfile", shared
    deadline = time.monotonic() + _UPLOAD_SECONDS
    with suppress(OSError):
        files, root = file_systems.resolve(
            root if "://" in root else hadoop.default_file_system.rstrip("/") + root
        )
        while True:
            paths = list(_node_files(files, f"{root}/{application.user}", suffixes, application.id, host))
            for path in (path for path in paths if not path.endswith(".tmp")):
                with files.open(path) as file:
                    if found := log_tail(file, container, name, size):
                        return found
            if not any(path.endswith(".tmp") for path in paths) or time.monotonic() > deadline:
                break
            time.sleep(0.2)
    return None


def tail_by_command(
    environment: Mapping[str, str], application: Application, container: str, name: str, size: int
) -> tuple[int, bytes]:
    """For formats that only the vendor's own `yarn` reads. Spark's jars cannot."""
    command = ["yarn", "logs", "-applicationId", application.id, "-appOwner", application.user]
    command += ["-containerId", container, "-log_files", name, "-size", str(-size)]
    try:
        result = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_COMMAND_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnreachableError(f"`yarn logs` gave no answer: {error}") from None
    return unframe(result.stdout, size)


def _node_files(
    files: FileSystem, folder: str, suffixes: tuple[str, str], application_id: str, host: str
) -> Iterator[str]:
    bucket = int(application_id.rpartition("_")[2]) % 10_000
    # Newest layout first.
    for layout in (f"bucket-{suffixes[0]}/{bucket:04d}", *suffixes):
        with suppress(FileNotFoundError):
            for status in files.children(parent := f"{folder}/{layout}/{application_id}"):
                if status.name.startswith(f"{host}_"):
                    yield f"{parent}/{status.name}"
