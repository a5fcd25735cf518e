"""The example DAGs and the installed package, run through Airflow as a user would."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.cluster.jobs import FOREIGN

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def airflow_variables(tmp_path_factory):
    variables = {
        "AIRFLOW_HOME": str(tmp_path_factory.mktemp("airflow")),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags/examples"),
    }
    subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], env=os.environ | variables, check=True)
    return variables


def run_dag(dag_id, variables):
    command = [sys.executable, "-m", "airflow", "dags", "test", dag_id]
    return subprocess.check_output(command, env=os.environ | variables, text=True, cwd="/", timeout=900)


def test_the_demo_shows_both_cpus_in_both_modes(sandbox):
    """It runs the two_architectures and client_mode examples."""
    shown = subprocess.check_output([ROOT / "scripts/demo"], text=True, timeout=900)
    cluster, client = shown.split("client_mode")
    assert "driver node=127.0.0.1" in cluster and "driver node=airflow-worker" in client
    for part in (cluster, client):
        assert all(f"task   node={node.id} cpu={cpu}" in part for cpu, node in sandbox.nodes.items())
        assert re.search(
            r"CPU +Nodes.*\n +aarch64 +1 +1 +\d.*\n +x86_64 +1 +1 +\d.*\n +The driver ran on", part
        )


def test_one_architecture(sandbox, airflow_variables):
    assert "Hello, ARM! It is 20" in run_dag("hetero_one_architecture", airflow_variables)


@pytest.mark.slow
def test_decorator(sandbox, airflow_variables):
    assert "{'mean': 1000.0, 'cpus': ['aarch64', 'x86_64']}" in run_dag("hetero_decorator", airflow_variables)


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_outside_the_checkout(sandbox, source, tmp_path):
    uv, package = find_uv_bin(), f"git+file://{ROOT}"
    if source == "wheel":
        subprocess.run([uv, "build", "--quiet", "--wheel", "-o", tmp_path, ROOT], check=True)
        package = next(tmp_path.glob("*.whl"))
    python = tmp_path / "venv/bin/python"
    subprocess.run([uv, "venv", "--quiet", "-p", sys.executable, tmp_path / "venv"], check=True)
    subprocess.run(
        [uv, "pip", "install", "-q", "-p", python, "-c", ROOT / "constraints.txt", package], check=True
    )
    code = f"""
import airflow_pyspark_hetero as installed
assert installed.__file__.startswith("{tmp_path}")
hook = installed.HeteroPySparkSubmitHook(deploy_mode="cluster", num_executors=1)
hook.submit("{ROOT}/dags/examples/jobs/where.py")
"""
    with sandbox.labelled(FOREIGN):
        said = subprocess.check_output(
            [python, "-c", code], cwd=tmp_path, text=True, stderr=subprocess.STDOUT
        )
    assert "ran: task" in said
