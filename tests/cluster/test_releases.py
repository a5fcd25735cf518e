"""Each row of docs/versions.md, on its own Hadoop's daemons."""

import asyncio
import re
import runpy
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from airflow.providers.common.compat.sdk import DAG, TaskDeferred

from airflow_pyspark_hetero import HeteroPySparkSubmitHook
from airflow_pyspark_hetero import sandbox as sandboxes
from airflow_pyspark_hetero.errors import JobError
from airflow_pyspark_hetero.yarn.rest import ResourceManager
from harness.fake_manager import event_of
from tests.cluster import groups
from tests.cluster.gateway import gateway_to
from tests.cluster.jobs import (
    FOREIGN,
    NATIVE,
    in_background,
    operator_for,
    reported,
    run,
    wait_until,
    with_extras,
    yarn_report,
)
from tests.recording import context_of_try

pytestmark = pytest.mark.cluster

ROWS = [("3.1.4", "3.1.3"), ("2.7.7", "2.4.8"), ("3.4.1", "3.5.10"), ("3.4.1", "4.3.0")]
MODES = ["cluster", pytest.param("client", marks=pytest.mark.slow)]
ONE_EXECUTOR = {"num_executors": 1}
HELD = """
    print("first 两", flush=True)
    time.sleep(1)
    print("<second> 😀", flush=True)
    while not os.path.exists("{}/go"): time.sleep(0.1)
    print("last")
"""
PANDAS = """
    import pandas as pd
    from pyspark.sql import SparkSession, functions as F
    spark = SparkSession(sc)
    executors = int(sc.getConf().get("spark.executor.instances"))
    while sc._jsc.sc().getExecutorMemoryStatus().size() <= executors:
        time.sleep(0.2)
    where = F.pandas_udf(lambda ids: time.sleep(2) or ids.map(lambda _: platform.machine()), "string")
    days = spark.createDataFrame(pd.DataFrame({"day": pd.to_datetime(["2027-01-04"])})).toPandas()
    cpus = {row[0] for row in spark.range(2, numPartitions=2).select(where("id")).collect()}
    report(spark=sc.version, cpus=sorted(cpus), day=str(days.day[0]), arguments=sys.argv[1:])
"""


def started(tmp_path_factory, **options):
    cluster = sandboxes.up(sandboxes.Options(secure=False, **options), tmp_path_factory.mktemp("release"))
    try:
        if FOREIGN in cluster.envs:
            yield cluster
        else:  # this Python cannot be had for the other CPU
            with cluster.labelled(FOREIGN):
                yield cluster
    finally:
        sandboxes.down(cluster.folder)


def use(cluster, monkeypatch):
    for name, value in cluster.environment.items():
        monkeypatch.setenv(name, value)
    return cluster


@pytest.fixture(
    scope="module",
    params=[pytest.param(row, id="-".join(row), marks=[pytest.mark.slow] * (row != ROWS[0])) for row in ROWS],
)
def running_row(request, tmp_path_factory):
    yield from started(tmp_path_factory, hadoop_version=request.param[0], spark_version=request.param[1])


@pytest.fixture
def row(running_row, monkeypatch):
    return use(running_row, monkeypatch)


@pytest.mark.parametrize("mode", MODES)
def test_the_readmes_example(row, mode, tmp_path, monkeypatch, task_log):
    monkeypatch.setenv("AIRFLOW_CONN_SPARK_HETERO_DEFAULT", '{"conn_type": "spark_hetero", "host": "yarn"}')
    [code] = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text(), re.DOTALL
    )
    (tmp_path / "first.py").write_text(code)
    dags, original = [], DAG.__enter__
    monkeypatch.setattr(DAG, "__enter__", lambda dag: dags.append(dag) or original(dag))
    runpy.run_path(str(tmp_path / "first.py"))
    [task] = dags[0].tasks
    task.deploy_mode = mode
    if FOREIGN not in row.envs:
        task.architectures = [NATIVE]
    assert task.execute({}) == "1,000"
    assert any(re.fullmatch(r"The requirements gave humanize \d[\d.]+", it) for it in task_log)
    assert any(
        re.fullmatch(rf"The job gets Python 3\.\d+, for Spark {row.options.spark_version}", it)
        for it in task_log
    )


