"""Which client serves a file system, and the settings and environment that it gets."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings

NATIVE, JAVA = "native", "java"
_NAMENODE_PORT = 8020
_NAMENODES = "dfs.ha.namenodes."
_STANDARD_HDFS = "org.apache.hadoop.hdfs.DistributedFileSystem"
_QUICK_START = "-XX:TieredStopAtLevel=1"
_OPEN_KERBEROS = "--add-opens=java.security.jgss/sun.security.krb5=ALL-UNNAMED"


def choose_clients(url: str, hadoop: HadoopSettings) -> list[str]:
    """Best first. The next takes over if one fails in a way of its own, such as an unknown cipher."""
    java = [JAVA] if can_run_java(hadoop.environment) else []
    if _native_agrees(url, hadoop.conf):
        return [NATIVE, *java]
    return java or ([NATIVE] if url.startswith(("hdfs:", "viewfs:")) else [])


def has_spare_namenode(url: str, conf: Mapping[str, str]) -> bool:
    if url.startswith("viewfs:"):
        return any(key.startswith(_NAMENODES) for key in conf)
    return url.startswith("hdfs:") and len(_namenodes(urlsplit(url).netloc, conf)) > 1


def client_settings(client: str, url: str, hadoop: HadoopSettings, turn: int) -> tuple[object, ...]:
    """Each `turn` puts another NameNode first, since both clients wait long for one that is silent."""
    conf = dict(hadoop.conf)
    for service in [key.removeprefix(_NAMENODES) for key in conf if key.startswith(_NAMENODES)]:
        names, addresses = _listed(conf[_NAMENODES + service]), _namenodes(service, conf)
        conf[_NAMENODES + service] = ",".join(names)
        conf[f"dfs.client.failover.random.order.{service}"] = "false"
        # The addresses move, and not the names, whose order Hadoop 2.7 ignores.
        for index, name in enumerate(names if all(addresses) else ()):
            conf[f"dfs.namenode.rpc-address.{service}.{name}"] = addresses[(index + turn) % len(names)]
    if client == NATIVE:
        parts = urlsplit(url)
        namenodes = _namenodes(parts.netloc, conf)
        # We wait and try again ourselves, and so learn the cause.
        conf["dfs.client.failover.max.attempts"] = str(2 * max(len(namenodes), 1))
        conf["dfs.client.failover.sleep.base.millis"] = conf["dfs.client.failover.sleep.max.millis"] = "100"
        if parts.scheme == "hdfs" and not namenodes and not parts.port:
            url = f"{url}:{_NAMENODE_PORT}"
    else:
        conf["ipc.client.connect.max.retries"] = "0"
    has_keytab = hadoop.keytab and hadoop.is_secure
    return url, conf, *((hadoop.principal, hadoop.keytab) if has_keytab else (None, None))


def client_environment(hadoop: HadoopSettings) -> dict[str, str]:
    environment = dict(hadoop.environment)
    if not hadoop.is_secure:
        environment["HADOOP_USER_NAME"] = hadoop.simple_user
    elif hadoop.proxy_user:
        environment["HADOOP_PROXY_USER"] = hadoop.proxy_user
    options = [_QUICK_START, environment.get("JAVA_TOOL_OPTIONS", "")]
    if krb5_conf := environment.get("KRB5_CONFIG", "").partition(os.pathsep)[0]:
        options.append(f'"-Djava.security.krb5.conf={krb5_conf}"')  # Java does not read the variable
    options += re.findall(r"(?<!\S)-D[^\s\"']+(?!\S)", environment.get("SPARK_SUBMIT_OPTS", ""))
    environment["JAVA_TOOL_OPTIONS"] = " ".join(options)
    # Java 8 would refuse the option, and does not read this variable.
    environment["JDK_JAVA_OPTIONS"] = f"{environment.get('JDK_JAVA_OPTIONS', '')} {_OPEN_KERBEROS}"
    class_path = [environment.get("SPARK_DIST_CLASSPATH"), hadoop.extra_class_path]
    environment["SPARK_DIST_CLASSPATH"] = os.pathsep.join(filter(None, class_path))
    return environment


def _native_agrees(url: str, conf: Mapping[str, str]) -> bool:
    parts = urlsplit(url)
    service, namenodes = parts.netloc, _namenodes(parts.netloc, conf)
    is_service = f"dfs.client.failover.proxy.provider.{service}" in conf or f"{_NAMENODES}{service}" in conf
    return (
        parts.scheme == "hdfs"
        and conf.get("fs.hdfs.impl", _STANDARD_HDFS) == _STANDARD_HDFS
        and conf.get("hadoop.security.authentication", "simple").lower() in ("simple", "kerberos")
        and conf.get("hadoop.rpc.socket.factory.class.default", ".StandardSocketFactory").endswith(
            ".StandardSocketFactory"
        )
        and conf.get(f"dfs.client.failover.resolve-needed.{service}", "false").lower() == "false"
        and (not is_service or (bool(namenodes) and all(":" in address for address in namenodes)))
    )


def _namenodes(service: str, conf: Mapping[str, str]) -> list[str]:
    names = _listed(conf.get(f"{_NAMENODES}{service}", ""))
    return [conf.get(f"dfs.namenode.rpc-address.{service}.{name}", "") for name in names]


def _listed(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def can_run_java(environment: Mapping[str, str]) -> bool:
    has_java = environment.get("JAVA_HOME") or shutil.which("java", path=environment.get("PATH"))
    home = environment.get("SPARK_HOME")
    return bool(has_java and home and Path(home, "bin", "spark-class").is_file())
