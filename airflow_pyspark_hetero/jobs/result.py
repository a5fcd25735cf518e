"""Where a function's return value waits for the worker."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from airflow_pyspark_hetero.containers import function_driver
from airflow_pyspark_hetero.errors import JobError, StoreError
from airflow_pyspark_hetero.hadoop.files import FileSystem, LocalFiles
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.staging_folder import shared_staging_base

_FOLDER = ".pyspark-hetero-results"
_RESULT_NAME = re.compile(r"\w{32}\.json")
# Long enough for any retry to adopt the application that wrote it.
ABANDONED_SECONDS = 14 * 24 * 3600


class ResultFile:
    """In cluster mode it is named after the task's series, so that a retry on any worker finds it."""

    def __init__(self, cluster: Cluster, series: str, *, in_cluster: bool) -> None:
        self._cluster, self._name, self._in_cluster = cluster, f"{series}.json", in_cluster

    def prepare(self) -> str:
        """Returns the URI that the driver writes to."""
        with self._opened() as (files, folder):
            path = f"{folder}/{self._name}"
            if not self._in_cluster:
                return Path(path).as_uri()
            files.make_private_folder(folder)
            for old in files.children(folder):
                if old.modified < time.time() - ABANDONED_SECONDS and _RESULT_NAME.fullmatch(old.name):
                    files.delete(f"{folder}/{old.name}")
            files.delete(path)  # a failed try's
            return files.location(path)

    def read(self) -> Any:
        with self._opened() as (files, folder):
            try:
                with files.open(f"{folder}/{self._name}") as file:
                    return function_driver.decode(file.read(function_driver.MAX_RESULT_BYTES))
            except FileNotFoundError:
                raise JobError(
                    "The job ended without a result. Return from the function instead of exiting; "
                    "then clear the task to run it again."
                ) from None

    def delete(self) -> None:
        with self._opened() as (files, folder):
            files.delete(f"{folder}/{self._name}")

    @contextmanager
    def _opened(self) -> Iterator[tuple[FileSystem, str]]:
        cluster = self._cluster
        if not self._in_cluster:
            yield LocalFiles(), str(cluster.workspace.folder)
            return
        try:
            files, base = shared_staging_base(cluster.file_systems, cluster.config.spark_conf)
            yield files, f"{base}/{_FOLDER}"
        except OSError as error:
            raise StoreError(
                f"A cluster-mode function returns its value through the cluster's file system, which cannot "
                f"be used: {error}. Use deploy_mode='client', or do_xcom_push=False."
            ) from None
