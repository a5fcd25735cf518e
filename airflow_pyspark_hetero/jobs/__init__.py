"""One try of one job: adopting, staging, launching, following and stopping it.

Airflow's adapters reach the machinery through these names, which load it on first use. So parsing a DAG
does not pay for it.
"""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_pyspark_hetero.jobs.checks import check_connection as check_connection
    from airflow_pyspark_hetero.jobs.cluster import Cluster as Cluster
    from airflow_pyspark_hetero.jobs.dry_run import describe_command as describe_command
    from airflow_pyspark_hetero.jobs.group.application import SharedApplication as SharedApplication
    from airflow_pyspark_hetero.jobs.group.submission import GroupSubmission as GroupSubmission
    from airflow_pyspark_hetero.jobs.route import RemoteCluster as RemoteCluster
    from airflow_pyspark_hetero.jobs.route import route_to as route_to
    from airflow_pyspark_hetero.jobs.submission import Submission as Submission
    from airflow_pyspark_hetero.settings.cluster import ClusterConfig as ClusterConfig

_MODULES = {
    "check_connection": "jobs.checks",
    "Cluster": "jobs.cluster",
    "describe_command": "jobs.dry_run",
    "SharedApplication": "jobs.group.application",
    "GroupSubmission": "jobs.group.submission",
    "RemoteCluster": "jobs.route",
    "route_to": "jobs.route",
    "Submission": "jobs.submission",
    "ClusterConfig": "settings.cluster",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"airflow_pyspark_hetero.{_MODULES[name]}:{name}")
