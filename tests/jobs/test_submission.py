"""One try's states, with YARN's faults that the sandbox cannot give. tests/cluster has the real ones."""

import threading
import zipfile
from contextlib import nullcontext, suppress
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from airflow.providers.common.compat.sdk import TaskDeferred

from airflow_pyspark_hetero import HeteroPySparkSubmitOperator
from airflow_pyspark_hetero.errors import JobError, UnreachableError
from airflow_pyspark_hetero.hadoop.files import LocalFiles
from airflow_pyspark_hetero.jobs import submission as submissions
from airflow_pyspark_hetero.jobs.states import State
from airflow_pyspark_hetero.yarn import follow
from tests.recording import context_of_try

SUCCEEDED, FAILED = ("FINISHED", "SUCCEEDED"), ("FINISHED", "FAILED")


def task(**arguments):
    return HeteroPySparkSubmitOperator(task_id="job", application="job.py", retries=2, **arguments)


def deferred(try_number=1):
    operator = task(deferrable=True)
    with pytest.raises(TaskDeferred) as deferral:
        operator.execute(context_of_try(try_number))
    assert operator.submission.state is State.DETACHED
    return deferral.value.trigger.application_id


def failing(times, answer, method="GET"):
    left = [answer] * times
    return lambda called, path: left.pop() if left and called == method else None


def test_a_final_state_is_final_and_any_other_can_be_stopped():
    for state, other in product(State, State):
        assert not (state.is_final and state.may_become(other))
        assert state.is_final or state.may_become(State.STOPPED)


@pytest.mark.parametrize("ending, state", [(SUCCEEDED, State.SUCCEEDED), (FAILED, State.FAILED)])
def test_the_state_is_yarns(yarn, task_log, ending, state):
    yarn.new_state, operator = ending, task()
    try:
        operator.execute(context_of_try(1))
    except JobError as error:
        assert "application_1_0001 failed." in str(error)
    assert operator.submission.state is state
    assert f"application_1_0001 {state.name.lower()}" in task_log and "FINISHED" not in "".join(task_log)


@pytest.mark.parametrize("answer", [(503, {}), (404, {"message": "no route"}), (200, {"code": 500})])
def test_one_bad_answer_causes_no_duplicate_and_does_not_end_deferring(yarn, answer):
    first = deferred()
    yarn.fault = failing(1, answer)
    assert deferred(2) == first and yarn.states() == ["RUNNING"]


def test_a_retry_that_cannot_ask_yarn_submits_nothing(yarn, recorder):
    deferred()
    recorder.record.unlink()
    yarn.fault = failing(99, (503, {}))
    with pytest.raises(UnreachableError, match=r"Nothing was submitted.*503"):
        task().execute(context_of_try(2))
    assert not recorder.record.exists() and yarn.states() == ["RUNNING"]


@pytest.mark.parametrize("ending", [SUCCEEDED, FAILED])
def test_a_retry_fails_if_yarn_forgot_a_job_that_no_try_saw_fail(yarn, ending):
    notes, yarn.new_state = {}, ending
    store = {"task_state_store": SimpleNamespace(get=notes.get, set=notes.__setitem__)}
    with suppress(JobError):  # after the success, the worker dies before Airflow has recorded it
        task().execute(context_of_try(1) | store)
    yarn.applications.clear()
    for try_number in (2, 3):
        with pytest.raises(JobError, match="has forgotten" if ending is SUCCEEDED else "failed"):
            task().execute(context_of_try(try_number) | store)
    assert len(yarn.applications) == (0 if ending is SUCCEEDED else 2)


def test_a_job_that_yarn_forgot_during_a_deferral_is_not_run_again(yarn, monkeypatch):
    monkeypatch.setattr(follow, "FORGOTTEN_SECONDS", -1)
    notes = {}
    store = {"task_state_store": SimpleNamespace(get=notes.get, set=notes.__setitem__)}
    with pytest.raises(JobError, match="no longer knows"):
        task().execute_complete(context_of_try(1) | store, {"application_id": "application_1_9", "error": ""})
    with pytest.raises(JobError, match="has forgotten"):
        task().execute(context_of_try(2) | store)


def test_a_store_that_cannot_be_written_does_not_fail_the_task_over_our_hooks(yarn, recorder, monkeypatch):
    deferred()
    for entry in (recorder.folder / "cache/store/v1").glob("*.zip"):
        if "sitecustomize.py" in zipfile.ZipFile(entry).namelist():
            entry.unlink()
    monkeypatch.setattr(LocalFiles, "create", Mock(side_effect=PermissionError))
    yarn.new_state = SUCCEEDED
    task(durable=False).execute(context_of_try(2))
    assert "/pyspark_hetero_hooks.zip#" in recorder.last_call.option("--files")


