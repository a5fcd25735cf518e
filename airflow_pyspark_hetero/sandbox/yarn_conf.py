"""YARN's properties: those that clients share, and each daemon's own."""

from __future__ import annotations

from airflow_pyspark_hetero.architectures import DEFAULT_ARCHITECTURES, host_architecture
from airflow_pyspark_hetero.sandbox import emulation, processes
from airflow_pyspark_hetero.sandbox.layout import (
    HOST,
    LOG_AGGREGATION_FOLDER,
    MANAGER_SERVICES,
    SUPERUSER,
    SYSTEM_PATH,
    Layout,
    host_of,
)
from airflow_pyspark_hetero.sandbox.options import NEWEST_HADOOP, OLDEST_HADOOP, spark_release
from airflow_pyspark_hetero.sandbox.properties import Properties, service_login, with_prefix

QUEUES = ("default", "reports")
NODE_MEGABYTES = 8192
_YARN_SERVER = "org.apache.hadoop.yarn.server.resourcemanager"
# Two ways to spread a job's executors over both CPUs; only the newest Hadoop has the first.
# By default a container goes to the node that reports next, which is a matter of chance.
_EMPTIEST_NODE_FIRST: Properties = {
    "multi-node-placement-enabled": True,
    "multi-node-sorting.policy.names": "emptiest",
    "multi-node-sorting.policy": "emptiest",
    "multi-node-sorting.policy.emptiest.class": (
        f"{_YARN_SERVER}.scheduler.placement.ResourceUsageMultiNodeLookupPolicy"
    ),
    "multi-node-sorting.policy.emptiest.sorting-interval.ms": 0,
}
_NODES_IN_TURN: Properties = {
    "schedule-asynchronously.enable": True,
    "schedule-asynchronously.scheduling-interval-ms": 200,
}


def _web_key(layout: Layout, key: str) -> str:
    return key.replace("webapp.", "webapp.https.") if layout.options.secure else key


def common_properties(layout: Layout) -> Properties:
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
        if layout.options.hadoop_version == OLDEST_HADOOP or spark_release(layout.options.spark_version) < (
            3,
            1,
        ):
            # Hadoop 2.7's nodes fail without it, and so does its client, which older Spark releases bundle.
            properties["yarn.resourcemanager.ha.id"] = layout.resource_managers[0]
    if layout.options.secure:
        properties |= {
            **service_login(layout, "yarn.resourcemanager", "principal", "keytab"),
            **service_login(layout, "yarn.nodemanager", "principal", "keytab"),
            "yarn.http.policy": "HTTPS_ONLY",
        }
    return properties


def resource_manager_properties(layout: Layout, manager: str) -> Properties:
    own: Properties = {
        "recovery.enabled": True,
        "store.class": f"{_YARN_SERVER}.recovery.FileSystemRMStateStore",
        "fs.state-store.uri": (layout.data / "yarn-state").as_uri(),
        "work-preserving-recovery.enabled": True,
        "work-preserving-recovery.scheduling-wait-ms": 1000,
        # Hadoop 3.1 passes over a node that is two heartbeats late, and that cannot be changed.
        "nodemanagers.heartbeat-interval-ms": 200 if layout.options.hadoop_version == NEWEST_HADOOP else 1000,
    }
    if layout.options.high_availability:
        own["ha.id"] = manager
    return with_prefix("yarn.resourcemanager", own) | {
        "yarn.scheduler.minimum-allocation-mb": 128,
        "yarn.scheduler.maximum-allocation-mb": NODE_MEGABYTES,
        # A node is not passed over because a busy machine delays its heartbeat.
        "yarn.scheduler.skip.node.multiplier": 300,
        "yarn.node-labels.enabled": True,
        "yarn.node-labels.fs-store.root-dir": (layout.data / "yarn-labels").as_uri(),
    }


def scheduler_properties(layout: Layout) -> Properties:
    properties: Properties = {
        "root.queues": ",".join(QUEUES),
        "root.acl_administer_queue": SUPERUSER,
        "maximum-am-resource-percent": 0.5,
        "node-locality-delay": -1,
        **(_EMPTIEST_NODE_FIRST if layout.options.hadoop_version == NEWEST_HADOOP else _NODES_IN_TURN),
    }
    partitions = ["", *(f"accessible-node-labels.{label}." for label in DEFAULT_ARCHITECTURES)]
    properties |= {f"root.{partition}capacity": 100 for partition in partitions}
    for queue in QUEUES:
        properties |= {f"root.{queue}.{partition}capacity": 100 / len(QUEUES) for partition in partitions}
        properties |= with_prefix(f"root.{queue}", {"accessible-node-labels": "*", "user-limit-factor": 10})
    return with_prefix("yarn.scheduler.capacity", properties)


def node_properties(layout: Layout, architecture: str) -> Properties:
    host = host_of(architecture)
    container_variables = {
        **processes.mark(layout.folder, "container"),
        "PATH": SYSTEM_PATH,
        "SPARK_LOCAL_IP": host,
        "SPARK_LOCAL_HOSTNAME": host,
        "MALLOC_ARENA_MAX": "2",
    }
    if architecture != host_architecture():
        tools = emulation.write_uname(layout.home(architecture)).parent
        container_variables["PATH"] = f"{tools}:{SYSTEM_PATH}"
        container_variables["QEMU_LD_PREFIX"] = str(emulation.foreign_cpu().libraries)
    if layout.options.secure:
        container_variables["KRB5_CONFIG"] = str(layout.kerberos.krb5_conf)
    own: Properties = {
        "hostname": host,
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
        "admin-env": ",".join(f"{name}={value}" for name, value in container_variables.items()),
    }
    return with_prefix("yarn.nodemanager", own)
