"""How another machine, the triggerer, reaches the cluster. It needs no Spark or Hadoop files.

A deferred task stores its route, so this is a stored format: keys may be added, and never removed.
"""

from __future__ import annotations

import logging
import os
import threading
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from airflow_pyspark_hetero.digests import digest_of_text
from airflow_pyspark_hetero.errors import UnreachableError
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.hadoop.file_systems import WAIT_SECONDS, FileSystems
from airflow_pyspark_hetero.hadoop.files import scheme_of
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.group.folder import GroupFolders
from airflow_pyspark_hetero.jobs.group.watch import JobWatch, stop_job
from airflow_pyspark_hetero.jobs.staging_folder import PRESERVE_KEY, STAGING_KEY, remove_staging_folders
from airflow_pyspark_hetero.jobs.workspace import Workspace
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.connection import ConnectionSettings
from airflow_pyspark_hetero.settings.spec import JobSpec
from airflow_pyspark_hetero.yarn.address import resource_manager_urls
from airflow_pyspark_hetero.yarn.follow import kill_and_wait
from airflow_pyspark_hetero.yarn.rest import ResourceManager

log = logging.getLogger(__name__)

_CONF_PREFIXES = (
    *("hadoop.security.authentication", "hadoop.security.auth_to_local", "hadoop.rpc.protection"),
    *("yarn.http.policy", "fs.default", "fs.viewfs.", "dfs.nameservices", "dfs.ha.namenodes."),
    *(
        "dfs.namenode.rpc-address",
        "dfs.namenode.kerberos.principal",
        "dfs.client.failover.",
        "dfs.user.home.",
    ),
)
# Triggers share few threads, so a worker takes over sooner than it would give up itself.
_SHORT_WAIT_SECONDS = 15
_PATH_VARIABLES = ("KRB5CCNAME", "KRB5_CONFIG", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")


def route_to(config: ClusterConfig, spec: JobSpec) -> dict[str, Any]:
    """Names and paths only. Whatever is in the connection is read from it again."""
    hadoop = config.hadoop
    return {
        "urls": list(resource_manager_urls(hadoop.conf)),
        "conf": {key: value for key, value in hadoop.conf.items() if key.startswith(_CONF_PREFIXES)},
        "spark_conf": {key: it for key in (STAGING_KEY, PRESERVE_KEY) if (it := config.spark_conf.get(key))},
        "variables": {
            "HADOOP_USER_NAME": hadoop.simple_user,
            **{name: spec.env_vars[name] for name in _PATH_VARIABLES if name in spec.env_vars},
        },
        "proxy_user": hadoop.proxy_user,
        "principal": hadoop.principal,
        "keytab_path": hadoop.keytab,
    }


@dataclass(frozen=True, repr=False)
class RemoteCluster:
    route: Mapping[str, Any]
    connection: ConnectionSettings
    hadoop: HadoopSettings
    manager: ResourceManager

    @staticmethod
    def reach(route: Mapping[str, Any], connection: ConnectionSettings) -> RemoteCluster:
        key = digest_of_text(route, connection, connection.resource_manager, connection.keytab)
        with _clusters_lock:
            if (cluster := _clusters.get(key)) is None:
                cluster = _clusters[key] = _open(route, connection)
            return cluster

    def kill(self, application_id: str) -> None:
        with ExitStack() as held:
            kill_and_wait(
                self.manager,
                [application_id],
                otherwise=lambda: held.enter_context(self._as_configured_here()).rpc,
            )
            if file_systems := self._open_file_systems(held, WAIT_SECONDS):
                remove_staging_folders(file_systems, self._spark_conf, [application_id])
            else:
                log.warning(
                    "Without the cluster's Hadoop files, .sparkStaging/%s cannot be removed", application_id
                )

    def watch_job(self, application_id: str, job: str, shortest_poll_seconds: float) -> JobWatch:
        return JobWatch(self._group_folders, self.manager, application_id, job, shortest_poll_seconds)

    def stop_job(self, application_id: str, job: str) -> None:
        stop_job(self._group_folders, self.manager, application_id, job)

    @cached_property
    def _group_folders(self) -> GroupFolders:
        held = ExitStack()
        weakref.finalize(self, held.close)
        if not (file_systems := self._open_file_systems(held, _SHORT_WAIT_SECONDS)):
            raise UnreachableError(
                "The triggerer lacks the Hadoop files that lead to the task group's folder."
            )
        return GroupFolders(file_systems, self._spark_conf)

    @property
    def _spark_conf(self) -> Mapping[str, str]:
        return dict(self.route.get("spark_conf", {}))

    def _as_configured_here(self, wait_seconds: float = WAIT_SECONDS) -> Cluster:
        login = {name: getattr(self.hadoop, name) for name in ("principal", "keytab", "proxy_user")}
        spec = JobSpec(env_vars=self.route["variables"], **login)
        return Cluster(ClusterConfig.read(self.connection, spec), wait_seconds=wait_seconds)

    def _open_file_systems(self, held: ExitStack, wait_seconds: float) -> FileSystems | None:
        default = self.hadoop.default_file_system
        # The route has all that HDFS needs. An object store also needs keys, which it must not hold.
        if (scheme_of(self._spark_conf.get(STAGING_KEY, "")) or scheme_of(default)) in (
            "hdfs",
            "viewfs",
            "file",
        ):
            return held.enter_context(closing(FileSystems(self.hadoop, wait_seconds)))
        cluster = held.enter_context(self._as_configured_here(wait_seconds))
        return cluster.file_systems if cluster.hadoop.default_file_system == default else None


# A thousand triggers share one login and one pool of sockets.
_clusters: weakref.WeakValueDictionary[str, RemoteCluster] = weakref.WeakValueDictionary()
_clusters_lock = threading.Lock()


def _open(route: Mapping[str, Any], connection: ConnectionSettings) -> RemoteCluster:
    keytab, workspace = route["keytab_path"], None
    if not keytab and connection.keytab:
        workspace = Workspace()
        keytab = str(workspace.write("login.keytab", connection.keytab))
    environment = {**os.environ, **route["variables"]}
    hadoop = HadoopSettings(environment, route["conf"], route["proxy_user"], route["principal"], keytab)
    urls = resource_manager_urls(route["conf"], connection.resource_manager) or route["urls"]
    cluster = RemoteCluster(route, connection, hadoop, ResourceManager(urls, hadoop))
    if workspace:
        weakref.finalize(cluster, workspace.close)
    return cluster
