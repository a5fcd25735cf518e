"""The operator under a real scheduler, API server and triggerer."""

import pytest

from harness.airflow import wait_for
from harness.group_scenarios import GROUP_ADOPTION, GROUP_SCENARIOS
from harness.scenarios import ADOPTION, SCENARIOS
from harness.trial import Tally, Trial
from tests.live import checks


def test_deferred_function_delivers_value_link_and_output(airflow, running_sandbox):
    checks.deferred_function_delivers_everything(airflow, running_sandbox)


@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param(each, id=each.key, marks=[] if each in (ADOPTION, GROUP_ADOPTION) else pytest.mark.slow)
        for each in [*SCENARIOS, *GROUP_SCENARIOS]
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
    checks.daily_pipeline_runs_on_one_application(airflow)
