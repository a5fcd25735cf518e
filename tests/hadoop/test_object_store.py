"""S3, which has no modes, no atomic rename and no way to set a file's time."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from airflow_pyspark_hetero.envs.resolve import inspect_archives, open_store
from airflow_pyspark_hetero.errors import ArchiveError, StoreError
from airflow_pyspark_hetero.store import locks
from airflow_pyspark_hetero.store.prune import list_entries, remove_entries
from tests.archives import environment, pack
from tests.cluster.jobs import FOREIGN, NO_EXECUTORS, reported, run
from tests.hadoop import s3
from tests.hadoop.contract import exercise
from tests.hadoop.relay import Relay
from tests.store.stores import NAME, file_systems

pytestmark = pytest.mark.slow
BUCKET = f"s3a://{s3.BUCKET}"


@pytest.fixture(scope="module")
def s3_conf(tmp_path_factory):
    with s3.serving(tmp_path_factory.mktemp("s3")) as conf:
        yield conf


@pytest.fixture(
    scope="module", params=[("4.3.0", "3.5.0"), ("3.1.3", "3.2.0")], ids=["Spark 4.3", "Spark 3.1"]
)
def variables(request, running_sandbox):
    spark, hadoop = request.param
    return running_sandbox.spark_environment(spark) | {
        "SPARK_DIST_CLASSPATH": f"{s3.connector_jars(hadoop)}/*",
        "AWS_EC2_METADATA_DISABLED": "true",
        "HADOOP_USER_NAME": f"user-{uuid.uuid4().hex[:8]}",
    }


@pytest.fixture(scope="module")
def systems(s3_conf, variables):
    with closing(file_systems(s3_conf | {"fs.defaultFS": BUCKET}, **variables)) as opened:
        yield opened


@pytest.fixture
def store(systems):
    return open_store(f"{BUCKET}/{uuid.uuid4().hex}", systems)


def test_it_behaves_like_the_others(store):
    assert not store.files.has_modes
    exercise(store.files, store.folder)


def test_a_connector_of_another_name_is_seen_to_have_no_modes(s3_conf, variables):
    conf = s3_conf | {"fs.vendor.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem"}
    with closing(file_systems(conf, **variables)) as systems:
        assert not systems.resolve(f"vendor://{s3.BUCKET}/")[0].has_modes


def test_as_the_default_file_system_it_holds_the_store(systems, variables, tmp_path, task_log):
    store = open_store(None, systems)
    assert store.location() == f"{BUCKET}/user/{variables['HADOOP_USER_NAME']}/.pyspark-hetero/v1/"
    for suffix in (".zip", ".tar.gz"):
        location = store.location(
            store.publish_file(pack(tmp_path / f"a{suffix}", environment("aarch64")), suffix)
        )
        for _ in range(2):
            assert inspect_archives({"aarch64": location}, systems, store)["aarch64"].environment_for(
                "aarch64"
            )
    assert sum(line.startswith("Checking") for line in task_log) == 2


def test_tasks_that_start_together_upload_once(store):
    uploads = []

    def chunks():
        uploads.append(1)
        yield b"content"

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: store.publish(NAME, chunks, "it"), range(8))) == {store.location(NAME)}
    assert uploads == [1] and store.files.children(store.path("locks")) == []


def test_an_upload_that_fails_leaves_no_entry(store):
    def chunks():
        yield b"half"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.publish(NAME, chunks, "it")
    assert not store.claim(NAME)
    for text in ("first", "second"):
        store.write_note("key", text)
        assert store.read_note("key") == text


def test_a_holders_heartbeat_is_seen(store, monkeypatch):
    for name, seconds in (("HEARTBEAT", 0.2), ("ABANDONED", 3), ("MAX_WAIT", 5)):
        monkeypatch.setattr(locks, f"{name}_SECONDS", seconds)
    with store.lock("ab", "building"), pytest.raises(StoreError), store.lock("ab", "building"):
        pass


def test_a_use_is_recorded_and_saves_an_entry_from_removal(store):
    store.publish(NAME, lambda: [b"x"], "it")
    listed = list_entries(store)
    time.sleep(1.1)  # S3 counts whole seconds
    store.claim(NAME)
    assert remove_entries(store, listed) == [] and store.files.status(store.path(NAME)).size == 1
    assert len(remove_entries(store, list_entries(store))) == 1 and list_entries(store) == []


def test_a_wrong_key_or_an_outage_is_never_an_unchecked_archive_or_another_store(s3_conf, variables):
    with Relay() as away:
        for change in ({"fs.s3a.secret.key": "wrong"}, {"fs.s3a.endpoint": f"http://{away.address}"}):
            with closing(
                file_systems(s3_conf | {"fs.defaultFS": BUCKET} | change, 10, **variables)
            ) as systems:
                with pytest.raises(StoreError, match=r"403|stayed away"):
                    open_store(None, systems)
                with pytest.raises(ArchiveError, match=r"403|stayed away"):
                    inspect_archives({"x86_64": f"{BUCKET}/env.zip"}, systems, None)


def test_aws_keys_in_env_vars_let_sparks_own_client_write(sandbox, s3_conf, tmp_path, task_log):
    conf = {f"spark.hadoop.{key}": value for key, value in s3_conf.items() if not key.endswith(".key")}
    conf["spark.driver.extraClassPath"] = f"{s3.connector_jars('3.5.0')}/*"
    keys = {"AWS_ACCESS_KEY_ID": s3.KEY, "AWS_SECRET_ACCESS_KEY": s3.SECRET}
    code = f"""
path = sc._jvm.org.apache.hadoop.fs.Path("{BUCKET}/{uuid.uuid4().hex}")
files = path.getFileSystem(sc._jsc.hadoopConfiguration())
files.create(path).close()
report(written=files.exists(path), in_jvm=sc._jvm.System.getenv("AWS_SECRET_ACCESS_KEY"))
"""
    variables = keys | {"AWS_EC2_METADATA_DISABLED": "true"}
    with sandbox.labelled(FOREIGN):
        run(tmp_path, code, deploy_mode="cluster", conf=conf | NO_EXECUTORS, env_vars=variables)
    assert reported(task_log) == {"written": True, "in_jvm": None}
