"""What each CPU did in a run, from the driver's own report."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.task_log import KEPT_LINES, TaskLog
from airflow_pyspark_hetero.tables import format_table
from airflow_pyspark_hetero.yarn.application import Application
from airflow_pyspark_hetero.yarn.diagnosis import SAYS_NO_CAUSE, task_error
from airflow_pyspark_hetero.yarn.logs import Container, ContainerLog
from airflow_pyspark_hetero.yarn.nodes import find_cpus

log = logging.getLogger(__name__)

MOST_NODE_CALLS = 256
UNKNOWN = "unknown"
_ASKING_SECONDS = 2
_HOSTS_NAMED = 3
_ONE_CPU_REMEDY = (
    "Code that is built for one CPU does this: list its project in requirements, "
    "or ship a file for each CPU with files_by_architecture."
)
_HEADINGS = ("CPU", "Nodes", "Executors", "Tasks done", "Attempts failed", "Task time")


@dataclass
class Executor:
    host: str
    logs: str
    done: int
    failed: int
    seconds: float
    cause: str
    cpu: str = UNKNOWN

    @property
    def container(self) -> Container | None:
        return Container.from_logs_url(self.logs)


@dataclass
class CpuReport:
    driver: Sequence[str] = ()
    """Its host and CPU."""
    executors: list[Executor] = field(default_factory=list)
    casts: dict[str, set[str]] = field(default_factory=dict)
    """Each warning of an invalid cast, with the CPUs that gave it."""
    first_cause: Sequence[str] = ()
    was_hidden: bool = False
    """The driver's message lacks the cause, which came from an executor's log."""

    def as_xcom(self) -> dict[str, Any]:
        by_cpu = {}
        for cpu in sorted({each.cpu for each in self.executors}):
            executors = [each for each in self.executors if each.cpu == cpu]
            by_cpu[cpu] = {
                "nodes": len({each.host for each in executors}),
                "executors": len(executors),
                "tasks_done": sum(each.done for each in executors),
                "attempts_failed": sum(each.failed for each in executors),
                "task_seconds": round(sum(each.seconds for each in executors), 1),
            }
        return {"driver": dict(zip(("host", "cpu"), self.driver, strict=False)), "executors": by_cpu}

    def write_to_log(self) -> None:
        if cpu := self.only_failing_cpu:
            cause = f" The first cause: {self.first_cause[0]}" if self.first_cause else ""
            log.warning("Attempts failed on %s and on no other CPU (%s).%s", cpu, self._failing_hosts, cause)
        if len({each.cpu for each in self.executors}) > 1:
            for warning, cpus in self.casts.items():
                log.warning(
                    "Workers on %s warned: %s. The result of such a cast differs by CPU. Replace NaN, "
                    "infinity and values out of range before casting to an integer.",
                    *(" and ".join(sorted(cpus)), warning),
                )
        rows = [[cpu, *row.values()] for cpu, row in self.as_xcom()["executors"].items()]
        table = format_table(_HEADINGS, [[*row[:-1], f"{row[-1]} s"] for row in rows]) if rows else ""
        for line in [*table.splitlines(), *filter(None, [self._where_driver_ran])]:
            log.info("%s", line)

    @property
    def only_failing_cpu(self) -> str | None:
        failing = {each.cpu for each in self.executors if each.failed}
        working = {each.cpu for each in self.executors if each.done} - failing - {UNKNOWN}
        return next(iter(failing)) if len(failing) == 1 and UNKNOWN not in failing and working else None

    @property
    def remedy(self) -> str | None:
        is_native = re.search(r"ModuleNotFound|ImportError|OSError", "".join(self.first_cause[:1]))
        return _ONE_CPU_REMEDY if self.only_failing_cpu and is_native else None

    @property
    def whereabouts(self) -> str:
        only = ", and on no other CPU" if self.only_failing_cpu else ""
        tasks = f"Tasks failed on {self._failing_hosts}{only}. " if self._failing_hosts else ""
        return f"{tasks}{self._where_driver_ran}".strip()

    @property
    def _failing_hosts(self) -> str:
        hosts = list(dict.fromkeys(f"{each.host} ({each.cpu})" for each in self.executors if each.failed))
        more = f" and {len(hosts) - _HOSTS_NAMED} more" if len(hosts) > _HOSTS_NAMED else ""
        return ", ".join(hosts[:_HOSTS_NAMED]) + more

    @property
    def _where_driver_ran(self) -> str:
        return "The driver ran on {} ({}).".format(*self.driver) if self.driver else ""


def read_cpu_report(cluster: Cluster, task_log: TaskLog, application: Application | None) -> CpuReport:
    """It never raises. What cannot be learned is left out."""
    report = CpuReport()
    try:
        for parsed in map(json.loads, task_log.reports):  # one for each context that the job started
            report.driver = parsed["driver"]
            report.executors += [Executor(**fields) for fields in parsed.get("executors", [])]
            for warning, cpu in parsed.get("casts", []):
                report.casts.setdefault(task_log.mask.output(warning), set()).add(cpu)
        _add_cpus(report, cluster, application)
        _add_first_cause(report, cluster, task_log, application)
    except Exception as error:
        log.info("The report by CPU is incomplete: %r", error)
    return report


def _add_cpus(report: CpuReport, cluster: Cluster, application: Application | None) -> None:
    # A driver that was killed, or never started, has not said where it ran.
    master = (
        None if report.driver or not application else Container.from_logs_url(application.master_logs_url)
    )
    containers = [master, *(each.container for each in sorted(report.executors, key=lambda it: -it.failed))]
    urls = [each.node_url for each in containers if each]
    cpus = (
        find_cpus(cluster.manager, urls, most_calls=MOST_NODE_CALLS, seconds=_ASKING_SECONDS) if urls else {}
    )
    for executor in report.executors:
        executor.cpu = cpus.get(executor.container.node_url, UNKNOWN) if executor.container else UNKNOWN
    if master:
        report.driver = master.host, cpus.get(master.node_url, UNKNOWN)


def _add_first_cause(
    report: CpuReport, cluster: Cluster, task_log: TaskLog, application: Application | None
) -> None:
    if not (executor := next((each for each in report.executors if each.cause), None)):
        return
    report.first_cause = task_error([task_log.mask.output(line) for line in executor.cause.splitlines()])
    if SAYS_NO_CAUSE.search("".join(report.first_cause)) and executor.container and application:
        lines = ContainerLog(cluster, executor.container, "stderr").new_lines(application, final=True)
        if found := task_error(list(map(task_log.cleaned, lines[-KEPT_LINES:])), only_pythons=True):
            report.first_cause, report.was_hidden = found, True
