"""Everything needed to reach one cluster from this machine: Spark, HDFS, YARN and a login."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.hadoop import kerberos
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.store.entries import Store
from airflow_pyspark_hetero.submit.connection import SPARK_BINARIES, ConnectionSettings
from airflow_pyspark_hetero.submit.spark import find_spark
from airflow_pyspark_hetero.submit.workspace import Workspace
from airflow_pyspark_hetero.yarn.address import resource_manager_urls
from airflow_pyspark_hetero.yarn.command import YarnCommand
from airflow_pyspark_hetero.yarn.rest import ResourceManager

_CONF_FOLDERS = ("HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_CONF_DIR", "HIVE_CONF_DIR")


@dataclass(frozen=True)
class Access:
    """A task's own choices about reaching the cluster. They beat the connection's."""

    variables: Mapping[str, str] = field(default_factory=dict)
    conf: Mapping[str, str] = field(default_factory=dict)
    spark_binary: str | None = None
    properties_file: str | None = None
    proxy_user: str | None = None
    principal: str | None = None
    keytab: str | None = None


class Cluster:
    def __init__(
        self, connection: ConnectionSettings, access: Access | None = None, auth: Any = None
    ) -> None:
        self.connection, self.access = connection, access or Access()
        chosen = {**connection.variables, **self.access.variables}
        for name in chosen.keys() & _CONF_FOLDERS:
            folders = [os.path.abspath(os.path.expanduser(each)) for each in chosen[name].split(os.pathsep)]
            chosen[name] = os.pathsep.join(folders)
            if not os.path.isdir(folders[0]):
                raise SettingsError(
                    f"{name.lower()} is {chosen[name]}, which is not a folder on this machine. Correct it."
                )
        if "YARN_CONF_DIR" in chosen and Path(chosen["YARN_CONF_DIR"], "core-site.xml").is_file():
            # The worker's own HADOOP_CONF_DIR would come first, and may name another cluster.
            chosen.setdefault("HADOOP_CONF_DIR", chosen["YARN_CONF_DIR"])
        self.binary_name = self.access.spark_binary or connection.spark_binary or SPARK_BINARIES[0]
        self.spark = find_spark(self.binary_name, os.environ, chosen, self.access.properties_file)
        self.spark_conf = {**self.spark.defaults, **self.access.conf}
        self.workspace = Workspace()
        try:
            self.hadoop = self._hadoop_settings()
        except BaseException:
            self.workspace.close()
            raise
        self.file_systems = FileSystems(self.hadoop)
        urls = resource_manager_urls(self.hadoop.conf, connection.resource_manager)
        self.manager = ResourceManager(urls, self.hadoop, auth)

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.file_systems.close()
        self.workspace.close()

    @cached_property
    def store(self) -> Store:
        from airflow_pyspark_hetero.envs.resolve import open_store

        return open_store(self.connection.archive_store, self.file_systems)

    @cached_property
    def command(self) -> YarnCommand:
        environment = self.logged_in_environment()
        if self.hadoop.proxy_user:
            environment["HADOOP_PROXY_USER"] = self.hadoop.proxy_user
        return YarnCommand(self.spark.home, environment)

    def logged_in_environment(self) -> dict[str, str]:
        """For Java programs that take no keytab: they find a fresh ticket in a private cache."""
        hadoop, environment = self.hadoop, dict(self.hadoop.environment)
        if hadoop.keytab and hadoop.is_secure:
            environment["KRB5CCNAME"] = f"FILE:{self.workspace.folder}/tickets"
            kerberos.credentials(hadoop.principal, hadoop.keytab, environment["KRB5CCNAME"])
        return environment

    def _hadoop_settings(self) -> HadoopSettings:
        access, conf = self.access, self.spark_conf
        principal = access.principal or self.connection.principal
        principal = principal or conf.get("spark.kerberos.principal") or conf.get("spark.yarn.principal")
        keytab = access.keytab
        if not keytab and self.connection.keytab:
            keytab = str(self.workspace.write("login.keytab", self.connection.keytab))
        keytab = keytab or conf.get("spark.kerberos.keytab") or conf.get("spark.yarn.keytab")
        if keytab and not principal:
            raise SettingsError("A keytab is given without a principal. Set principal too.")
        prefix = "spark.hadoop."
        overrides = {key.removeprefix(prefix): value for key, value in conf.items() if key.startswith(prefix)}
        hadoop = HadoopSettings.from_environment(
            self.spark.environment, overrides, proxy_user=access.proxy_user, principal=principal
        )
        return replace(hadoop, keytab=keytab and str(Path(keytab).absolute()))
