import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from airflow_pyspark_hetero.cli import main
from airflow_pyspark_hetero.hadoop.files import LocalFiles
from airflow_pyspark_hetero.store.entries import Store
from airflow_pyspark_hetero.store.marks import mark_kept
from airflow_pyspark_hetero.store.prune import list_entries
from tests.archives import environment, pack
from tests.store.stores import age, store_at


def test_check_passes_good_archives_and_fails_swapped_ones(recorder, capsys):
    x86, arm = recorder.envs.values()
    assert main(["check", f"amd64={x86}", f"arm64={arm}"]) == 0
    assert "No faults" in capsys.readouterr().out
    assert main(["check", f"x86_64={arm}", f"aarch64={x86}", "--json"]) == 1
    assert len(json.loads(capsys.readouterr().out)["faults"]) == 2
    assert main(["check", f"x86_64={x86}", "--glibc", "2.12"]) == 1
    assert main(["check", "x86_64=absent.zip"]) == 1
    assert "absent.zip does not exist" in capsys.readouterr().out


@pytest.mark.waits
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


def test_kept_entries_go_only_on_purpose_and_the_connections_never(recorder, tmp_path, monkeypatch, capsys):
    store = store_at(tmp_path / "store")
    named, kept, other = (letter * 32 + ".zip" for letter in "abc")
    for name in (named, kept, other):
        store.publish(name, lambda: [b"x"], "it")
    mark_kept(store.files, store.path(kept))
    mark_kept(store.files, store.path(other))
    age(store, 31)
    extra = {"archive_store": str(tmp_path / "store"), "env_x86_64": store.location(named)}
    connection = {"conn_type": "spark_hetero", "host": "yarn", "extra": extra}
    monkeypatch.setenv("AIRFLOW_CONN_SPARK_HETERO_DEFAULT", json.dumps(connection))

    def left_after(*action, status=0):
        assert main(["store", *action]) == status
        return {entry.name for entry in list_entries(store)}

    assert left_after("prune", "--delete") == {named, kept, other}
    assert left_after("remove", kept, named, status=1) == left_after("remove", kept, "x", status=1)
    assert "the connection names" in capsys.readouterr().err
    assert left_after("remove", kept) == {named, other}
    assert left_after("prune", "--delete", "--include-kept") == {named}


def two_environments(folder):
    entries = environment("x86_64", root="x86_64", packages={"numpy": "2.1.0", "six": "1.16", "mkl": "2025"})
    entries |= environment("aarch64", root="aarch64", packages={"numpy": "2.1.0", "six": "1.17"})
    return pack(folder / "both.tar.gz", entries)


INSTALLED = "  mkl 2025 on x86_64\n  numpy 2.1.0\n  six 1.16 on x86_64 and 1.17 on aarch64\n"


def test_check_shows_what_is_installed(recorder, tmp_path, capsys):
    archive = two_environments(tmp_path)
    command = ["check", f"x86_64={archive}", f"aarch64={archive}"]
    main(command)
    assert INSTALLED in capsys.readouterr().out
    main([*command, "--json"])
    envs = json.loads(capsys.readouterr().out)["envs"]
    assert envs["aarch64"]["packages"] == {"numpy": "2.1.0", "six": "1.17"}


def test_listing_packages_passes_over_other_entries_and_is_not_a_use(recorder, tmp_path, capsys):
    store = store_at(tmp_path / "store")
    name = store.publish_file(Path(two_environments(tmp_path)), ".tar.gz")
    store.publish_file(Path(pack(tmp_path / "jars.zip", {"a.jar": ""})), ".zip")
    store.publish("a" * 32 + ".zip", lambda: [b"damaged"], "it")
    age(store, 31)
    before, command = list_entries(store), ["store", "list", "--packages", "--store", str(tmp_path / "store")]
    assert main(command) == 0
    printed = capsys.readouterr()
    assert f"{name}, for aarch64 and x86_64:\n  mkl 2025 on x86_64\n  numpy 2.1.0\n" in printed.out
    assert "a" * 32 in printed.err
    assert main([*command, "--json"]) == 0
    entries = json.loads(capsys.readouterr().out)["entries"]
    assert [each["packages"]["x86_64"]["six"] for each in entries if "packages" in each] == ["1.16"]
    assert list_entries(store) == before
