"""Which store a task gets, and whether an archive is checked, never depends on the moment."""

import threading
import uuid

import pytest

from airflow_pyspark_hetero.envs import build
from airflow_pyspark_hetero.envs.resolve import inspect_archives, open_store
from airflow_pyspark_hetero.envs.stored_builds import build_or_reuse
from airflow_pyspark_hetero.errors import ArchiveError, StoreError
from airflow_pyspark_hetero.hadoop import remote
from tests.hadoop.relay import Relay
from tests.store.stores import file_systems


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(remote, "RETRY_SECONDS", 0.1)


@pytest.fixture
def no_spark(tmp_path, own_cache, monkeypatch):
    monkeypatch.delenv("SPARK_HOME", raising=False)
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))


@pytest.mark.parametrize("is_silent", [False, True], ids=["refusing", "silent"])
@pytest.mark.waits
def test_a_namenode_that_stays_away_fails_the_task(no_spark, own_cache, is_silent):
    with Relay() as namenode:
        if is_silent:
            namenode.listen()
        systems = file_systems({"fs.defaultFS": f"hdfs://{namenode.address}"}, wait_seconds=0.5)
        with pytest.raises(StoreError, match=rf"{namenode.address} stayed away.*Check that it runs"):
            open_store(None, systems)
        with pytest.raises(ArchiveError, match="stayed away"):
            inspect_archives({"x86_64": "hdfs:///env.zip"}, systems, None)
        systems.close()
    assert not (own_cache / "store").exists()


def test_a_namenode_that_comes_back_is_waited_for(sandbox, task_log):
    with Relay(sandbox.hdfs_url.removeprefix("hdfs://")) as namenode:
        threading.Timer(3, namenode.listen).start()
        store = open_store(None, file_systems({"fs.defaultFS": f"hdfs://{namenode.address}"}))
    assert store.location() == f"hdfs://{namenode.address}/user/{sandbox.user}/.pyspark-hetero/v1/"
    assert "is away" in task_log[0]


@pytest.mark.parametrize("default", ["file:///", "s3a://bucket"])
def test_a_machine_with_no_client_for_the_cluster_has_a_local_store(no_spark, own_cache, default):
    assert open_store(None, file_systems({"fs.defaultFS": default})).folder == f"{own_cache}/store/v1"


def test_a_user_with_no_home_has_a_local_store_whose_builds_follow_them(sandbox, own_cache, monkeypatch):
    homes = f"/tmp/homes-{uuid.uuid4().hex}"
    systems = file_systems({"dfs.user.home.dir.prefix": homes}, HADOOP_USER_NAME="ann")
    files, _ = systems.resolve(sandbox.hdfs_url)
    files.make_folder(homes, 0o555)
    request = build.read_request(["six"])
    monkeypatch.setattr(build, "build", lambda _, output, *__, **___: output.write_text(uuid.uuid4().hex))
    local = build_or_reuse(request, open_store(None, systems)).location
    assert local.startswith(f"{own_cache}/store/v1/")
    files.delete_folder(homes)
    files.make_folder(homes, 0o755)
    moved = build_or_reuse(request, open_store(None, systems)).location
    assert moved.endswith(f"{homes}/ann/.pyspark-hetero/v1/{local.rpartition('/')[2]}")


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("hfds://localhost/env.zip", "hfds:// is no file system that Hadoop knows.*Correct the scheme"),
        ("hdfs://localhost:80x/env.zip", "port is malformed.*80x.*hdfs://host:8020"),
        ("/envs/absent.zip", "looked for on the local disk.*write hdfs:///envs/absent.zip"),
    ],
)
def test_a_mistaken_location_is_a_fault(no_spark, location, message):
    with pytest.raises(ArchiveError, match=message):
        inspect_archives({"x86_64": location}, file_systems(), None)


@pytest.mark.parametrize("location", ["s3a://bucket/env.zip", "local:/opt/env.zip"])
def test_what_only_spark_can_read_is_left_to_it(no_spark, location):
    assert inspect_archives({"x86_64": location}, file_systems(), None)["x86_64"].unread
