"""Each way of naming the sandbox's HDFS, through the client that is chosen for it."""

import os
from contextlib import closing

import psutil
import pytest
from py4j.java_gateway import GatewayParameters, JavaGateway
from py4j.protocol import Py4JError

from airflow_pyspark_hetero.envs.resolve import inspect_archives, open_store
from airflow_pyspark_hetero.errors import ArchiveError
from airflow_pyspark_hetero.hadoop import client_choice, remote
from airflow_pyspark_hetero.hadoop.client_choice import JAVA, NATIVE
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.hadoop.files import LocalFiles, UnavailableError
from tests.hadoop.contract import DATA, exercise
from tests.hadoop.relay import Relay, name_service
from tests.store.stores import NAME, file_systems

HA = name_service("ns", "a:1", "b:1")
OLDER_SPARKS = [pytest.param(version, marks=pytest.mark.slow) for version in ("2.4.8", "3.1.3", "3.5.10")]


@pytest.fixture
def namenode(sandbox):
    return sandbox.name_nodes[sandbox.active_name_node]


@pytest.fixture(params=[NATIVE, JAVA])
def client(request, monkeypatch):
    monkeypatch.setattr(client_choice, "choose_clients", lambda *_: [request.param])


def use_store(systems, hdfs, url):
    """Stores a file in the default store, and finds it by the NameNode's own address."""
    with closing(systems):
        location = open_store(None, systems).publish(NAME, lambda: [b"x"], "it")
    path = f"{hdfs.folder}/{hdfs.files.user}/.pyspark-hetero/v1/{NAME}"
    assert location == url + path and hdfs.files.status(path).size == 1


def homes_in(hdfs):
    return {"dfs.user.home.dir.prefix": hdfs.folder}


@pytest.mark.parametrize(
    ("url", "conf", "with_java", "without"),
    [
        ("hdfs://host:8020", {}, [NATIVE, JAVA], [NATIVE]),
        ("hdfs://host", {}, [NATIVE, JAVA], [NATIVE]),
        ("hdfs://ns", HA, [NATIVE, JAVA], [NATIVE]),
        ("hdfs://ns", HA | {"dfs.ha.namenodes.ns": ""}, [JAVA], [NATIVE]),
        ("hdfs://ns", HA | {"dfs.client.failover.resolve-needed.ns": "true"}, [JAVA], [NATIVE]),
        ("hdfs://host:1", {"fs.hdfs.impl": "com.vendor.Files"}, [JAVA], [NATIVE]),
        ("hdfs://host:1", {"hadoop.security.authentication": "vendor"}, [JAVA], [NATIVE]),
        ("viewfs://all", {}, [JAVA], [NATIVE]),
        ("obs://bucket", {}, [JAVA], []),
    ],
)
def test_which_client_serves(tmp_path, url, conf, with_java, without):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/spark-class").touch()
    for home, expected in ((tmp_path, with_java), (tmp_path / "absent", without)):
        hadoop = HadoopSettings({"SPARK_HOME": str(home), "JAVA_HOME": "java"}, conf)
        assert client_choice.choose_clients(url, hadoop) == expected


def test_local_files(tmp_path):
    exercise(LocalFiles(), str(tmp_path))


def test_hdfs(hdfs, client):
    with closing(file_systems()) as systems:
        exercise(*systems.resolve(hdfs.location))
        assert systems.resolve(hdfs.location)[0].status("/tmp").mode == 0o1777
    with closing(file_systems(HADOOP_USER_NAME="ann")) as systems, pytest.raises(PermissionError):
        systems.resolve(hdfs.location)[0].make_folder(f"{hdfs.folder}/anns", 0o700)


@pytest.mark.parametrize("spark", ["4.3.0", *OLDER_SPARKS])
def test_viewfs_with_no_fallback_link(sandbox, hdfs, spark):
    table = "fs.viewfs.mounttable.all"
    conf = {
        "fs.defaultFS": "viewfs://all",
        f"{table}.link./homes": sandbox.hdfs_url + hdfs.folder,
        f"{table}.homedir": "/homes",
    }
    with closing(file_systems(conf, **sandbox.spark_environment(spark))) as systems:
        exercise(*systems.resolve("viewfs:///homes"))
        location = open_store(None, systems).publish(NAME, lambda: [b"x"], "it")
    assert location == f"viewfs://all/homes/{sandbox.user}/.pyspark-hetero/v1/{NAME}"


