import json
import os
import subprocess
import sys

import pytest

from airflow_pyspark_hetero.cli import main
from airflow_pyspark_hetero.hadoop.files import LocalFiles
from airflow_pyspark_hetero.store.entries import Store


def test_check_passes_good_archives_and_fails_swapped_ones(recorder, capsys):
    x86, arm = recorder.envs.values()
    assert main(["check", f"amd64={x86}", f"arm64={arm}"]) == 0
    assert "No faults" in capsys.readouterr().out
    assert main(["check", f"x86_64={arm}", f"aarch64={x86}", "--json"]) == 1
    assert len(json.loads(capsys.readouterr().out)["faults"]) == 2
    assert main(["check", f"x86_64={x86}", "--glibc", "2.12"]) == 1
    assert main(["check", "x86_64=absent.zip"]) == 1
    assert "absent.zip does not exist" in capsys.readouterr().out


def test_check_reads_a_connection_and_prints_only_json(recorder):
    code = "from airflow_pyspark_hetero.cli import main; raise SystemExit(main())"
    command = [sys.executable, "-c", code, "check", "--conn-id", "spark_hetero_default", "--json"]
    assert json.loads(subprocess.check_output(command))["envs"]["aarch64"]["checked"]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["check"], "either"),
        (["check", "a.zip"], "x86_64=a.zip"),
        (["store", "prune", "--days", "0"], "at least"),
    ],
)
def test_misuse_is_explained(arguments, message, capsys):
    assert main(arguments) == 1 and message in capsys.readouterr().err


def test_prune_previews_unless_told_to_delete(recorder, tmp_path, capsys):
    store = Store(LocalFiles(), str(tmp_path / "store"))
    name = "a" * 32 + ".zip"
    store.publish(name, lambda: [b"x"], "it")
    for path in (tmp_path / "store").rglob(f"{name}*"):
        os.utime(path, (1, 1))
    for action, remains in ((["list"], True), (["prune"], True), (["prune", "--delete"], False)):
        assert main(["store", *action, "--store", str(tmp_path / "store")]) == 0
        assert name in capsys.readouterr().out and os.path.exists(store.path(name)) == remains
