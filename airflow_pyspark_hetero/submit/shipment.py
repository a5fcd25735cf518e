"""Gets a job's environments built, checked and stored, and its driver's interpreter ready."""

from __future__ import annotations

import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.envs.inspect import Environment
from airflow_pyspark_hetero.envs.resolve import (
    Archive,
    build_or_reuse,
    inspect_archives,
    judge_archives,
    unpack_here,
    upload_archives,
)
from airflow_pyspark_hetero.errors import ArchiveError, HeteroPySparkError, SettingsError
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.hadoop.files import LocalFiles
from airflow_pyspark_hetero.submit.cluster import Cluster
from airflow_pyspark_hetero.submit.runtime import CompiledPySpark, python_archives, stored_jars
from airflow_pyspark_hetero.submit.selector import Choice
from airflow_pyspark_hetero.submit.settings import Job

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shipment:
    locations: Mapping[str, str]
    environments: Mapping[str, Environment | None]
    driver_python: str | None = None
    local_environment: Choice | None = None
    jars: str | None = None
    pyspark: str | None = None
    local_pyspark: Path | None = None


def prepare(job: Job, cluster: Cluster, held: ExitStack) -> Shipment:
    """`held` keeps the driver's environment in the local cache for as long as the job runs."""
    host, in_client = host_architecture(), not job.in_cluster
    architectures = job.request.architectures if job.request else list(job.envs)
    driver_python, driver_version = None, None
    if in_client and job.driver_python:
        driver_python, driver_version = find_interpreter(job.driver_python, cluster.spark.environment)
    elif in_client and host not in architectures:
        raise SettingsError(
            f"In client mode the driver runs on this {host} machine, and the job has no environment for it. "
            "Add one, set driver_python, or use deploy_mode='cluster'."
        )
    envs = job.envs
    if job.request:
        envs = dict.fromkeys(
            architectures, build_or_reuse(job.request, cluster.store, refresh=job.refresh)[0]
        )
    archives = inspect_archives(envs, cluster.file_systems, cluster.store)
    findings = judge_archives(
        archives,
        glibc=cluster.connection.glibc,
        driver_python_version=driver_version,
        spark_version=cluster.spark.version,
    )
    for note in findings.notes:
        log.warning("%s", note)
    if findings.faults:
        raise ArchiveError("\n".join(findings.faults))
    environments = {name: each.environment_for(name) for name, each in archives.items()}
    locations = upload_archives(archives, cluster.file_systems, cluster.store)
    local_environment = None
    if in_client and not driver_python:
        if archives[host].unread:
            raise ArchiveError(
                f"The client-mode driver needs {archives[host].location}, which we cannot read "
                f"({archives[host].unread}). Set driver_python, or use deploy_mode='cluster'."
            )
        folder = held.enter_context(unpack_here(archives[host], cluster.file_systems))
        local_environment = Choice(str(folder), environments[host])
    jars, pyspark, local_pyspark = _spark_itself(cluster, archives, environments, bool(local_environment))
    return Shipment(locations, environments, driver_python, local_environment, jars, pyspark, local_pyspark)


def find_interpreter(name: str, environment: Mapping[str, str]) -> tuple[str, str]:
    """Its path and its minor version."""
    path = shutil.which(os.path.expanduser(name), path=environment.get("PATH"))
    if path is None:
        raise SettingsError(
            f"driver_python is {name}, which is not a program on this machine. "
            "Correct it, or remove it to run the driver from the job's environment."
        )
    command = [path, "-E", "-S", "-c", "import sys; print('%d.%d' % sys.version_info[:2])"]
    try:
        version = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise SettingsError(f"driver_python is {name}, which does not start: {error}. Correct it.") from None
    return os.path.abspath(path), version.strip()


def _spark_itself(
    cluster: Cluster,
    archives: Mapping[str, Archive],
    environments: Mapping[str, Environment | None],
    also_local: bool,
) -> tuple[str | None, str | None, Path | None]:
    """Only ever saves time, so a failure here leaves Spark to upload its own files."""
    home, store = cluster.spark.home, cluster.store
    jars = pyspark = local_pyspark = None
    if home is None or isinstance(store.files, LocalFiles):
        return None, None, None
    try:
        if not any(cluster.spark_conf.get(key) for key in ("spark.yarn.jars", "spark.yarn.archive")):
            jars = stored_jars(home, store)
        host = host_architecture()
        version = next((each.python_version for each in environments.values() if each), None)
        is_ours = version == f"{sys.version_info.major}.{sys.version_info.minor}"
        sources = [] if "PYSPARK_ARCHIVES_PATH" in cluster.spark.environment else python_archives(home)
        if sources and version and _can_hash_bytecode(version) and (is_ours or environments.get(host)):
            own = None if is_ours else archives[host]
            compiled = CompiledPySpark(sources, version, lambda: _interpreter(own, cluster.file_systems))
            pyspark = compiled.stored(store)
            local_pyspark = compiled.local() if also_local else None
    except (HeteroPySparkError, OSError, subprocess.SubprocessError) as error:
        log.info("Spark will upload its own files, as they could not be stored: %s", error)
    return jars, pyspark, local_pyspark


def _can_hash_bytecode(version: str) -> bool:
    return tuple(map(int, version.split("."))) >= (3, 7)


@contextmanager
def _interpreter(archive: Archive | None, file_systems: FileSystems) -> Iterator[str]:
    environment = archive and archive.environment_for(host_architecture())
    if archive is None or not environment:
        yield sys.executable
        return
    with unpack_here(archive, file_systems) as folder:
        yield str(folder / environment.root / environment.interpreter)
