"""A running sandbox: how to reach it, and what can be done to it."""

from __future__ import annotations

import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from airflow_pyspark_hetero.errors import SandboxError
from airflow_pyspark_hetero.sandbox import daemons, downloads, folders, processes
from airflow_pyspark_hetero.sandbox.layout import Kerberos, Layout, Node
from airflow_pyspark_hetero.sandbox.options import Options, spark_release
from airflow_pyspark_hetero.sandbox.spark_conf import write_spark_conf

_FIRST_SPARK_FOR_JAVA_17 = (3, 3)
_SECONDS_FOR_CONTAINERS_TO_EXIT = 15


class Sandbox:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.folder: Path = layout.folder
        self.options: Options = layout.options
        self.user: str = layout.user
        self.hdfs_url: str = layout.hdfs_url
        self.name_nodes: dict[str, str] = {name: layout.address(name) for name in layout.name_nodes}
        self.hadoop_conf_dir: Path = layout.hadoop_conf
        self.nodes: dict[str, Node] = layout.nodes
        self.envs: dict[str, str] = dict.fromkeys(
            layout.environment_architectures, layout.hdfs_url + layout.environment_path
        )
        self.resource_manager_urls: list[str] = [
            layout.web_url(f"{manager}.webapp.address") for manager in layout.resource_managers
        ]
        self.kerberos: Kerberos | None = layout.kerberos if layout.options.secure else None
        self.scheduler_kerberos: Kerberos | None = layout.scheduler_kerberos if self.kerberos else None
        self.mapped_kerberos: Kerberos | None = layout.mapped_kerberos if self.kerberos else None
        self.ca_certificate: Path | None = layout.ca_certificate if layout.options.secure else None

    @property
    def spark_home(self) -> Path:
        return downloads.spark_home(self.options.spark_version)

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point Airflow and spark-submit at this sandbox."""
        return self.spark_environment(self.options.spark_version)

    def spark_environment(self, version: str) -> dict[str, str]:
        """Like `environment`, for any Spark version. Downloads that version if needed."""
        is_old = spark_release(version) < _FIRST_SPARK_FOR_JAVA_17
        spark_home = downloads.spark_home(version)
        java_home = downloads.java_8_home() if is_old else self._layout.java_home
        with folders.locked(self._layout.data / "spark-conf.lock"):
            spark_conf = write_spark_conf(self._layout, version, java_home)
        extra = {f"env_{architecture}": uri for architecture, uri in self.envs.items()}
        connection = {"conn_type": "spark_hetero", "host": "yarn", "extra": extra}
        path = [str(spark_home / "bin"), *os.get_exec_path()]
        variables = {
            "PATH": os.pathsep.join(dict.fromkeys(path)),
            "JAVA_HOME": str(java_home),
            "SPARK_HOME": str(spark_home),
            "SPARK_CONF_DIR": str(spark_conf),
            "HADOOP_CONF_DIR": str(self.hadoop_conf_dir),
            "AIRFLOW_CONN_SPARK_HETERO_DEFAULT": json.dumps(connection),
        }
        if self.kerberos:
            variables["KRB5_CONFIG"] = str(self.kerberos.krb5_conf)
            variables["KRB5CCNAME"] = f"FILE:{self.kerberos.ticket_cache}"
            variables["REQUESTS_CA_BUNDLE"] = str(self.ca_certificate)
        return variables

    def restart_resource_manager(self) -> None:
        """Kills the active ResourceManager, starts it again, and waits until the nodes have rejoined."""
        with folders.locked(self.folder / folders.LOCK_NAME):
            daemons.restart_resource_manager(self._layout)

    def fail_over(self) -> None:
        """Swaps the active and standby ResourceManagers, and waits until the nodes have rejoined."""
        if not self.options.high_availability:
            raise SandboxError("This sandbox has one ResourceManager. Start one with --high-availability.")
        with folders.locked(self.folder / folders.LOCK_NAME):
            daemons.fail_over_resource_managers(self._layout)

    @property
    def active_name_node(self) -> str:
        return daemons.active_name_node(self._layout)

    def fail_over_name_nodes(self) -> None:
        """Makes the standby NameNode the active one. The other may be stopped meanwhile."""
        if not self.options.high_availability:
            raise SandboxError("This sandbox has one NameNode. Start one with --high-availability.")
        with folders.locked(self.folder / folders.LOCK_NAME):
            daemons.fail_over_name_nodes(self._layout)

    @contextmanager
    def name_node_stopped(self, name: str | None = None) -> Iterator[None]:
        """Kills this NameNode, or the active one, so that its port refuses connections."""
        name = self._choose_name_node(name)
        processes.kill(self.folder, name)
        try:
            yield
        finally:
            with folders.locked(self.folder / folders.LOCK_NAME):
                daemons.restart_name_node(self._layout, name)

    @contextmanager
    def name_node_silenced(self, name: str | None = None) -> Iterator[None]:
        """Suspends this NameNode, or the active one, so that it accepts connections and never answers."""
        name = self._choose_name_node(name)
        pids = processes.send_signal(self.folder, name, signal.SIGSTOP)
        try:
            while not all(map(processes.is_suspended, pids)):
                time.sleep(0.01)
            yield
        finally:
            processes.send_signal(self.folder, name, signal.SIGCONT)

    def clear_node_caches(self) -> None:
        """Deletes what the nodes have localized. A NodeManager notices, and fetches it again when asked."""
        deadline = time.monotonic() + _SECONDS_FOR_CONTAINERS_TO_EXIT
        while "container" in processes.find(self.folder).values():
            if time.monotonic() > deadline:
                raise SandboxError("Containers are running from the nodes' caches. Let their jobs end first.")
            time.sleep(0.2)
        for node in self.nodes.values():
            for pattern in ("filecache/*", "usercache/*/filecache/*"):
                for entry in list(node.local_dir.glob(pattern)):
                    folders.remove(entry)

    @contextmanager
    def labelled(self, *architectures: str) -> Iterator[None]:
        """Labels these nodes, or both, with their CPU's name. A job with no label avoids labelled nodes."""
        nodes = [self.nodes[name] for name in architectures or self.nodes]
        registrations = daemons.count_node_registrations(self._layout)
        daemons.administer_yarn(self._layout, "-addToClusterNodeLabels", ",".join(self.nodes))
        try:
            self._replace_labels(" ".join(f"{node.id}={node.architecture}" for node in nodes))
            yield
        finally:
            self._replace_labels(" ".join(node.id for node in nodes))
            # YARN's multi-node placement counts a node as unlabelled only if it registered that way.
            if daemons.count_node_registrations(self._layout) != registrations:
                self.restart_resource_manager()

    def _choose_name_node(self, name: str | None) -> str:
        if name and name not in self.name_nodes:
            raise SandboxError(f"There is no NameNode {name!r}. Choose {' or '.join(self.name_nodes)}.")
        return name or self.active_name_node

    def _replace_labels(self, assignments: str) -> None:
        daemons.administer_yarn(self._layout, "-replaceLabelsOnNode", assignments)
