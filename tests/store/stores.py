"""Shortcuts for opening a store, and for making it old."""

import os
import time

from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.store.entries import Store
from airflow_pyspark_hetero.store.prune import DAY_SECONDS

NAME = "a" * 32 + ".zip"


def file_systems(conf=None, wait_seconds=120, **variables):
    return FileSystems(HadoopSettings.from_environment({**os.environ, **variables}, conf), wait_seconds)


def store_at(location, **variables):
    return Store.at(str(location), file_systems(**variables))


def age(store, days):
    for folder in (store.folder, store.subfolder("used"), store.subfolder("partial")):
        for status in store.files.children(folder):
            store.files.touch(f"{folder}/{status.name}", time.time() - days * DAY_SECONDS)
