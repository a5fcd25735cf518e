"""What each CPU did, and code that runs on only one."""

import asyncio
import os
import re
import shutil
from pathlib import Path

import pytest
from airflow.providers.common.compat.sdk import TaskDeferred

from airflow_pyspark_hetero.errors import JobError
from harness.fake_manager import event_of
from tests.cluster.jobs import (
    DATA_SCIENCE,
    FOREIGN,
    NATIVE,
    NO_EXECUTORS,
    in_background,
    operator_for,
    reported,
    run,
    wait_until,
    with_extras,
)
from tests.recording import context_of_try

pytestmark = pytest.mark.usefixtures("sandbox")

ON_EACH = """
while sc._jsc.sc().getExecutorMemoryStatus().size() < 3:
    time.sleep(0.2)
def on_each_cpu(function):
    def task(_):
        time.sleep(1)
        return platform.machine(), function()
    return dict(sc.parallelize(range(2), 2).map(task).collect())
"""
ONLY_NATIVE = f"""
def needs_one_cpu():
    if platform.machine() != "{NATIVE}":
        import fast_for_one_cpu
on_each_cpu(needs_one_cpu)
"""
MODES = ["cluster", pytest.param("client", marks=pytest.mark.slow)]


def test_a_green_deferred_job_still_shows_that_one_cpu_did_nothing(sandbox, tmp_path, task_log):
    code = f"{ON_EACH}{ONLY_NATIVE}report(main=__name__, hooks='hetero_hooks' in str(sys.path))"
    conf = {"spark.task.maxFailures": 100}
    operator = operator_for(tmp_path, code, num_executors=2, conf=conf, deferrable=True)
    context = context_of_try(1, run_id=tmp_path.name)
    with pytest.raises(TaskDeferred) as deferral:
        operator.execute(context)
    operator.execute_complete(context, asyncio.run(event_of(deferral.value.trigger)))

    assert reported(task_log) == {"main": "__main__", "hooks": False}
    found = context["ti"].xcoms["architectures"]
    native, foreign = found["executors"][NATIVE], found["executors"][FOREIGN]
    assert found["driver"] == {"host": sandbox.nodes[NATIVE].host, "cpu": NATIVE}
    assert [native[key] for key in ("nodes", "executors", "tasks_done", "attempts_failed")] == [1, 1, 2, 0]
    assert foreign["tasks_done"] == 0 < foreign["attempts_failed"] and native["task_seconds"] >= 2
    warning, heading, *rows, driver = task_log[-5:]
    assert warning.startswith(
        f"Attempts failed on {FOREIGN} and on no other CPU ({sandbox.nodes[FOREIGN].host}"
    )
    assert warning.endswith("ModuleNotFoundError: No module named 'fast_for_one_cpu'")
    assert heading.startswith("CPU") and [row.split()[0] for row in rows] == ["aarch64", "x86_64"]
    assert driver.startswith("The driver ran on") and "hetero-report" not in "".join(task_log)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_failure_on_one_cpu_says_so(sandbox, tmp_path, mode):
    code = ON_EACH + ONLY_NATIVE.replace("import fast", "time.sleep(3); import fast")
    with pytest.raises(JobError, match=r"^ModuleNotFoundError") as failure:
        run(tmp_path, code, num_executors=2, deploy_mode=mode, conf={"spark.task.maxFailures": 1})
    assert f"Tasks failed on {sandbox.nodes[FOREIGN].host} ({FOREIGN}), and on no other CPU" in str(
        failure.value
    )
    assert "list its project in requirements" in str(failure.value) and "py_files" not in str(failure.value)


@pytest.mark.slow
def test_a_crashed_workers_cause_is_fetched_from_its_executors_log(tmp_path):
    code = """
        def crash(_):
            import traceback
            try:
                import pyarrow
            except ImportError:
                traceback.print_exc()
                os._exit(1)
        sc.parallelize([0], 1).map(crash).collect()
    """
    with pytest.raises(
        JobError, match=r"(?s)^ModuleNotFoundError: No module named 'pyarrow'.*an executor's log"
    ):
        run(tmp_path, code, num_executors=1, conf={"spark.task.maxFailures": 1})


