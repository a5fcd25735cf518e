"""Runs a task group's tasks on the sandbox, and the checks that every kind of cluster must pass."""

import itertools
import os
import textwrap
import uuid
from contextlib import contextmanager

import pytest
from airflow.providers.common.compat.sdk import DAG, task

from airflow_pyspark_hetero import HeteroPySparkSubmitOperator, HeteroPySparkTaskGroup
from airflow_pyspark_hetero.errors import JobError
from tests.cluster.jobs import in_background, reported, wait_until
from tests.recording import context_of_try

PRELUDE = """import json, os, platform, sys, time
from pyspark.sql import SparkSession
spark = SparkSession.builder.getOrCreate()
sc = spark.sparkContext
def report(**facts): print("REPORT", json.dumps(facts))
def touch(name): open(os.path.join(FOLDER, name), "a").write("x")
def wait_for(name):
    while not os.path.exists(os.path.join(FOLDER, name)): time.sleep(0.05)
"""


class Run:
    """One DAG run, whose tasks are added as the test goes."""

    def __init__(self, folder, run_id=None, **arguments):
        self.folder, self.run_id, self._numbers = folder, run_id or uuid.uuid4().hex, itertools.count()
        with DAG("dag", schedule=None) as self.dag:
            self.group = HeteroPySparkTaskGroup("group", name=self.run_id, **arguments)

    def job(self, code, **arguments):
        path = self.folder / f"job{next(self._numbers)}.py"
        path.write_text(f"FOLDER = {str(self.folder)!r}\n{PRELUDE}{textwrap.dedent(code)}\n")
        with self.dag, self.group:
            return HeteroPySparkSubmitOperator(task_id=path.stem, **{"application": str(path), **arguments})

    def function(self, function, *values, **arguments):
        with self.dag, self.group:
            decorator = task.hetero_pyspark(task_id=f"function{next(self._numbers)}", **arguments)
            return decorator(function)(*values).operator

    def context(self, operator, try_number=1, max_tries=None):
        max_tries = operator.retries if max_tries is None else max_tries
        return context_of_try(try_number, max_tries, self.run_id, task_id=operator.task_id)

    def execute(self, operator, *try_numbers):
        """Returns its XComs."""
        context = self.context(operator, *try_numbers)
        returned = operator.execute(context)
        return {**context["ti"].xcoms, "return_value": returned}

    def start(self, operator):
        return in_background(operator, self.context(operator))

    def leave_running(self, operator):
        """As a worker that dies does."""
        with operator._new_submission(self.context(operator)) as submission:
            submission.start()
            submission.detach()
        return submission

    def end(self):
        if self.group.teardown:
            self.group.teardown.execute(self.context(self.group.teardown))


@contextmanager
def running(folder, **arguments):
    run = Run(folder, **arguments)
    try:
        yield run
    finally:
        run.end()


def joined(started):
    """The error of a task that ran in the background, if it had one."""
    thread, errors = started
    thread.join(300)
    assert not thread.is_alive()
    return errors[0] if errors else None


def is_alive(pid_file):
    try:
        with open(f"/proc/{int(pid_file.read_text())}/stat") as file:
            return file.read().rpartition(")")[2].split()[0] != "Z"
    except FileNotFoundError:
        return False


def check_arguments_variables_and_results(run, log, cpus):
    arguments, value = ["$a `b`", "", '两 "c"\n\''], "两 $HOME \\n 'x'\n"
    code = f"""
        while sc._jsc.sc().getExecutorMemoryStatus().size() <= {len(cpus)}: time.sleep(0.2)
        def look(_):
            time.sleep(1)
            return platform.machine(), os.environ.get("OWN")
        seen = sc.parallelize(range({len(cpus)}), {len(cpus)}).map(look).collect()
        report(name=__name__, arguments=sys.argv[1:], own=os.environ.get("OWN"), seen=sorted(seen))
        report(day=[spark.conf.get("spark.my.day", None), sc.getConf().get("spark.my.day")])
    """
    own = {"application_args": arguments, "env_vars": {"OWN": value}, "conf": {"spark.my.day": "4"}}
    first = run.execute(run.job(code, **own))
    seen = [[cpu, value] for cpu in sorted(cpus)]
    expected = {"name": "__main__", "arguments": arguments, "own": value, "seen": seen, "day": ["4", "4"]}
    assert reported(log) == expected
    by_cpu = first["architectures"]["executors"]
    assert {cpu: each["tasks_done"] for cpu, each in by_cpu.items()} == dict.fromkeys(cpus, 1)

    def plain(number, spark):
        import os

        seen = spark.sparkContext.parallelize(range(3), 3).map(lambda _: os.environ.get("OWN")).collect()
        return number + 1, os.environ.get("OWN"), seen, spark.conf.get("spark.my.day", None)

    second = run.execute(run.function(plain, 41))
    assert second["return_value"] == (42, None, [None] * 3, None)
    assert sum(each["tasks_done"] for each in second["architectures"]["executors"].values()) == 3
    assert second["application_id"] == first["application_id"]


