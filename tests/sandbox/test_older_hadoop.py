"""Each older Hadoop with the Spark of its time: once plain, and once with everything turned on."""

import pytest

from airflow_pyspark_hetero.sandbox import Options, down, up
from tests.sandbox.jobs import (
    NATIVE,
    Job,
    assert_hdfs_web_needs_a_ticket,
    get,
    hdfs_shell,
    listening_addresses,
    own_addresses,
    spnego_for,
    wait_until,
)

pytestmark = pytest.mark.slow


@pytest.fixture(
    scope="module",
    params=[(version, full) for version in ("3.1.4", "2.7.7") for full in (False, True)],
    ids=lambda param: f"{param[0]}-{'secure' if param[1] else 'plain'}",
)
def cluster(request, tmp_path_factory):
    version, full = request.param
    options = Options(hadoop_version=version, secure=full, high_availability=full, log_aggregation=full)
    folder = tmp_path_factory.mktemp("sandbox")
    try:
        yield up(options, folder)
    finally:
        down(folder)


def test_the_daemons_are_of_the_chosen_release_and_security(cluster, monkeypatch):
    auth = spnego_for(cluster, monkeypatch) if cluster.kerberos else None
    for node in cluster.nodes.values():
        info = get(cluster, f"{node.web_url}/ws/v1/node/info", auth=auth).json()["nodeInfo"]
        assert (info["hadoopVersion"], info["id"]) == (cluster.options.hadoop_version, node.id)
        if cluster.kerberos:
            assert get(cluster, f"{node.web_url}/ws/v1/node/info").status_code == 401
    if cluster.kerberos:
        assert_hdfs_web_needs_a_ticket(cluster)
    assert listening_addresses(cluster) == own_addresses(cluster)


@pytest.mark.parametrize("mode", ["cluster", "client"])
def test_executors_spread_over_both_nodes(cluster, tmp_path, mode):
    # Hadoop 3.1 now and then puts both on one node, unless they do not fit.
    sizes = ["--executor-memory=4g"] if cluster.options.hadoop_version == "3.1.4" else []
    with Job(cluster, tmp_path, *sizes, mode=mode) as job:
        result = job.finish()
    assert result["hosts"] == sorted(node.host for node in cluster.nodes.values())
    assert result["tasks"] == sorted(
        [cpu if cpu in cluster.envs else NATIVE, cpu, []] for cpu in cluster.nodes
    )


def test_a_labelled_job_survives_a_restart_of_the_resource_manager(cluster, tmp_path):
    labels = [f"--conf=spark.yarn.{role}.nodeLabelExpression={NATIVE}" for role in ("am", "executor")]
    with cluster.labelled(), Job(cluster, tmp_path, *labels, hold=True) as job:
        job.wait_for_driver()
        cluster.restart_resource_manager()
        assert job.finish()["tasks"] == [[NATIVE, NATIVE, []]] * 2
    if cluster.options.log_aggregation:
        wait_until(lambda: job.application_id in hdfs_shell(cluster, "-ls", "-R", "/app-logs"))


def test_files_outlive_the_active_name_node(cluster):
    hdfs_shell(cluster, "-put", __file__, "/tmp/kept")
    with cluster.name_node_stopped():
        if cluster.options.high_availability:
            cluster.fail_over_name_nodes()
    assert hdfs_shell(cluster, "-cat", "/tmp/kept").startswith(f'"""{__doc__}')
