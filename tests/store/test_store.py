import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from airflow_pyspark_hetero.envs import build
from airflow_pyspark_hetero.envs.resolve import inspect_archives, upload_archives
from airflow_pyspark_hetero.envs.stored_builds import build_or_reuse
from airflow_pyspark_hetero.errors import ArchiveError, StoreError
from airflow_pyspark_hetero.hadoop.files import LocalFiles
from airflow_pyspark_hetero.store import locks
from airflow_pyspark_hetero.store.entries import Store
from airflow_pyspark_hetero.store.prune import list_entries, prune
from tests.archives import environment, pack
from tests.store.stores import NAME, age, file_systems, store_at


def test_eight_at_once_upload_one_private_copy(location):
    together, uploads = threading.Barrier(8), []

    def chunks():
        uploads.append(1)
        time.sleep(0.2)
        yield b"content"

    def publish(_):
        store = store_at(location)
        together.wait(120)
        return store.publish(NAME, chunks, "it")

    with ThreadPoolExecutor(8) as pool:
        results = set(pool.map(publish, range(8)))
    store = store_at(location)
    assert uploads == [1]
    assert results == {store.location(NAME)} and [entry.size for entry in list_entries(store)] == [7]
    assert store.files.children(store.path("partial")) == store.files.children(store.path("locks")) == []
    assert [store.files.status(path).mode for path in (store.folder, store.path(NAME))] == [0o700, 0o600]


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
    store = store_at(location)
    assert not store.claim(NAME) and len(store.files.children(store.path("partial"))) == 1
    age(store, 40)
    prune(store, 30, lambda name: False, delete=True)
    assert store.files.children(store.path("partial")) == []


def test_fifty_tasks_make_one_build_and_one_refresh(tmp_path, own_cache, monkeypatch):
    builds = []

    def counted(request, output, progress, *, refresh):
        builds.append(refresh)
        time.sleep(0.2)
        output.write_text(f"build {len(builds)}")

    monkeypatch.setattr(build, "build", counted)
    monkeypatch.setattr(locks, "POLL_SECONDS", 0.005)
    store, request = Store(LocalFiles(), str(tmp_path / "store")), build.read_request(["six"])
    with ThreadPoolExecutor(50) as pool:
        first = set(pool.map(lambda _: build_or_reuse(request, store).location, range(50)))
        second = set(pool.map(lambda _: build_or_reuse(request, store, refresh=True).location, range(10)))
    assert builds == [False, True] and len(first) == len(second) == 1 and first != second
    assert {build_or_reuse(request, store).location} == second


def test_a_build_that_was_taken_over_yields_to_its_successor(tmp_path, own_cache, monkeypatch):
    store, request, results = store_at(tmp_path / "store"), build.read_request(["six"]), []

    def stalled(request, output, progress, *, refresh):
        output.write_text("slow")
        next((tmp_path / "store/v1/locks").iterdir()).unlink()
        monkeypatch.setattr(build, "build", lambda request, output, *_, **__: output.write_text("successor"))
        results.append(build_or_reuse(request, store).location)

    monkeypatch.setattr(build, "build", stalled)
    assert [build_or_reuse(request, store).location] == results == [build_or_reuse(request, store).location]


# The SHA-256 of "archive" and a request's key, cut as 0.1.0 cut them.
ENTRY = "0eb3e36bfb24dcd9bb1d1bece1531216.tar.gz"
REQUEST = SimpleNamespace(**vars(build.read_request([])), projects={}, key="0123456789abcdef")


def test_a_store_of_layout_v1_opens(tmp_path, own_cache):
    for path, text in {
        ENTRY: "archive",
        f"used/{ENTRY}@ann": "",
        "notes/built-0123456789abcdef": f"{ENTRY} 01",
    }.items():
        (tmp_path / "v1" / path).parent.mkdir(exist_ok=True)
        (tmp_path / "v1" / path).write_text(text)
    os.utime(tmp_path / "v1" / ENTRY, (1000, 1000))
    os.utime(tmp_path / f"v1/used/{ENTRY}@ann", (2000, 2000))
    assert [(each.name, each.last_used) for each in list_entries(store_at(tmp_path))] == [(ENTRY, 2000)]
    built = build_or_reuse(REQUEST, store_at(tmp_path))
    assert (built.location, built.is_reused) == (f"{tmp_path}/v1/{ENTRY}", True)


def test_a_new_store_has_layout_v1(tmp_path, own_cache, monkeypatch):
    monkeypatch.setattr(build, "build", lambda request, output, *_, **__: output.write_text("archive"))
    top = tmp_path / "store"
    build_or_reuse(REQUEST, store_at(top), keep=True)
    assert {str(path.relative_to(top)) for path in top.rglob("*") if path.is_file()} == {
        f"v1/{ENTRY}",
        f"v1/used/{ENTRY}@{LocalFiles().user}",
        f"v1/used/{ENTRY}.kept",
        f"v1/used/{ENTRY}.replaceable",
        "v1/notes/built-0123456789abcdef",
    }
    assert re.fullmatch(rf"{ENTRY} \w+", (top / "v1/notes/built-0123456789abcdef").read_text())


@pytest.mark.cluster
def test_sharing_follows_the_administrators_folder(hdfs):
    files, folder = hdfs.files, hdfs.folder
    for name, mode in {"read": 0o755, "sticky": 0o1777, "open": 0o777}.items():
        files.make_folder(f"{folder}/{name}", mode)

    def as_user(user, name):
        return store_at(f"{hdfs.location}/{name}", HADOOP_USER_NAME=user)

    store_at(f"{hdfs.location}/read").publish(NAME, lambda: [b"x"], "it")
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
    store = store_at(f"{hdfs.location}/store")
    archives = inspect_archives(envs, file_systems(), store)
    assert inspect_archives(envs, file_systems(), store) == archives
    assert sum(line.startswith("Checking") for line in task_log) == 2
    assert (
        len({uri.rpartition("/")[2] for uri in upload_archives(archives, file_systems(), store)[0].values()})
        == 2
    )
    with pytest.raises(ArchiveError, match=r"denied.*Let this user read it"):
        inspect_archives(envs, file_systems(HADOOP_USER_NAME="ann"), None)
    with pytest.raises(ArchiveError, match="does not exist"):
        inspect_archives({"x86_64": f"{hdfs.location}/absent.zip"}, file_systems(), store)
