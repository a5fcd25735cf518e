"""DAGs whose tries are easy to mistake for one another, and one whose templates hold secrets."""

from datetime import timedelta
from pathlib import Path

from airflow.providers.common.compat.sdk import DAG, task, task_group
from held_job import NO_EXECUTORS

from airflow_pyspark_hetero import HeteroPySparkSubmitOperator

QUICK = {"deploy_mode": "cluster", "conf": NO_EXECUTORS, "retry_delay": timedelta(seconds=1)}
RETRIES = 2  # a test edits this line
JOB = {
    "task_id": "job",
    "name": "{{ run_id }}",
    "application": str(Path(__file__).with_name("once_job.py")),
    "application_args": ["{{ dag_run.conf.folder }}"],
}

with DAG("edited", schedule=None):
    HeteroPySparkSubmitOperator(**JOB, **QUICK, retries=RETRIES)

    @task.sensor(poke_interval=5, mode="reschedule")
    def keep_the_run_going(dag_run=None):
        return not Path(dag_run.conf["folder"]).exists()

    keep_the_run_going()


@task_group
def body():
    HeteroPySparkSubmitOperator(**JOB, **QUICK, retries=1)


if hasattr(body, "loop"):
    with DAG("looped", schedule=None):
        body.loop(max_iterations=2)

with DAG("secrets", schedule=None, default_args={"conn_id": "absent"}):
    SECRET = "{{ 'hun' ~ 'ter' }}"
    HeteroPySparkSubmitOperator(
        task_id="job",
        application_args=[
            "--partition-key",
            "country",
            "--api-key",
            f"{SECRET}1",
            f"--db.password {SECRET}2",
        ],
        conf={"spark.hadoop.fs.s3a.access.key": f"{SECRET}3"},
        env_vars={"DB": f"postgresql://me:{SECRET}4@db/a"},
        requirements=[f"--index-url https://me:{SECRET}5@index.example.com/simple"],
    )

    @task.hetero_pyspark
    def function(pwd, country, signing_key=None):
        return country

    function(f"{SECRET}6", "country", signing_key=f"{SECRET}7")
    function.override(task_id="mapped").partial(country="country").expand(pwd=["hun" + "ter8"])
