"""The user's folder on the cluster in which Spark stages each application's files."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence

from airflow_pyspark_hetero.errors import HeteroPySparkError
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.hadoop.files import FileSystem, LocalFiles

log = logging.getLogger(__name__)

STAGING_KEY, PRESERVE_KEY = "spark.yarn.stagingDir", "spark.yarn.preserve.staging.files"


def staging_base(file_systems: FileSystems, spark_conf: Mapping[str, str]) -> tuple[FileSystem, str]:
    default, named = file_systems.hadoop.default_file_system, spark_conf.get(STAGING_KEY)
    if named and named.startswith("/"):
        named = default.rstrip("/") + named
    files, path = file_systems.resolve(named or default)
    return files, f"{path.rstrip('/')}/{files.user}" if named else files.home


def shared_staging_base(file_systems: FileSystems, spark_conf: Mapping[str, str]) -> tuple[FileSystem, str]:
    """For files that both a worker and a cluster-mode driver must reach."""
    files, base = staging_base(file_systems, spark_conf)
    if isinstance(files, LocalFiles):
        raise OSError("the Hadoop configuration names no default file system")
    return files, base


def remove_staging_folders(
    file_systems: FileSystems, spark_conf: Mapping[str, str], application_ids: Sequence[str]
) -> None:
    """A driver that was killed or died leaves its folder, with the job's secrets in it."""
    if not application_ids or spark_conf.get(PRESERVE_KEY, "").lower() == "true":
        return
    try:
        files, base = staging_base(file_systems, spark_conf)
        if isinstance(files, LocalFiles):
            return
        # Spark 2 does not add the user's name to its staging setting.
        for parent in [base, base.rpartition("/")[0]] if spark_conf.get(STAGING_KEY) else [base]:
            for application_id in application_ids:
                files.delete_folder(f"{parent}/.sparkStaging/{application_id}")
    except (OSError, HeteroPySparkError) as error:
        log.warning("Could not remove .sparkStaging/%s: %s", ", ".join(application_ids), error)
