"""What a user can choose about a sandbox."""

from __future__ import annotations

import re
from dataclasses import dataclass

from airflow_pyspark_hetero.errors import SettingsError


@dataclass(frozen=True)
class Options:
    spark_version: str = "4.3.0"
    python_version: str = "3.11"
    # None is secure on a machine that other people use.
    secure: bool | None = None
    high_availability: bool = False
    log_aggregation: bool = False

    def __post_init__(self) -> None:
        spark_release(self.spark_version)
        if not re.fullmatch(r"3\.\d+(\.\d+)?", self.python_version):
            raise SettingsError(f"{self.python_version!r} is not a Python version. Give one such as 3.11.")


def spark_release(version: str) -> tuple[int, int]:
    """The major and minor numbers of a full Spark version."""
    match = re.fullmatch(r"(\d+)\.(\d+)\.\d+(\.dev\d+)?", version)
    if not match:
        raise SettingsError(f"{version!r} is not a Spark version. Give all three numbers, such as 3.5.10.")
    return int(match[1]), int(match[2])
