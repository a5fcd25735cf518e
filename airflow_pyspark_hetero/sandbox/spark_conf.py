"""Writes the Spark configuration folder that clients of the sandbox use."""

from __future__ import annotations

import shlex
from pathlib import Path

from airflow_pyspark_hetero.sandbox.layout import HOST, LOOPBACK, Layout
from airflow_pyspark_hetero.sandbox.options import spark_release

# The JVMs here are short-lived or mostly idle, so start-up cost matters and peak speed does not.
_QUICK_START_FLAGS = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")


def jvm_flags(layout: Layout, *, quick_start: bool) -> list[str]:
    kerberos = [f"-Djava.security.krb5.conf={layout.kerberos.krb5_conf}"] if layout.options.secure else []
    return [*(_QUICK_START_FLAGS if quick_start else ()), "-Djava.net.preferIPv4Stack=true", *kerberos]


def write_spark_conf(layout: Layout, version: str, java_home: Path) -> Path:
    folder = layout.data / "conf" / f"spark-{version}"
    if folder.exists():
        return folder
    flags = " ".join(jvm_flags(layout, quick_start=layout.options.quick_start_jvm))
    java_options = "defaultJavaOptions" if spark_release(version) >= (3, 0) else "extraJavaOptions"
    defaults = {
        f"spark.driver.{java_options}": flags,
        f"spark.executor.{java_options}": flags,
        "spark.yarn.am.extraJavaOptions": flags,
        "spark.ui.enabled": "false",
        # An executor then outweighs a driver, so the node without the driver never gets both executors.
        "spark.executor.memoryOverhead": "512m",
    }
    if layout.options.secure:
        # Kerberos does not guard a driver's or an executor's own ports.
        defaults["spark.authenticate"] = "true"
    if java_home != layout.hadoop_java_home:
        defaults |= {f"spark.{to}.JAVA_HOME": str(java_home) for to in ("yarn.appMasterEnv", "executorEnv")}
    variables = {
        "SPARK_LOCAL_IP": LOOPBACK,
        "SPARK_LOCAL_HOSTNAME": HOST,
        "SPARK_SUBMIT_OPTS": flags,
        "SPARK_LAUNCHER_OPTS": flags,
    }
    folder.mkdir(parents=True)
    (folder / "spark-defaults.conf").write_text("".join(f"{key} {text}\n" for key, text in defaults.items()))
    (folder / "spark-env.sh").write_text(export_lines(variables))
    return folder


def export_lines(variables: dict[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
