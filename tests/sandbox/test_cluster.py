"""Sandboxes of these tests' own, since they restart daemons and empty caches."""

import socket
import subprocess

import pytest
import requests
from hdfs_native import Client

from airflow_pyspark_hetero.errors import SandboxError
from airflow_pyspark_hetero.sandbox import Options, down, processes, running, up
from tests.sandbox.jobs import (
    NATIVE,
    ON_BOTH_NODES,
    Job,
    assert_hdfs_web_needs_a_ticket,
    get,
    hdfs_shell,
    listening_addresses,
    own_addresses,
    processes_working_in,
    spnego_for,
    wait_until,
)

pytestmark = pytest.mark.slow


def own_sandbox(tmp_path_factory, options):
    folder = tmp_path_factory.mktemp("sandbox")
    try:
        yield up(options, folder)
    finally:
        down(folder)


@pytest.fixture(scope="class")
def plain(tmp_path_factory):
    private_jobs = {"yarn.acl.enable": True, "yarn.webapp.filter-entity-list-by-user": True}
    yield from own_sandbox(tmp_path_factory, Options(secure=False, yarn_site=private_jobs))


@pytest.fixture(scope="class")
def secure(tmp_path_factory):
    options = Options(secure=True, high_availability=True, log_aggregation=True)
    yield from own_sandbox(tmp_path_factory, options)


def cached_archives(cluster):
    return [path for node in cluster.nodes.values() for path in node.local_dir.glob("filecache/*/*.tar.gz")]


def driver_log(cluster, job, auth):
    (url,) = [
        f"{node.web_url}/ws/v1/node/containers/{folder.name}/logs/stderr"
        for node in cluster.nodes.values()
        for folder in node.local_dir.glob(f"usercache/*/appcache/{job.application_id}/*_000001")
    ]
    return get(cluster, url, auth=auth).text


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=2)


