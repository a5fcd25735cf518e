"""Airflow connections, read from outside a task."""

from __future__ import annotations

import sys
import warnings
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any

from airflow_pyspark_hetero.settings.connection import ConnectionSettings, load_connection


def connection_named(conn_id: str | None) -> ConnectionSettings:
    """Airflow is imported only if a connection is named."""
    return load_connection(conn_id, _fetch) if conn_id else ConnectionSettings()


def _fetch(conn_id: str) -> Any:
    # Airflow binds its log to stdout as it is imported, and stdout is for our results.
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # A hook would ask the task's supervisor, and there is none here.
        return import_module("airflow.models.connection").Connection.get_connection_from_secrets(conn_id)
