"""Each supported Airflow: the operator's fast tests, and a few jobs under its own scheduler."""

import json
import subprocess
from dataclasses import replace

import pytest

from airflow_pyspark_hetero.provider_info import CONNECTION_TYPE, FIELDS
from harness.airflow import Airflow
from harness.group_scenarios import GROUP_ADOPTION, GROUP_MARKED_WHILE_DEFERRED, RUN_MARKED_FAILED
from harness.scenarios import ADOPTION, CLEARED_AFTER_LAST_TRY, MARKED_WHILE_DEFERRED, SCENARIOS
from harness.trial import Tally, variables_for
from tests.live import checks
from tests.live.airflows import PROJECT, VERSIONS, python_with

pytestmark = pytest.mark.slow

[TIMED_OUT_WHILE_DEFERRED] = [each for each in SCENARIOS if each.dag == "deferred_timed"]


@pytest.fixture(scope="module", params=VERSIONS)
def python(request):
    return python_with(request.param)


@pytest.fixture(scope="module")
def airflow(python, running_sandbox, tmp_path_factory):
    home = tmp_path_factory.mktemp("airflow")
    with Airflow.running(home, variables_for(running_sandbox), python) as running:
        yield running


def test_fast_tests_pass(python):
    options = ["-q", "-p", "no:cacheprovider", "-m", "not slow and not cluster and not packages"]
    subprocess.run(
        [
            python,
            "-m",
            "pytest",
            *options,
            "tests/test_operators.py",
            "tests/test_upstream.py",
            "tests/test_task_groups.py",
            "tests/jobs",
        ],
        cwd=PROJECT,
        check=True,
    )


def test_connection_form_has_our_fields(airflow):
    if airflow.is_2:
        page = airflow.page("connection/add")
        shown = {name for name in FIELDS if f'name="extra__{CONNECTION_TYPE}__{name}"' in page}
    else:
        forms = airflow.page("ui/connections/hook_meta")
        [shown] = [
            each["extra_fields"] for each in json.loads(forms) if each["connection_type"] == CONNECTION_TYPE
        ]
    assert set(shown) == set(FIELDS)


def test_deferred_function(airflow, running_sandbox):
    checks.deferred_function_delivers_everything(airflow, running_sandbox)


def test_task_group(airflow):
    checks.daily_pipeline_runs_on_one_application(airflow)


def test_rendered_templates(airflow):
    checks.rendered_templates_hold_no_secret(airflow)


def test_lowered_retries(airflow, running_sandbox):
    checks.old_success_stays_old_when_retries_are_lowered(airflow, running_sandbox)


@pytest.mark.parametrize(
    "scenario",
    [
        MARKED_WHILE_DEFERRED,
        TIMED_OUT_WHILE_DEFERRED,
        ADOPTION,
        CLEARED_AFTER_LAST_TRY,
        # With no bystander: on SQLite, Airflow 2 runs one task at a time.
        replace(GROUP_ADOPTION, dag="alone_retried"),
        replace(GROUP_MARKED_WHILE_DEFERRED, dag="alone_deferred_once"),
        replace(RUN_MARKED_FAILED, dag="alone_once"),
    ],
    ids=lambda each: each.key,
)
def test_fault(airflow, running_sandbox, scenario):
    assert scenario.run(airflow, running_sandbox) == Tally()
