import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_pyspark_hetero import HeteroPySparkSubmitHook
from airflow_pyspark_hetero.containers.python_hooks import MARK
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.cpu_report import MOST_NODE_CALLS, read_cpu_report
from airflow_pyspark_hetero.jobs.task_log import TaskLog
from airflow_pyspark_hetero.secrets import Masker
from airflow_pyspark_hetero.yarn import nodes


def report_of(text):
    task_log = TaskLog(Masker())
    task_log.add_printed(f"{MARK}{text}\n".encode())
    with Cluster(HeteroPySparkSubmitHook().read_config()) as cluster:
        return read_cpu_report(cluster, task_log, None)


def test_five_hundred_nodes_take_a_bounded_number_of_calls_and_are_remembered(recorder, monkeypatch):
    asked = []
    monkeypatch.setattr(
        nodes, "_ask", lambda manager, url: asked.append(url) or ("aarch64" if "n499" in url else "x86_64")
    )
    executors = [
        {"host": f"n{n}", "logs": f"http://n{n}:1/node/containerlogs/container_1_1_01_{n}/me", "seconds": 1}
        | {"done": int(n < 499), "failed": int(n == 499), "cause": "ImportError: no" * (n == 499)}
        for n in range(500)
    ]
    text = json.dumps({"driver": ["n0", "x86_64"], "executors": executors})
    assert report_of(text).only_failing_cpu == "aarch64" and len(asked) == MOST_NODE_CALLS
    counts = {cpu: row["nodes"] for cpu, row in report_of(text).as_xcom()["executors"].items()}
    assert counts == {"aarch64": 1, "x86_64": 499} and len(asked) == 500


def test_a_silent_node_delays_only_one_task(own_cache, monkeypatch):
    asked = []
    monkeypatch.setattr(nodes, "_ask", lambda manager, url: asked.append(url) or "")
    assert [nodes.find_cpus(None, ["silent"], most_calls=1, seconds=60) for _ in range(2)] == [{}, {}]
    assert asked == ["silent"]


@pytest.mark.parametrize(
    "text", ['{"driver": ["n0"', "[]", '{"driver": ["a", "b"], "executors": [{"new": 1}]}']
)
def test_a_damaged_report_fails_nothing(recorder, text):
    assert report_of(text).executors == []


@given(st.binary(max_size=12).map(lambda text: text.replace(b"\x00", b"\n")), st.integers(0, 12))
def test_the_report_comes_out_of_the_output_wherever_it_lands(output, place):
    passed_on = []
    task_log = TaskLog(Masker(), passed_on.append)
    *lines, rest = (output[:place] + f"{MARK}{{}}\n".encode() + output[place:]).split(b"\n")
    for line in [*(line + b"\n" for line in lines), *filter(None, [rest])]:
        task_log.add_printed(line)
    task_log.finish()
    assert b"".join(passed_on) == output and list(task_log.reports) == [b"{}\n"]
