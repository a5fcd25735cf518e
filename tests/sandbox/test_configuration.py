"""What hadoop_conf and spark_conf write for a layout."""

import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.sandbox import Options, emulation, hadoop_conf, spark_conf
from airflow_pyspark_hetero.sandbox.layout import Layout, choose_ports

JAVA = Path("/java")


def make_layout(folder, **chosen):
    options = Options(**chosen)
    return Layout(
        folder, options, "ada", choose_ports(options), JAVA, JAVA, Path("/jars"), True, "e.tar.gz", ["x86_64"]
    )


def properties(folder):
    entries = [entry for path in folder.glob("*.xml") for entry in ElementTree.parse(path).getroot()]
    return {entry.findtext("name"): entry.findtext("value") for entry in entries}


def spark_defaults(folder):
    return dict(line.split(" ", 1) for line in (folder / "spark-defaults.conf").read_text().splitlines())


def test_a_layout_survives_being_saved(tmp_path):
    layout = make_layout(tmp_path, secure=True)
    assert Layout.from_json(layout.to_json()) == layout


@pytest.mark.parametrize("chosen", [{}, {"secure": True, "high_availability": True}])
def test_every_service_has_a_loopback_port_of_its_own(tmp_path, chosen):
    layout = make_layout(tmp_path, **chosen)
    addresses = {layout.address("kdc")}
    for daemon in (*layout.name_nodes, *layout.resource_managers, *layout.nodes):
        written = properties(hadoop_conf.write_daemon_conf(layout, daemon))
        addresses |= {value for name, value in written.items() if "address" in name}
    assert {int(address.split(":")[1]) for address in addresses} == set(layout.ports.values())
    assert {address.split(":")[0] for address in addresses} == {"localhost", "127.0.0.11", "127.0.0.12"}
    assert len(addresses) == len(layout.ports)


def test_clients_find_both_secure_managers(tmp_path):
    layout = make_layout(tmp_path, secure=True, high_availability=True)
    hadoop_conf.write_client_conf(layout)
    written = properties(layout.hadoop_conf)
    assert written["yarn.resourcemanager.ha.enabled"] == "true"
    assert written["yarn.resourcemanager.ha.rm-ids"] == "rm1,rm2"
    assert written["yarn.http.policy"] == "HTTPS_ONLY"
    assert written["yarn.resourcemanager.webapp.https.address.rm2"] == layout.address("rm2.webapp.address")
    assert written["hadoop.proxyuser.ada.users"] == "analyst"
    assert "yarn.resourcemanager.ha.id" not in written


def test_each_nodes_uname_names_its_cpu(tmp_path):
    layout = make_layout(tmp_path)
    for architecture in layout.nodes:
        written = properties(hadoop_conf.write_daemon_conf(layout, architecture))
        variables = dict(each.split("=") for each in written["yarn.nodemanager.admin-env"].split(","))
        assert subprocess.check_output(["uname", "-m"], env=variables, text=True) == f"{architecture}\n"


def test_the_native_node_wins_ties(tmp_path):
    nodes = make_layout(tmp_path).nodes
    assert nodes[host_architecture()].host < nodes[emulation.foreign_cpu().architecture].host


def test_spark_keeps_its_defaults_for_what_the_operator_tunes(tmp_path):
    layout = make_layout(tmp_path)
    defaults = spark_defaults(spark_conf.write_spark_conf(layout, "4.3.0", layout.java_home))
    assert "-XX:+UseSerialGC" in defaults["spark.executor.defaultJavaOptions"]
    tuned = ("jars", "archive", "pyspark", "interval", "java_home", "attempts")
    assert [key for key in defaults if any(word in key.lower() for word in tuned)] == []


def test_old_spark_takes_its_own_java_and_the_realm_into_containers(tmp_path):
    layout = make_layout(tmp_path, secure=True)
    defaults = spark_defaults(spark_conf.write_spark_conf(layout, "2.4.8", Path("/java8")))
    assert (
        defaults["spark.executorEnv.JAVA_HOME"] == defaults["spark.yarn.appMasterEnv.JAVA_HOME"] == "/java8"
    )
    assert f"krb5.conf={layout.kerberos.krb5_conf}" in defaults["spark.executor.extraJavaOptions"]


def test_only_a_secure_sandbox_makes_spark_authenticate(tmp_path):
    for secure, expected in ((True, "true"), (False, None)):
        layout = make_layout(tmp_path / str(secure), secure=secure)
        defaults = spark_defaults(spark_conf.write_spark_conf(layout, "4.3.0", layout.java_home))
        assert defaults.get("spark.authenticate") == expected


def test_quick_start_flags_can_be_left_out(tmp_path):
    layout = make_layout(tmp_path, quick_start_jvm=False)
    folder = spark_conf.write_spark_conf(layout, "4.3.0", layout.java_home)
    assert [path.name for path in folder.iterdir() if "-XX:" in path.read_text()] == []


def test_chosen_properties_win_for_clients_and_daemons(tmp_path):
    chosen = {"yarn.nodemanager.log-dirs": tmp_path, "yarn.acl.enable": True}
    layout = make_layout(tmp_path, yarn_site=chosen, hdfs_site={"dfs.replication": 2}, core_site={"a": "<"})
    assert Layout.from_json(layout.to_json()) == layout
    hadoop_conf.write_client_conf(layout)
    for folder in (layout.hadoop_conf, hadoop_conf.write_daemon_conf(layout, "x86_64")):
        written = properties(folder)
        assert [written[name] for name in (*chosen, "dfs.replication", "a")] == [
            str(tmp_path),
            "true",
            "2",
            "<",
        ]


@given(st.text("aé '\"$`\\\n\r;#*{}~!"))
def test_exported_values_reach_the_shell_unchanged(value):
    script = spark_conf.export_lines({"VALUE": value}) + 'printf %s "$VALUE"'
    assert subprocess.check_output(["sh"], input=script.encode()) == value.encode()


@pytest.mark.parametrize(
    ("chosen", "spark", "python"),
    [
        ({}, "4.3.0", "3.11"),
        ({"hadoop_version": "3.1.4"}, "3.1.3", "3.9"),
        ({"hadoop_version": "2.7.7"}, "2.4.8", "3.7"),
        ({"hadoop_version": "2.7.7", "spark_version": "3.1.3"}, "3.1.3", "3.9"),
        ({"spark_version": "3.5.10", "python_version": "3.8.20"}, "3.5.10", "3.8.20"),
    ],
)
def test_defaults_suit_what_was_chosen(chosen, spark, python):
    options = Options(**chosen)
    assert (options.spark_version, options.python_version) == (spark, python)


def test_another_hadoop_is_refused():
    with pytest.raises(SettingsError, match=r"no Hadoop '3.2.0'. Choose among 3.4.1, 3.1.4, 2.7.7"):
        Options(hadoop_version="3.2.0")
