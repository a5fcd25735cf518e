"""A cluster-mode driver's output, through each attempt that YARN makes."""

from __future__ import annotations

from contextlib import suppress

from airflow_pyspark_hetero.errors import UnreachableError
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.cpu_report import CpuReport
from airflow_pyspark_hetero.jobs.task_log import KEPT_LINES, TaskLog
from airflow_pyspark_hetero.yarn.application import Application, Outcome
from airflow_pyspark_hetero.yarn.diagnosis import explain
from airflow_pyspark_hetero.yarn.logs import MAX_READ_BYTES, Container, ContainerLog

MOST_PRINTED_BYTES = 256 * 2**20


class DriverOutput:
    def __init__(self, cluster: Cluster, task_log: TaskLog) -> None:
        self._cluster, self._task_log = cluster, task_log
        # On a terminal the output may be data, as in `submit > out.csv`.
        self._most_bytes = MOST_PRINTED_BYTES if task_log.prints_to_terminal else MAX_READ_BYTES
        self._attempts: list[ContainerLog] = []
        self._printed_by_first: list[str] = []

    def copy_to_log(self, application: Application) -> None:
        if application.is_restricted and application.is_finished:
            self._task_log.tell(
                "The driver's output is missing, since YARN's access lists hide it from the user that "
                "its REST API takes us for. Add that user to spark.ui.view.acls in conf, or use client mode."
            )
        for container in self._new_drivers(application):
            if self._attempts:
                self._copy(application, final=True)
                self._printed_by_first = self._printed_by_first or list(self._task_log.printed)
                self._task_log.printed.clear()
                self._task_log.tell(f"That attempt failed. YARN started attempt {container.attempt}.")
            self._attempts.append(ContainerLog(self._cluster, container, "stdout", self._most_bytes))
        if self._attempts:
            self._copy(application, final=application.is_finished)

    def explain_failure(self, application: Application | None, ending: str, report: CpuReport) -> str:
        """Also for a job that spark-submit waited for, whose output the task log already has."""
        task_log, diagnostics = self._task_log, ""
        printed, spark_lines = list(task_log.printed), list(task_log.spark_lines)
        if application and application.outcome in (Outcome.FAILED, Outcome.KILLED):
            diagnostics = task_log.mask.output(application.diagnostics)
        # Later attempts often fail only over what the first one left behind.
        if self._printed_by_first and "YARN lost the job's first driver" not in "".join(printed[-1:]):
            printed = self._printed_by_first
            ending = f"That was the first of {len(self._attempts)} attempts; the log has each. {ending}"
        if application and application.outcome is Outcome.FAILED and self._attempts:
            errors = ContainerLog(self._cluster, self._attempts[0].container, "stderr")
            spark_lines = list(map(task_log.cleaned, errors.new_lines(application, final=True)[-KEPT_LINES:]))
        ending = f"{report.whereabouts}\n{ending}".lstrip()
        hidden_cause = report.first_cause if report.was_hidden else ()
        return explain(
            ending, printed, diagnostics, spark_lines, hidden_cause=hidden_cause, remedy=report.remedy
        )

    def _new_drivers(self, application: Application) -> list[Container]:
        known = self._attempts[-1].container.attempt if self._attempts else 0
        newest = Container.from_logs_url(application.master_logs_url)
        if newest is None or newest.attempt <= known:
            return []
        missed: list[Container | None] = []
        if newest.attempt > known + 1:
            with suppress(UnreachableError):
                missed += map(Container.from_logs_url, self._cluster.manager.master_logs_urls(application.id))
        between = [each for each in missed if each and known < each.attempt < newest.attempt]
        return [*sorted(between, key=lambda each: each.attempt), newest]

    def _copy(self, application: Application, *, final: bool) -> None:
        stdout = self._attempts[-1]
        lines = stdout.new_lines(application, final=final)
        if stdout.skipped_bytes:
            self._task_log.tell(f"[{stdout.skipped_bytes:,} bytes are left out here; YARN's logs have them]")
        for line in lines:
            self._task_log.add_printed(line)
        if final and stdout.problem:
            self._task_log.tell(f"The end of the driver's output could not be read: {stdout.problem}")
