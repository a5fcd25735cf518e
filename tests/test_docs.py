import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
from airflow.providers.common.compat.sdk import DAG

from airflow_pyspark_hetero import HeteroPySparkSubmitOperator, cli
from airflow_pyspark_hetero.settings.connection import read_connection
from airflow_pyspark_hetero.settings.job import WORKER_VARIABLES, resolve_job
from tests.cluster.jobs import FOREIGN

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
COSTLY = {"envs.build": pytest.mark.packages, "hetero.sandbox": pytest.mark.slow}


def blocks(language, pages=PAGES):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [(page.name, block) for page in pages for block in pattern.findall(page.read_text())]


def tasks_made_by(code, folder, monkeypatch):
    made, original = [], DAG.add_task
    monkeypatch.setattr(DAG, "add_task", lambda dag, task: made.append(task) or original(dag, task))
    (folder / "page.py").write_text(code)
    with DAG("page", schedule=None):
        runpy.run_path(str(folder / "page.py"))
    return [task for task in made if isinstance(task, HeteroPySparkSubmitOperator)]


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=page, marks=[mark for text, mark in COSTLY.items() if text in code])
        for page, code in blocks("python")
    ],
)
def test_python_runs_and_its_tasks_have_sound_settings(code, tmp_path, monkeypatch):

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYSPARK_HETERO_SANDBOX", str(tmp_path / "sandbox"))
    monkeypatch.setenv("AIRFLOW_CONN_SPARK_HETERO_DEFAULT", '{"conn_type": "spark_hetero", "host": "yarn"}')
    for name in ("score.py", "x86/libgeo.so", "arm/libgeo.so"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    for task in tasks_made_by(code, tmp_path, monkeypatch):
        job = resolve_job(*task._read_settings({})[:2])
        assert job.request or job.envs


def test_the_readmes_dag_runs_on_the_cluster(sandbox, tmp_path, monkeypatch):
    [(_, english), (_, chinese)] = blocks("python", [ROOT / "README.md", ROOT / "README.zh-CN.md"])
    assert english == chinese
    monkeypatch.setenv("AIRFLOW_CONN_SPARK_HETERO_DEFAULT", '{"conn_type": "spark_hetero", "host": "yarn"}')
    [task] = tasks_made_by(english, tmp_path, monkeypatch)
    with sandbox.labelled(FOREIGN):
        assert task.execute({}) == "1,000"


def test_connections_are_accepted():
    connections = [each for _, text in blocks("json") if "conn_type" in (each := json.loads(text))]
    assert connections
    for each in connections:
        read_connection("docs", each["conn_type"], each["host"], json.dumps(each["extra"]))


def test_commands_are_accepted(monkeypatch):
    lines = [
        line for _, text in blocks("sh") for line in text.splitlines() if line.startswith("pyspark-hetero")
    ]
    assert lines
    monkeypatch.setattr(cli, "_log_to_stderr", lambda: None)
    for words in (shlex.split(line, comments=True)[1:] for line in lines):
        monkeypatch.setattr(f"airflow_pyspark_hetero.cli.{words[0]}.run", lambda options: 0)
        assert cli.main(words) == 0


def test_the_form_example_takes_blank_lines_for_none(recorder):
    [task] = runpy.run_path(str(ROOT / "dags/examples/params_form.py"))["dag"].tasks
    typed = {"arguments": ["a b\r", " ", "c", ""], "requirements": [""], "deploy_mode": "cluster"}
    task.render_template_fields({"params": {"application": "job.py", "executors": 1, **typed}})
    task.execute({})
    assert recorder.last_call.words[-2:] == ["a b", "c"]
    assert recorder.last_call.option("--archives").endswith(".zip#ENV_ARM")


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_the_listed_variables_do_stay_on_the_worker():
    listed = re.search(r"(`HADOOP_CONF_DIR`, .*?)\n\n", (ROOT / "docs/reference.md").read_text(), re.DOTALL)[
        1
    ]
    assert all(WORKER_VARIABLES.fullmatch(name) for name in re.findall(r"`(\w+)`", listed))


@pytest.mark.parametrize("path", sorted(ROOT.glob("dags/examples/*.py")), ids=lambda path: path.stem)
def test_example_dags_parse(path, monkeypatch):
    dags, original = [], DAG.__enter__
    monkeypatch.setattr(DAG, "__enter__", lambda dag: dags.append(dag) or original(dag))
    runpy.run_path(str(path))
    assert [(dag.dag_id, bool(dag.tasks)) for dag in dags] == [(f"hetero_{path.stem}", True)]
