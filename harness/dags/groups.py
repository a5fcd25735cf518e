"""Task groups with a job to disturb, and a bystander that starts once the job runs."""

import time
from datetime import timedelta
from itertools import product
from pathlib import Path

from airflow.providers.common.compat.sdk import DAG, task
from held_job import NO_EXECUTORS, hold

from airflow_pyspark_hetero import HeteroPySparkTaskGroup

FOLDER = "{{ dag_run.conf.folder }}"
POLICIES = {"once": {}, "retried": {"retries": 6}, "timed": {"execution_timeout": timedelta(seconds=45)}}
QUICK = {"retry_delay": timedelta(seconds=1), "multiple_outputs": False}


@task
def job_runs(folder: str):
    while Path(folder).exists() and not Path(folder, "runs").exists():
        time.sleep(0.2)


for mode, policy in product(("cluster", "deferred", "alone", "alone_deferred"), POLICIES):
    with (
        DAG(f"group_{mode}_{policy}", schedule=None),
        HeteroPySparkTaskGroup("group", prefix_group_id=False, name="{{ run_id }}", conf=NO_EXECUTORS),
    ):
        job = task.hetero_pyspark(hold, task_id="job", deferrable="deferred" in mode, **QUICK)
        job.override(**POLICIES[policy])(FOLDER, "job")
        if "alone" not in mode:
            bystander = task.hetero_pyspark(hold, task_id="bystander", **QUICK)
            job_runs(FOLDER) >> bystander(f"{FOLDER}/bystander", "bystander")
