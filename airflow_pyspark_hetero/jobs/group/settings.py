"""What a group's application is submitted with, and a digest that tells one such application from another."""

from __future__ import annotations

from dataclasses import fields, replace
from pathlib import Path

from airflow_pyspark_hetero.containers import group_main, pyspark_hetero_group
from airflow_pyspark_hetero.digests import digest_of_files, digest_of_text
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.hadoop.files import local_path
from airflow_pyspark_hetero.jobs.job_files import list_files
from airflow_pyspark_hetero.plan.conf import ATTEMPTS_KEY
from airflow_pyspark_hetero.settings import values
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.group import GroupSpec
from airflow_pyspark_hetero.settings.job import Job
from airflow_pyspark_hetero.settings.spec import JobSpec

MEGABYTES_PER_TASK = 256
_OVERHEAD_KEY = "spark.driver.memoryOverhead"
# Workers may keep the same files under different paths, and a name may come from each task's default_args.
_LEFT_OUT = (
    "name",
    *("application", "files", "py_files", "archives", "jars", "envs", "requirements"),
    *("files_by_architecture", "search_folders", "keytab", "properties_file", "yarn_rm_auth"),
)


def driver_spec(group: GroupSpec, config: ClusterConfig, folders_location: str) -> JobSpec:
    given = group.application
    if given.conf.get(ATTEMPTS_KEY, "1") != "1":
        raise SettingsError(f"A group's application has one attempt. Remove {ATTEMPTS_KEY}; use retries.")
    defaults = {"spark.scheduler.mode": "FAIR", _OVERHEAD_KEY: _overhead(group, config)}
    return replace(
        given,
        application=group_main.__file__,
        application_args=(folders_location, str(group.parallel_tasks), str(group.idle_seconds)),
        py_files=(*given.py_files, str(Path(pyspark_hetero_group.__file__).parent)),
        conf={**defaults, **given.conf, ATTEMPTS_KEY: "1"},
    )


def digest_of_application(job: Job, config: ClusterConfig) -> str:
    """It changes with the settings, and with the content of the files that this machine would ship."""
    listed = [*job.resources.values(), *job.files_by_architecture.values()]
    locations = [*(each.location for resources in listed for each in resources), *job.envs.values()]
    content = [_content(path) if (path := local_path(location)) else location for location in locations]
    aliases = [each.name for resources in listed for each in resources]
    plain = [getattr(job.spec, each.name) for each in fields(job.spec) if each.name not in _LEFT_OUT]
    chosen = job.queue, job.request and job.request.key, dict(config.spark.defaults), config.spark.version
    return digest_of_text(plain, content, aliases, chosen)


def _content(path: Path) -> str:
    files = list_files([path]) if path.is_dir() else {"": path}
    return digest_of_text(list(files), digest_of_files(list(files.values())))


def _overhead(group: GroupSpec, config: ClusterConfig) -> str:
    """What Spark would allow outside the JVM, and room for each task's Python."""
    conf = config.spark_conf
    memory = group.application.driver_memory or conf.get("spark.driver.memory", "1g")
    named = conf.get(_OVERHEAD_KEY) or conf.get("spark.yarn.driver.memoryOverhead")
    usual = _megabytes(named) if named else max(384, _megabytes(memory) // 10)
    return f"{usual + MEGABYTES_PER_TASK * group.parallel_tasks}m"


def _megabytes(size: str) -> int:
    size = values.memory(size, "the driver's memory") or "0"
    number = size.lower().rstrip("kmgtpb")
    unit = size.lower()[len(number) :][:1] or "m"
    return int(int(number) * 1024.0 ** ("bkmgtp".index(unit) - 2))