class TestPlain:
    def test_the_name_node_goes_away_and_comes_back_with_its_files(self, plain):
        with Client(plain.hdfs_url).create("/tmp/kept") as file:
            file.write(b"kept")
        with plain.name_node_stopped(), pytest.raises(ConnectionRefusedError):
            connect(plain.name_nodes["namenode"])
        client = Client(plain.hdfs_url)
        assert client.read("/tmp/kept").read() == b"kept"
        assert client.delete("/tmp/kept")

    def test_a_silenced_name_node_accepts_connections_and_does_not_answer(self, plain):
        with (
            plain.name_node_silenced(),
            connect(plain.name_nodes["namenode"]),
            pytest.raises(requests.Timeout),
        ):
            get(plain, f"http://{plain.name_nodes['namenode']}", timeout=2)
        assert "IPC port" in get(plain, f"http://{plain.name_nodes['namenode']}").text

    def test_up_reuses_only_a_sandbox_with_the_same_options(self, plain):
        assert up(plain.options, plain.folder).hdfs_url == plain.hdfs_url
        with pytest.raises(SandboxError, match="sandbox down"):
            up(Options(secure=False, log_aggregation=True), plain.folder)
        assert running(plain.folder).hdfs_url == plain.hdfs_url

    def test_a_job_survives_a_restart_of_the_resource_manager(self, plain, tmp_path):
        with Job(plain, tmp_path, hold=True) as job:
            job.wait_for_driver()
            assert listening_addresses(plain) == own_addresses(plain)
            with pytest.raises(SandboxError, match="Containers are running"):
                plain.clear_node_caches()
            before = processes.find(plain.folder)
            plain.restart_resource_manager()
            after = processes.find(plain.folder)
            assert "rm1" in [name for pid, name in after.items() if pid not in before]
            result = job.finish()
        assert result["tasks"] == ON_BOTH_NODES
        assert result["hosts"] == sorted(node.host for node in plain.nodes.values())

    def test_access_control_hides_a_job_from_another_user(self, plain, tmp_path):
        def seen_by(user, path=""):
            url = f"{plain.resource_manager_urls[0]}/ws/v1/cluster/apps{path}"
            return get(plain, url, params={"user.name": user}).text

        with Job(plain, tmp_path, hold=True) as job:
            job.wait_for_driver()
            assert job.application_id in seen_by(plain.user)
            assert job.application_id not in seen_by("analyst")
            assert "amContainerLogs" in seen_by(plain.user, f"/{job.application_id}")
            assert "amContainerLogs" not in seen_by("analyst", f"/{job.application_id}")
            job.finish()

    def test_a_labelled_node_holds_a_whole_job(self, plain, tmp_path):
        labels = [f"--conf=spark.yarn.{role}.nodeLabelExpression=aarch64" for role in ("am", "executor")]
        with plain.labelled(), Job(plain, tmp_path, *labels) as job:
            result = job.finish()
        assert result["driver"] == "aarch64"
        assert result["tasks"] == [ON_BOTH_NODES[0]] * 2
        nodes = get(plain, f"{plain.resource_manager_urls[0]}/ws/v1/cluster/nodes").json()["nodes"]["node"]
        labels_by_node = {node["id"]: node.get("nodeLabels") for node in nodes}
        assert labels_by_node == {node.id: None for node in plain.nodes.values()}

    def test_the_hosts_python_fails_on_the_foreign_node(self, plain, tmp_path):
        wrong_python = f"--conf=spark.pyspark.python=ENV/{NATIVE}/bin/python3"
        with plain.labelled(NATIVE), Job(plain, tmp_path, wrong_python, mode="client") as job:
            assert job.process.wait(300) != 0
            assert "Exec format error" in job.output

    def test_jobs_spread_again_after_a_restart_under_a_label(self, plain, tmp_path):
        with plain.labelled("aarch64"):
            plain.restart_resource_manager()
        with Job(plain, tmp_path) as job:
            assert job.finish()["tasks"] == ON_BOTH_NODES

    def test_nodes_fetch_the_archive_again_after_their_caches_are_cleared(self, plain, tmp_path):
        plain.clear_node_caches()
        assert cached_archives(plain) == []
        with Job(plain, tmp_path, "--queue", "reports", mode="client") as job:
            assert job.finish()["tasks"] == ON_BOTH_NODES
        assert len(cached_archives(plain)) == 2

    def test_down_ends_containers_whose_node_manager_has_died(self, plain, tmp_path):
        with Job(plain, tmp_path, hold=True) as job:
            job.wait_for_driver()
            for architecture in plain.nodes:
                processes.kill(plain.folder, architecture)
            assert running(plain.folder) is None
            assert processes_working_in(plain.folder / "data")
            down(plain.folder)
            assert processes_working_in(plain.folder) == []


