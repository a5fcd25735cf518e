"""Checks a connection without submitting anything."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from concurrent import futures
from functools import partial

from airflow_pyspark_hetero.envs.inspect import Findings
from airflow_pyspark_hetero.envs.resolve import Archive, inspect_archives, judge_archives
from airflow_pyspark_hetero.errors import (
    ArchiveError,
    HeteroPySparkError,
    RefusedError,
    SettingsError,
    UnreachableError,
)
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.hadoop.files import local_path
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.staging import find_interpreter
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.yarn.rest import ResourceManager

ANSWER_SECONDS = 12
_ONLY_HERE = (
    "Only this machine was checked; if the workers differ from it, use `pyspark-hetero probe` on one."
)
_MANAGER_REMEDY = (
    f"Check that it runs, and hadoop_conf_dir or yarn_resourcemanager_webapp_address. {_ONLY_HERE}"
)


def check_environments(cluster: Cluster, glibc: str | None = None) -> tuple[Mapping[str, Archive], Findings]:
    connection, spark, driver_version = cluster.config.connection, cluster.config.spark, None
    if connection.driver_python and connection.deploy_mode != "cluster":
        driver_version = find_interpreter(connection.driver_python, spark.environment)[1]
    if all(map(local_path, connection.envs.values())):  # these need no login
        archives = inspect_archives(connection.envs, FileSystems(cluster.config.hadoop), None)
    else:
        archives = inspect_archives(connection.envs, cluster.file_systems, cluster.store)
    return archives, judge_archives(
        archives,
        glibc=glibc or connection.glibc,
        driver_python_version=driver_version,
        spark_version=spark.version,
    )


def check_connection(config: ClusterConfig) -> tuple[bool, str]:
    """Whether all that can be checked from this machine is in order, and what was found."""
    pool = futures.ThreadPoolExecutor()
    with Cluster(config, wait_seconds=ANSWER_SECONDS) as cluster:
        yarn = pool.submit(_check_yarn, cluster.manager, config.connection.queue)
        pool.shutdown(wait=False)
        deadline = time.monotonic() + ANSWER_SECONDS + 3
        results = [_outcome(partial(_check_spark, config)), _outcome(partial(_check_files, cluster))]
        results.append(_outcome(lambda: yarn.result(max(deadline - time.monotonic(), 0))))
    faults = [text for is_good, text in results if not is_good]
    return not faults, " ".join(faults or [text for _, text in results])


def _outcome(check: Callable[[], str]) -> tuple[bool, str]:
    try:
        return True, check()
    except HeteroPySparkError as error:
        return False, str(error)
    except futures.TimeoutError:
        return False, f"The ResourceManager's REST API gave no answer in time. {_MANAGER_REMEDY}"


def _check_spark(config: ClusterConfig) -> str:
    try:
        binary = config.spark.require_binary()
    except SettingsError as error:
        raise SettingsError(f"{error} {_ONLY_HERE}") from None
    return f"{binary} runs Spark {config.spark.version or 'of a version that it does not tell'}."


def _check_files(cluster: Cluster) -> str:
    store = cluster.store.location()
    archives, findings = check_environments(cluster)
    if findings.faults:
        raise ArchiveError(" ".join(findings.faults))
    good = [name for name, archive in archives.items() if archive.contents]
    sound = [f"The environments for {' and '.join(good)} are sound."] if good else []
    return " ".join([f"The store is {store}.", *sound, *findings.notes])


def _check_yarn(manager: ResourceManager, queue: str | None) -> str:
    try:
        found = f"The ResourceManager reports {manager.node_count()} nodes."
        queues = manager.queues() if queue else None
    except RefusedError as error:
        return f"YARN and the queue cannot be checked from this machine: {error}."
    except UnreachableError as error:
        raise UnreachableError(f"The ResourceManager cannot be used: {error}. {_MANAGER_REMEDY}") from None
    if queue and queues is None:
        return f"{found} The queue cannot be checked, since this scheduler may make queues on demand."
    if queues and not any(f".{path}".endswith(f".{queue}") for path in queues):
        raise SettingsError(f"YARN has no queue {queue!r}. Choose among {', '.join(queues[:20])}.")
    return found
