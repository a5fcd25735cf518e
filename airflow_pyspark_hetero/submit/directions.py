"""How another machine, the triggerer, reaches the ResourceManager. It needs no Spark or Hadoop files."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

from airflow_pyspark_hetero.digests import digest_of_text
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.submit.cluster import Cluster
from airflow_pyspark_hetero.submit.connection import ConnectionSettings
from airflow_pyspark_hetero.submit.workspace import Workspace
from airflow_pyspark_hetero.yarn.address import resource_manager_urls
from airflow_pyspark_hetero.yarn.rest import ResourceManager

_CONF_KEYS = ("hadoop.security.authentication", "yarn.http.policy")
_PATH_VARIABLES = ("KRB5CCNAME", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")
# A thousand triggers share one login and one pool of sockets.
_managers: weakref.WeakValueDictionary[str, ResourceManager] = weakref.WeakValueDictionary()
_managers_lock = threading.Lock()


def directions_to(cluster: Cluster) -> dict[str, Any]:
    """Names and paths only. Whatever is in the connection is read from it again."""
    hadoop, chosen = cluster.hadoop, cluster.access.variables
    keytab_is_in_connection = cluster.connection.keytab and not cluster.access.keytab
    return {
        "urls": list(resource_manager_urls(hadoop.conf)),
        "conf": {key: hadoop.conf[key] for key in _CONF_KEYS if key in hadoop.conf},
        "variables": {
            "HADOOP_USER_NAME": hadoop.simple_user,
            **{name: chosen[name] for name in _PATH_VARIABLES if name in chosen},
        },
        "proxy_user": hadoop.proxy_user,
        "principal": hadoop.principal,
        "keytab_path": None if keytab_is_in_connection else hadoop.keytab,
    }


def manager_at(directions: dict[str, Any], connection: ConnectionSettings) -> ResourceManager:
    key = digest_of_text(directions, connection.resource_manager, connection.keytab)
    with _managers_lock:
        if (manager := _managers.get(key)) is None:
            manager = _managers[key] = _new_manager(directions, connection)
        return manager


def _new_manager(directions: dict[str, Any], connection: ConnectionSettings) -> ResourceManager:
    keytab, workspace = directions["keytab_path"], None
    if not keytab and connection.keytab:
        workspace = Workspace()
        keytab = str(workspace.write("login.keytab", connection.keytab))
    environment = {**os.environ, **directions["variables"]}
    conf = directions["conf"]
    hadoop = HadoopSettings(environment, conf, directions["proxy_user"], directions["principal"], keytab)
    manager = ResourceManager(
        resource_manager_urls(conf, connection.resource_manager) or directions["urls"], hadoop
    )
    if workspace:
        weakref.finalize(manager, workspace.close)
    return manager
