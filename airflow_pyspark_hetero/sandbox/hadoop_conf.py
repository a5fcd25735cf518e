"""Writes Hadoop's configuration: one folder for clients, and one for each daemon."""

from __future__ import annotations

from pathlib import Path

from airflow_pyspark_hetero.sandbox import yarn_conf
from airflow_pyspark_hetero.sandbox.layout import (
    HOST,
    MAPPED_NAME,
    NAME_SERVICE,
    PROXIED_USER,
    REALM,
    SCHEDULER_USER,
    Layout,
    host_of,
    web_principal,
)
from airflow_pyspark_hetero.sandbox.options import OLDEST_HADOOP
from airflow_pyspark_hetero.sandbox.properties import Properties, service_login, write_properties

_LOG4J = """\
log4j.rootLogger=INFO,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{ISO8601} %p %c{1}: %m%n
log4j.logger.org.apache.hadoop.hdfs.server.namenode.FSNamesystem.audit=WARN
"""


def write_client_conf(layout: Layout) -> None:
    _write_sites(layout.hadoop_conf, layout, {}, {}, {})


def write_daemon_conf(layout: Layout, daemon: str) -> Path:
    folder = layout.home(daemon) / "conf"
    own_hdfs = _name_node(layout, daemon) if daemon in layout.name_nodes else {}
    own_yarn: Properties = {}
    if daemon in layout.resource_managers:
        own_yarn = yarn_conf.resource_manager_properties(layout, daemon)
        write_properties(
            folder / "capacity-scheduler.xml",
            {**yarn_conf.scheduler_properties(layout), **layout.options.yarn_site},
        )
    elif daemon in layout.nodes:
        own_yarn = yarn_conf.node_properties(layout, daemon)
    elif daemon in (*layout.name_nodes, "datanode"):
        # HDFS will not start without its web pages' folders, which its jars leave out.
        for pages in ("hdfs", "datanode", "static"):
            (folder / "webapps" / pages).mkdir(parents=True, exist_ok=True)
    own_core: Properties = {}
    if layout.options.hadoop_version != OLDEST_HADOOP:
        # For daemons only: Hadoop 2.7, which old Spark releases bundle, has no such class.
        own_core["hadoop.security.group.mapping"] = "org.apache.hadoop.security.NullGroupsMapping"
    if layout.options.secure:
        own_core["hadoop.http.authentication.kerberos.principal"] = web_principal(host_of(daemon))
    _write_sites(folder, layout, own_core, own_hdfs, own_yarn)
    (folder / "log4j.properties").write_text(_LOG4J)
    return folder


def _write_sites(folder: Path, layout: Layout, core: Properties, hdfs: Properties, yarn: Properties) -> None:
    write_properties(folder / "core-site.xml", {**_core(layout), **core, **layout.options.core_site})
    write_properties(folder / "hdfs-site.xml", {**_hdfs(layout), **hdfs, **layout.options.hdfs_site})
    write_properties(
        folder / "yarn-site.xml", {**yarn_conf.common_properties(layout), **yarn, **layout.options.yarn_site}
    )


def _core(layout: Layout) -> Properties:
    properties: Properties = {
        "fs.defaultFS": layout.hdfs_url,
        "hadoop.tmp.dir": layout.data / "tmp",
        f"hadoop.proxyuser.{layout.user}.hosts": "*",
        f"hadoop.proxyuser.{layout.user}.users": PROXIED_USER,
        "ipc.client.connect.retry.interval": 250,
        "ipc.client.connect.max.retries": 40,
    }
    if layout.options.secure:
        properties |= {
            "hadoop.security.authentication": "kerberos",
            "hadoop.security.auth_to_local": (
                f"RULE:[1:$1@$0]({MAPPED_NAME}@{REALM})s/.*/{layout.user}/\nDEFAULT"
            ),
            f"hadoop.proxyuser.{SCHEDULER_USER}.hosts": "*",
            f"hadoop.proxyuser.{SCHEDULER_USER}.users": layout.user,
            "hadoop.http.filter.initializers": "org.apache.hadoop.security.AuthenticationFilterInitializer",
            "hadoop.ssl.enabled.protocols": "TLSv1.2",  # Java has disabled Hadoop 2's default
            "hadoop.http.authentication.type": "kerberos",
            "hadoop.http.authentication.kerberos.keytab": layout.service_keytab,
            "hadoop.http.authentication.signature.secret.file": layout.secrets / "cookie-secret",
        }
    return properties


def _hdfs(layout: Layout) -> Properties:
    web = "https" if layout.options.secure else "http"
    properties: Properties = {
        "dfs.replication": 1,
        "dfs.permissions.enabled": True,
        "dfs.heartbeat.interval": 1,
        "dfs.datanode.data.dir": (layout.home("datanode") / "blocks").as_uri(),
        "dfs.datanode.hostname": HOST,
        "dfs.datanode.address": layout.address("datanode"),
        "dfs.datanode.ipc.address": layout.address("datanode.ipc"),
        f"dfs.datanode.{web}.address": layout.address("datanode.web"),
        "dfs.block.scanner.volume.bytes.per.second": 0,
    }
    for name in layout.name_nodes:
        suffix = f".{NAME_SERVICE}.{name}" if layout.options.high_availability else ""
        properties[f"dfs.namenode.rpc-address{suffix}"] = layout.address(name)
        properties[f"dfs.namenode.{web}-address{suffix}"] = layout.address(f"{name}.web")
    if layout.options.high_availability:
        properties |= {
            "dfs.nameservices": NAME_SERVICE,
            f"dfs.ha.namenodes.{NAME_SERVICE}": ",".join(layout.name_nodes),
            f"dfs.client.failover.proxy.provider.{NAME_SERVICE}": (
                "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
            ),
        }
    if layout.options.secure:
        properties |= {
            **service_login(layout, "dfs.namenode", "kerberos.principal", "keytab.file"),
            **service_login(layout, "dfs.datanode", "kerberos.principal", "keytab.file"),
            "dfs.web.authentication.kerberos.principal": web_principal(HOST),
            "dfs.block.access.token.enable": True,
            # With these two, a DataNode needs no privileged port.
            "dfs.data.transfer.protection": "authentication",
            "dfs.http.policy": "HTTPS_ONLY",
        }
    return properties


def _name_node(layout: Layout, name: str) -> Properties:
    properties: Properties = {
        "dfs.namenode.name.dir": (layout.home(name) / "names").as_uri(),
        "dfs.namenode.resource.du.reserved": 0,
        "dfs.namenode.safemode.extension": 0,
    }
    if layout.options.high_availability:
        properties |= {
            "dfs.ha.namenode.id": name,
            # On one machine a shared folder does the work of JournalNodes.
            "dfs.namenode.shared.edits.dir": (layout.data / "shared-edits").as_uri(),
            "dfs.ha.tail-edits.period": 1,
        }
    return properties
