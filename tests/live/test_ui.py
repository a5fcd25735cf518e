"""A newcomer's first run, in the browser. The screenshots stay in the test's temporary folder."""

import json
import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from airflow_pyspark_hetero.provider_info import CONNECTION_NAME, FIELDS
from harness.airflow import Airflow, Task, wait_for
from tests.live import checks
from tests.live.browsing import browser_page

pytestmark = pytest.mark.slow

DAG_ID = "hetero_params_form"
ECHO = """
import json, sys
import six
from pyspark import SparkContext
with SparkContext() as context:
    print("six", six.__version__, "with executors:", context.getConf().get("spark.executor.instances"))
    for argument in sys.argv[1:]:
        print("argument:", json.dumps(argument, ensure_ascii=False))
"""
TYPED = ["{{ 7 * 7 }}", "$(echo ran); `echo ran` $HOME", "<b>bold</b>", "--conf", 'it\'s "007"', "größe 1e3"]


def test_connection_form_params_form_log_and_link(running_sandbox, tmp_path):
    variables = running_sandbox.environment
    del variables["AIRFLOW_CONN_SPARK_HETERO_DEFAULT"], variables["HADOOP_CONF_DIR"]
    (tmp_path / "echo.py").write_text(ECHO)
    (home := tmp_path / "airflow").mkdir()
    with Airflow.running(home, variables) as airflow, browser_page(airflow) as page:
        create_connection(page, running_sandbox, tmp_path / "connection.png")
        saved = wait_for("the connection", lambda: airflow.call("GET", "connections/spark_hetero_default"))
        assert json.loads(saved["extra"])["hadoop_conf_dir"] == str(running_sandbox.hadoop_conf_dir)

        trigger(page, tmp_path / "echo.py")
        [run] = wait_for("the run", lambda: airflow.call("GET", f"dags/{DAG_ID}/dagRuns")["dag_runs"])
        task = Task(airflow, DAG_ID, run["dag_run_id"], "run")
        task.wait_until("success")
        assert [json.loads(each) for each in re.findall("^argument: (.*)", task.log(), re.M)] == TYPED

        address = f"/dags/{DAG_ID}/runs/{task.run_id}/tasks/run"
        page.goto(address)
        read_log(page, tmp_path / "log.png")
        page.goto(f"{address}/details")
        with page.expect_popup() as opened:
            page.get_by_role("link", name="YARN application").click()
        expect(opened.value.locator("body")).to_contain_text("SUCCEEDED")
        assert opened.value.url.endswith(task.xcom("application_id"))


def test_a_task_group_shows_its_tasks_logs_and_one_application(running_sandbox, tmp_path):
    (home := tmp_path / "airflow").mkdir()
    with Airflow.running(home, running_sandbox.environment) as airflow, browser_page(airflow) as page:
        run_id = checks.daily_pipeline_runs_on_one_application(airflow)
        run = f"/dags/hetero_daily_pipeline/runs/{quote(run_id, safe='')}"
        page.goto(f"{run}/tasks/group/nightly")
        expect(page.get_by_text("end_application").first).to_be_visible()
        pages = set()
        for name in ("extract", "count_shops"):
            page.goto(f"{run}/tasks/nightly.{name}")
            expect(page.get_by_text("The driver ran on")).to_be_visible()
            page.screenshot(path=tmp_path / f"{name}.png", animations="disabled")
            page.goto(f"{run}/tasks/nightly.{name}/details")
            with page.expect_popup() as opened:
                page.get_by_role("link", name="YARN application").click()
            expect(opened.value.locator("body")).to_contain_text("hetero_daily_pipeline.nightly")
            expect(opened.value.locator("body")).to_contain_text("SUCCEEDED")
            pages.add(opened.value.url)
        assert len(pages) == 1


def create_connection(page, sandbox, screenshot):
    page.goto("/connections")
    page.get_by_role("button", name="Add Connection").click()
    form = page.get_by_role("dialog")
    form.get_by_label("Connection ID").fill("spark_hetero_default")
    form.get_by_role("combobox", name="Connection Type").fill("mixed")
    page.get_by_role("option", name=CONNECTION_NAME).click()
    for field in FIELDS.values():
        expect(form.get_by_text(field.label, exact=True)).to_be_visible()
        expect(form).to_contain_text(field.help)
    page.screenshot(
        path=screenshot, animations="disabled", clip={"x": 192, "y": 64, "width": 896, "height": 684}
    )
    form.locator("[name=element_hadoop_conf_dir]").fill(str(sandbox.hadoop_conf_dir))
    form.get_by_role("button", name="Save").click()


def trigger(page, application):
    page.goto(f"/dags/{DAG_ID}")
    page.get_by_role("button", name=re.compile("^Trigger")).first.click()
    form = page.get_by_role("dialog")
    form.locator("[name=element_application]").fill(str(application))
    form.locator("[name=element_arguments]").fill("\n".join(TYPED) + "\n")
    form.locator("[name=element_requirements]").fill("\nsix==1.17.0\n")
    form.get_by_role("spinbutton", name="Executors").fill("1")
    form.get_by_role("textbox", name="Run ID").fill("from-the-form")
    form.get_by_role("button", name="Trigger", exact=True).click()


def read_log(page, screenshot):
    expect(page.get_by_text("six 1.17.0 with executors: 1")).to_be_visible()
    expect(page.get_by_text('argument: "<b>bold</b>"')).to_be_visible()
    folded_line = page.get_by_text("spark-submit --master yarn")
    expect(folded_line).to_be_hidden()
    page.screenshot(
        path=screenshot, animations="disabled", clip={"x": 320, "y": 68, "width": 956, "height": 540}
    )
    page.get_by_text("spark-submit and its output").click()
    # The viewer follows the log's end, and draws only the lines in view.
    page.get_by_role("button", name="scroll to top").click()
    expect(folded_line).to_be_visible()
