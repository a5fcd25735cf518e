import os
import subprocess
import sys

import pytest

from airflow_pyspark_hetero.cache import cache_folder
from tests.archives import environment, pack


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "home/.cache/pyspark-hetero/part"),
        ({"XDG_CACHE_HOME": "xdg"}, "xdg/pyspark-hetero/part"),
        ({"XDG_CACHE_HOME": "xdg", "PYSPARK_HETERO_CACHE": "own"}, "own/part"),
    ],
)
def test_where_it_is(tmp_path, monkeypatch, variables, expected):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.delenv("PYSPARK_HETERO_CACHE", raising=False)
    for name, folder in {"HOME": "home", **variables}.items():
        monkeypatch.setenv(name, str(tmp_path / folder))
    assert cache_folder("part") == tmp_path / expected


UNPACK = """
from airflow_pyspark_hetero.envs.unpack import unpacked
with unpacked("key", lambda: open("env.tar", "rb"), "env.tar"):
    pass
"""
FILL = """
from airflow_pyspark_hetero.cache import temporary_folder
with temporary_folder() as folder:
    (folder / "file").write_bytes(bytes(1_000_000))
"""


@pytest.mark.parametrize(
    ("options", "code", "variable"),
    [
        ("size=64k", UNPACK, "PYSPARK_HETERO_CACHE"),
        ("ro", UNPACK, "PYSPARK_HETERO_CACHE"),
        ("size=64k", FILL, "TMPDIR"),
    ],
    ids=["full cache", "read-only cache", "full temporary folder"],
)
def test_a_disk_that_cannot_be_written_is_named(tmp_path, options, code, variable):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a small disk needs a user namespace")
    pack(tmp_path / "env.tar", environment("x86_64", files={"big": bytes(1_000_000)}))
    (disk := tmp_path / "disk/environments").mkdir(parents=True)
    script = f'mount -t tmpfs -o {options},mode=700 none disk/environments && exec "$@"'
    result = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, "sh", sys.executable, "-c", code],
        cwd=tmp_path,
        env={**os.environ, "PYSPARK_HETERO_CACHE": str(disk.parent), "TMPDIR": str(disk)},
        capture_output=True,
        text=True,
    )
    message = result.stderr.splitlines()[-1]
    assert "SettingsError" in message and str(disk) in message and variable in message
