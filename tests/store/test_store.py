import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_pyspark_hetero.envs import build
from airflow_pyspark_hetero.envs.resolve import build_or_reuse, inspect_archives, upload_archives
from airflow_pyspark_hetero.errors import ArchiveError, StoreError
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.hadoop.files import LocalFiles
from airflow_pyspark_hetero.store import locks as lock
from airflow_pyspark_hetero.store.entries import Store
from airflow_pyspark_hetero.store.prune import DAY_SECONDS, entries, prune
from tests.archives import environment, pack

NAME = "a" * 32 + ".zip"


def file_systems(**variables):
    return FileSystems(HadoopSettings.from_environment({**os.environ, **variables}))


@pytest.fixture(params=["local", pytest.param("hdfs", marks=pytest.mark.cluster)])
def location(request, tmp_path):
    parent = request.getfixturevalue("hdfs").location if request.param == "hdfs" else tmp_path
    return f"{parent}/my store"


def open_store(location, **variables):
    return Store.at(location, file_systems(**variables))


def age(store, days):
    for folder in (store.folder, store.subfolder("used"), store.subfolder("partial")):
        for status in store.files.children(folder):
            store.files.touch(f"{folder}/{status.name}", time.time() - days * DAY_SECONDS)


def test_eight_at_once_leave_one_private_copy(location):
    together = threading.Barrier(8)

    def chunks():
        together.wait(120)
        yield b"content"

    with ThreadPoolExecutor(8) as pool:
        results = set(pool.map(lambda _: open_store(location).publish(NAME, chunks, "it"), range(8)))
    store = open_store(location)
    assert results == {store.location(NAME)} and [entry.size for entry in entries(store)] == [7]
    assert store.files.children(store.path("partial")) == []
    assert (store.files.status(store.folder).mode, store.files.status(store.path(NAME)).mode) == (
        0o700,
        0o600,
    )


