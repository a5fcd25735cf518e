"""Runs spark-submit, and learns which application it made."""

from __future__ import annotations

import os
import re
import subprocess
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from airflow_pyspark_hetero.errors import HeteroPySparkError, UnreachableError
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.process import read_to_end
from airflow_pyspark_hetero.jobs.search import find_tagged
from airflow_pyspark_hetero.jobs.task_log import TaskLog
from airflow_pyspark_hetero.plan.plan import Plan
from airflow_pyspark_hetero.yarn.follow import Follower

_ANNOUNCEMENT = re.compile(rb"(?=.*YarnClientImpl).*Submitted application (application_\d+_\d+)")
_UPLOAD = re.compile(rb"Uploading resource .* -> \S+/\.sparkStaging/(application_\d+_\d+)/")
_LOOKUP_SECONDS = 2
_FAILOVER_SECONDS = 120
_DRIVER_GRACE_SECONDS = 3


class SparkSubmit:
    def __init__(
        self,
        plan: Plan,
        cluster: Cluster,
        task_log: TaskLog,
        *,
        by_rest: bool,
        earlier: Collection[str],
        on_application: Callable[[str], None],
        popen_options: Mapping[str, Any],
    ) -> None:
        """Starts it. `earlier` names this task's other applications, which carry the same tags."""
        self._plan, self._cluster, self._task_log = plan, cluster, task_log
        self._by_rest, self._earlier, self._on_application = by_rest, earlier, on_application
        self.reserved_id: str | None = None
        """Known from the first upload, before YARN has the application."""
        self._is_known = False
        self._follower: Follower | None = None
        self._next_lookup = time.monotonic() + _LOOKUP_SECONDS
        for name, text in plan.private_files().items():
            cluster.workspace.write(name, os.fsencode(text), 0o700)
        environment = {**plan.environment(), **(popen_options.get("env") or {})}
        self._process = cluster.workspace.start(plan.argv(), **{**popen_options, "env": environment})

    def wait(self) -> int:
        """Returns the exit code."""
        in_cluster = self._plan.job.in_cluster
        on_stdout = self._add_spark_line if in_cluster else self._task_log.add_printed
        exit_code = read_to_end(self._process, on_stdout, self._add_spark_line, self._ask_yarn)
        # A job that was handed over has an application, even if the manager is failing over just now.
        was_handed_over = exit_code == 0 and self._by_rest and in_cluster
        deadline = time.monotonic() + (_FAILOVER_SECONDS if was_handed_over else 0)
        while not self._is_known:
            with suppress(UnreachableError):
                self._learn(each.id for each in find_tagged(self._cluster, self._tags, by_rest=self._by_rest))
                break
            if time.monotonic() > deadline:
                break
            time.sleep(1)
        return exit_code

    def terminate(self) -> None:
        self._cluster.workspace.terminate()

    def kill(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_DRIVER_GRACE_SECONDS)
        self._process.kill()

    def _add_spark_line(self, line: bytes) -> None:
        self._task_log.add_spark_line(line)
        if not self.reserved_id and (match := _UPLOAD.search(line)):
            self.reserved_id = match[1].decode()
        if not self._is_known and b"Submitted application" in line and (match := _ANNOUNCEMENT.match(line)):
            self._learn([match[1].decode()])

    def _ask_yarn(self) -> None:
        """For the application, since a site's log level may hide Spark's line, and then for why it waits."""
        if not self._by_rest or time.monotonic() < self._next_lookup:
            return
        with suppress(HeteroPySparkError):
            if not self._is_known:
                self._learn(each.id for each in self._cluster.manager.tagged(self._tags))
            elif self._follower and (report := self._follower.poll()) and report.state == "RUNNING":
                self._follower = None
        self._next_lookup = time.monotonic() + _LOOKUP_SECONDS

    def _learn(self, candidates: Iterable[str]) -> None:
        if application_id := next((each for each in candidates if each not in self._earlier), None):
            self._is_known = True
            self._on_application(application_id)
            if not self._plan.job.in_cluster:
                self._follower = Follower(self._cluster.manager, application_id, tell=self._task_log.tell)

    @property
    def _tags(self) -> list[str]:
        return [self._plan.identity.series_tag]
