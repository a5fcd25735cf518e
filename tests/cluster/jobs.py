"""Runs operators on the sandbox."""

import json
import os
import textwrap
import threading
import time

import requests

from airflow_pyspark_hetero import HeteroPySparkSubmitOperator
from airflow_pyspark_hetero.architectures import host_architecture

NATIVE = host_architecture()
FOREIGN = "aarch64" if NATIVE == "x86_64" else "x86_64"
DATA_SCIENCE = ["numpy", "pandas", "pyarrow", "scikit-learn"]
# For jobs that only need a driver.
NO_EXECUTORS = {
    "spark.dynamicAllocation.enabled": "true",
    "spark.dynamicAllocation.shuffleTracking.enabled": "true",
    "spark.dynamicAllocation.initialExecutors": "0",
}
PRELUDE = """import json, os, platform, sys, time
from pyspark import SparkContext
sc = SparkContext()
def report(**facts): print("REPORT", json.dumps(facts))
"""


def operator_for(folder, code, operator=HeteroPySparkSubmitOperator, **arguments):
    (folder / "job.py").write_text(PRELUDE + textwrap.dedent(code) + "\nsc.stop()\n")
    defaults = {"task_id": "job", "application": str(folder / "job.py"), "deploy_mode": "cluster"}
    return operator(**{**defaults, **arguments})


def run(folder, code, **arguments):
    """Returns the application's id."""
    operator = operator_for(folder, code, **arguments)
    operator.execute({})
    return operator.submission.application_id


def reported(log):
    """Everything that the job passed to report()."""
    return {k: v for line in log if line.startswith("REPORT ") for k, v in json.loads(line[7:]).items()}


def with_extras(monkeypatch, **extras):
    connection = json.loads(os.environ["AIRFLOW_CONN_SPARK_HETERO_DEFAULT"])
    connection["extra"].update(extras)
    monkeypatch.setenv("AIRFLOW_CONN_SPARK_HETERO_DEFAULT", json.dumps(connection))


def yarn_report(sandbox, application_id):
    url = f"{sandbox.resource_manager_urls[0]}/ws/v1/cluster/apps/{application_id}"
    return requests.get(url, timeout=30).json()["app"]


def staging_folders(hdfs):
    return [each.name for each in hdfs.files.children(f"{hdfs.files.home}/.sparkStaging")]


def container_logs(sandbox, application_id):
    """All that the nodes would serve about it, to anyone."""
    paths = [*sandbox.folder.glob(f"data/*/container-logs/{application_id}/*/*")]
    assert any(path.name == "launch_container.sh" for path in paths)
    return "".join(path.read_text(errors="replace") for path in paths)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return value


def in_background(operator, context=None):
    errors = []

    def execute():
        try:
            operator.execute(context or {})
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=execute, daemon=True)
    thread.start()
    return thread, errors
