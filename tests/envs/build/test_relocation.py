import os
import subprocess
import sys

import pytest

from airflow_pyspark_hetero.envs.build.listing import file_holding
from airflow_pyspark_hetero.envs.build.relocation import PLACEHOLDER_PREFIX, relocate
from tests.envs.build.packages import listing_of


@pytest.mark.parametrize(
    "start", [b"#!/build/bin/python3.11\n", b"#!/bin/sh\n'''exec' '/a b/bin/python3' \"$0\" \"$@\"\n' '''\n"]
)
def test_a_script_runs_from_any_folder(start, tmp_path):
    body = b'# coding: latin-1\n"""\xe9"""\nfrom __future__ import annotations\nimport sys\n'
    listing = {"bin/tool": file_holding("demo", start + body + b"print(ascii(__doc__), sys.argv[1:])")}
    relocate(listing, set(), [])
    (folder := tmp_path / "a b/bin").mkdir(parents=True)
    (folder / "python3").symlink_to(sys.executable)
    (folder / "tool").write_bytes(listing["bin/tool"].read())
    (folder / "tool").chmod(0o555)
    (tmp_path / "link").symlink_to(folder / "tool")
    result = subprocess.run([tmp_path / "link", "x y"], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("'\\xe9' ['x y']\n", "")


def test_activation_follows_the_prefix_and_variables_stay_text(tmp_path):
    here, awkward = PLACEHOLDER_PREFIX, "it's $(echo x) `echo y` \"#\\\nz"
    script = f"# don't\nexport A={here}/a B=\"it's {here}/b\" C='{here}/c'\n"
    listing = listing_of(
        {"etc/conda/activate.d/demo.sh": script, "etc/conda/env_vars.d/demo.json": f'{{"D": "{here}/d"}}'}
    )
    relocate(listing, set(), [("E", awkward)])
    scripts = b"".join(entry.read() for path, entry in sorted(listing.items()) if path.endswith(".sh"))
    output = subprocess.check_output(
        ["sh", "-c", scripts + b'printf "%s|" "$A" "$B" "$C" "$D" "$E"'],
        env={"CONDA_PREFIX": "/a b", "PATH": os.defpath},
        text=True,
    )
    assert output == f"/a b/a|it's /a b/b|/a b/c|/a b/d|{awkward}|"


def test_a_path_file_follows_the_prefix(tmp_path):
    name = "lib/site-packages/demo.pth"
    listing = listing_of({name: f"{PLACEHOLDER_PREFIX}/more\n"})
    relocate(listing, {name}, [])
    (tmp_path / "more").mkdir()
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_bytes(listing[name].read())
    script = "import site, sys; site.addsitedir('lib/site-packages'); print(sys.path[-1])"
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
        == f"{tmp_path}/more\n"
    )
