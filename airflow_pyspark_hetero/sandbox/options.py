"""What a user can choose about a sandbox."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from airflow_pyspark_hetero.envs.build.spark_support import runs_on
from airflow_pyspark_hetero.errors import SettingsError

NEWEST_HADOOP = "3.4.1"
OLDEST_HADOOP = "2.7.7"
DEFAULT_SPARK_BY_HADOOP = {NEWEST_HADOOP: "4.3.0", "3.1.4": "3.1.3", OLDEST_HADOOP: "2.4.8"}
_DEFAULT_PYTHON_MINORS = (11, 9, 7)


@dataclass(frozen=True)
class Options:
    # Left empty, Spark suits the Hadoop, and Python suits the Spark.
    spark_version: str = ""
    python_version: str = ""
    # None is secure on a machine that other people use.
    secure: bool | None = None
    high_availability: bool = False
    log_aggregation: bool = False
    hadoop_version: str = NEWEST_HADOOP
    quick_start_jvm: bool = True
    # Hadoop properties that add to the sandbox's own or replace them, for daemons and clients alike.
    core_site: Mapping[str, object] = field(default_factory=dict, hash=False)
    hdfs_site: Mapping[str, object] = field(default_factory=dict, hash=False)
    yarn_site: Mapping[str, object] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if self.hadoop_version not in DEFAULT_SPARK_BY_HADOOP:
            choices = ", ".join(DEFAULT_SPARK_BY_HADOOP)
            raise SettingsError(f"The sandbox has no Hadoop {self.hadoop_version!r}. Choose among {choices}.")
        spark_version = self.spark_version or DEFAULT_SPARK_BY_HADOOP[self.hadoop_version]
        object.__setattr__(self, "spark_version", spark_version)
        object.__setattr__(self, "python_version", _choose_python(self.python_version, spark_version))
        for site in ("core_site", "hdfs_site", "yarn_site"):
            as_text = {name: property_text(value) for name, value in getattr(self, site).items()}
            object.__setattr__(self, site, as_text)


def property_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def spark_release(version: str) -> tuple[int, int]:
    """The major and minor numbers of a full Spark version."""
    match = re.fullmatch(r"(\d+)\.(\d+)\.\d+(\.dev\d+)?", version)
    if not match:
        raise SettingsError(f"{version!r} is not a Spark version. Give all three numbers, such as 3.5.10.")
    return int(match[1]), int(match[2])


def _choose_python(given: str, spark_version: str) -> str:
    spark = spark_release(spark_version)
    default = next(f"3.{minor}" for minor in _DEFAULT_PYTHON_MINORS if runs_on(spark, (3, minor)))
    match = re.fullmatch(r"3\.(\d+)(\.\d+)?", given or default)
    if not match:
        raise SettingsError(f"{given!r} is not a Python version. Give one such as {default}.")
    if not runs_on(spark, (3, int(match[1]))):
        raise SettingsError(
            f"Spark {spark_version} does not run on Python {given}. Leave the Python out, to get {default}."
        )
    return match[0]
