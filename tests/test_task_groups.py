"""What a task group does as a DAG is parsed, and before the cluster is touched."""

import copy
from datetime import timedelta

import pytest
from airflow.providers.common.compat.sdk import DAG, BaseOperator, TaskGroup, task, task_group

from airflow_pyspark_hetero import HeteroPySparkSubmitOperator, HeteroPySparkTaskGroup
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.jobs.group.settings import digest_of_application, driver_spec
from airflow_pyspark_hetero.settings.job import resolve_job
from airflow_pyspark_hetero.task_groups import group_of
from tests.recording import context_of_try


def job(task_id="job", **arguments):
    return HeteroPySparkSubmitOperator(**{"task_id": task_id, "application": "job.py", **arguments})


def member(of_group=None, default_args=None, **arguments):
    with (
        DAG("dag", schedule=None, default_args=default_args or {}),
        HeteroPySparkTaskGroup("g", **of_group or {}),
    ):
        return job(**arguments)


def test_the_teardown_follows_every_member_and_what_comes_next_only_the_last():
    with DAG("dag", schedule=None, default_args={"depends_on_past": True}) as dag:
        with HeteroPySparkTaskGroup("g") as group:
            job("first") >> BaseOperator(task_id="plain") >> job("second")
            with TaskGroup("inner"):
                HeteroPySparkSubmitOperator.partial(task_id="mapped").expand(application=["a.py"])
            with HeteroPySparkTaskGroup("own"):
                job("apart")
        group >> BaseOperator(task_id="after")
    teardown = dag.get_task("g.end_application")
    assert teardown.upstream_task_ids == {"g.first", "g.second", "g.inner.mapped"}
    assert teardown.is_teardown and not teardown.on_failure_fail_dagrun and not teardown.depends_on_past
    assert dag.get_task("after").upstream_task_ids == {"g.second", "g.inner.mapped", "g.own.apart"}
    assert group_of(dag.get_task("g.own.apart")).group_id == "g.own"
    assert group_of(copy.deepcopy(dag).get_task("g.first")).group_id == "g"


def test_a_group_with_no_spark_task_has_no_teardown():
    with DAG("dag", schedule=None) as dag, HeteroPySparkTaskGroup("g"):
        BaseOperator(task_id="plain")
    assert dag.task_ids == ["g.plain"]


def test_members_wait_for_a_task_whose_result_the_group_takes():
    with DAG("dag", schedule=None):
        size = task(lambda: 3, task_id="size")()
        with HeteroPySparkTaskGroup("g", num_executors=size):
            assert (operator := job()).upstream_task_ids == set()
    assert operator.upstream_task_ids == {"size"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_executors": 3}, "has its own num_executors"),
        ({"requirements": []}, "has its own requirements"),
        ({"requirements": ["six", "numpy"]}, "has more in requirements than its group"),
        ({"py_files": "a.py,c.py"}, "has more in py_files than its group"),
        ({"conn_id": "other"}, "has its own conn_id"),
        ({"deploy_mode": "client"}, "has its own deploy_mode"),
        ({"conf": {"spark.executor.memoryOverhead": "1g"}}, "sets spark.executor.memoryOverhead in conf"),
        ({"conf": {"spark.sql.extensions": "Mine"}}, "sets spark.sql.extensions in conf"),
        ({"conf": {"spark.hadoop.fs.s3a.endpoint": "a"}}, "sets spark.hadoop.fs.s3a.endpoint in conf"),
        ({"env_vars": {"TZ": "Asia/Shanghai"}}, "sets TZ in env_vars"),
        ({"env_vars": {"HADOOP_USER_NAME": "other"}}, "sets HADOOP_USER_NAME in env_vars"),
    ],
)
def test_what_only_a_new_application_can_give_is_refused_as_the_dag_is_parsed(arguments, message):
    of_group = {"num_executors": 2, "py_files": ["a.py", "b.py"]}
    of_group |= {"requirements": ["six"]} if arguments.get("requirements") else {}
    with pytest.raises(SettingsError, match=f"^The task g.job {message}, which only a new Spark application"):
        member(of_group, **arguments)


def test_a_mapped_function_is_checked_too():
    @task.hetero_pyspark(executor_memory="8g")
    def score(country):
        return country

    refused = pytest.raises(SettingsError, match="has its own executor_memory")
    with refused, DAG("dag", schedule=None), HeteroPySparkTaskGroup("g"):
        score.expand(country=["cn"])


