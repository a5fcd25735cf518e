"""Runs the small job that reports each node that it reaches."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from airflow_pyspark_hetero.containers import probe_job
from airflow_pyspark_hetero.errors import JobError, UnreachableError
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.plan.tags import Identity
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.spec import JobSpec

if TYPE_CHECKING:
    from airflow_pyspark_hetero.jobs.submission import Submission

log = logging.getLogger(__name__)

MOST_EXECUTORS_BY_DEFAULT = 50
Submit = Callable[[JobSpec, ClusterConfig, Identity], "Submission"]
"""The class is handed in, since a submission may itself need a probe."""


@dataclass(frozen=True)
class Node:
    node: str
    cpu: str
    glibc: str
    page_size: int | None
    starts: bool
    environment: str


def probe(spec: JobSpec, cluster: Cluster, submit: Submit) -> tuple[list[Node], int | None]:
    """The nodes reached, and how many there are. `spec` has the environment and the way to submit."""
    node_count = None
    with suppress(UnreachableError):
        node_count = cluster.manager.node_count()
    executors = spec.num_executors or str(min(node_count or 4, MOST_EXECUTORS_BY_DEFAULT))
    spec = replace(
        spec,
        application=probe_job.__file__,
        application_args=(executors,),
        name="pyspark-hetero-probe",
        conf={**spec.conf, "spark.dynamicAllocation.enabled": "false"},
        num_executors=executors,
    )
    log.info("Running a small job with %s executors", executors)
    with submit(spec, cluster.config, Identity.unique()) as submission:
        submission.start(on_any_node=True)
        submission.wait()
    printed = submission.task_log.printed
    rows = [line.split("\t", 6)[1:] for line in printed if line.startswith(f"{probe_job.MARK}\t")]
    if not rows:
        raise JobError("The probe ran, but its output could not be read. Try client mode.")
    return [_node(*row) for row in rows], node_count


def _node(node: str, cpu: str, glibc: str, page_size: str, status: str, said: str) -> Node:
    starts, size = status == "0", int(page_size) if page_size.isdigit() else None
    return Node(node, cpu, glibc, size, starts, f"starts: {said}" if starts else f"FAILS: {said}")