@pytest.mark.parametrize("mode", MODES)
def test_a_failing_job(row, mode, tmp_path, task_log):
    code = "print('the very start', flush=True); sc.parallelize([0], 1).map(lambda n: 1 / n).first()"
    with pytest.raises(JobError, match=r"^ZeroDivisionError: ") as failure:
        run(tmp_path, code, deploy_mode=mode, conf={"spark.task.maxFailures": 1}, **ONE_EXECUTOR)
    assert task_log.count("the very start") == 1
    assert re.search(
        r"Tasks failed on 127\.0\.0\.1[12] \((x86_64|aarch64)\)\. The driver ran on", str(failure.value)
    )


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_pandas_udf(row, mode, tmp_path, task_log):
    arguments = {
        "requirements": ["pandas", "pyarrow"],
        "architectures": list(row.envs),
        "num_executors": len(row.envs),
    }
    arguments["executor_memory"] = "4g"  # so that one node cannot hold both
    context = context_of_try(1, run_id=tmp_path.name)
    operator_for(tmp_path, PANDAS, deploy_mode=mode, application_args=["$a b"], **arguments).execute(context)
    by_cpu = context["ti"].xcoms["architectures"]["executors"]
    assert sorted(by_cpu) == sorted(row.envs) and all(each["tasks_done"] for each in by_cpu.values())
    expected = {"spark": row.options.spark_version, "cpus": sorted(row.envs), "day": "2027-01-04 00:00:00"}
    assert reported(task_log) == {**expected, "arguments": ["$a b"]}


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_kill(row, mode, tmp_path, task_log):
    operator = operator_for(tmp_path, HELD.format(tmp_path), deploy_mode=mode, **ONE_EXECUTOR)
    thread, errors = in_background(operator)
    wait_until(lambda: "first 两" in task_log or errors)
    operator.on_kill()
    thread.join(300)
    assert (
        "was stopped" in str(errors[0])
        and yarn_report(row, operator.submission.application_id)["finishedTime"]
    )


@pytest.mark.slow
def test_a_job_for_one_cpu_keeps_off_the_other_or_says_that_it_cannot(row, tmp_path, task_log):
    context = context_of_try(1, run_id=tmp_path.name)
    code = "while sc._jsc.sc().getExecutorMemoryStatus().size() < 3: time.sleep(0.2)"
    arguments = {"envs": {NATIVE: row.envs[NATIVE]}, "deploy_mode": "client", "num_executors": 2}
    operator_for(tmp_path, code, **arguments).execute(context)
    said = any("cannot keep executors off them" in line for line in task_log)
    assert said == (row.options.spark_version < "3.5")
    assert said or list(context["ti"].xcoms["architectures"]["executors"]) == [NATIVE]


@pytest.mark.slow
def test_a_task_group(row, tmp_path, task_log):
    groups.check_everything(tmp_path, task_log, list(row.envs))


def first_try(folder, **arguments):
    """Leaves its application running, as a worker that dies does."""
    operator = operator_for(folder, HELD.format(folder), retries=2, **ONE_EXECUTOR, **arguments)
    submission = operator._new_submission(context_of_try(1, run_id=folder.name))
    with submission:
        submission.start()
        submission.detach()
    return operator, submission.application_id


@pytest.mark.slow
def test_a_retry_adopts_and_reads_each_line_once(row, tmp_path, monkeypatch, task_log):
    operator, application_id = first_try(tmp_path)
    whole_reads, request = [], ResourceManager.request

    def counting(self, method, url, *arguments, **options):
        whole_reads.extend([url] * ("/ws/v1/node/" in url and "<second> 😀" in task_log))
        return request(self, method, url, *arguments, **options)

    monkeypatch.setattr(ResourceManager, "request", counting)
    thread, errors = in_background(operator, context_of_try(2, run_id=tmp_path.name))
    wait_until(lambda: "<second> 😀" in task_log or errors)
    time.sleep(2)
    (tmp_path / "go").touch()
    thread.join(300)
    assert not errors and operator.submission.application_id == application_id
    assert [task_log.count(line) for line in ("first 两", "<second> 😀", "last")] == [1, 1, 1]
    assert row.options.hadoop_version != "2.7.7" or len(whole_reads) == 1


