"""Gets a job's environments built, checked and stored, and its driver's interpreter ready."""

from __future__ import annotations

import io
import logging
import os
import re
import shutil
import subprocess
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.cache import writing_to_temporary_folder
from airflow_pyspark_hetero.containers import python_hooks
from airflow_pyspark_hetero.digests import digest_of_text
from airflow_pyspark_hetero.envs.installed import describe_packages
from airflow_pyspark_hetero.envs.resolve import (
    Archive,
    inspect_archives,
    installed_packages,
    judge_archives,
    unpack_here,
    upload_archives,
)
from airflow_pyspark_hetero.envs.stored_builds import build_or_reuse
from airflow_pyspark_hetero.errors import ArchiveError, SettingsError, StoreError
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.job_files import pack_folders, stage_cpu_files
from airflow_pyspark_hetero.jobs.result import ResultFile
from airflow_pyspark_hetero.jobs.spark_files import store_spark_files
from airflow_pyspark_hetero.plan.selector import Choice
from airflow_pyspark_hetero.plan.staged import HOOKS_NAME, PACKAGES_ALIAS, LocalDriver, StagedFiles
from airflow_pyspark_hetero.settings.job import Job
from airflow_pyspark_hetero.settings.resources import Resource

log = logging.getLogger(__name__)

FUNCTION_FILE = "hetero_task.py"


def stage(job: Job, cluster: Cluster, result_file: ResultFile, excluded_nodes: Sequence[str]) -> StagedFiles:
    with writing_to_temporary_folder(cluster.workspace.folder):
        application, packages = _stage_application(job, cluster), _stage_packages(job, cluster)
        cpu_files = stage_cpu_files(job, cluster)
    own_python, own_version = _own_driver_python(job, cluster)
    envs, raised_glibc = _build(job, cluster)
    archives = _checked_archives(envs, job, cluster, own_version)
    locations, layers = upload_archives(archives, cluster.file_systems, cluster.store)
    runs_archive_here = not job.in_cluster and not own_python
    spark_files = store_spark_files(cluster, archives, also_local=runs_archive_here)
    driver = LocalDriver(own_python) if own_python else None
    if runs_archive_here:
        driver = _unpack_driver(archives[host_architecture()], cluster, spark_files.local_pyspark)
    # Spark refuses a keytab together with a proxy user, but takes a ticket.
    by_ticket = bool(cluster.hadoop.proxy_user)
    return StagedFiles(
        private_folder=cluster.workspace.folder,
        application=application,
        archives=locations,
        environments={name: each.environment_for(name) for name, each in archives.items()},
        layers=layers,
        named_packages=_named_packages(job, archives),
        raised_glibc=raised_glibc,
        packages=packages,
        cpu_files=cpu_files,
        hooks=_stage_hooks(archives, cluster),
        excluded_nodes=excluded_nodes,
        driver=driver,
        spark_jars=spark_files.jars,
        compiled_pyspark=spark_files.pyspark,
        result_file=result_file.prepare() if job.spec.function and job.spec.function.returns_value else None,
        keytab=None if by_ticket else cluster.hadoop.keytab,
        ticket_cache=cluster.fetch_ticket() if by_ticket else None,
    )


def named_versions(job: Job, staged: StagedFiles) -> list[str]:
    """What each package that the requirements name came to."""
    named = staged.named_packages if job.request else ()
    installed = {cpu: each.packages for cpu, each in staged.environments.items() if each}
    return [text for name, text in describe_packages(installed).items() if name in named]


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


def _stage_application(job: Job, cluster: Cluster) -> Resource:
    if job.application is None:
        return Resource(str(cluster.workspace.write(FUNCTION_FILE, str(job.script).encode())), "the function")
    # Spark puts this file's name into the application master's command line unquoted.
    name, path = job.application.file_name, job.application.path
    safe_name = re.sub(r"[^A-Za-z0-9_.+@=-]", "_", name)
    if name == safe_name or not job.in_cluster:
        return job.application
    if path is None:
        raise SettingsError(f"YARN cannot start an application named {name!r}. Rename it to {safe_name}.")
    return Resource(
        str(cluster.workspace.write(f"application/{safe_name}", path.read_bytes())), "application"
    )