def test_a_killed_upload_leaves_nothing_that_is_used(location):
    code = f"""
import os
from airflow_pyspark_hetero.store.entries import HadoopSettings, Store
def chunks():
    yield bytes(100_000)
    os.kill(os.getpid(), 9)
Store.at({location!r}, HadoopSettings.from_environment()).publish({NAME!r}, chunks, "it")
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    store = open_store(location)
    assert not store.claim(NAME) and len(store.files.children(store.path("partial"))) == 1
    age(store, 40)
    prune(store, 30, lambda name: False, delete=True)
    assert store.files.children(store.path("partial")) == []


def test_prune_spares_what_is_recent_running_or_not_ours(location):
    store = open_store(location)
    old, recent, running, claimed = (letter * 32 + ".tar.gz" for letter in "abcd")
    for name in (old, recent, running, claimed):
        store.publish(name, lambda: [b"x"], name)
    store.files.create(store.path("mine.zip"), [], 0o600)
    age(store, 40)
    store.claim(recent)
    assert {each.name for each in prune(store, 30, running.__eq__, delete=False)} == {old, claimed}
    assert len(entries(store)) == 4

    def is_running(name):
        store.claim(claimed)  # a task starts just after the entries were listed
        return name == running

    assert [each.name for each in prune(store, 30, is_running, delete=True)] == [old]
    assert {each.name for each in entries(store)} == {recent, running, claimed}
    assert store.files.status(store.path("mine.zip"))


def test_fifty_tasks_make_one_build_and_one_refresh(tmp_path, own_cache, monkeypatch):
    builds = []

    def counted(request, output, progress, *, refresh):
        builds.append(refresh)
        time.sleep(0.2)
        output.write_text(f"build {len(builds)}")

    monkeypatch.setattr(build, "build", counted)
    monkeypatch.setattr(lock, "POLL_SECONDS", 0.005)
    store, request = Store(LocalFiles(), str(tmp_path / "store")), build.read_request(["six"])
    with ThreadPoolExecutor(50) as pool:
        first = set(pool.map(lambda _: build_or_reuse(request, store)[0], range(50)))
        second = set(pool.map(lambda _: build_or_reuse(request, store, refresh=True)[0], range(10)))
    assert builds == [False, True] and len(first) == len(second) == 1 and first != second
    assert {build_or_reuse(request, store)[0]} == second


def test_a_lock_is_held_while_its_owner_lives_and_no_longer(location, monkeypatch):
    for name, seconds in (("HEARTBEAT", 0.02), ("ABANDONED", 0.5), ("POLL", 0.02), ("MAX_WAIT", 1)):
        monkeypatch.setattr(lock, f"{name}_SECONDS", seconds)
    store = open_store(location)
    with lock.locked(store, "ab"), pytest.raises(StoreError, match="Another task"), lock.locked(store, "ab"):
        pass
    monkeypatch.setattr(lock, "MAX_WAIT_SECONDS", 60)
    store.files.create(store.path("locks/ab.0"), [], 0o644)
    with lock.locked(store, "ab"):
        assert store.files.status(store.path("locks/ab.1"))
    assert store.files.children(store.path("locks")) == []


def test_a_store_of_format_1_opens(tmp_path, own_cache):
    request = build.read_request(["six==1.17.0"], "3.11", "2.17")
    (tmp_path / "v1/notes").mkdir(parents=True)
    (tmp_path / "v1" / NAME).write_text("archive")
    (tmp_path / f"v1/notes/built-{request.key}").write_text(f"{NAME} 0123")
    assert build_or_reuse(request, open_store(str(tmp_path))) == (f"{tmp_path}/v1/{NAME}", None)


@pytest.mark.cluster
def test_sharing_follows_the_administrators_folder(hdfs):
    files, folder = hdfs.files, hdfs.folder
    for name, mode in {"read": 0o755, "sticky": 0o1777, "open": 0o777}.items():
        files.make_folder(f"{folder}/{name}", mode)

    def as_user(user, name):
        return open_store(f"{hdfs.location}/{name}", HADOOP_USER_NAME=user)

    open_store(f"{hdfs.location}/read").publish(NAME, lambda: [b"x"], "it")
    reader = as_user("ann", "read")
    assert reader.claim(NAME) and reader.files.open(reader.path(NAME)).read() == b"x"

    as_user("ann", "sticky").publish(NAME, lambda: [b"x"], "it")
    assert not as_user("bob", "sticky").claim(NAME)
    stranger = as_user("bob", "sticky").files
    with pytest.raises(PermissionError):
        stranger.open(f"{folder}/sticky/v1-ann/{NAME}")
    stranger.make_folder(f"{folder}/sticky/v1-cat", 0o775)
    with pytest.raises(StoreError, match="belongs to bob"):
        as_user("cat", "sticky")
    with pytest.raises(StoreError, match="anyone may replace"):
        as_user("ann", "open")


@pytest.mark.cluster
def test_archives_on_hdfs_are_read_once_and_may_share_a_name(hdfs, tmp_path, own_cache, task_log):
    envs = {}
    for cpu in ("x86_64", "aarch64"):
        hdfs.files.make_folder(f"{hdfs.folder}/{cpu}", 0o700)
        content = pack(tmp_path / "env.zip", environment(cpu)).read_bytes()
        hdfs.files.create(f"{hdfs.folder}/{cpu}/env.zip", [content], 0o600)
        envs[cpu] = f"{hdfs.location}/{cpu}/env.zip"
    store = open_store(f"{hdfs.location}/store")
    archives = inspect_archives(envs, file_systems(), store)
    assert inspect_archives(envs, file_systems(), store) == archives
    assert sum(line.startswith("Checking") for line in task_log) == 2
    assert (
        len({uri.rpartition("/")[2] for uri in upload_archives(archives, file_systems(), store).values()})
        == 2
    )
    assert "denied" in inspect_archives(envs, file_systems(HADOOP_USER_NAME="ann"), None)["x86_64"].unread
    with pytest.raises(ArchiveError, match="does not exist"):
        inspect_archives({"x86_64": f"{hdfs.location}/absent.zip"}, file_systems(), store)


@pytest.mark.cluster
def test_a_name_service_passes_over_a_dead_namenode(sandbox, hdfs):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        conf = {
            "fs.defaultFS": "hdfs://both",
            "dfs.ha.namenodes.both": "a,b",
            "dfs.namenode.rpc-address.both.a": f"127.0.0.1:{unused.getsockname()[1]}",
            "dfs.namenode.rpc-address.both.b": sandbox.hdfs_url.removeprefix("hdfs://"),
        }
        store = Store.at(hdfs.location, HadoopSettings.from_environment(overrides=conf))
        assert store.publish(NAME, lambda: [b"x"], "it") == f"hdfs://both{hdfs.folder}/v1/{NAME}"
    assert hdfs.files.status(f"{hdfs.folder}/v1/{NAME}").size == 1
