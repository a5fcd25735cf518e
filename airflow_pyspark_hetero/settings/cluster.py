"""Which cluster a job goes to, and as whom: the connection, Spark's installation and Hadoop's files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.settings.connection import SPARK_BINARIES, ConnectionSettings
from airflow_pyspark_hetero.settings.resources import find_local
from airflow_pyspark_hetero.settings.spark import SparkInstallation, find_spark
from airflow_pyspark_hetero.settings.spec import JobSpec
from airflow_pyspark_hetero.yarn.address import resource_manager_urls

_CONF_FOLDERS = ("HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_CONF_DIR", "HIVE_CONF_DIR")
_HADOOP_PREFIX = "spark.hadoop."


@dataclass(frozen=True)
class ClusterConfig:
    connection: ConnectionSettings
    spark: SparkInstallation
    spark_conf: Mapping[str, str] = field(repr=False)
    """The site's defaults, and the job's conf over them."""
    hadoop: HadoopSettings
    keytab_content: bytes | None = field(repr=False)
    """The connection's keytab, if that is the one in use. It is in no file yet."""

    @classmethod
    def read(cls, connection: ConnectionSettings, spec: JobSpec | None = None) -> ClusterConfig:
        """The job's own choices beat the connection's."""
        spec = spec or JobSpec()

        def local_file(name: str | None, argument: str) -> str | None:
            return name and str(find_local(name, argument, spec.search_folders or [Path.cwd()]))

        spark = find_spark(
            spec.spark_binary or connection.spark_binary or SPARK_BINARIES[0],
            _with_checked_folders({**connection.variables, **spec.env_vars}),
            local_file(spec.properties_file, "properties_file"),
            connection.spark_home,
        )
        conf = {**spark.defaults, **spec.conf}
        principal = spec.principal or connection.principal or _kerberos_setting(conf, "principal")
        keytab = local_file(spec.keytab, "keytab")
        keytab_content = None if keytab else connection.keytab
        if not keytab and not keytab_content and (named := _kerberos_setting(conf, "keytab")):
            keytab = os.path.abspath(named)
        if (keytab or keytab_content) and not principal:
            raise SettingsError("A keytab is given without a principal. Set principal too.")
        hadoop = HadoopSettings.from_environment(
            spark.environment,
            hadoop_overrides(conf),
            proxy_user=spec.proxy_user,
            principal=principal,
            keytab=keytab,
        )
        class_path = spec.driver_class_path or conf.get("spark.driver.extraClassPath")
        return cls(connection, spark, conf, replace(hadoop, extra_class_path=class_path), keytab_content)

    @property
    def resource_manager_urls(self) -> tuple[str, ...]:
        return resource_manager_urls(self.hadoop.conf, self.connection.resource_manager)


def hadoop_overrides(spark_conf: Mapping[str, str]) -> dict[str, str]:
    keys = [key for key in spark_conf if key.startswith(_HADOOP_PREFIX)]
    return {key.removeprefix(_HADOOP_PREFIX): spark_conf[key] for key in keys}


def _kerberos_setting(conf: Mapping[str, str], name: str) -> str | None:
    return conf.get(f"spark.kerberos.{name}") or conf.get(f"spark.yarn.{name}")


def _with_checked_folders(variables: dict[str, str]) -> dict[str, str]:
    for name in variables.keys() & _CONF_FOLDERS:
        folders = [os.path.abspath(os.path.expanduser(each)) for each in variables[name].split(os.pathsep)]
        variables[name] = os.pathsep.join(folders)
        if not os.path.isdir(folders[0]):
            raise SettingsError(
                f"{name.lower()} is {variables[name]}, which is not a folder on this machine. Correct it."
            )
    if "YARN_CONF_DIR" in variables and Path(variables["YARN_CONF_DIR"], "core-site.xml").is_file():
        # The worker's own HADOOP_CONF_DIR would come first, and may name another cluster.
        variables.setdefault("HADOOP_CONF_DIR", variables["YARN_CONF_DIR"])
    return variables
