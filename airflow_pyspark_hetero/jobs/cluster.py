"""The clients for one cluster. Each is opened when it is first needed."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any

from airflow_pyspark_hetero.envs.resolve import open_store
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.hadoop import kerberos
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.hadoop.file_systems import WAIT_SECONDS, FileSystems
from airflow_pyspark_hetero.jobs.workspace import Workspace
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.store.entries import Store
from airflow_pyspark_hetero.yarn.rest import ResourceManager
from airflow_pyspark_hetero.yarn.rpc import RpcClient


class Cluster:
    def __init__(
        self, config: ClusterConfig, manager_auth: Any = None, wait_seconds: float = WAIT_SECONDS
    ) -> None:
        """A file system's outage is waited out for `wait_seconds`."""
        self.config, self._manager_auth, self._wait_seconds = config, manager_auth, wait_seconds
        self.held = ExitStack()
        """Released when the cluster is closed."""

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *exception: object) -> None:
        self.held.close()

    @cached_property
    def workspace(self) -> Workspace:
        workspace = Workspace()
        self.held.callback(workspace.close)
        return workspace

    @cached_property
    def hadoop(self) -> HadoopSettings:
        """The configuration's, with the connection's keytab in a private file."""
        if not self.config.keytab_content:
            return self.config.hadoop
        keytab = self.workspace.write("login.keytab", self.config.keytab_content)
        return replace(self.config.hadoop, keytab=str(keytab))

    @cached_property
    def file_systems(self) -> FileSystems:
        file_systems = FileSystems(self.hadoop, self._wait_seconds)
        self.held.callback(file_systems.close)
        return file_systems

    @cached_property
    def store(self) -> Store:
        return open_store(self.config.connection.archive_store, self.file_systems)

    @cached_property
    def manager(self) -> ResourceManager:
        return ResourceManager(self.config.resource_manager_urls, self.hadoop, self._manager_auth)

    @cached_property
    def rpc(self) -> RpcClient:
        client = RpcClient(self.hadoop)
        self.held.callback(client.close)
        return client

    def program_environment(self) -> dict[str, str]:
        """For Hadoop's own commands."""
        optional = {"KRB5CCNAME": self.fetch_ticket(), "HADOOP_PROXY_USER": self.hadoop.proxy_user}
        return {**self.hadoop.environment, **{name: it for name, it in optional.items() if it}}

    def fetch_ticket(self) -> str | None:
        """For Java programs that take no keytab: the name of a private cache with a fresh ticket."""
        if not (self.hadoop.keytab and self.hadoop.is_secure):
            return None
        cache = f"FILE:{self.workspace.folder}/tickets"
        kerberos.credentials(self.hadoop.principal, self.hadoop.keytab, cache, self.hadoop.environment)
        return cache

    def refuse_anothers_ticket(self) -> None:
        """A principal with no keytab can only be the ticket's."""
        hadoop = self.hadoop
        if not hadoop.is_secure or not hadoop.principal or hadoop.keytab:
            return
        holder = str(
            kerberos.credentials(None, None, hadoop.environment.get("KRB5CCNAME"), hadoop.environment).name
        )
        if hadoop.principal not in (holder, holder.partition("@")[0]):
            raise SettingsError(
                f"principal is {hadoop.principal}, but with no keytab, and the ticket is {holder}'s. "
                "Give a keytab, run kinit as that principal, or remove principal."
            )