def _stage_packages(job: Job, cluster: Cluster) -> Path | None:
    if not (folders := job.package_folders):
        return None
    pack_folders(folders, packed := cluster.workspace.folder / "py_packages.tar.gz")
    (linked := cluster.workspace.folder / PACKAGES_ALIAS).mkdir()  # for a client-mode driver
    for name, folder in {folder.name: folder for folder in folders}.items():
        (linked / name).symlink_to(folder)
    return packed


def _stage_hooks(archives: Mapping[str, Archive], cluster: Cluster) -> str | None:
    versions = [
        found.python_version for name, each in archives.items() if (found := each.environment_for(name))
    ]
    if any(version and tuple(map(int, version.split("."))) < (3, 7) for version in versions):
        return None
    source, packed = Path(python_hooks.__file__).read_bytes(), io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(zipfile.ZipInfo("sitecustomize.py"), source)
    local = cluster.workspace.write(HOOKS_NAME, packed.getvalue())  # a client-mode driver uses this one
    try:
        return cluster.store.publish(
            f"{digest_of_text(source)}.zip", lambda: [packed.getvalue()], "our hooks"
        )
    except StoreError:  # a store that we may only read still serves
        return str(local)


def _own_driver_python(job: Job, cluster: Cluster) -> tuple[str | None, str | None]:
    if not job.in_cluster and job.driver_python:
        return find_interpreter(job.driver_python, cluster.config.spark.environment)
    if not job.in_cluster and (host := host_architecture()) not in job.architectures:
        raise SettingsError(
            f"In client mode the driver runs on this {host} machine, and the job has no environment for it. "
            "Add one, set driver_python, or use deploy_mode='cluster'."
        )
    return None, None


def _build(job: Job, cluster: Cluster) -> tuple[Mapping[str, str], str | None]:
    """Each architecture's archive, and the glibc if it had to be raised."""
    if not job.request:
        return job.envs, None
    spark = cluster.config.spark.version or "of an unknown version"
    log.info("The job gets Python %s, for Spark %s", job.request.python_version, spark)
    built = build_or_reuse(job.request, cluster.store, refresh=job.spec.refresh_requirements)
    return dict.fromkeys(job.architectures, built.location), built.raised_glibc


def _named_packages(job: Job, archives: Mapping[str, Archive]) -> set[str]:
    """Only its build tells the name of a project that was given as a folder."""
    manifests = [each.layer.manifest for each in archives.values() if each.layer and each.layer.manifest]
    return (job.request.named_packages if job.request else set()).union(*(each.named for each in manifests))


def _checked_archives(
    envs: Mapping[str, str], job: Job, cluster: Cluster, driver_version: str | None
) -> dict[str, Archive]:
    archives = inspect_archives(envs, cluster.file_systems, cluster.store)
    findings = judge_archives(
        archives,
        glibc=job.glibc,
        driver_python_version=driver_version,
        spark_version=cluster.config.spark.version,
    )
    if installed := describe_packages(installed_packages(archives)):
        log.info("Installed: %s", ", ".join(installed.values()))
    for note in findings.notes:
        log.warning("%s", note)
    if findings.faults:
        raise ArchiveError("\n".join(findings.faults))
    return archives


def _unpack_driver(archive: Archive, cluster: Cluster, compiled_pyspark: Path | None) -> LocalDriver:
    if archive.unread:
        raise ArchiveError(
            f"The client-mode driver needs {archive.location}, which we cannot read "
            f"({archive.unread}). Set driver_python, or use deploy_mode='cluster'."
        )
    folder = cluster.held.enter_context(unpack_here(archive, cluster.file_systems))
    environment = archive.environment_for(host_architecture())
    interpreter = folder / environment.root / environment.interpreter if environment else folder
    layer = (
        cluster.held.enter_context(unpack_here(archive.layer, cluster.file_systems)) if archive.layer else ""
    )
    return LocalDriver(str(interpreter), Choice(str(folder), environment, str(layer)), compiled_pyspark)
