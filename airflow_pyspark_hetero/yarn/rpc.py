"""YARN without its web services, through Hadoop's own client."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from airflow_pyspark_hetero.errors import RefusedError, UnreachableError
from airflow_pyspark_hetero.hadoop.client_choice import can_run_java, client_environment
from airflow_pyspark_hetero.hadoop.client_process import ClientProcess
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.yarn.application import Application

TIMEOUT_SECONDS = 60
# Hadoop would wait for a quarter of an hour. We try again ourselves.
_IMPATIENT = {
    "yarn.resourcemanager.connect.max-wait.ms": "6000",
    "yarn.resourcemanager.connect.retry-interval.ms": "1000",
    "ipc.client.connect.max.retries": "0",
    "ipc.client.connect.max.retries.on.timeouts": "0",
}


class RpcClient:
    shortest_poll_seconds = 1

    def __init__(self, hadoop: HadoopSettings) -> None:
        self._hadoop = hadoop
        self._process: ClientProcess | None = None

    def application(self, application_id: str) -> Application | None:
        fields = self._call("application", application_id)
        return Application(*fields) if fields else None

    def tagged(self, tags: Sequence[str]) -> list[Application]:
        return [Application(*fields) for fields in self._call("tagged", list(tags))]

    def kill(self, application_id: str) -> None:
        self._call("kill", application_id)

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()

    def _call(self, name: str, *values: Any) -> Any:
        hadoop = self._hadoop
        if not can_run_java(hadoop.environment):
            raise RefusedError(
                "Hadoop's own client needs Java and Spark's folder (the connection's spark_home)"
            )
        try:
            if not self._process:
                self._process = ClientProcess("resource_manager", client_environment(hadoop))
                login = (
                    (hadoop.principal, hadoop.keytab) if hadoop.keytab and hadoop.is_secure else (None, None)
                )
                with closing(self._process.open_session()) as session:
                    session.call(TIMEOUT_SECONDS, "start", {**hadoop.conf, **_IMPATIENT}, *login)
            with closing(self._process.open_session()) as session:
                return session.call(TIMEOUT_SECONDS, name, *values)
        except OSError as error:
            self.close()  # a new one logs in again
            raise UnreachableError(f"Hadoop's own client failed: {error}") from None
