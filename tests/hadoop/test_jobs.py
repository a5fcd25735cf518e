"""Whole jobs on a cluster whose nodes can read S3, and whose HDFS has an encryption zone."""

import os
import subprocess
import uuid
from contextlib import closing

import pytest
from airflow.providers.common.compat.sdk import DAG, task

from airflow_pyspark_hetero import sandbox as sandboxes
from airflow_pyspark_hetero.envs.resolve import open_store
from airflow_pyspark_hetero.sandbox import downloads
from tests.cluster import groups
from tests.cluster.jobs import FOREIGN, NO_EXECUTORS, reported, run, with_extras
from tests.hadoop import s3
from tests.hadoop.contract import DATA
from tests.store.stores import NAME, file_systems

pytestmark = [pytest.mark.slow, pytest.mark.cluster]
BUCKET, SPARK, HADOOP = f"s3a://{s3.BUCKET}", "4.0.1", "3.4.1"
ON_S3 = {"spark.hadoop.fs.defaultFS": BUCKET, **NO_EXECUTORS}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    connector, jars = s3.connector_jars(HADOOP), tmp_path_factory.mktemp("jars")
    hadoop_jars = downloads.hadoop_jars

    def with_connector(*arguments):
        for name, path in {
            path.name: path for path in [*connector.iterdir(), *hadoop_jars(*arguments).iterdir()]
        }.items():
            (jars / name).symlink_to(path)
        return jars

    keys = tmp_path_factory.mktemp("keys") / "keys.jceks"
    provider = f"jceks://file{keys}"
    spark_class = downloads.spark_home(SPARK) / "bin/spark-class"
    make_key = ["org.apache.hadoop.crypto.key.KeyShell", "create", "zone", "-provider", provider]
    subprocess.run(
        [spark_class, *make_key], env=os.environ | {"SPARK_HOME": str(spark_class.parents[1])}, check=True
    )
    with s3.serving(tmp_path_factory.mktemp("s3")) as conf, pytest.MonkeyPatch.context() as patch:
        patch.setattr(downloads, "hadoop_jars", with_connector)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        # Under this older name, hdfs-native is left with what the NameNode announces.
        sites = {"core_site": conf, "hdfs_site": {"dfs.encryption.key.provider.uri": provider}}
        options = sandboxes.Options(SPARK, secure=False, hadoop_version=HADOOP, **sites)
        sandbox = sandboxes.up(options, tmp_path_factory.mktemp("sandbox"))
        try:
            with sandbox.labelled(FOREIGN):
                yield sandbox
        finally:
            sandboxes.down(sandbox.folder)


@pytest.fixture(autouse=True)
def cluster(started, monkeypatch):
    for name, value in started.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SPARK_DIST_CLASSPATH", f"{s3.connector_jars(HADOOP)}/*")
    return started


def local_envs(sandbox):
    archive, architectures = downloads.environment_archive(sandbox.options.python_version)
    return dict.fromkeys(architectures, str(archive))


@pytest.mark.parametrize("is_default", [False, True], ids=["as archive_store", "as the default file system"])
def test_a_job_runs_from_a_store_on_s3(cluster, tmp_path, monkeypatch, task_log, is_default):
    store = f"{BUCKET}/user/{cluster.user}/.pyspark-hetero" if is_default else f"{BUCKET}/store"
    if not is_default:
        with_extras(monkeypatch, archive_store=store)
    conf = ON_S3 if is_default else NO_EXECUTORS
    run(tmp_path, "report(python=sys.version_info[1])", envs=local_envs(cluster), conf=conf)
    assert reported(task_log) == {"python": 11}
    stored = [line for line in task_log if line.startswith("Storing") and f" as {store}/v1/" in line]
    assert len(stored) == 3  # the environments, Spark's jars and its Python code


def test_a_function_returns_through_s3(cluster):
    def answer():
        return 42

    with DAG("s3", schedule=None):
        decorate = task.hetero_pyspark(deploy_mode="cluster", envs=local_envs(cluster), conf=ON_S3)
        operator = decorate(answer)().operator
    assert operator.execute({}) == 42


def test_a_task_group_talks_through_s3(cluster, tmp_path, task_log):
    with groups.running(tmp_path, envs=local_envs(cluster), conf=ON_S3) as run:
        groups.check_a_retry_adopts(run, task_log)


def test_hadoops_client_takes_over_where_hdfs_native_cannot_get_the_key(cluster, task_log):
    zone = f"/tmp/{uuid.uuid4().hex}"
    with closing(file_systems()) as systems:
        systems.resolve(cluster.hdfs_url)[0].make_folder(zone, 0o700)
    command = ["org.apache.hadoop.hdfs.tools.CryptoAdmin", "-createZone", "-keyName", "zone", "-path", zone]
    daemons_jars = f"{cluster.hadoop_conf_dir}:{cluster._layout.hadoop_jars}/*"
    subprocess.run(["java", "-DHADOOP_USER_NAME=sandbox-admin", "-cp", daemons_jars, *command], check=True)
    with closing(file_systems()) as systems:
        open_store(f"hdfs://{zone}/store", systems).publish(NAME, lambda: [DATA], "it")
    with closing(file_systems()) as systems:
        store = open_store(f"hdfs://{zone}/store", systems)
        with store.files.open(store.path(NAME)) as file:
            assert file.read() == DATA
    assert sum("Changing to Hadoop's own client" in line for line in task_log) == 2