def test_a_host_with_no_port(hdfs, namenode, client):
    host = f"127.77.{os.getpid() >> 8 & 255}.{os.getpid() % 250 + 1}"
    with Relay(namenode, host, 8020).listen():
        use_store(file_systems({"fs.defaultFS": f"hdfs://{host}", **homes_in(hdfs)}), hdfs, f"hdfs://{host}")


def test_a_name_service_without_high_availability(hdfs, namenode):
    conf = name_service("ns") | {"dfs.namenode.rpc-address.ns": namenode} | homes_in(hdfs)
    del conf["dfs.ha.namenodes.ns"]
    use_store(file_systems(conf), hdfs, "hdfs://ns")


@pytest.mark.parametrize("is_silent", [False, True], ids=["refusing", "silent"])
def test_a_first_namenode_that_is_away_is_passed_over(hdfs, namenode, client, monkeypatch, is_silent):
    monkeypatch.setattr(remote, "FAILOVER_SECONDS", 2)
    with Relay() as first:
        if is_silent:
            first.listen()
        use_store(
            file_systems(name_service("ns", first.address, namenode) | homes_in(hdfs)), hdfs, "hdfs://ns"
        )


def test_an_upload_and_a_read_outlive_their_client(hdfs):
    files, path, starts = hdfs.files, f"{hdfs.folder}/file", []

    class Chunks:
        def __iter__(self):
            starts.append(1)
            yield DATA[:100]
            if len(starts) == 1:
                files._stop()
            yield DATA[100:]

    files.create(path, Chunks(), 0o600)
    with files.open(path) as reader:
        head = reader.read(10)
        files._stop()
        assert head + reader.read() == DATA and len(starts) == 2
    with files.open(path) as reader, pytest.raises(UnavailableError, match="changed as it was read"):
        files._stop()
        files.touch(path, 5)
        reader.read()
    starts.clear()
    with pytest.raises(UnavailableError, match="cut short"):
        files.create(f"{path}2", iter(Chunks()), 0o600)


@pytest.mark.parametrize("spark", OLDER_SPARKS)
def test_two_tasks_on_one_machine_each_get_a_client(sandbox, monkeypatch, spark):
    monkeypatch.setattr(client_choice, "choose_clients", lambda *_: [JAVA])
    variables = sandbox.spark_environment(spark)
    with closing(file_systems(**variables)) as first, closing(file_systems(**variables)) as second:
        assert all(systems.resolve(sandbox.hdfs_url)[0].status("/") for systems in (first, second))


def test_a_java_that_does_not_start_is_named(sandbox):
    with (
        closing(file_systems(JAVA_HOME="/no/java")) as systems,
        pytest.raises(ArchiveError, match=r"/no/java/bin/java.*Check JAVA_HOME"),
    ):
        inspect_archives({"x86_64": "viewfs://all/env.zip"}, systems, None)


def test_a_scheme_that_hadoop_lacks_is_a_fault_unless_spark_may_fetch_its_connector(sandbox):
    with closing(file_systems()) as systems:
        with pytest.raises(ArchiveError, match="hfds:// is no file system"):
            inspect_archives({"x86_64": "hfds://localhost/env.zip"}, systems, None)
        assert (
            "No FileSystem"
            in inspect_archives({"x86_64": "jfs://volume/env.zip"}, systems, None)["x86_64"].unread
        )


@pytest.mark.parametrize("spark", ["4.3.0", *OLDER_SPARKS])
def test_the_gateway_is_on_loopback_wants_its_token_and_ends_with_us(sandbox, monkeypatch, spark):
    monkeypatch.setattr(client_choice, "choose_clients", lambda *_: [JAVA])
    before = set(psutil.Process().children(recursive=True))
    with closing(file_systems(**sandbox.spark_environment(spark))) as systems:
        assert systems.resolve(sandbox.hdfs_url)[0].status("/").is_folder
        started = set(psutil.Process().children(recursive=True)) - before
        [java] = [process for process in started if process.name() == "java"]
        [(host, port)] = [each.laddr for each in java.net_connections() if each.status == "LISTEN"]
        assert host.removeprefix("::ffff:") == "127.0.0.1"
        with pytest.raises(Py4JError):
            JavaGateway(gateway_parameters=GatewayParameters(port=port)).jvm.java.lang.System.nanoTime()
    psutil.wait_procs(started, 10)
    assert all(not each.is_running() or each.status() == "zombie" for each in started)
