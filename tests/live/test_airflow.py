"""The operator under a real scheduler, API server and triggerer."""

import pytest

from harness.airflow import Task, wait_for
from harness.scenarios import ADOPTION, SCENARIOS
from harness.trial import Tally, Trial
from tests.live import checks


def test_deferred_function_delivers_value_link_and_output(airflow, running_sandbox):
    checks.deferred_function_delivers_everything(airflow, running_sandbox)


@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param(each, id=each.key, marks=[] if each is ADOPTION else pytest.mark.slow)
        for each in SCENARIOS
    ],
)
def test_fault_leaves_no_duplicate_and_no_orphan(airflow, running_sandbox, scenario):
    assert scenario.run(airflow, running_sandbox) == Tally()


def test_rendered_templates_hold_no_secret(airflow):
    checks.rendered_templates_hold_no_secret(airflow)


@pytest.mark.slow
def test_lowering_retries_and_clearing_runs_the_job_again(airflow, running_sandbox):
    checks.old_success_stays_old_when_retries_are_lowered(airflow, running_sandbox)


@pytest.mark.slow
def test_a_loops_retry_does_not_adopt_an_earlier_iteration(airflow, running_sandbox):
    with Trial.started(airflow, running_sandbox, "looped") as trial:
        path = f"dags/looped/dagRuns/{trial.name}"
        wait_for("the run to end", lambda: airflow.call("GET", path)["state"] in ("success", "failed"))
        assert airflow.call("GET", path)["state"] == "failed"
        assert [each["finalStatus"] for each in trial.applications()] == ["SUCCEEDED", "FAILED", "FAILED"]


@pytest.mark.slow
def test_daily_pipeline_is_scheduled_and_passes_a_value_on(airflow):
    dag_id = "hetero_daily_pipeline"
    airflow.unpause(dag_id)
    run = wait_for("a scheduled run", lambda: airflow.call("GET", f"dags/{dag_id}/dagRuns")["dag_runs"])[0]
    extract, count = (Task(airflow, dag_id, run["dag_run_id"], name) for name in ("extract", "count_shops"))
    extract.wait_until("deferred")
    extract.wait_until("success")
    count.wait_until("success")
    assert extract.xcom() == f"hetero-example/day={run['data_interval_end'][:10]}"
    assert count.xcom() == 7