def test_a_task_may_repeat_its_group_and_have_settings_of_its_own(recorder):
    of_group = {"num_executors": 2, "jars": "hdfs:///a.jar,hdfs:///b.jar", "conf": {"spark.task.cpus": 2}}
    conf = {"spark.task.cpus": "2", "spark.sql.shuffle.partitions": 3, "spark.my.day": "4"}
    own = {"num_executors": "2", "jars": ["hdfs:///b.jar"], "conf": conf, "env_vars": {"DAY": "4"}}
    spec, _, _ = member(of_group, deploy_mode="Cluster", **own)._read_settings({})
    assert (spec.jars, spec.conf["spark.my.day"]) == (("hdfs:///a.jar", "hdfs:///b.jar"), "4")


def test_the_group_takes_default_args_and_may_replace_them(recorder):
    defaults = {
        "num_executors": 2,
        "executor_memory": "3g",
        "conf": {"spark.task.cpus": 2, "spark.driver.cores": 2},
    }
    spec, _, _ = member({"num_executors": 8, "conf": {"spark.task.cpus": 4}}, defaults)._read_settings({})
    assert (spec.num_executors, spec.executor_memory, spec.deploy_mode) == ("8", "3g", "cluster")
    assert spec.conf == {"spark.task.cpus": "4", "spark.driver.cores": "2"}


def test_a_template_is_compared_once_it_is_filled_in(recorder):
    operator = member({"num_executors": "{{ 1 + 1 }}"}, num_executors="{{ params.n }}")
    operator.num_executors = "2"
    assert operator._read_settings(context_of_try(1))[0].num_executors == "2"
    operator.num_executors = "3"
    with pytest.raises(SettingsError, match="has its own num_executors"):
        operator.execute(context_of_try(1))


@pytest.mark.parametrize(
    ("of_group", "default_args", "message"),
    [
        ({"max_parallel_tasks": 0}, None, "Give a number from 1 to 256"),
        ({"idle_timeout": 600}, None, "Give a timedelta"),
        ({"application": "job.py"}, None, "application is a task's"),
        ({}, {"deploy_mode": "client"}, "Give the group deploy_mode='cluster'"),
    ],
)
def test_a_groups_own_bad_argument(of_group, default_args, message):
    with pytest.raises(SettingsError, match=message):
        member(of_group, default_args)


def test_it_cannot_lie_inside_a_mapped_group():
    @task_group
    def each(number):
        HeteroPySparkTaskGroup("g")

    with pytest.raises(SettingsError, match="inside a mapped task group"), DAG("dag", schedule=None):
        each.expand(number=[1, 2])


def test_a_task_that_the_teardown_would_not_wait_for_is_refused(recorder):
    with DAG("dag", schedule=None):
        operator = job(task_group=HeteroPySparkTaskGroup("g"))
    with pytest.raises(SettingsError, match="inside its group's `with` block"):
        operator.execute({})


def test_all_tasks_of_a_run_and_no_others_look_for_the_same_application():
    group = group_of(member())
    first = group.identify(context_of_try(1, max_tries=0))
    assert first == group.identify(context_of_try(3, max_tries=7, task_id="other", map_index=2))
    assert set(first.tags).isdisjoint(group.identify(context_of_try(1, run_id="next")).tags)


def driver_of(**of_group):
    _, config, group = member(of_group)._read_settings({})
    return driver_spec(group, config, "hdfs:///groups"), config


@pytest.mark.parametrize(
    ("of_group", "site", "overhead"),
    [
        ({}, "", "1408m"),
        ({"driver_memory": "20G", "max_parallel_tasks": 1}, "", "2304m"),
        ({}, "spark.driver.memoryOverhead 1g", "2048m"),
        ({"conf": {"spark.driver.memoryOverhead": "700"}}, "", "700"),
    ],
)
def test_the_driver_has_room_for_each_tasks_python(recorder, of_group, site, overhead):
    (recorder.conf_dir / "spark-defaults.conf").write_text(site)
    assert driver_of(**of_group)[0].conf["spark.driver.memoryOverhead"] == overhead


def test_an_application_is_known_by_its_settings_and_its_files_content_but_not_their_place(
    recorder, tmp_path
):
    def digest(folder, text, **more):
        (tmp_path / folder / "lib").mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "lib/a.py").write_text(text)
        spec, config = driver_of(py_files=[str(tmp_path / folder / "lib")], **more)
        return digest_of_application(resolve_job(spec, config), config)

    assert digest("one", "A") == digest("two", "A", name="other")
    others = (
        digest("one", "B"),
        digest("one", "A", num_executors=3),
        digest("one", "A", idle_timeout=timedelta(1)),
    )
    assert len({digest("one", "A"), *others}) == 4