class TestSecure:
    @pytest.fixture
    def spnego(self, secure, monkeypatch):
        return spnego_for(secure, monkeypatch)

    def test_web_ports_need_a_ticket(self, secure, spnego):
        urls = [f"{url}/ws/v1/cluster/info" for url in secure.resource_manager_urls]
        for url in urls + [f"{node.web_url}/ws/v1/node/info" for node in secure.nodes.values()]:
            assert url.startswith("https://")
            assert get(secure, url).status_code == 401
            assert get(secure, url, auth=spnego).status_code == 200

    def test_hdfs_and_job_submission_need_a_ticket(self, secure, tmp_path):
        without_ticket = {"KRB5CCNAME": f"{tmp_path}/none", "HADOOP_USER_NAME": secure.user}
        with pytest.raises(subprocess.CalledProcessError):
            hdfs_shell(secure, "-ls", "/", variables=without_ticket)
        assert_hdfs_web_needs_a_ticket(secure)
        for manager in secure.resource_manager_urls:
            url = f"{manager}/ws/v1/cluster/apps/new-application?user.name={secure.user}"
            assert requests.post(url, verify=secure.ca_certificate, timeout=60).status_code == 401

    def test_a_rule_maps_a_principal_to_the_users_name(self, secure):
        login = secure.mapped_kerberos
        variables = {"KRB5CCNAME": f"FILE:{login.ticket_cache}"}
        assert not login.principal.startswith(secure.user)
        hdfs_shell(secure, "-mkdir", "/tmp/mapped", variables=variables)
        assert hdfs_shell(secure, "-stat", "%u", "/tmp/mapped") == secure.user

    def test_name_nodes_fail_over_also_when_the_active_one_has_died(self, secure):
        def write_through(name, path):
            hdfs_shell(secure, "-put", __file__, f"hdfs://{secure.name_nodes[name]}{path}")

        assert secure.active_name_node == "nn1"
        write_through("nn1", "/tmp/first")
        secure.fail_over_name_nodes()
        write_through("nn2", "/tmp/second")
        with secure.name_node_silenced("nn1"), pytest.raises(SandboxError, match="silenced"):
            secure.fail_over_name_nodes()
        with secure.name_node_stopped():
            secure.fail_over_name_nodes()
            assert hdfs_shell(secure, "-cat", "/tmp/first", "/tmp/second").count("import socket\n") == 2
        with secure.name_node_stopped("nn1"):
            pass
        write_through("nn1", "/tmp/third")

    def test_a_job_with_a_keytab_survives_a_failover_and_a_restart(self, secure, spnego, tmp_path):
        def states():
            answers = [
                get(secure, f"{url}/ws/v1/cluster/info", auth=spnego) for url in secure.resource_manager_urls
            ]
            return [answer.json()["clusterInfo"]["haState"] for answer in answers]

        login = ["--principal", secure.kerberos.principal, "--keytab", secure.kerberos.keytab]
        with Job(secure, tmp_path, *login, hold=True, variables={"KRB5CCNAME": f"{tmp_path}/none"}) as job:
            job.wait_for_driver()
            assert listening_addresses(secure) == own_addresses(secure)
            before = states()
            secure.fail_over()
            assert sorted(before) == ["ACTIVE", "STANDBY"]
            assert states() == before[::-1]
            secure.restart_resource_manager()
            assert states() == before[::-1]
            assert "SecurityManager: authentication enabled" in driver_log(secure, job, spnego)
            assert job.finish()["tasks"] == ON_BOTH_NODES

    def test_a_ticket_holder_runs_a_job_for_the_proxy_user(self, secure, spnego, tmp_path):
        with Job(secure, tmp_path, "--proxy-user", secure.kerberos.proxy_user, mode="client") as job:
            result = job.finish()
        assert (result["user"], result["tasks"]) == (secure.kerberos.proxy_user, ON_BOTH_NODES)

        def aggregation():
            for url in secure.resource_manager_urls:
                address = f"{url}/ws/v1/cluster/apps/{job.application_id}"
                answer = get(secure, address, auth=spnego, allow_redirects=False)
                if answer.status_code == 200:
                    return answer.json()["app"]["logAggregationStatus"]

        wait_until(lambda: aggregation() in ("SUCCEEDED", "FAILED"))
        assert aggregation() == "SUCCEEDED"

    def test_the_scheduler_reads_the_log_of_a_job_that_it_runs_for_the_user(
        self, secure, spnego, tmp_path, monkeypatch
    ):
        login = secure.scheduler_kerberos
        variables = {"KRB5CCNAME": f"FILE:{login.ticket_cache}"}
        monkeypatch.setenv("KRB5CCNAME", variables["KRB5CCNAME"])
        with Job(secure, tmp_path, "--proxy-user", login.proxy_user, hold=True, variables=variables) as job:
            job.wait_for_driver()
            assert "ApplicationMaster" in driver_log(secure, job, spnego)
            assert job.finish()["user"] == secure.user