def test_the_known_differences_and_their_portable_forms(tmp_path, task_log):
    """Each row of the manual's table."""
    page = (Path(__file__).parents[2] / "docs/cpu-differences.md").read_text()
    rows = re.findall(r"^\| `(.*?)` \| `(.*?)` \| `(.*?)` \| `(.*?)` \|$", page, re.MULTILINE)
    pairs = [(row[0], row[3]) for row in rows]
    code = f"""{ON_EACH}
def evaluate():
    import locale, numpy as np
    return [[repr(eval(text, dict(np=np, locale=locale))) for text in pair] for pair in {pairs}]
report(**on_each_cpu(evaluate))
"""
    run(tmp_path, code, num_executors=2, requirements=DATA_SCIENCE)
    found = reported(task_log)
    assert len(rows) >= 5
    for row, on_x86, on_arm in zip(rows, found["x86_64"], found["aarch64"], strict=True):
        assert (on_x86[0], on_arm[0]) == row[1:3] and on_x86[0] != on_arm[0] and on_x86[1] == on_arm[1]
    assert any("invalid value encountered in cast" in line and "differs by CPU" in line for line in task_log)


@pytest.mark.parametrize("mode", MODES)
def test_each_cpu_gets_its_own_files_and_shipped_packages_beat_the_sites(
    tmp_path, monkeypatch, task_log, mode
):
    monkeypatch.chdir(tmp_path)
    for cpu in (NATIVE, FOREIGN):
        Path(cpu).mkdir()
        Path(cpu, "note.txt").write_text(cpu)
        system = f"/usr/lib/{cpu}-linux-gnu" if cpu == NATIVE else f"/usr/{cpu}-linux-gnu/lib"
        shutil.copy(f"{system}/libresolv.so.2", f"{cpu}/any-name.so")
    (nodes_own := tmp_path / "nodes-own").mkdir()
    for name in ("colorsys.py", "only_on_nodes.py"):
        (nodes_own / name).write_text("FROM_THE_NODE = True")
    site = Path(shutil.copytree(os.environ["SPARK_CONF_DIR"], tmp_path / "site"))
    with (site / "spark-defaults.conf").open("a") as defaults:
        defaults.write(f"spark.executorEnv.PYTHONPATH {nodes_own}\n")
    with_extras(monkeypatch, spark_conf_dir=str(site))
    code = f"""{ON_EACH}
def own_files():
    import ctypes, pyspark
    return [open(pyspark.SparkFiles.get("note.txt")).read(), bool(ctypes.CDLL("libgeo.so").inet_net_ntop)]
def in_task():
    import colorsys, only_on_nodes
    return [*own_files(), open("note.txt").read(), hasattr(colorsys, "FROM_THE_NODE")]
report(driver=own_files(), **on_each_cpu(in_task))
"""
    files = {cpu: [f"{cpu}/note.txt", f"{cpu}/any-name.so#libgeo.so"] for cpu in (NATIVE, FOREIGN)}
    run(tmp_path, code, num_executors=2, deploy_mode=mode, files_by_architecture=files)
    assert reported(task_log) == {"driver": [NATIVE, True], **{cpu: [cpu, True, cpu, False] for cpu in files}}


@pytest.mark.slow
def test_numba_can_cache_in_a_container_with_no_home(tmp_path, task_log):
    (tmp_path / "fast.py").write_text("import numba\n@numba.njit(cache=True)\ndef twice(n): return 2 * n")
    code = """
        import fast
        in_container = fast.twice._cache._cache_path.startswith(os.getcwd() + "/.cache")
        report(result=fast.twice(2), in_container=in_container)
    """
    arguments = {"requirements": ["numba"], "glibc": "2.28", "architectures": [NATIVE], "conf": NO_EXECUTORS}
    run(tmp_path, code, py_files=str(tmp_path / "fast.py"), **arguments)
    assert reported(task_log) == {"result": 4, "in_container": True}


@pytest.mark.slow
def test_a_driver_that_lands_on_the_other_cpu_is_submitted_again(sandbox, tmp_path, task_log):
    (other := tmp_path / "other").mkdir()
    filler = operator_for(other, "print('filling'); time.sleep(600)", conf=NO_EXECUTORS)
    _, errors = in_background(filler)
    wait_until(lambda: "filling" in task_log or errors)  # now the other node is the emptier one

    code = f"open('{tmp_path}/runs', 'a').write('x')\n{ON_EACH}report(**on_each_cpu(lambda: 1))"
    operator = operator_for(tmp_path, code, envs={NATIVE: sandbox.envs[NATIVE]}, num_executors=2)
    thread, errors = in_background(operator, context := context_of_try(1, run_id=tmp_path.name))
    wait_until(lambda: any("Submitting again" in line for line in task_log) or errors)
    filler.on_kill()
    thread.join(300)
    assert not errors and (tmp_path / "runs").read_text() == "x"
    assert list(context["ti"].xcoms["architectures"]["executors"]) == [NATIVE]
