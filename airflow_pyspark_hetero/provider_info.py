"""What Airflow discovers. This module must not import Airflow."""

from __future__ import annotations

from typing import Any, NamedTuple

from airflow_pyspark_hetero import __version__


class Field(NamedTuple):
    label: str
    help: str
    example: str = ""
    is_secret: bool = False


CONNECTION_TYPE = "spark_hetero"
CONNECTION_NAME = "Spark on mixed-CPU YARN"
FIELDS = {
    "hadoop_conf_dir": Field(
        "Hadoop conf folder",
        "Folder on the Airflow worker with core-site.xml and yarn-site.xml. Empty: $HADOOP_CONF_DIR.",
        "/etc/hadoop/conf",
    ),
    "deploy-mode": Field(
        "Deploy mode",
        "Where the driver runs: on a node (cluster) or on the Airflow worker (client). Empty: client.",
        "cluster",
    ),
    "queue": Field("YARN queue", "Empty: the cluster's default queue.", "etl"),
    "env_x86_64": Field(
        "x86_64 environment",
        "Python archive for Intel and AMD nodes. Leave it empty if your tasks give requirements.",
        "hdfs:///envs/x86_64.tar.gz",
    ),
    "env_aarch64": Field(
        "aarch64 environment",
        "Python archive for ARM nodes. Leave it empty if your tasks give requirements.",
        "hdfs:///envs/aarch64.tar.gz",
    ),
    "glibc": Field(
        "Oldest glibc", "The oldest among the nodes; the command pyspark-hetero probe shows it.", "2.17"
    ),
    "python_version": Field(
        "Python version",
        "For tasks that give requirements. Empty: the worker's, or the nearest that Spark supports.",
        "3.9",
    ),
    "archive_store": Field(
        "Archive store",
        "Where archives are uploaded. Empty: a private folder in your HDFS home.",
        "hdfs:///team/envs",
    ),
    "driver_python": Field(
        "Driver's Python", "Client mode only. Empty: the job's own environment.", "/opt/env/bin/python"
    ),
    "hadoop_user_name": Field("Hadoop user", "Without Kerberos only. Empty: the worker's user.", "etl"),
    "principal": Field("Kerberos principal", "Needed with a keytab.", "etl@EXAMPLE.COM"),
    "keytab": Field(
        "Keytab",
        "The keytab file in base64: paste the output of base64 etl.keytab. Empty: the ticket cache.",
        is_secret=True,
    ),
    "spark-binary": Field(
        "Spark command", "Empty: spark-submit. It must be on the worker's PATH.", "spark3-submit"
    ),
    "spark_home": Field(
        "Spark folder", "Only if the Spark command is a wrapper script that hides it.", "/usr/lib/spark"
    ),
    "spark_conf_dir": Field("Spark conf folder", "Folder with spark-defaults.conf.", "/etc/spark/conf"),
    "yarn_conf_dir": Field("YARN conf folder", "Only if yarn-site.xml is kept apart.", "/etc/yarn/conf"),
    "hive_conf_dir": Field("Hive conf folder", "Folder with hive-site.xml.", "/etc/hive/conf"),
    "yarn_resourcemanager_webapp_address": Field(
        "ResourceManager address", "Empty: taken from yarn-site.xml.", "http://rm.example.com:8088"
    ),
}
HIDDEN_FIELDS = ["schema", "login", "password", "port"]
LABELS = {"host": "Spark master (always yarn)"}
PLACEHOLDERS = {"host": "yarn", **{name: field.example for name, field in FIELDS.items() if field.example}}


def get_provider_info() -> dict[str, Any]:
    package = __name__.rpartition(".")[0]
    return {
        "package-name": "airflow-pyspark-hetero",
        "name": "PySpark on mixed-CPU YARN",
        "description": "Runs PySpark on YARN clusters that mix x86_64 and aarch64 nodes.",
        "versions": [__version__],
        "connection-types": [
            {
                "connection-type": CONNECTION_TYPE,
                "hook-class-name": f"{package}.hooks.HeteroPySparkSubmitHook",
                "hook-name": CONNECTION_NAME,
                "ui-field-behaviour": {
                    "hidden-fields": HIDDEN_FIELDS,
                    "relabeling": LABELS,
                    "placeholders": PLACEHOLDERS,
                },
                "conn-fields": {name: _form_field(field) for name, field in FIELDS.items()},
            }
        ],
        "extra-links": [f"{package}.links.YarnApplicationLink"],
        "task-decorators": [
            {"name": "hetero_pyspark", "class-name": f"{package}.decorators.hetero_pyspark_task"}
        ],
    }


def _form_field(field: Field) -> dict[str, Any]:
    schema = {"type": ["string", "null"], **({"format": "password"} if field.is_secret else {})}
    example = f" For example: {field.example}" if field.example else ""
    return {"label": field.label, "description": field.help + example, "schema": schema}
