import json

import pytest

from airflow_pyspark_hetero.cli import main
from tests.archives import environment, pack
from tests.envs.shipping import ARM, X86, X86_TAG, write


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, own_cache):
    monkeypatch.chdir(write(tmp_path, {"pkg/__init__.py": "", f"pkg/_fast{X86_TAG}": X86, "tool": ARM}))
    pack(tmp_path / "lib/geo.jar", {"linux64/libgeo.so": X86})


def test_shipped_files_are_checked_alone_for_both_cpus_or_the_named_ones(capsys):
    assert (
        main(["check", "--py-files", "pkg", "--jars", "lib/*.jar", "--files", "tool#t,pkg/__init__.py"]) == 1
    )
    summary, *lines = capsys.readouterr().out.splitlines()
    assert summary == "Shipped files checked for x86_64 and aarch64: 4"
    assert [line.split(":")[0] for line in lines] == ["note", "note", "fault"]
    assert main(["check", "--py-files", "pkg", "--archives", "lib/geo.jar", "--arch", "amd64"]) == 0
    assert capsys.readouterr().out == "Shipped files checked for x86_64: 2\nNo faults found.\n"


def test_environments_tell_the_cpus_and_the_python(tmp_path, capsys):
    pack(tmp_path / "env.zip", environment("x86_64", python="3.9"))
    assert main(["check", "x86_64=env.zip", "--py-files", "pkg", "--jars", "local:/a.jar", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["ok"] and result["architectures"] == ["x86_64"] and result["envs"]["x86_64"]["checked"]
    assert result["shipped"] == {
        "py_files": [{"location": f"{tmp_path}/pkg", "checked": True}],
        "jars": [{"location": "local:/a.jar", "checked": False}],
    }
    said = " ".join(result["notes"])
    assert "for Python 3.11" in said and "local:/a.jar was not checked" in said


def test_a_connections_environments_go_with_shipped_files(recorder, tmp_path, capsys):
    assert main(["check", "--conn-id", "spark_hetero_default", "--jars", f"{tmp_path}/lib/geo.jar"]) == 0
    said = capsys.readouterr().out
    assert "aarch64: Python" in said and "no twin for aarch64" in said


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--jars", "absent.jar"], "--jars names absent.jar, which does not exist"),
        (["--files", "tool", "--arch", "arm"], "Did you mean 'aarch64'"),
        (["x86_64=env.zip", "--arch", "x86_64"], "apply to"),
    ],
)
def test_misuse_is_explained(arguments, message, capsys):
    assert main(["check", *arguments]) == 1 and message in capsys.readouterr().err
