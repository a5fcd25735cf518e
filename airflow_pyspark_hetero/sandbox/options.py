"""What a user can choose about a sandbox."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from airflow_pyspark_hetero.errors import SettingsError


@dataclass(frozen=True)
class Options:
    spark_version: str = "4.3.0"
    python_version: str = "3.11"
    # None is secure on a machine that other people use.
    secure: bool | None = None
    high_availability: bool = False
    log_aggregation: bool = False
    quick_start_jvm: bool = True
    # Hadoop properties that add to the sandbox's own or replace them, for daemons and clients alike.
    core_site: Mapping[str, object] = field(default_factory=dict, hash=False)
    hdfs_site: Mapping[str, object] = field(default_factory=dict, hash=False)
    yarn_site: Mapping[str, object] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for site in ("core_site", "hdfs_site", "yarn_site"):
            as_text = {name: property_text(value) for name, value in getattr(self, site).items()}
            object.__setattr__(self, site, as_text)
        spark_release(self.spark_version)
        if not re.fullmatch(r"3\.\d+(\.\d+)?", self.python_version):
            raise SettingsError(f"{self.python_version!r} is not a Python version. Give one such as 3.11.")


def property_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def spark_release(version: str) -> tuple[int, int]:
    """The major and minor numbers of a full Spark version."""
    match = re.fullmatch(r"(\d+)\.(\d+)\.\d+(\.dev\d+)?", version)
    if not match:
        raise SettingsError(f"{version!r} is not a Spark version. Give all three numbers, such as 3.5.10.")
    return int(match[1]), int(match[2])
