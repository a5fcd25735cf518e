"""Runs spark-submit, and learns which application it made."""

from __future__ import annotations

import os
import re
import subprocess
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from airflow_pyspark_hetero.errors import HeteroPySparkError, UnreachableError
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.process import read_to_end
from airflow_pyspark_hetero.jobs.search import find_tagged
from airflow_pyspark_hetero.jobs.task_log import TaskLog
from airflow_pyspark_hetero.jobs.workspace import Workspace
from airflow_pyspark_hetero.plan.plan import Plan
from airflow_pyspark_hetero.yarn.follow import Follower

_ANNOUNCEMENT = re.compile(rb"(?=.*YarnClientImpl).*Submitted application (application_\d+_\d+)")
_UPLOAD = re.compile(rb"Uploading resource .* -> \S+/\.sparkStaging/(application_\d+_\d+)/")
_LOOKUP_SECONDS = 2
_FAILOVER_SECONDS = 120
_DRIVER_GRACE_SECONDS = 3


class SparkSubmit:
    def __init__(
        self, plan: Plan, workspace: Workspace, task_log: TaskLog, options: Mapping[str, Any]
    ) -> None:
        """`options` go to Popen."""
        self._plan, self._workspace, self._task_log = plan, workspace, task_log
        for name, text in plan.private_files().items():
            workspace.write(name, os.fsencode(text), 0o700)
        environment = {**plan.environment(), **(options.get("env") or {})}
        self._process = workspace.start(plan.argv(), **{**options, "env": environment})
        self._announced: str | None = None
        self.reserved_id: str | None = None
        """Known from the first upload, before YARN has the application."""
        self._next_lookup = time.monotonic() + _LOOKUP_SECONDS

    def wait(
        self,
        cluster: Cluster,
        earlier: Collection[str],
        on_application: Callable[[str], None],
        *,
        by_rest: bool,
    ) -> int:
        """Returns the exit code. A site's log level may hide Spark's line about its application."""
        tags, found = [self._plan.identity.series_tag], list[str]()
        follower: Follower | None = None

        def learn(application_ids: list[str]) -> None:
            nonlocal follower
            found.extend(name for name in application_ids if name not in earlier)
            if found:
                on_application(found[0])
                if by_rest and not self._plan.job.in_cluster:  # to say why the job waits, if it does
                    follower = Follower(cluster.manager, found[0], tell=self._task_log.tell)

        def on_tick() -> None:
            nonlocal follower
            if not found and self._announced:
                return learn([self._announced])
            if by_rest and time.monotonic() > self._next_lookup:
                with suppress(HeteroPySparkError):
                    if not found:
                        learn([each.id for each in cluster.manager.tagged(tags)])
                    elif follower and (report := follower.poll()) and report.state == "RUNNING":
                        follower = None
                self._next_lookup = time.monotonic() + _LOOKUP_SECONDS

        printed = self._add_spark_line if self._plan.job.in_cluster else self._task_log.add_printed
        exit_code = read_to_end(self._process, printed, self._add_spark_line, on_tick)
        on_tick()
        # A job that was handed over has an application, even if the manager is failing over just now.
        was_handed_over = exit_code == 0 and by_rest and self._plan.job.in_cluster
        deadline = time.monotonic() + _FAILOVER_SECONDS * was_handed_over
        while not found:
            with suppress(UnreachableError):
                learn([each.id for each in find_tagged(cluster, tags, by_rest=by_rest)])
                break
            if time.monotonic() > deadline:
                break
            time.sleep(1)
        return exit_code

    def terminate(self) -> None:
        self._workspace.terminate()

    def kill(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_DRIVER_GRACE_SECONDS)
        self._process.kill()

    def _add_spark_line(self, line: bytes) -> None:
        self._task_log.add_spark_line(line)
        if not self.reserved_id and (match := _UPLOAD.search(line)):
            self.reserved_id = match[1].decode()
        if not self._announced and b"Submitted application" in line and (match := _ANNOUNCEMENT.match(line)):
            self._announced = match[1].decode()
