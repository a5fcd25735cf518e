"""What we inherit from the Spark provider. A new argument or method there fails these."""

import inspect
from itertools import pairwise
from pathlib import Path

import pytest
from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator

from airflow_pyspark_hetero import HeteroPySparkSubmitHook, HeteroPySparkSubmitOperator
from airflow_pyspark_hetero.errors import SettingsError


def every_argument(folder):
    for name in ("a.txt", "a.py", "a.zip", "a.jar", "a.keytab", "a.conf"):
        (folder / name).touch()
    return {
        "application": (folder / "job.py").as_uri(),
        "application_args": ["--day", "4 Jan"],
        "conf": {"spark.a": "1", "spark.yarn.queue": "from-conf"},
        "conn_id": "spark_hetero_default",
        "env_vars": {"MODE": "night"},
        "files": (folder / "a.txt").as_uri(),
        "py_files": (folder / "a.py").as_uri(),
        "archives": (folder / "a.zip").as_uri(),
        "jars": (folder / "a.jar").as_uri(),
        "driver_class_path": "/opt/a.jar",
        "java_class": "a.Main",
        "packages": "a:b:1,a:c:1",
        "exclude_packages": "a:d",
        "repositories": "https://maven.example.com",
        "total_executor_cores": 8,
        "executor_cores": 2,
        "executor_memory": "2g",
        "driver_memory": "3g",
        "num_executors": 4,
        "keytab": str(folder / "a.keytab"),
        "principal": "etl@EXAMPLE.COM",
        "proxy_user": None,
        "name": "a name",
        "status_poll_interval": 5,
        "verbose": True,
        "spark_binary": "spark-submit",
        "properties_file": str(folder / "a.conf"),
        "yarn_queue": None,
        "deploy_mode": "cluster",
        "use_krb5ccache": True,
        "post_submit_commands": ["true"],
        "track_driver_via_k8s_api": False,
        "yarn_track_via_rm_api": False,
        "yarn_rm_auth": None,
        "openlineage_inject_parent_job_info": False,
        "openlineage_inject_transport_info": False,
        "reconnect_on_retry": None,
        "durable": False,
        "kubernetes_driver_container_name": None,
    }


def names_taken_by(upstream):
    return set(inspect.signature(upstream.__init__).parameters) - {"self", "kwargs"}


def options(words):
    """Each entry of a list stands alone, since we add our own files to some."""
    pairs = [(flag, value) for flag, value in pairwise(words) if flag.startswith("--")]
    return {(flag, entry) for flag, value in pairs if flag != "--verbose" for entry in value.split(",")}


@pytest.mark.parametrize(
    "changes", [{}, {"keytab": None, "proxy_user": "analyst", "yarn_queue": "day", "use_krb5ccache": False}]
)
def test_every_upstream_argument_means_what_it_means_upstream(recorder, monkeypatch, changes):
    monkeypatch.setenv("KRB5CCNAME", "FILE:/tickets")
    known = every_argument(Path.cwd()) | changes
    assert names_taken_by(SparkSubmitOperator) | names_taken_by(SparkSubmitHook) <= known.keys()
    arguments = {name: known[name] for name in names_taken_by(SparkSubmitOperator)}
    recorder.connect(conn_type="spark", queue="night")
    stock = SparkSubmitOperator(task_id="stock", **arguments)
    theirs = stock._get_hook()._build_spark_submit_command(stock.application)
    ours = recorder.submit(**arguments).words
    assert options(theirs) <= options(ours) and theirs[-3:] == ours[-3:] and "--verbose" in ours
    for_the_hook = {name: value for name, value in known.items() if name != "application"}
    HeteroPySparkSubmitHook(**for_the_hook).submit(known["application"])
    assert options(theirs) <= options(recorder.last_call.words)


@pytest.mark.parametrize(
    "ours, upstream",
    [(HeteroPySparkSubmitOperator, SparkSubmitOperator), (HeteroPySparkSubmitHook, SparkSubmitHook)],
)
def test_public_methods_are_all_ours_and_private_ones_none(ours, upstream):
    methods = {
        name
        for name, member in vars(upstream).items()
        if callable(getattr(upstream, name)) and name[0] != "_"
    }
    assert methods - vars(ours).keys() <= {"get_conn"}  # which does nothing
    private = {
        name for name in vars(ours) if name[0] == "_" and name[1] != "_" and callable(getattr(ours, name))
    }
    assert [name for name in private if hasattr(upstream, name)] == []


def test_upstreams_templated_fields_are_still_templated():
    lost = set(SparkSubmitOperator.template_fields) - set(HeteroPySparkSubmitOperator.template_fields)
    assert lost <= {"kubernetes_driver_container_name"}


def test_upstreams_own_way_to_resume_is_refused():
    with pytest.raises(SettingsError, match=r"Call execute\(\)"):
        HeteroPySparkSubmitOperator(task_id="t").submit_job({})


def test_the_hook_gives_an_applications_status_as_upstream_words_it(recorder, manager):
    recorder.connect(yarn_resourcemanager_webapp_address=manager.url)
    hook, name = HeteroPySparkSubmitHook(), manager.add()
    assert hook.query_yarn_application_status(name) == "RUNNING"
    manager.set_state(name, "KILLED", "KILLED")
    assert hook.query_yarn_application_status(name) == "FAILED"
