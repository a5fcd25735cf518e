"""Checks a connection without submitting anything."""

from __future__ import annotations

from collections.abc import Mapping

from airflow_pyspark_hetero.envs.inspect import Findings
from airflow_pyspark_hetero.envs.resolve import Archive, inspect_archives, judge_archives
from airflow_pyspark_hetero.errors import UnreachableError
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.hadoop.files import local_path
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.staging import find_interpreter
from airflow_pyspark_hetero.settings.cluster import ClusterConfig


def check_environments(cluster: Cluster, glibc: str | None = None) -> tuple[Mapping[str, Archive], Findings]:
    connection, spark, driver_version = cluster.config.connection, cluster.config.spark, None
    if connection.driver_python and connection.deploy_mode != "cluster":
        driver_version = find_interpreter(connection.driver_python, spark.environment)[1]
    if all(map(local_path, connection.envs.values())):  # these need no login
        archives = inspect_archives(connection.envs, FileSystems(cluster.config.hadoop), None)
    else:
        archives = inspect_archives(connection.envs, cluster.file_systems, cluster.store)
    return archives, judge_archives(
        archives,
        glibc=glibc or connection.glibc,
        driver_python_version=driver_version,
        spark_version=spark.version,
    )


def check_connection(config: ClusterConfig) -> tuple[bool, str]:
    with Cluster(config) as cluster:
        return _check(cluster)


def _check(cluster: Cluster) -> tuple[bool, str]:
    try:
        answered, reached = True, f"The ResourceManager reports {cluster.manager.node_count()} nodes."
    except UnreachableError as error:
        answered, reached = False, f"The ResourceManager's REST API cannot be used: {error}."
    archives, findings = check_environments(cluster)
    if findings.faults:
        return False, " ".join(findings.faults)
    good = [name for name, archive in archives.items() if archive.contents]
    checked = f"The environments for {' and '.join(good)} are sound." if good else "No archive was checked."
    return bool(good) or answered, " ".join([reached, checked, *findings.notes])
