"""What a task does with its requirements: a layer for the project, and the glibc."""

import json
import re

import pytest
from airflow.providers.common.compat.sdk import DAG, task

from airflow_pyspark_hetero.cli import main
from airflow_pyspark_hetero.errors import ArchiveError
from airflow_pyspark_hetero.plan.tags import is_used
from tests.cluster.jobs import FOREIGN, NATIVE, NO_EXECUTORS, reported, run, with_extras, yarn_report
from tests.envs.build.packages import make_wheel, serve_index, write_own_project

ON_BOTH_NODES = """
while sc._jsc.sc().getExecutorMemoryStatus().size() < 3:
    time.sleep(0.2)

def use(_):
    import importlib.metadata, importlib.resources, subprocess
    time.sleep(2)
    data = importlib.resources.files("mine").joinpath("data.txt").read_text()
    script = subprocess.check_output("my-command", text=True).split()
    facts = [script, data, importlib.metadata.version("mine"), os.path.realpath(sys.prefix)]
    return [(platform.machine(), facts)]

import mine
report(driver=mine.VALUE, nodes=dict(sc.parallelize(range(2), 2).mapPartitions(use).collect()))
"""


@pytest.fixture
def index(tmp_path):
    for name in ("dep", "tool"):
        make_wheel(tmp_path, name, "1")
    with serve_index(tmp_path, max_age=0) as server:
        yield server


def test_an_edit_ships_only_a_layer(sandbox, tmp_path, index, task_log):
    project, prefixes = tmp_path / "project", []
    for value, mode in enumerate(["cluster", "client"]):
        index.requests.clear()
        task_log.clear()
        requirements = [f"-i {index.url}/simple", str(write_own_project(project, value=value))]
        options = {"python_version": "3.11", "num_executors": 2, "deploy_mode": mode}
        application = run(tmp_path, ON_BOTH_NODES, requirements=requirements, **options)
        found = reported(task_log)
        prefixes.append({cpu: facts.pop() for cpu, facts in found["nodes"].items()})
        expected = {cpu: [[cpu, str(value)], "data", "1.0"] for cpu in (NATIVE, FOREIGN)}
        assert found == {"driver": value, "nodes": expected}
    # The same folders in the nodes' caches.
    assert index.requests == [] and prefixes[0] == prefixes[1]
    assert "The requirements gave dep 1, mine 1.0" in task_log
    [command] = [line for line in task_log if "--archives" in line]
    entries = re.findall(r"(\w+\.tar\.gz)#ENV", command)
    tags = yarn_report(sandbox, application)["applicationTags"].split(",")
    assert len(entries) == 2 and all(is_used(name, tags) for name in entries)


@pytest.mark.slow
def test_what_build_prints_runs_with_no_index(sandbox, hdfs, tmp_path, index, capfd):
    (file := tmp_path / "requirements.txt").write_text(f"-i {index.url}/simple\n./project")
    write_own_project(tmp_path / "project", value=7)
    (job := tmp_path / "job.py").write_text(
        "from pyspark import SparkContext\n"
        "print('GOT', SparkContext().parallelize([0], 1).map(lambda _: __import__('mine').VALUE).collect())"
    )
    for output in (hdfs.location, str(tmp_path / "out")):
        assert main(["build", "-r", str(file), "--python", "3.11", "-o", output, "--json"]) == 0
        envs = [f"--env={cpu}={it}" for cpu, it in json.loads(capfd.readouterr().out)["envs"].items()]
        index.requests.clear()
        assert main(["submit", "--deploy-mode", "cluster", *envs, str(job)]) == 0
        assert "GOT [7]" in capfd.readouterr().out and index.requests == []


def test_a_raised_glibc_is_held_against_the_nodes(sandbox, hdfs, tmp_path, index, task_log, monkeypatch):
    with_extras(monkeypatch, archive_store=hdfs.location)
    for version, minor in (("2", 28), ("3", 40)):
        for cpu in (NATIVE, FOREIGN):
            make_wheel(tmp_path, "fast", version, f"py3-none-manylinux_2_{minor}_{cpu}")

    def run_with(line):
        options = {"python_version": "3.11", "conf": NO_EXECUTORS}
        code = "import fast; report(version=fast.VERSION)"
        run(tmp_path, code, requirements=[f"-i {index.url}/simple", line], **options)

    run_with("fast==2")
    assert reported(task_log) == {"version": "2"}
    assert "The requirements were built for glibc 2.28, the lowest that has their packages" in task_log
    [glibc] = re.findall(r"The oldest glibc on the 2 nodes that were probed is (\S+)", "\n".join(task_log))
    if glibc >= "2.40":
        pytest.skip("no wheel can be too new for this machine")
    with pytest.raises(ArchiveError, match=f'need glibc 2.40, but the node .* Set glibc="{glibc}"'):
        run_with("fast==3")
    assert sum(line.startswith("Running a small job") for line in task_log) == 1


@pytest.mark.slow
def test_a_function_gets_its_project_and_a_published_wheel_for_a_newer_glibc(
    sandbox, tmp_path, index, task_log
):
    project = write_own_project(tmp_path / "project", value=5, requires=["lxml==4.9.3"])
    requirements = [f"--find-links {index.url}/links/tool", str(project)]

    @task.hetero_pyspark(requirements=requirements, python_version="3.11", deploy_mode="cluster")
    def use(sc):
        def on_executor(_):
            import lxml.etree
            import mine

            return [mine.VALUE, lxml.etree.__version__]

        return sc.parallelize([0], 1).map(on_executor).first()

    with DAG("functions", schedule=None):
        operator = use().operator
    assert operator.execute({}) == [5, "4.9.3"]
    assert "The requirements were built for glibc 2.28, the lowest that has their packages" in task_log
