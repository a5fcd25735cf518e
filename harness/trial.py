"""One DAG run under a fault, and what YARN says it left behind."""

from __future__ import annotations

import json
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil
import requests

from airflow_pyspark_hetero.sandbox.cluster import Sandbox
from harness.airflow import PATIENCE_SECONDS, Airflow, Task, wait_for

GRACE_SECONDS = 20
_STOP_SECONDS = 90


def variables_for(sandbox: Sandbox) -> dict[str, str]:
    extra = {"yarn_resourcemanager_webapp_address": sandbox.resource_manager_urls[0]}
    stock = {"conn_type": "spark", "host": "yarn", "extra": extra}
    return {**sandbox.environment, "AIRFLOW_CONN_STOCK": json.dumps(stock)}


@dataclass(frozen=True)
class Tally:
    duplicates: int = 0
    orphans: int = 0
    processes: int = 0
    remark: str = ""


class Trial:
    def __init__(self, airflow: Airflow, sandbox: Sandbox, dag_id: str) -> None:
        self.name = f"trial-{uuid.uuid4().hex[:12]}"
        self.task = Task(airflow, dag_id, self.name)
        self.side_by_side = 1  # how many applications may rightly run at once
        self.folder = airflow.home / self.name
        self._applications_url = f"{sandbox.resource_manager_urls[0]}/ws/v1/cluster/apps"
        self._query = {"user.name": sandbox.user, "startedTimeBegin": int(time.time() * 1000)}

    @classmethod
    @contextmanager
    def started(cls, airflow: Airflow, sandbox: Sandbox, dag_id: str) -> Iterator[Trial]:
        trial = cls(airflow, sandbox, dag_id)
        trial.folder.mkdir()
        airflow.trigger(dag_id, trial.name, {"folder": str(trial.folder)})
        try:
            yield trial
        finally:
            trial._tidy()

    def applications(self) -> list[dict[str, Any]]:
        """Asked of YARN by name, so that the count owes nothing to the operator's own tags."""
        found = requests.get(self._applications_url, self._query, timeout=60).json()["apps"] or {}
        ours = [each for each in found.get("app", []) if each["name"] == self.name]
        return sorted(ours, key=lambda each: each["startedTime"])

    def unfinished(self) -> list[dict[str, Any]]:
        return [each for each in self.applications() if not each["finishedTime"]]

    def is_submitting(self) -> bool:
        return any(map(_is_java, self.task.local_processes()))

    def tell_job(self, order: str) -> None:
        (self.folder / order).touch()

    def wait_for_log(self, text: str, try_number: int = 1) -> None:
        def look() -> bool:
            self.task.wait_until("running", "deferred", try_number=try_number)
            return text in self.task.log(try_number)

        wait_for(f"{text!r} in the log of {self.name}", look)

    def following(self, try_number: int = 1) -> None:
        """Waits until this try knows of an application."""
        if "_deferred_" in self.task.dag_id:
            self.task.wait_until("deferred", try_number=try_number)
            logs = self.task.airflow.home / "logs"
            pattern = f"*/run_id={self.name}/*/attempt={try_number}.log.trigger*"
            wait_for(
                "the trigger", lambda: any("application_" in log.read_text() for log in logs.glob(pattern))
            )
        else:
            wait_for(f"{self.name} to follow its application", lambda: self._is_following(try_number))

    def frozen_before_the_id(self) -> psutil.Process:
        """Stops the worker while spark-submit goes on, until YARN has the application."""
        worker = self.task.worker()
        wait_for("spark-submit", self.is_submitting)
        worker.suspend()
        wait_for("the application", self.applications)
        if self.applications()[0]["id"] in self.task.log():
            raise RuntimeError("The worker learned the id before it was stopped")
        return worker

    def tally(self, state: str, applications: int) -> Tally:
        """`state` and `applications` are what a faultless operator ends with."""
        with suppress(TimeoutError):
            seconds = _STOP_SECONDS if state == "failed" else PATIENCE_SECONDS
            wait_for("the task's end", lambda: self.task.report()["state"] in ("success", "failed"), seconds)
        report = self.task.report()
        ended = report["state"]
        with suppress(TimeoutError):
            # Callbacks and on_kill run after the state has changed.
            wait_for(
                "the worker to exit", lambda: not self.task.airflow.process(report["pid"]), GRACE_SECONDS
            )
        with suppress(TimeoutError):
            wait_for("quiet", lambda: not (self.unfinished() or self.task.local_processes()), GRACE_SECONDS)
        found = self.applications()
        overlapping = sum(
            sum(not 0 < earlier["finishedTime"] <= each["startedTime"] for earlier in found[:position])
            >= self.side_by_side
            for position, each in enumerate(found)
        )
        surplus = len(found) - applications
        remarks = [f"task state: {ended}"] * (ended != state) + ["a run is missing"] * (surplus < 0)
        left = len(self.unfinished()), len(self.task.local_processes())
        return Tally(max(overlapping, surplus), *left, ", ".join(remarks))

    def _is_following(self, try_number: int) -> bool:
        self.task.wait_until("running", try_number=try_number)
        log = self.task.log(try_number)
        if self.task.dag_id.startswith("stock_cluster") and "Tracking YARN application" not in log:
            return False  # it has not stored the id yet
        has_handed_over = "_client_" in self.task.dag_id or not self.is_submitting()
        return has_handed_over and any(each["id"] in log for each in self.unfinished())

    def _tidy(self) -> None:
        task = self.task
        if task.report()["state"] not in ("success", "failed"):
            task.airflow.call("PATCH", f"dags/{task.dag_id}/dagRuns/{self.name}", {"state": "failed"})
        for process in task.local_processes():
            with suppress(psutil.Error):
                process.kill()
        for each in self.unfinished():
            url = f"{self._applications_url}/{each['id']}/state"
            requests.put(url, params=self._query, json={"state": "KILLED"}, timeout=60).raise_for_status()
        shutil.rmtree(self.folder)


def _is_java(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.name() == "java")
    return False
