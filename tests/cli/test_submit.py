import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from airflow_pyspark_hetero import cli


def submit(recorder, line, *, envs=True):
    named = [f"--env={cpu}={path}" for cpu, path in recorder.envs.items()] * envs
    return cli.main(["submit", *named, *shlex.split(line)])


def test_takes_spark_submits_options_as_spark_submit_does(recorder):
    line = "--master yarn-cluster --queue a --queue b -c spark.x=1=2 --driver-java-options -Dy=1 --name=n -v"
    assert submit(recorder, f"{line} job.py --queue c --dry-run -- ''") == 0
    call = recorder.last_call
    assert [call.option(f"--{name}") for name in ("deploy-mode", "queue", "name")] == ["cluster", "b", "n"]
    assert (call.conf["spark.x"], call.conf["spark.driver.extraJavaOptions"]) == ("1=2", "-Dy=1")
    assert call.words[-5:-1] == ["--queue", "c", "--dry-run", "--"] and "argument=''" in call.selector


def test_a_script_with_the_hand_recipe_needs_one_word_changed(recorder):
    Path("select_python.sh").write_text("theirs")
    archives = f"{recorder.envs['x86_64']}#ENV_X86,{recorder.envs['aarch64']}#ENV_ARM"
    line = (
        f"--archives {archives} --files select_python.sh --conf spark.pyspark.python=select_python.sh job.py"
    )
    assert submit(recorder, f"--deploy-mode cluster {line}", envs=False) == 0
    assert "aarch64|arm64) root=ENV_ARM" in recorder.last_call.selector


def test_the_drivers_output_is_passed_on_as_it_is_and_a_failure_is_one(recorder, monkeypatch, capfdbinary):
    monkeypatch.setenv(
        "THEN", r"os.write(1, b'password x\xe9\r\nend'); os.write(2, b'INFO log\n'); sys.exit(3)"
    )
    assert submit(recorder, "job.py") == 1
    out, err = capfdbinary.readouterr()
    assert out == b"password x\xe9\r\nend" and b"INFO log" in err and b"::group::" not in err


def test_a_name_adopts_only_the_same_job(recorder, manager, monkeypatch):
    monkeypatch.setenv("FAKE_MANAGER", manager.url)
    manager.new_state = "FINISHED", "SUCCEEDED"
    line = f"--deploy-mode cluster -c spark.hadoop.yarn.resourcemanager.webapp.address={manager.url[7:]}"
    counts = []
    for rest in (
        "--id a job.py",
        "--id a job.py",
        "--id b job.py",
        "--id a job.py 1",
        "--id a job.py 1",
        "job.py",
    ):
        assert submit(recorder, f"{line} {rest}") == 0
        counts.append(len(manager.applications))
    Path("job.py").write_text("edited")
    assert submit(recorder, f"{line} --id a job.py 1") == 0
    assert [*counts, len(manager.applications)] == [1, 1, 2, 3, 3, 4, 5]


@pytest.mark.parametrize(
    "option", ["--py-files pkg", "--files 'pkg/*.py'", "--jars pkg/a.py", "--properties-file pkg/a.py", None]
)
def test_a_name_does_not_adopt_after_any_change(recorder, manager, monkeypatch, option):
    monkeypatch.setenv("FAKE_MANAGER", manager.url)
    manager.new_state = "FINISHED", "SUCCEEDED"
    line = (
        f"--deploy-mode cluster -c spark.hadoop.yarn.resourcemanager.webapp.address={manager.url[7:]} --id a"
    )
    Path("pkg").mkdir()
    for version in ("1001", "1002"):
        Path("pkg/a.py").write_text(f"# {version}")
        assert (
            submit(recorder, f"{line} {option} job.py" if option else f"{line} job.py --api-key {version}")
            == 0
        )
    assert len(manager.applications) == 2


def test_a_dry_run_touches_nothing_and_needs_no_airflow(recorder, own_cache):
    Path("requirements.txt").write_text("absent-package")
    code = """
import sys
from airflow_pyspark_hetero import cli
touching = ("socket.connect", "subprocess.Popen", "os.mkdir")
sys.addaudithook(lambda event, values: event in touching and print(event))
assert cli.main(["submit", "--dry-run", "--requirements", "requirements.txt", "job.py", "a b"]) == 0
assert "airflow" not in sys.modules
"""
    [command] = subprocess.check_output([sys.executable, "-B", "-c", code], text=True).splitlines()
    assert shlex.split(command)[-2:] == [f"file://{os.getcwd()}/job.py", "a b"] and not own_cache.exists()


@pytest.mark.parametrize(
    "line, message",
    [
        ("--master local job.py", "only on YARN"),
        ("--conf spark.x job.py", "KEY=VALUE"),
        ("--kill driver-1", "Use spark-submit"),
        ("--queue a", "No application"),
        ("--env env.zip job.py", "x86_64=env.zip"),
    ],
)
def test_bad_options_are_explained(recorder, capsys, line, message):
    assert submit(recorder, line) == 1
    assert message in capsys.readouterr().err and not recorder.record.exists()
