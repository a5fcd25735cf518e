"""Writes Hadoop's configuration: one folder for clients, and one for each daemon."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from airflow_pyspark_hetero.architectures import DEFAULT_ARCHITECTURES, host_architecture
from airflow_pyspark_hetero.sandbox import emulation, processes
from airflow_pyspark_hetero.sandbox.layout import (
    HOST,
    LOG_AGGREGATION_FOLDER,
    LOOPBACK,
    MANAGER_SERVICES,
    MAPPED_NAME,
    NAME_SERVICE,
    PROXIED_USER,
    REALM,
    SCHEDULER_USER,
    SERVICE_PRINCIPAL,
    SUPERUSER,
    SYSTEM_PATH,
    WEB_PRINCIPAL,
    Layout,
)
from airflow_pyspark_hetero.sandbox.options import property_text

Properties = dict[str, object]

QUEUES = ("default", "reports")
NODE_MEGABYTES = 8192
_YARN_SERVER = "org.apache.hadoop.yarn.server.resourcemanager"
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
        own_yarn = _resource_manager(layout, daemon)
        write_properties(folder / "capacity-scheduler.xml", {**_scheduler(), **layout.options.yarn_site})
    elif daemon in layout.nodes:
        own_yarn = _node(layout, daemon)
    elif daemon in (*layout.name_nodes, "datanode"):
        # HDFS will not start without its web pages' folders, which its jars leave out.
        for pages in ("hdfs", "datanode", "static"):
            (folder / "webapps" / pages).mkdir(parents=True, exist_ok=True)
    # For daemons only: Spark 2.4's Hadoop has no such class.
    no_groups: Properties = {"hadoop.security.group.mapping": "org.apache.hadoop.security.NullGroupsMapping"}
    _write_sites(folder, layout, no_groups, own_hdfs, own_yarn)
    (folder / "log4j.properties").write_text(_LOG4J)
    return folder


def write_properties(path: Path, properties: Mapping[str, object]) -> None:
    root = ElementTree.Element("configuration")
    for name, value in properties.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = property_text(value)
    ElementTree.indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _write_sites(folder: Path, layout: Layout, core: Properties, hdfs: Properties, yarn: Properties) -> None:
    write_properties(folder / "core-site.xml", {**_core(layout), **core, **layout.options.core_site})
    write_properties(folder / "hdfs-site.xml", {**_hdfs(layout), **hdfs, **layout.options.hdfs_site})
    write_properties(folder / "yarn-site.xml", {**_yarn(layout), **yarn, **layout.options.yarn_site})


def _under(prefix: str, properties: Mapping[str, object]) -> Properties:
    return {f"{prefix}.{name}": value for name, value in properties.items()}


def _login(layout: Layout, prefix: str, principal_key: str, keytab_key: str) -> Properties:
    return _under(prefix, {principal_key: SERVICE_PRINCIPAL, keytab_key: layout.service_keytab})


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
            "hadoop.http.authentication.type": "kerberos",
            "hadoop.http.authentication.kerberos.principal": WEB_PRINCIPAL,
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
            **_login(layout, "dfs.namenode", "kerberos.principal", "keytab.file"),
            **_login(layout, "dfs.datanode", "kerberos.principal", "keytab.file"),
            "dfs.web.authentication.kerberos.principal": WEB_PRINCIPAL,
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


def _web_key(layout: Layout, key: str) -> str:
    return key.replace("webapp.", "webapp.https.") if layout.options.secure else key


def _yarn(layout: Layout) -> Properties:
    properties: Properties = {
        "yarn.resourcemanager.connect.retry-interval.ms": 500,
        "yarn.log-aggregation-enable": layout.options.log_aggregation,
        "yarn.nodemanager.remote-app-log-dir": LOG_AGGREGATION_FOLDER,
    }
    if layout.options.yarn_site.get("yarn.acl.enable") == "true":
        # Hadoop's default makes everyone an administrator, whom no access control list stops.
        properties["yarn.admin.acl"] = SUPERUSER
    for manager in layout.resource_managers:
        suffix = f".{manager}" if layout.options.high_availability else ""
        properties[f"yarn.resourcemanager.hostname{suffix}"] = HOST
        for service in MANAGER_SERVICES:
            key = f"yarn.resourcemanager.{_web_key(layout, service)}{suffix}"
            properties[key] = layout.address(f"{manager}.{service}")
    if layout.options.high_availability:
        properties |= {
            "yarn.resourcemanager.cluster-id": "sandbox",
            "yarn.resourcemanager.ha.enabled": True,
            "yarn.resourcemanager.ha.rm-ids": ",".join(layout.resource_managers),
            "yarn.resourcemanager.ha.automatic-failover.enabled": False,
        }
    if layout.options.secure:
        properties |= {
            **_login(layout, "yarn.resourcemanager", "principal", "keytab"),
            **_login(layout, "yarn.nodemanager", "principal", "keytab"),
            "yarn.http.policy": "HTTPS_ONLY",
        }
    return properties


def _resource_manager(layout: Layout, manager: str) -> Properties:
    own: Properties = {
        "recovery.enabled": True,
        "store.class": f"{_YARN_SERVER}.recovery.FileSystemRMStateStore",
        "fs.state-store.uri": (layout.data / "yarn-state").as_uri(),
        "work-preserving-recovery.enabled": True,
        "work-preserving-recovery.scheduling-wait-ms": 1000,
        "nodemanagers.heartbeat-interval-ms": 200,
    }
    if layout.options.high_availability:
        own["ha.id"] = manager
    return _under("yarn.resourcemanager", own) | {
        "yarn.scheduler.minimum-allocation-mb": 128,
        "yarn.scheduler.maximum-allocation-mb": NODE_MEGABYTES,
        # A node is not passed over because a busy machine delays its heartbeat.
        "yarn.scheduler.skip.node.multiplier": 300,
        "yarn.node-labels.enabled": True,
        "yarn.node-labels.fs-store.root-dir": (layout.data / "yarn-labels").as_uri(),
    }


def _scheduler() -> Properties:
    properties: Properties = {
        "root.queues": ",".join(QUEUES),
        "root.acl_administer_queue": SUPERUSER,
        "maximum-am-resource-percent": 0.5,
        "node-locality-delay": -1,
        # Each container goes to the emptier node, so a job's executors spread over both CPUs.
        # By default it goes to the node that reports next, which is a matter of chance.
        "multi-node-placement-enabled": True,
        "multi-node-sorting.policy.names": "emptiest",
        "multi-node-sorting.policy": "emptiest",
        "multi-node-sorting.policy.emptiest.class": (
            f"{_YARN_SERVER}.scheduler.placement.ResourceUsageMultiNodeLookupPolicy"
        ),
        "multi-node-sorting.policy.emptiest.sorting-interval.ms": 0,
    }
    partitions = ["", *(f"accessible-node-labels.{label}." for label in DEFAULT_ARCHITECTURES)]
    properties |= {f"root.{partition}capacity": 100 for partition in partitions}
    for queue in QUEUES:
        properties |= {f"root.{queue}.{partition}capacity": 100 / len(QUEUES) for partition in partitions}
        properties |= _under(f"root.{queue}", {"accessible-node-labels": "*", "user-limit-factor": 10})
    return _under("yarn.scheduler.capacity", properties)


def _node(layout: Layout, architecture: str) -> Properties:
    container_variables = {
        **processes.mark(layout.folder, "container"),
        "PATH": SYSTEM_PATH,
        "SPARK_LOCAL_IP": LOOPBACK,
        "SPARK_LOCAL_HOSTNAME": HOST,
    }
    if architecture != host_architecture():
        tools = emulation.write_uname(layout.home(architecture) / "bin")
        container_variables["PATH"] = f"{tools}:{SYSTEM_PATH}"
        container_variables["QEMU_LD_PREFIX"] = str(emulation.foreign_cpu().libraries)
    if layout.options.secure:
        container_variables["KRB5_CONFIG"] = str(layout.kerberos.krb5_conf)
    own: Properties = {
        "hostname": HOST,
        "address": layout.address(architecture),
        "localizer.address": layout.address(f"{architecture}.localizer"),
        _web_key(layout, "webapp.address"): layout.address(f"{architecture}.web"),
        "local-dirs": layout.nodes[architecture].local_dir,
        "log-dirs": layout.home(architecture) / "container-logs",
        "resource.memory-mb": NODE_MEGABYTES,
        "resource.cpu-vcores": 8,
        "vmem-check-enabled": False,
        # Otherwise the node leaves memory limits to cgroups, which it does not have.
        "resource.memory.enforced": False,
        "disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
        "localizer.cache.target-size-mb": 3072,
        "localizer.cache.cleanup.interval-ms": 60_000,
        "env-whitelist": "JAVA_HOME,LANG",
        "admin-env": "MALLOC_ARENA_MAX=2",
        **_under("admin-env", container_variables),
    }
    return _under("yarn.nodemanager", own)