def test_a_try_that_may_not_adopt_kills_first(yarn):
    deferred()
    yarn.new_state = SUCCEEDED
    task(durable=False).execute(context_of_try(2))
    assert yarn.states() == ["KILLED", "FINISHED"]


@pytest.mark.parametrize("delay", [0, 0.3], ids=["ended", "still running"])
def test_after_the_triggers_error_the_worker_asks_yarn(yarn, delay):
    name, operator = deferred(), task()
    threading.Timer(delay, yarn.set_state, (name, *SUCCEEDED)).start()
    operator.execute_complete(context_of_try(1), {"application_id": name, "error": "no route"})
    assert operator.submission.state is State.SUCCEEDED and yarn.states() == ["FINISHED"]


@pytest.mark.parametrize("answer", [(404, {"message": "no route"}), (200, {"code": 500})])
def test_a_gateways_answer_is_no_kill(yarn, task_log, monkeypatch, answer):
    monkeypatch.setattr(follow, "KILL_SECONDS", 0.3)
    operator = task()
    operator.submission = operator._new_submission(context_of_try(1))
    operator.submission.attach(deferred())
    yarn.fault = lambda method, path: answer
    operator.on_kill()
    assert yarn.states() == ["RUNNING"] and "application_1_0001 may still be running" in task_log[-1]
    assert "killed" not in "".join(task_log).lower()


def test_a_long_outage_leaves_the_job_for_a_retry(yarn, monkeypatch):
    monkeypatch.setattr(follow, "OUTAGE_SECONDS", -1)
    yarn.fault = lambda method, path: (503, {}) if "application_" in path else None
    operator = task()
    with pytest.raises(UnreachableError, match="a retry of this task will adopt it"):
        operator.execute(context_of_try(1))
    assert operator.submission.state is State.DETACHED and yarn.states() == ["RUNNING"]


def test_a_task_does_not_defer_to_a_trigger_that_could_not_kill(yarn, task_log):
    yarn.new_state, yarn.fault = SUCCEEDED, failing(99, (405, {}), "PUT")
    operator = task(deferrable=True)
    operator.execute(context_of_try(1))
    assert operator.submission.state is State.SUCCEEDED


@pytest.mark.parametrize("exit_code", [0, 1])
def test_an_application_master_does_not_outlive_a_client_mode_driver(yarn, monkeypatch, exit_code):
    monkeypatch.setattr(submissions, "_MASTER_GRACE_SECONDS", 0.1)
    operator = task(deploy_mode="client", env_vars={"THEN": f"sys.exit({exit_code})"})
    with pytest.raises(JobError) if exit_code else nullcontext():
        operator.execute(context_of_try(1))
    assert operator.submission.state is (State.FAILED if exit_code else State.SUCCEEDED)
    assert yarn.states() == ["KILLED"]


def test_a_timeout_while_deferred_kills(yarn):
    deferred()
    with pytest.raises(BaseException, match="timeout"):
        task(post_submit_commands=["touch ran"]).resume_execution(
            "__fail__", {"error": "Trigger timeout"}, context_of_try(1)
        )
    assert yarn.states() == ["KILLED"] and Path("ran").exists()


@pytest.mark.parametrize(
    "owner, step, states",
    [
        (submissions, "resolve_job", []),
        (submissions, "find_earlier_applications", []),
        (submissions, "stage", []),
        (submissions.SparkSubmit, "wait", ["KILLED"]),
        (submissions.Follower, "poll", ["KILLED"]),
    ],
)
def test_a_stopped_task_neither_submits_later_nor_succeeds(yarn, monkeypatch, owner, step, states):
    """Airflow 3 lets a task go on after SIGTERM. These moments are too brief to hit under a scheduler."""
    operator, original = task(), getattr(owner, step)

    def step_then_sigterm(*arguments, **options):
        result = original(*arguments, **options)
        operator.on_kill()
        return result

    monkeypatch.setattr(owner, step, step_then_sigterm)
    with pytest.raises(JobError, match="was stopped"):
        operator.execute(context_of_try(1))
    assert operator.submission.state is State.STOPPED and yarn.states() == states


def test_a_malformed_log_does_not_fail_a_healthy_task(yarn, task_log):
    name = deferred()
    yarn.applications[name]["amContainerLogs"] = f"{yarn.url}/node/containerlogs/container_1_1_01_1/me"
    yarn.fault = lambda method, path: (200, b"Container: x\nnonsense") if "containerlogs" in path else None
    threading.Timer(0.3, yarn.set_state, (name, *SUCCEEDED)).start()
    task().execute(context_of_try(2))
    assert any("output could not be read" in line for line in task_log)
