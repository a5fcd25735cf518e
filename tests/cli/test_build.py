import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from airflow_pyspark_hetero.cache import CACHE_VARIABLE
from airflow_pyspark_hetero.envs.build import read_request
from tests.envs.build.packages import make_wheel, serve_index

COMMAND = [Path(sys.executable).with_name("pyspark-hetero"), "build", "-r", "requirements.txt"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))


def run(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)


def run_on_terminal(*arguments):
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen(
        ["env", "TERM=xterm", *COMMAND, *arguments], stdout=subprocess.PIPE, stderr=theirs
    ) as child:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # raised when the child ends
            while block := terminal.read(4096):
                shown += block
        return child.stdout.read().decode(), shown.decode()


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "requirements.txt is not a file"), (["-r", "other.txt"], "Give -r once")]
)
def test_bad_input_is_one_line_and_leaves_nothing(arguments, message):
    result = run(*arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert not Path("environments").exists()


def test_a_python_that_the_spark_cannot_run_is_refused_before_building():
    Path("requirements.txt").write_text("pandas")
    result = run("--python", "3.11", "--spark-version", "3.1.3")
    assert result.returncode == 1 and "Spark 3.1 cannot run on Python 3.11" in result.stderr
    assert not Path("environments").exists()


@pytest.mark.packages
def test_build_reuse_and_refresh(tmp_path):
    make_wheel(tmp_path, "private", "1")
    with serve_index(tmp_path, "me:hunter2") as index:
        Path("requirements.txt").write_text(f"-i {index.url}/simple\nprivate")
        first = run("--python", "3.11", "--json")
        built = json.loads(first.stdout)
        location = built["envs"]["x86_64"]
        assert built["envs"] == {"x86_64": location, "aarch64": location} and not built["reused"]
        assert Path(location.removeprefix("file://")).is_relative_to(tmp_path / "environments")
        assert built["key"] == read_request(Path("requirements.txt"), "3.11").key
        assert "Built Python 3.11" in first.stderr
        assert "\x1b" not in first.stderr and "hunter2" not in first.stderr

        make_wheel(tmp_path, "private", "2")
        index.requests.clear()
        assert run("--python", "3.11").stdout == f"{location}\n"
        assert index.requests == []

        printed, shown = run_on_terminal("--python", "3.11", "--refresh")
        assert printed.endswith(".tar.gz\n") and printed != f"{location}\n"
        assert "Compiling and compressing" in shown and "Largest packages" in shown and "\x1b[" in shown


@pytest.mark.packages
def test_the_glibc_is_raised_as_far_as_needed_unless_one_is_given(tmp_path):
    make_wheel(tmp_path, "fast", "1", "py3-none-manylinux_2_26_x86_64")
    with serve_index(tmp_path) as index:
        Path("requirements.txt").write_text(f"-i {index.url}/simple\nfast")
        for reused in (False, True):
            index.requests.clear()
            result = run("--python", "3.11", "--arch", "x86_64", "--json")
            assert "Every node needs glibc 2.26" in result.stderr
            built = json.loads(result.stdout)
            assert (built["glibc"], built["reused"], not index.requests) == ("2.26", reused, reused)
        given = run("--python", "3.11", "--arch", "x86_64", "--glibc", "2.17")
        assert given.returncode == 1 and "--glibc 2.26" in given.stderr
