"""Keeps a job off the nodes that it has no environment for, without node labels."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from airflow_pyspark_hetero.architectures import DEFAULT_ARCHITECTURES
from airflow_pyspark_hetero.errors import SettingsError, UnreachableError
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.search import patiently
from airflow_pyspark_hetero.settings.job import Job
from airflow_pyspark_hetero.yarn.application import Application, Outcome
from airflow_pyspark_hetero.yarn.logs import Container, ContainerLog
from airflow_pyspark_hetero.yarn.nodes import find_cpus

log = logging.getLogger(__name__)

MOST_SUBMISSIONS = 10
MOST_NODES = 5_000
_ASKING_SECONDS = 30
# Spark 3.0 to 3.4 has the setting, but asks for its first executors before it tells YARN.
FIRST_SPARK_THAT_EXCLUDES = (3, 5)


@dataclass(frozen=True)
class Placement:
    excluded_nodes: Sequence[str] = ()
    may_misplace_driver: bool = False


def plan_placement(job: Job, cluster: Cluster, *, by_rest: bool, on_any_node: bool = False) -> Placement:
    """`on_any_node` leaves executors free, for a job that reports on each node itself."""
    if job.spec.node_label or set(DEFAULT_ARCHITECTURES) <= set(job.architectures):
        return Placement()
    wanted = " and ".join(job.architectures)
    risk = f"The job has only an environment for {wanted}, and fails on any node with another CPU"
    try:
        hosts = patiently(cluster.manager.nodes) if by_rest else {}
    except UnreachableError:
        hosts = {}
    cpus = find_cpus(cluster.manager, hosts, most_calls=MOST_NODES, seconds=_ASKING_SECONDS)
    if not hosts or len(cpus) < len(hosts):
        log.warning(
            "%s. %s do not tell us theirs.", risk, f"{len(hosts) - len(cpus)} nodes" if cpus else "The nodes"
        )
    excluded = sorted({hosts[url] for url, cpu in cpus.items() if cpu not in job.architectures})
    if hosts and set(excluded) == set(hosts.values()):
        raise SettingsError(
            f"The job has only an environment for {wanted}, and no node has that CPU. "
            f"Add {' or '.join(sorted({*cpus.values()}))} to architectures or envs."
        )
    may_misplace_driver = job.in_cluster and by_rest and (bool(excluded) or len(cpus) < len(hosts))
    if on_any_node:
        return Placement((), may_misplace_driver)
    if excluded and (cluster.config.spark.release or FIRST_SPARK_THAT_EXCLUDES) < FIRST_SPARK_THAT_EXCLUDES:
        log.warning(
            "%s, such as %s. Spark %s cannot keep executors off them, which takes Spark 3.5. "
            "Add an environment for their CPU, or set node_label.",
            *(risk, excluded[0], cluster.config.spark.version),
        )
    elif excluded:
        log.info("Keeping executors off %d nodes that are not %s", len(excluded), wanted)
    return Placement(excluded, may_misplace_driver)


def misplaced_driver(cluster: Cluster, application: Application) -> str | None:
    """The node, if the selector refused the driver there. Then none of the job's code has run."""
    master = Container.from_logs_url(application.master_logs_url)
    if application.outcome is not Outcome.FAILED or not master or master.attempt != 1:
        return None
    printed = ContainerLog(cluster, master, "stdout").new_lines(application, final=True)
    refusal = f"select_python.sh: {master.host} is ".encode()
    return master.host if any(line.lower().startswith(refusal) for line in printed) else None
