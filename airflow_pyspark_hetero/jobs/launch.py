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
from airflow_pyspark_hetero.jobs.process import read_to_end
from airflow_pyspark_hetero.jobs.task_log import TaskLog
from airflow_pyspark_hetero.jobs.workspace import Workspace
from airflow_pyspark_hetero.plan.plan import Plan
from airflow_pyspark_hetero.yarn.follow import Follower
from airflow_pyspark_hetero.yarn.rest import ResourceManager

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
        self, manager: ResourceManager | None, earlier: Collection[str], on_application: Callable[[str], None]
    ) -> int:
        """Returns the exit code. If YARN can be asked, Spark's line about its application is only a cue."""
        found: list[str] = []
        follower: Follower | None = None

        def look_up() -> bool:
            with suppress(UnreachableError):
                tagged = (
                    [each.id for each in manager.tagged([self._plan.identity.series_tag])] if manager else []
                )
                found.extend(name for name in tagged if name not in earlier)
                found.extend([self._announced] if self._announced and not manager else [])
                return True
            return False

        def on_tick() -> None:
            nonlocal follower
            if time.monotonic() < self._next_lookup:
                return
            self._next_lookup = time.monotonic() + _LOOKUP_SECONDS
            if not found and look_up() and found:
                on_application(found[0])
                if manager and not self._plan.job.in_cluster:  # to say why the job waits, if it does
                    follower = Follower(manager, found[0], tell=self._task_log.tell)
            elif follower:
                with suppress(HeteroPySparkError):
                    if (report := follower.poll()) and report.state == "RUNNING":
                        follower = None

        printed = self._add_spark_line if self._plan.job.in_cluster else self._task_log.add_printed
        exit_code = read_to_end(self._process, printed, self._add_spark_line, on_tick)
        if not found:
            # A successful submit has an application, even if the manager is failing over just now.
            deadline = time.monotonic() + (_FAILOVER_SECONDS if exit_code == 0 and not self._announced else 0)
            while not look_up() and time.monotonic() < deadline:
                time.sleep(1)
            if application_id := next(iter(found), self._announced):  # some managers hide some users' jobs
                on_application(application_id)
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
            self._announced, self._next_lookup = match[1].decode(), 0
