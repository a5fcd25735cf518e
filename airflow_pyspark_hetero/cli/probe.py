"""`pyspark-hetero probe`."""

from __future__ import annotations

import argparse
import json
import logging
from contextlib import suppress
from typing import Any

from airflow_pyspark_hetero.cli.connections import connection_named
from airflow_pyspark_hetero.containers import probe_job
from airflow_pyspark_hetero.errors import JobError, UnreachableError
from airflow_pyspark_hetero.jobs import task_log
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.submission import Submission
from airflow_pyspark_hetero.plan.tags import Identity
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.connection import DEFAULT_CONN_ID
from airflow_pyspark_hetero.settings.spec import JobSpec
from airflow_pyspark_hetero.tables import format_table

log = logging.getLogger(__name__)

MOST_EXECUTORS_BY_DEFAULT = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--conn-id", default=DEFAULT_CONN_ID, help="the Airflow connection (default: %(default)s)"
    )
    parser.add_argument(
        "--executors", type=int, help=f"default: one per node, up to {MOST_EXECUTORS_BY_DEFAULT}"
    )
    parser.add_argument("--deploy-mode", help="default: the connection's")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--verbose", action="store_true", help="show Spark's output")


def run(options: argparse.Namespace) -> int:
    config, node_count = ClusterConfig.read(connection_named(options.conn_id)), None
    with Cluster(config) as cluster, suppress(UnreachableError):
        node_count = cluster.manager.node_count()
    executors = options.executors or min(node_count or 4, MOST_EXECUTORS_BY_DEFAULT)
    spec = JobSpec.parse(
        application=probe_job.__file__,
        application_args=[executors],
        name="pyspark-hetero-probe",
        conf={"spark.dynamicAllocation.enabled": "false"},
        deploy_mode=options.deploy_mode,
        num_executors=executors,
        requirements=None if config.connection.envs else [],
    )
    task_log.log.setLevel(logging.INFO if options.verbose else logging.WARNING)
    log.info("Running a small job with %d executors", executors)
    with Submission(spec, config, Identity.unique()) as submission:
        submission.start(on_any_node=True)
        submission.wait()
    printed = submission.task_log.printed
    rows = [line.split("\t", 6)[1:] for line in printed if line.startswith(f"{probe_job.MARK}\t")]
    if not rows:
        raise JobError("The job ran, but its output could not be read. Try --deploy-mode client.")
    nodes = [_node(*row) for row in rows]
    if options.json:
        print(json.dumps({"nodes": nodes, "node_count": node_count}, indent=2))
    else:
        shown = ("node", "cpu", "glibc", "page_size", "environment")
        headings = ("Node", "CPU", "glibc", "Page size", "Environment")
        print(format_table(headings, [[node[key] for key in shown] for node in nodes]))
        if node_count and len(nodes) < node_count:
            print(f"Reached {len(nodes)} of {node_count} nodes. Raise --executors to reach more.")
    return 0 if all(node["starts"] for node in nodes) else 1


def _node(node: str, cpu: str, glibc: str, page_size: str, status: str, said: str) -> dict[str, Any]:
    starts = status == "0"
    environment = f"starts: {said}" if starts else f"FAILS: {said}"
    size = int(page_size) if page_size.isdigit() else None
    return {
        "node": node,
        "cpu": cpu,
        "glibc": glibc,
        "page_size": size,
        "starts": starts,
        "environment": environment,
    }