def check_sessions_and_caches(run, log):
    first = """
        spark.conf.set("spark.sql.shuffle.partitions", "3")
        spark.range(5, numPartitions=1).createTempView("private")
        spark.sql("CACHE TABLE private")
        spark.range(6, numPartitions=1).cache().count()
        sc._jsc.parallelize([1], 1).cache().count()
        spark.range(7, numPartitions=1).cache().createOrReplaceGlobalTempView("shared")
        spark.table("global_temp.shared").count()
        open("scratch", "w").close()
        report(cached=sc._jsc.getPersistentRDDs().size())
        spark.stop()
        spark = SparkSession.builder.getOrCreate()
        report(after_stop=[spark.conf.get("spark.sql.shuffle.partitions"), spark.range(2).count()])
        os.abort()
    """
    with pytest.raises(JobError, match="exited with code 134"):
        run.execute(run.job(first))
    second = """
        report(partitions=spark.conf.get("spark.sql.shuffle.partitions"), scratch=os.path.exists("scratch"))
        report(views=[row[1] for row in spark.sql("SHOW TABLES").collect()])
        rows = spark.table("global_temp.shared").count()
        report(shared=[rows, spark.catalog.isCached("global_temp.shared")])
        for _ in range(100):
            if sc._jsc.getPersistentRDDs().size() == 1: break
            time.sleep(0.1)
        report(left=sc._jsc.getPersistentRDDs().size())
        spark.catalog.dropGlobalTempView("shared")
    """
    run.execute(run.job(second))
    facts = reported(log)
    assert (facts["cached"], facts["left"], facts["shared"]) == (4, 1, [7, True])
    assert (facts["partitions"], facts["views"], facts["scratch"]) == ("200", [], False)
    assert facts["after_stop"] == ["200", 2]


def check_a_kill_ends_one_task(run, log):
    """The Spark job comes from a thread, under a job group of its own, and fills every executor."""
    doomed = run.job("""
        import subprocess, threading
        open(f"{FOLDER}/child", "w").write(str(subprocess.Popen(["sleep", "600"]).pid))
        def hold(_):
            open(f"{FOLDER}/worker", "w").write(str(os.getpid()))
            time.sleep(600)
        def work():
            sc.setJobGroup("mine", "mine")
            sc.parallelize(range(4), 4).map(hold).count()
        threading.Thread(target=work).start()
    """)
    bystander = run.job("touch('waiting'); wait_for('worker'); report(total=spark.range(4).count())")
    started = run.start(doomed), run.start(bystander)
    wait_until(lambda: {"worker", "waiting"} <= set(os.listdir(run.folder)) or started[0][1] or started[1][1])
    doomed.on_kill()
    assert not is_alive(run.folder / "child")
    assert "was stopped" in str(joined(started[0]))
    assert joined(started[1]) is None and reported(log)["total"] == 4
    wait_until(lambda: not is_alive(run.folder / "worker"))


def check_a_retry_adopts(run, log):
    operator = run.job("touch('runs'); print('before'); wait_for('go'); print('after', end='')", retries=2)
    run.leave_running(operator)
    wait_until((run.folder / "runs").exists)
    started = in_background(operator, run.context(operator, 2))
    wait_until(lambda: "before" in log or started[1])
    (run.folder / "go").touch()
    assert joined(started) is None and "after" in log
    run.execute(operator, 3)  # as if that worker had died just before it recorded the success
    assert (run.folder / "runs").read_text() == "x"
    run.execute(operator, 4, 5)  # cleared
    assert (run.folder / "runs").read_text() == "xx"


def check_everything(folder, log, cpus, **arguments):
    # The memory is such that one node cannot hold both executors.
    with running(folder, num_executors=len(cpus), executor_memory="4g", **arguments) as run:
        check_arguments_variables_and_results(run, log, cpus)
        check_sessions_and_caches(run, log)
        check_a_kill_ends_one_task(run, log)
        check_a_retry_adopts(run, log)
