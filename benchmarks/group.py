"""What benchmarks/cluster.py measures of a task group, apart from its tasks' own times."""

import re
import threading
import time
from datetime import datetime
from pathlib import Path

import psutil
import requests
from airflow.providers.common.compat.sdk import DAG, task

from airflow_pyspark_hetero import HeteroPySparkTaskGroup
from airflow_pyspark_hetero import sandbox as sandboxes
from airflow_pyspark_hetero.errors import JobError
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from harness.airflow import Airflow, Task, wait_for

IDLE_SECONDS = 30


def mapped_tasks(sandbox, home):
    """From the start of a DAG run to its end."""
    seconds = {}
    with Airflow.running(home, sandbox.environment) as airflow:
        for kind in ("grouped", "alone"):
            dag_id = f"mapped_{kind}"
            airflow.trigger(dag_id, "run", {})

            def ended(path=f"dags/{dag_id}/dagRuns/run"):
                time.sleep(2)
                run = airflow.call("GET", path)
                return run if run["state"] in ("success", "failed") else None

            run = wait_for(dag_id, ended, 1800)
            assert [Task(airflow, dag_id, "run", "negate", it).xcom() for it in range(20)] == [
                -it for it in range(20)
            ]
            start, end = (datetime.fromisoformat(run[key].rstrip("Z")) for key in ("start_date", "end_date"))
            seconds[f"mapped {kind}"] = (end - start).total_seconds()
    return seconds


def hold(path, sc):
    import time

    sc.parallelize([0], 1).foreach(lambda _: (open(path, "w").close(), time.sleep(600)))


def kill_and_idle(sandbox, folder):
    marker = Path(folder, "held")
    with DAG("benchmark", schedule=None), HeteroPySparkTaskGroup("group", num_executors=1) as group:
        held = task.hetero_pyspark(hold)(str(marker)).operator

    def run():
        try:
            held.execute({})
        except JobError as error:
            assert "was stopped" in str(error)

    try:
        threading.Thread(target=run).start()
        wait_for("the job", marker.exists)
        started = time.perf_counter()
        held.on_kill()
        killing = time.perf_counter() - started
        time.sleep(10)
        before = _cpu_seconds(sandbox), _name_node_calls()
        time.sleep(IDLE_SECONDS)
        cpu, calls = _cpu_seconds(sandbox) - before[0], _name_node_calls() - before[1]
    finally:
        group.teardown.execute({})
    return {"kill": killing, "idle cpu": 100 * cpu / IDLE_SECONDS, "idle calls": calls / IDLE_SECONDS}


def _cpu_seconds(sandbox):
    """Of the driver's and the executor's containers."""
    pids = [pid for pid, name in sandboxes.processes.find(sandbox.folder).items() if name == "container"]
    assert len(pids) > 2
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


def _name_node_calls():
    address = HadoopSettings.from_environment().conf["dfs.namenode.http-address"]
    query = {"qry": "Hadoop:service=NameNode,name=RpcDetailedActivity*"}
    [counts] = requests.get(f"http://{address}/jmx", query, timeout=30).json()["beans"]
    # Hadoop lists each count a second time, without this prefix.
    return sum(it for name, it in counts.items() if re.fullmatch(r"Overall(?!SendHeartbeat)\w+NumOps", name))