@pytest.mark.slow
def test_without_rest_hadoops_client_adopts_and_kills_with_the_jobs_settings(
    row, tmp_path, monkeypatch, task_log
):
    site = (row.hadoop_conf_dir / "yarn-site.xml").read_text()
    address = re.search(r"<name>yarn.resourcemanager.address</name>\s*<value>(.*?)<", site)[1]
    conf_dir = Path(shutil.copytree(row.hadoop_conf_dir, tmp_path / "conf"))
    (conf_dir / "yarn-site.xml").write_text(site.replace(address, "127.0.0.1:1"))
    with_extras(monkeypatch, hadoop_conf_dir=str(conf_dir))
    operator, application_id = first_try(
        tmp_path, conf={"spark.hadoop.yarn.resourcemanager.address": address}
    )
    with gateway_to(row) as gateway:
        gateway.fault = lambda method: (403, b"")
        with_extras(monkeypatch, yarn_resourcemanager_webapp_address=gateway.url)
        thread, errors = in_background(operator, context_of_try(2, run_id=tmp_path.name))
        wait_until(lambda: any(f"Adopting {application_id}" in line for line in task_log) or errors)
        operator.on_kill()
        thread.join(300)
    assert yarn_report(row, application_id)["state"] == "KILLED"


@pytest.mark.slow
@pytest.mark.parametrize("hadoop", ["2.7.7", "3.1.4", "3.4.1"])
def test_aggregated_logs(hadoop, tmp_path_factory, tmp_path, monkeypatch, task_log):
    own_keys = {"yarn.log-aggregation.TFile.remote-app-log-dir-suffix": "mine"} if hadoop == "3.4.1" else {}
    with contextmanager(started)(
        tmp_path_factory, hadoop_version=hadoop, log_aggregation=True, yarn_site=own_keys
    ) as cluster:
        use(cluster, monkeypatch)
        operator = operator_for(tmp_path, "print('aggregated 两')", deferrable=True, **ONE_EXECUTOR)
        with pytest.raises(TaskDeferred) as deferral:
            operator.execute({})
        event = asyncio.run(event_of(deferral.value.trigger))
        wait_until(lambda: not list(cluster.folder.glob(f"data/*/container-logs/{event['application_id']}")))
        operator.execute_complete({}, event)
    assert task_log.count("aggregated 两") == 1


@pytest.mark.slow
@pytest.mark.parametrize("is_filtered", [False, True])
def test_access_lists_that_hide_the_job_cause_no_duplicate_and_no_orphan(
    is_filtered, tmp_path_factory, tmp_path, monkeypatch, task_log
):
    site = {"yarn.acl.enable": True, "yarn.webapp.filter-entity-list-by-user": is_filtered}
    with contextmanager(started)(tmp_path_factory, yarn_site=site) as cluster, gateway_to(cluster) as gateway:
        use(cluster, monkeypatch)
        # As where hadoop.http.filter.initializers makes the web UI ignore user.name.
        gateway.rewrite = lambda path: re.sub(r"user\.name=\w+", "user.name=dr.who", path)
        with_extras(monkeypatch, yarn_resourcemanager_webapp_address=gateway.url)
        operator, application_id = first_try(tmp_path, deferrable=True)
        (tmp_path / "go").touch()
        operator.execute(context_of_try(2, run_id=tmp_path.name))
        assert operator.submission.application_id == application_id
        assert any("access lists hide it" in line for line in task_log)

        (again := tmp_path / "again").mkdir()
        operator, application_id = first_try(again)
        operator._new_submission(context_of_try(2, run_id=again.name)).stop()
        with_extras(monkeypatch, yarn_resourcemanager_webapp_address="")
        assert HeteroPySparkSubmitHook().query_yarn_application_status(application_id) == "FAILED"
