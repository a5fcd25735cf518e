"""What must hold on every Airflow version."""

from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.connection import ConnectionSettings
from airflow_pyspark_hetero.settings.spec import JobSpec
from harness.airflow import wait_for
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
