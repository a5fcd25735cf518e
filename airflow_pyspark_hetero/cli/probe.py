"""`pyspark-hetero probe`."""

from __future__ import annotations

import argparse
import json
import logging
from dataclasses import asdict

from airflow_pyspark_hetero.cli.connections import connection_named
from airflow_pyspark_hetero.jobs import task_log
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.probe import MOST_EXECUTORS_BY_DEFAULT, probe
from airflow_pyspark_hetero.jobs.submission import Submission
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.connection import DEFAULT_CONN_ID
from airflow_pyspark_hetero.settings.spec import JobSpec
from airflow_pyspark_hetero.tables import format_table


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
    config = ClusterConfig.read(connection_named(options.conn_id))
    spec = JobSpec.parse(
        deploy_mode=options.deploy_mode,
        num_executors=options.executors or None,
        requirements=None if config.connection.envs else [],
    )
    task_log.log.setLevel(logging.INFO if options.verbose else logging.WARNING)
    with Cluster(config) as cluster:
        reached, node_count = probe(spec, cluster, Submission)
    nodes = [asdict(node) for node in reached]
    if options.json:
        print(json.dumps({"nodes": nodes, "node_count": node_count}, indent=2))
    else:
        shown = ("node", "cpu", "glibc", "page_size", "environment")
        headings = ("Node", "CPU", "glibc", "Page size", "Environment")
        print(format_table(headings, [[node[key] for key in shown] for node in nodes]))
        if node_count and len(nodes) < node_count:
            print(f"Reached {len(nodes)} of {node_count} nodes. Raise --executors to reach more.")
    return 0 if all(node["starts"] for node in nodes) else 1
