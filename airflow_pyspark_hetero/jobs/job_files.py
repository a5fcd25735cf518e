"""The job's own files: checks them for native code, and packs those that Spark cannot ship as they are."""

from __future__ import annotations

import logging
import os
import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path

from airflow_pyspark_hetero.envs.shipped import LEFT_OUT_OF_FOLDERS, architecture_of_file, check_shipped_files
from airflow_pyspark_hetero.errors import ArchiveError, SettingsError
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.plan.staged import CPU_FILES_ALIAS
from airflow_pyspark_hetero.settings.job import Job

log = logging.getLogger(__name__)

MAX_FILES = 20_000
MAX_BYTES = 1024**3


def check_native_code(job: Job, cluster: Cluster) -> None:
    if not (
        shipped := {name: [it.location for it in listed] for name, listed in job.resources.items() if listed}
    ):
        return
    python = job.request.python_minor if job.request else None
    findings = check_shipped_files(
        shipped, job.architectures, cluster.file_systems, cluster.store, python_version=python
    )
    for note in findings.notes:
        log.warning("%s", note)
    if findings.faults:
        raise ArchiveError("\n".join(findings.faults))


def list_files(folders: Sequence[Path]) -> dict[str, Path]:
    """What is shipped of these folders, by its name in a container."""
    members: dict[str, Path] = {}
    size = 0
    for folder in folders:
        for parent, subfolders, names in os.walk(folder, followlinks=True):
            subfolders[:] = sorted(set(subfolders) - LEFT_OUT_OF_FOLDERS)
            for path in (Path(parent, name) for name in sorted(set(names) - LEFT_OUT_OF_FOLDERS)):
                if path.is_file():
                    members[str(path.relative_to(folder.parent))] = path
                    size += path.stat().st_size
            if len(members) > MAX_FILES or size > MAX_BYTES:
                raise SettingsError(
                    f"The folders in py_files hold over {MAX_FILES:,} files or {MAX_BYTES // 1024**3} GiB, "
                    f"counting up to {parent}. Name only your packages, and put the rest in requirements."
                )
    return members


def pack_folders(folders: Sequence[Path], output: Path) -> None:
    with tarfile.open(output, "w:gz", compresslevel=1, dereference=True) as archive:
        for name, path in list_files(folders).items():
            archive.add(path, name)


def stage_cpu_files(job: Job, cluster: Cluster) -> Path | None:
    """Spark refuses two files of one name, so they go in one archive. A local driver uses the folder."""
    if not job.files_by_architecture:
        return None
    folder = cluster.workspace.folder / CPU_FILES_ALIAS
    for cpu, resources in job.files_by_architecture.items():
        for resource in resources:
            copy = cluster.workspace.write(f"{CPU_FILES_ALIAS}/{cpu}/{Path(resource.name).name}", b"", 0o700)
            try:
                files, path = cluster.file_systems.resolve(resource.location)
                with files.open(path) as source, copy.open("wb") as target:
                    shutil.copyfileobj(source, target)
            except OSError as error:
                raise SettingsError(
                    f"files_by_architecture names {resource.location}, which cannot be read: {error}. "
                    "Name a file."
                ) from None
            if (found := architecture_of_file(str(copy), cluster.file_systems)) not in (None, cpu):
                raise ArchiveError(
                    f"files_by_architecture gives {resource.location} for {cpu}, but it is for {found}. "
                    f"Give the file that was built for {cpu}."
                )
    with tarfile.open(packed := folder.with_name("cpu_files.tar.gz"), "w:gz", compresslevel=1) as archive:
        for cpu in job.files_by_architecture:
            archive.add(folder / cpu, cpu)
    return packed
