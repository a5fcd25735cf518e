"""Examines environment archives without running or unpacking them."""

from airflow_pyspark_hetero.envs.inspect.contents import CONTENTS_VERSION, Contents, Environment
from airflow_pyspark_hetero.envs.inspect.environments import examine
from airflow_pyspark_hetero.envs.inspect.findings import Findings, judge
from airflow_pyspark_hetero.envs.inspect.members import SUFFIXES, archive_suffix

__all__ = [
    "CONTENTS_VERSION",
    "SUFFIXES",
    "Contents",
    "Environment",
    "Findings",
    "archive_suffix",
    "examine",
    "judge",
]
