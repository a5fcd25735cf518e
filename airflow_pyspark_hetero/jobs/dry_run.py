"""The command that a job would run, worked out without touching anything."""

from __future__ import annotations

from pathlib import Path

from airflow_pyspark_hetero.hadoop.files import local_path
from airflow_pyspark_hetero.jobs.staging import FUNCTION_FILE
from airflow_pyspark_hetero.plan.plan import Plan
from airflow_pyspark_hetero.plan.staged import LocalDriver, StagedFiles
from airflow_pyspark_hetero.plan.tags import Identity
from airflow_pyspark_hetero.secrets import Masker
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.job import resolve_job
from airflow_pyspark_hetero.settings.resources import Resource
from airflow_pyspark_hetero.settings.spec import JobSpec

_FOLDER = Path("/PRIVATE_FOLDER")
_NOTE = "Names in capitals stand for files that a real run makes. It also names Spark's own stored files."


def describe_command(spec: JobSpec, config: ClusterConfig, identity: Identity) -> list[str]:
    job = resolve_job(spec, config)
    archives = dict.fromkeys(job.architectures, "/STORE/ENVIRONMENTS.tar.gz")
    for architecture, location in job.envs.items():
        number = list(job.envs.values()).index(location) + 1
        path = local_path(location)
        archives[architecture] = f"/STORE/ARCHIVE_{number}{''.join(path.suffixes)}" if path else location
    keytab = str(_FOLDER / "login.keytab") if config.keytab_content else config.hadoop.keytab
    staged = StagedFiles(
        private_folder=_FOLDER,
        application=job.application or Resource(str(_FOLDER / FUNCTION_FILE), "the function"),
        archives=archives,
        packages=_FOLDER / "py_packages.tar.gz" if job.package_folders else None,
        cpu_files=_FOLDER / "cpu_files.tar.gz" if job.files_by_architecture else None,
        hooks="/STORE/HOOKS.zip",
        driver=None if job.in_cluster else LocalDriver(job.driver_python or "PYTHON"),
        keytab=None if spec.proxy_user else keytab,
    )
    return [*Plan(job, config, staged, identity).describe(Masker(spec.secrets)), _NOTE]
