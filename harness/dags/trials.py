"""A DAG for each operator, mode and policy. A run's conf names the trial's folder."""

import os
import sys
from datetime import timedelta
from itertools import product

import held_job
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.common.compat.sdk import DAG, task

from airflow_pyspark_hetero import HeteroPySparkSubmitOperator

FOLDER = "{{ dag_run.conf.folder }}"
POLICIES = {
    "once": {},
    "twice": {"retries": 1},
    "retried": {"retries": 6},
    "timed": {"execution_timeout": timedelta(seconds=45)},
}
# The stock operator ships no Python, and would upload Spark's jars at each submit.
FROM_THIS_MACHINE = {
    "spark.pyspark.python": os.path.realpath(sys.executable),
    "spark.yarn.jars": f"local:{os.environ.get('SPARK_HOME')}/jars/*",
}
FILE = {"application": held_job.__file__, "application_args": [FOLDER]}
hold = task.hetero_pyspark(held_job.hold, multiple_outputs=True)


def arguments(mode, policy, conf=None):
    return {
        "task_id": "job",
        "name": "{{ run_id }}",
        "deploy_mode": "client" if mode == "client" else "cluster",
        "conf": {**held_job.NO_EXECUTORS, **(conf or {})},
        "retry_delay": timedelta(seconds=1),
        **POLICIES[policy],
    }


for mode, policy in product(("cluster", "client", "deferred"), POLICIES):
    ours = {**arguments(mode, policy), "deferrable": mode == "deferred"}
    with DAG(f"ours_{mode}_{policy}", schedule=None):
        HeteroPySparkSubmitOperator(**FILE, **ours)
    with DAG(f"function_{mode}_{policy}", schedule=None):
        hold.override(**ours)(FOLDER, "{{ run_id }}")
    # Without REST tracking, the stock operator cannot reconnect to an application at all.
    if mode != "deferred" and hasattr(SparkSubmitOperator, "execute_resumable"):
        with DAG(f"stock_{mode}_{policy}", schedule=None):
            stock = arguments(mode, policy, FROM_THIS_MACHINE)
            SparkSubmitOperator(**FILE, **stock, conn_id="stock", yarn_track_via_rm_api=mode == "cluster")

with DAG("function_mapped_retried", schedule=None):

    @task
    def labels():
        return ["first", "second"]

    mapped = hold.override(**arguments("cluster", "retried"), multiple_outputs=False)
    mapped.partial(folder=FOLDER).expand(label=labels())
