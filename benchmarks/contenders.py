"""The ways to run one job that benchmarks/cluster.py compares. Each prepares, and returns what to time."""

import subprocess
import zipfile
from functools import partial
from pathlib import Path

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.common.compat.sdk import DAG, task

from airflow_pyspark_hetero import HeteroPySparkSubmitOperator, HeteroPySparkTaskGroup
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.hadoop.files import chunks_of
from benchmarks import peers, workloads

ALIASES = {"x86_64": "ENV_X86", "aarch64": "ENV_ARM"}
HAND_SELECTOR = """#!/bin/sh
case $(uname -m) in x86_64) exec ENV_X86/bin/python "$@" ;; *) exec ENV_ARM/bin/python "$@" ;; esac
"""
HAND_CONF = {
    f"spark.{part}.PYSPARK_PYTHON": "./select_python.sh" for part in ("yarn.appMasterEnv", "executorEnv")
}


def on_hdfs(name, local_file):
    """`local_file` is called only if HDFS lacks the file."""
    hadoop = HadoopSettings.from_environment()
    file_systems = FileSystems(hadoop)
    files, _ = file_systems.resolve(hadoop.default_file_system)
    path = f"/tmp/benchmark-{name}"
    if not files.status(path):
        files.delete(f"{path}.part")
        with open(local_file(), "rb") as file:
            files.create(f"{path}.part", chunks_of(file), 0o644)
        files.rename(f"{path}.part", path)
    file_systems.close()
    return files.location(path)


class Contenders:
    def __init__(self, spark_home, folder, job, packages):
        self.spark_home, self.folder, self.job, self.packages = spark_home, folder, job, packages
        self.timing_file = folder / "first-row"
        self.arguments = [job, str(self.timing_file)]
        self.selector = folder / "select_python.sh"
        self.selector.write_text(HAND_SELECTOR)

    def all(self):
        return {
            "A": self.hand_recipe,
            "B": self.expert,
            "operator, cluster": partial(self.operator, "cluster"),
            "decorator, client": partial(self.decorator, "client"),
        }

    def hand_recipe(self):
        stock = SparkSubmitOperator(
            task_id="job",
            conn_id="stock",
            application=workloads.__file__,
            application_args=self.arguments,
            archives=self._archives("zip"),
            files=str(self.selector),
            conf=HAND_CONF,
            deploy_mode="cluster",
            num_executors=1,
            durable=False,
        )
        return partial(stock.execute, {})

    def expert(self):
        jars = on_hdfs(f"{self.spark_home.parent.name}.zip", self._zip_of_jars)
        conf = {**HAND_CONF, "spark.yarn.archive": jars}
        command = ["spark-submit", "--master", "yarn", "--deploy-mode", "cluster", "--num-executors", "1"]
        command += ["--archives", self._archives("conda-pack"), "--files", self.selector]
        command += [word for pair in conf.items() for word in ("--conf", "=".join(pair))]
        command += [workloads.__file__, *self.arguments]
        return partial(subprocess.run, command, check=True, capture_output=True)

    def operator(self, mode):
        job = {"application": workloads.__file__, "application_args": self.arguments}
        return partial(HeteroPySparkSubmitOperator(task_id="job", **job, **self._ours(mode)).execute, {})

    def decorator(self, mode):
        with DAG("benchmark", schedule=None):
            call = task.hetero_pyspark(**self._ours(mode))(getattr(workloads, self.job))(
                str(self.timing_file)
            )
        return partial(call.operator.execute, {})

    def group(self, interface):
        """Ten tasks, and then the teardown."""
        with DAG("benchmark", schedule=None), HeteroPySparkTaskGroup("g", **self._ours("cluster")) as group:
            for number in range(10):
                if interface == "operator":
                    job = {"application": workloads.__file__, "application_args": self.arguments}
                    HeteroPySparkSubmitOperator(task_id=f"job{number}", **job)
                else:
                    function = getattr(workloads, self.job)
                    task.hetero_pyspark(function, task_id=f"job{number}")(str(self.timing_file))
        return [partial(each.execute, {}) for each in group.children.values()]

    def _ours(self, mode):
        return {
            "requirements": self.packages,
            "python_version": peers.PYTHON,
            "deploy_mode": mode,
            "num_executors": 1,
        }

    def _archives(self, packer):
        uris = {
            cpu: on_hdfs(
                peers.cached_path(self.packages, cpu, packer).name,
                partial(peers.peer_archive, self.packages, cpu, packer),
            )
            for cpu in ALIASES
        }
        return ",".join(f"{uri}#{ALIASES[cpu]}" for cpu, uri in uris.items())

    def _zip_of_jars(self):
        with zipfile.ZipFile(path := Path(self.folder, "jars.zip"), "w") as archive:
            for jar in sorted(self.spark_home.glob("jars/*.jar")):
                archive.write(jar, jar.name)
        return path
