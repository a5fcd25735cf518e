"""How a group's application starts and ends."""

from datetime import timedelta

import psutil
import pytest
import requests

from airflow_pyspark_hetero.errors import JobError
from tests.cluster.groups import is_alive, joined, running
from tests.cluster.jobs import NO_EXECUTORS, reported, staging_folders, wait_until, with_extras, yarn_report

pytestmark = pytest.mark.usefixtures("foreign_node_labelled")
HELD = "open(f'{FOLDER}/pid', 'w').write(str(os.getpid())); touch('runs'); wait_for('go')"


def applications(sandbox, run):
    listed = requests.get(f"{sandbox.resource_manager_urls[0]}/ws/v1/cluster/apps", timeout=30).json()
    return sorted((it for it in listed["apps"]["app"] if it["name"] == run.run_id), key=lambda it: it["id"])


def group_folders(hdfs):
    return [each.name for each in hdfs.files.children(f"{hdfs.files.home}/.pyspark-hetero-groups")]


def test_a_race_starts_one_application_and_the_teardown_leaves_nothing(sandbox, hdfs, tmp_path):
    with running(tmp_path, conf=NO_EXECUTORS) as run:
        operators = [run.job("touch('runs')") for _ in range(6)]
        assert [joined(each) for each in list(map(run.start, operators))] == [None] * 6
    [application] = applications(sandbox, run)
    assert application["finalStatus"] == "SUCCEEDED" and (tmp_path / "runs").read_text() == "x" * 6
    assert application["id"] not in group_folders(hdfs)


def test_a_dead_driver_fails_its_tasks_and_a_retry_starts_another(sandbox, hdfs, tmp_path):
    with running(tmp_path, conf=NO_EXECUTORS) as run:
        operator = run.job(HELD, retries=1)
        started = run.start(operator)
        wait_until(lambda: (tmp_path / "runs").exists() or started[1])
        parents = psutil.Process(int((tmp_path / "pid").read_text())).parents()
        next(each for each in parents if each.name() == "java").kill()
        error, first = str(joined(started)), operator.submission.application_id
        assert "exitCode: 137" in error and f"The group's {first} failed while this job ran" in error
        assert not is_alive(tmp_path / "pid") and first not in staging_folders(hdfs)
        (tmp_path / "go").touch()
        assert run.execute(operator, 2)["application_id"] != first
    assert (tmp_path / "runs").read_text() == "xx"


@pytest.mark.slow
def test_it_ends_itself_when_idle_and_loses_neither_a_result_nor_a_late_task(sandbox, tmp_path, task_log):
    with running(tmp_path, conf=NO_EXECUTORS, idle_timeout=timedelta(seconds=3)) as run:
        early = run.job("touch('early'); open(f'{FOLDER}/pid', 'w').write(str(os.getppid()))", retries=1)
        first = run.leave_running(early).application_id
        wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        # Once the driver has left its loop, it is held there, and YARN still calls it RUNNING.
        driver = psutil.Process(int((tmp_path / "pid").read_text()))
        [stdout] = sandbox.folder.glob(f"data/*/container-logs/{first}/*_000001/stdout")
        jvm = driver.parent()
        while b"has been idle" not in stdout.read_bytes():
            pass
        jvm.suspend()
        try:
            assert yarn_report(sandbox, first)["state"] == "RUNNING"
            late = run.job("touch('late')")
            started = run.start(late)
            wait_until(lambda: late.submission and late.submission.application_id)
            assert late.submission.application_id == first
        finally:
            jvm.resume()
        assert joined(started) is None and late.submission.application_id != first
        assert yarn_report(sandbox, first)["finalStatus"] == "SUCCEEDED"
        assert run.execute(early, 2)["application_id"] == first
    assert [(tmp_path / name).read_text() for name in ("early", "late")] == ["x", "x"]


@pytest.mark.slow
def test_a_task_never_runs_on_older_files(sandbox, tmp_path, task_log):
    helper = tmp_path / "helper.py"
    with running(tmp_path, conf=NO_EXECUTORS, py_files=[str(helper)]) as run:
        for value in (1, 2):
            helper.write_text(f"VALUE = {value}")
            run.execute(run.job("import helper; report(value=helper.VALUE)"))
            assert reported(task_log) == {"value": value}
        assert [bool(each["finishedTime"]) for each in applications(sandbox, run)] == [True, False]


@pytest.mark.slow
def test_the_teardown_ends_a_job_that_no_task_follows(sandbox, hdfs, tmp_path):
    with running(tmp_path, conf=NO_EXECUTORS) as run:
        application_id = run.leave_running(run.job(HELD)).application_id
        wait_until((tmp_path / "runs").exists)
    assert yarn_report(sandbox, application_id)["finishedTime"]
    assert application_id not in [*staging_folders(hdfs), *group_folders(hdfs)]
    wait_until(lambda: not is_alive(tmp_path / "pid"))


@pytest.mark.slow
def test_an_application_that_cannot_start_fails_the_task_with_the_cause(sandbox, tmp_path):
    with running(tmp_path, yarn_queue="missing") as run, pytest.raises(JobError, match="no such queue"):
        run.execute(run.job(""))
    with running(tmp_path, conf={"spark.sql.catalogImplementation": "neither"}) as run:
        with pytest.raises(JobError, match=r"(?s)catalogImplementation.*before this job could start"):
            run.execute(run.job(""))
        assert len(applications(sandbox, run)) == 1


@pytest.mark.slow
def test_without_the_rest_api(sandbox, tmp_path, monkeypatch):
    with_extras(monkeypatch, yarn_resourcemanager_webapp_address="http://127.0.0.1:1")
    with running(tmp_path, conf=NO_EXECUTORS) as run:
        for _ in range(2):
            run.execute(run.job("touch('runs')"))
    [application] = applications(sandbox, run)
    assert application["finishedTime"] and (tmp_path / "runs").read_text() == "xx"
