"""A task's state is the truth, its job runs once, and nothing of it is left behind."""

import asyncio
import uuid

import pytest
from airflow.providers.common.compat.sdk import TaskDeferred

from airflow_pyspark_hetero.errors import JobError
from harness.fake_manager import event_of
from tests.cluster.gateway import gateway_to
from tests.cluster.jobs import (
    NATIVE,
    NO_EXECUTORS,
    in_background,
    operator_for,
    run,
    staging_folders,
    wait_until,
    with_extras,
    yarn_report,
)
from tests.recording import context_of_try

pytestmark = pytest.mark.usefixtures("sandbox", "foreign_node_labelled")

COUNTS_AND_FAILS = """
with open("{}/runs", "a+") as runs:
    runs.write("x")
    raise RuntimeError(f"failure {{runs.tell()}}")
"""


def deferred(folder, code, try_number=1, run_id=None):
    operator = operator_for(folder, code, conf=NO_EXECUTORS, deferrable=True, retries=2)
    with pytest.raises(TaskDeferred) as deferral:
        operator.execute(context_of_try(try_number, run_id=run_id or uuid.uuid4().hex))
    return operator, deferral.value.trigger


def test_a_failing_job_runs_once(tmp_path, task_log):
    with pytest.raises(JobError, match=r"^RuntimeError: failure 1\n"):
        run(tmp_path, COUNTS_AND_FAILS.format(tmp_path), conf=NO_EXECUTORS)
    assert (tmp_path / "runs").read_text() == "x" and not [line for line in task_log if "is FINISHED" in line]


@pytest.mark.parametrize("is_deferred", [pytest.param(False, marks=pytest.mark.slow), True])
def test_with_more_attempts_each_is_logged_and_the_first_cause_leads(tmp_path, task_log, is_deferred):
    conf = {**NO_EXECUTORS, "spark.yarn.maxAppAttempts": 2}
    operator = operator_for(tmp_path, COUNTS_AND_FAILS.format(tmp_path), conf=conf, deferrable=is_deferred)
    with pytest.raises(JobError, match=r"(?s)^RuntimeError: failure 1\n.*first of 2 attempts"):
        try:
            operator.execute({})
        except TaskDeferred as deferral:
            operator.execute_complete({}, asyncio.run(event_of(deferral.trigger)))
    assert [task_log.count(f"RuntimeError: failure {number}") for number in (1, 2)] == [1, 1]


def test_behind_a_gateway_a_retry_adopts_and_a_refused_kill_goes_through_hadoops_client(
    sandbox, hdfs, tmp_path, monkeypatch
):
    with gateway_to(sandbox) as gateway:
        with_extras(monkeypatch, yarn_resourcemanager_webapp_address=gateway.url)
        _, first = deferred(tmp_path, "time.sleep(600)", run_id=hdfs.folder)
        answers = [(200, b'{"code": 500}'), (404, b'{"message": "no route"}'), (503, b"")]
        gateway.fault = lambda method: answers.pop() if answers else None
        _, trigger = deferred(tmp_path, "time.sleep(600)", 2, run_id=hdfs.folder)
        assert trigger.application_id == first.application_id and not answers
        assert trigger.application_id in staging_folders(hdfs)
        gateway.fault = lambda method: (405, b"") if method == "PUT" else None
        asyncio.run(trigger.on_kill())
    assert yarn_report(sandbox, trigger.application_id)["state"] == "KILLED"
    assert trigger.application_id not in staging_folders(hdfs)


@pytest.mark.slow
def test_where_put_is_refused_the_task_waits_in_the_worker_and_can_be_killed(
    sandbox, tmp_path, monkeypatch, task_log
):
    with gateway_to(sandbox) as gateway:
        with_extras(monkeypatch, yarn_resourcemanager_webapp_address=gateway.url)
        gateway.fault = lambda method: (405, b"") if method == "PUT" else None
        operator = operator_for(tmp_path, "time.sleep(600)", conf=NO_EXECUTORS, deferrable=True)
        thread, errors = in_background(operator)
        wait_until(lambda: any("Waiting in the worker" in line for line in task_log) or errors)
        operator.on_kill()
        thread.join(300)
    assert yarn_report(sandbox, operator.submission.application_id)["state"] == "KILLED"


@pytest.mark.slow
def test_after_the_triggers_error_the_worker_follows_the_job_to_its_success(tmp_path, task_log):
    operator, trigger = deferred(tmp_path, "print('done')")
    operator.execute_complete({}, {"application_id": trigger.application_id, "error": "no route"})
    assert "done" in task_log and f"{trigger.application_id} succeeded" in task_log


@pytest.mark.slow
def test_a_driver_that_dies_leaves_no_staging_folder(hdfs, tmp_path):
    operator = operator_for(tmp_path, "os.kill(os.getppid(), 9)", conf=NO_EXECUTORS)
    with pytest.raises(JobError, match="137"):
        operator.execute({})
    assert operator.submission.application_id not in staging_folders(hdfs)


@pytest.mark.parametrize("mode", ["cluster", pytest.param("client", marks=pytest.mark.slow)])
def test_a_waiting_job_says_why_and_its_kill_removes_its_files(hdfs, tmp_path, task_log, mode):
    operator = operator_for(tmp_path, "", node_label=NATIVE, deploy_mode=mode)
    thread, errors = in_background(operator)
    reason = wait_until(lambda: [line for line in task_log if "is ACCEPTED. YARN says: " in line] or errors)
    assert "partition" in reason[0].lower() and operator.submission.application_id in staging_folders(hdfs)
    operator.on_kill()
    thread.join(300)
    assert operator.submission.application_id not in staging_folders(hdfs)


@pytest.mark.parametrize("mode", ["cluster", pytest.param("client", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "code, cause",
    [
        ("def broken(:", "SyntaxError: "),
        pytest.param(
            "import argparse; p = argparse.ArgumentParser(); p.add_argument('day'); p.parse_args()",
            "job.py: error: the following arguments are required: day",
            marks=pytest.mark.slow,
        ),
        pytest.param("raise SystemExit('no input for today')", "no input for today", marks=pytest.mark.slow),
    ],
    ids=["syntax", "argparse", "exit"],
)
def test_the_error_leads_with_the_cause_once(tmp_path, mode, code, cause):
    operator = operator_for(tmp_path, "", deploy_mode=mode)
    (tmp_path / "job.py").write_text(code)
    with pytest.raises(JobError) as failure:
        operator.execute({})
    message = str(failure.value)
    assert message.startswith(cause) and message.count(cause) == 1 and len(message.splitlines()) < 8


def test_a_client_mode_job_works_in_the_real_folder(hdfs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hdfs.files.create(f"{hdfs.folder}/rows", [b"exported"], 0o644)
    (tmp_path / "state").write_text("old")
    code = f"""
        Path, File = sc._jvm.org.apache.hadoop.fs.Path, sc._jvm.java.io.File
        os.mkdir("export")
        source = Path("{hdfs.location}/rows")
        source.getFileSystem(sc._jsc.hadoopConfiguration()).moveToLocalFile(source, Path("export/rows"))
        with open("state.new", "w") as new: new.write("new")
        assert File("state.new").renameTo(File("state"))
        sc.addFile("export/rows")
    """
    run(tmp_path, code, deploy_mode="client", conf=NO_EXECUTORS)
    assert [(tmp_path / name).read_text() for name in ("export/rows", "state")] == ["exported", "new"]
