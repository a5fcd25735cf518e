"""What must hold on every Airflow version."""

import sqlite3
from contextlib import closing

from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.connection import ConnectionSettings
from airflow_pyspark_hetero.settings.spec import JobSpec
from harness.airflow import Task, wait_for
from harness.trial import Tally, Trial


def deferred_function_delivers_everything(airflow, sandbox):
    with Trial.started(airflow, sandbox, "function_deferred_once") as trial:
        task = trial.task
        trial.following()
        [application] = trial.applications()
        page = f"{sandbox.resource_manager_urls[0]}/cluster/app/{application['id']}"
        assert task.links() == {"YARN application": page}
        assert not task.local_processes()
        trial.tell_job("release")
        assert trial.tally("success", applications=1) == Tally()

    assert task.xcom() == {"label": trial.name, "ran_in": application["id"]}
    assert task.xcom("label") == trial.name  # multiple_outputs
    assert (task.xcom("application_id"), task.xcom("tracking_url")) == (application["id"], page)
    assert task.links() == {"YARN application": page}
    assert f"holding {trial.name} in {application['id']}" in task.log()

    [round_tag] = [tag for tag in application["applicationTags"].split(",") if "-round-" in tag]
    with Cluster(ClusterConfig.read(ConnectionSettings(), JobSpec(env_vars=sandbox.environment))) as cluster:
        files, _ = cluster.file_systems.resolve(sandbox.hdfs_url)
        folder = f"{files.home}/.pyspark-hetero-results"
        assert files.status(folder)
        result = f"{folder}/{round_tag.rpartition('-')[2]}.json"
        wait_for("the result file to be removed", lambda: files.status(result) is None, 30)


def old_success_stays_old_when_retries_are_lowered(airflow, sandbox):
    with Trial.started(airflow, sandbox, "edited") as trial:
        trial.task.wait_until("success")
        dag_file = airflow.home / "dags/series.py"
        dag_file.write_text(dag_file.read_text().replace("RETRIES = 2", "RETRIES = 1"))
        airflow.reserialize()
        trial.task.clear()
        assert trial.task.wait_until("failed", try_number=3)["max_tries"] == 2
        assert [each["finalStatus"] for each in trial.applications()] == ["SUCCEEDED", "FAILED", "FAILED"]


def rendered_templates_hold_no_secret(airflow):
    airflow.trigger("secrets", "secrets", {})
    tasks = [Task(airflow, "secrets", "secrets", name) for name in ("job", "function")]
    for task in [*tasks, Task(airflow, "secrets", "secrets", "mapped", 0)]:
        task.wait_until("failed")  # its connection does not exist
    with closing(sqlite3.connect(airflow.home / "airflow.db")) as database:
        tables = database.execute(
            "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE TABLE%rendered_fields %'"
        )
        queries = [f"SELECT rendered_fields FROM {table}" for (table,) in tables.fetchall()]
        stored = [text for query in queries for (text,) in database.execute(query)]
    assert sum("country" in text and "***" in text for text in stored) == 3 and "hunter" not in "".join(
        stored
    )


def daily_pipeline_runs_on_one_application(airflow):
    """Returns the run's id."""
    dag_id = "hetero_daily_pipeline"
    airflow.unpause(dag_id)
    run = wait_for("a scheduled run", lambda: airflow.call("GET", f"dags/{dag_id}/dagRuns")["dag_runs"])[0]
    names = [
        ("extract", -1),
        ("count_shops", -1),
        ("count_sales", 0),
        ("count_sales", 1),
        ("end_application", -1),
    ]
    *tasks, teardown = (
        Task(airflow, dag_id, run["dag_run_id"], f"nightly.{it}", index) for it, index in names
    )
    tasks[0].wait_until("deferred")
    for task in [*tasks, teardown]:
        task.wait_until("success")
    assert [task.xcom() for task in tasks] == [
        f"hetero-example/day={run['data_interval_end'][:10]}",
        7,
        143,
        142,
    ]
    [application_id] = {task.xcom("application_id") for task in tasks}
    assert f"Ended: {application_id}" in teardown.log()
    return run["dag_run_id"]
