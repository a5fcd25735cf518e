"""Builds one archive that holds the same environment for every architecture."""

from airflow_pyspark_hetero.envs.build.process import build, split
from airflow_pyspark_hetero.envs.build.report import Progress, Report
from airflow_pyspark_hetero.envs.build.request import Request, read_request

__all__ = ["Progress", "Report", "Request", "build", "read_request", "split"]
