"""Whole builds, on conda-forge's real Python."""

import gzip
import json
import subprocess

import pytest

from airflow_pyspark_hetero.architectures import DEFAULT_ARCHITECTURES, host_architecture
from airflow_pyspark_hetero.cache import CACHE_VARIABLE
from airflow_pyspark_hetero.envs.build import build, elf, read_request
from tests.envs.build.packages import SITE, make_project, make_wheel, serve_index
from tests.envs.build.running import run_python, unpack

pytestmark = pytest.mark.packages

ENVIRONMENT = """
variables: {{GREETING: "it's here"}}
dependencies:
  - python=3.11
  - pip:
      - --extra-index-url {index}/simple
      - private
      - sympy
      - markupsafe
      - pyqrcode==1.2.1
      - ./project
"""
WORKS = """
import bz2, ctypes, curses, lzma, os, platform, readline, sqlite3, ssl, sysconfig, uuid, zoneinfo
import importlib.metadata, markupsafe._speedups, mine, pkg_resources, pyqrcode, sympy.tests.helper
assert ssl.create_default_context().get_ca_certs()
assert os.path.exists(sysconfig.get_config_var("INCLUDEPY") + "/Python.h")
assert os.path.exists(zoneinfo.TZPATH[0] + "/Asia/Tokyo")
assert all(file.locate().exists() for each in importlib.metadata.distributions() for file in each.files)
print(platform.machine(), platform.python_version(), pyqrcode.create("a").version, mine.VALUE)
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    make_project(folder / "project", "mine")
    module = {"private.py": "import sys\ndef main(): print(sys.prefix)"}
    make_wheel(folder, "sympy", files={"sympy/tests/helper.py": ""})
    make_wheel(folder, "private", files=module, scripts="where = private:main")
    with serve_index(folder, "me:hunter2") as index, pytest.MonkeyPatch.context() as patch:
        patch.setenv(CACHE_VARIABLE, str(folder / "cache"))
        (folder / "environment.yml").write_text(ENVIRONMENT.format(index=index.url))
        yield folder


@pytest.fixture(scope="module")
def report(job):
    return build(read_request(job / "environment.yml"), job / "out.tar.gz")


@pytest.fixture(scope="module")
def top(job, report):
    return unpack(report.output, job / "some node")


@pytest.mark.parametrize("architecture", DEFAULT_ARCHITECTURES)
def test_each_environment_works_and_holds_only_its_own_code(top, report, architecture):
    assert run_python(top / architecture, architecture, "-c", WORKS) == f"{architecture} {report.python} 1 1"
    files = [path for path in (top / architecture).rglob("*") if elf.is_elf(path)]
    assert {elf.cpu_of(path.read_bytes()) for path in files} == {architecture}


def test_manifest(top, report):
    manifest = json.loads((top / "pyspark-hetero.json").read_text())
    environments = {arch: {"packages": report.packages[arch]} for arch in DEFAULT_ARCHITECTURES}
    assert manifest.pop("named") == ["markupsafe", "private", "pyqrcode", "python", "sympy"]
    assert manifest == {"format": 1, "python": report.python, "glibc": "2.17", "environments": environments}
    x86, arm = report.packages.values()
    assert all(x86[name] == arm[name] for name in ("python", "markupsafe", "pyqrcode", "mine"))


def test_libstdcxx_is_left_out_where_nothing_needs_it(top):
    assert not list(top.glob("*/lib/libstdc++*"))


def test_copies_are_stored_once(top):
    x86, arm = (top / arch / SITE / "pyqrcode/__init__.py" for arch in DEFAULT_ARCHITECTURES)
    assert x86.samefile(arm)


def test_scripts_and_variables(top):
    prefix = top / host_architecture()
    script = (
        'for each in "$0"/etc/conda/activate.d/*.sh; do . "$each"; done; "$0"/bin/where; echo "$GREETING"'
    )
    output = subprocess.check_output(["env", f"CONDA_PREFIX={prefix}", "sh", "-c", script, prefix], text=True)
    assert output == f"{prefix}\nit's here\n"


def test_nothing_is_compiled_at_run_time(top):
    script = (
        "import sys; compiled = []\n"
        "sys.addaudithook(lambda event, what: event == 'compile' and compiled.append(what[1]))\n"
        "import asyncio, markupsafe, mine, zoneinfo; "
        "print([each for each in compiled if each.endswith('.py')])"
    )
    assert run_python(top / host_architecture(), host_architecture(), "-c", script) == "[]"


def test_no_credential_or_path_of_this_machine_is_inside(job, report):
    content = gzip.decompress(report.output.read_bytes())
    assert not [trace for trace in (b"hunter2", bytes(job), b"pyspark-hetero/build") if trace in content]


def test_an_empty_cache_elsewhere_gives_the_same_bytes(job, report, tmp_path):
    again = build(read_request(job / "environment.yml"), tmp_path / "again.tar.gz")
    assert again.output.read_bytes() == report.output.read_bytes()


def test_python_3_7_with_a_wheel_and_a_source_release(tmp_path):
    """On x86_64 alone, which every mirror of conda-forge has."""
    request = read_request(["markupsafe", "pyqrcode==1.2.1"], architectures=["x86_64"], spark_version="2.4.8")
    prefix = unpack(build(request, tmp_path / "a.tar.gz").output, tmp_path / "top") / "x86_64"
    script = (
        "import ctypes, lzma, markupsafe._speedups, os, pyqrcode, sqlite3, ssl, sys\n"
        "assert ssl.create_default_context().get_ca_certs() and os.path.exists(pyqrcode.__cached__)\n"
        "print(sys.version_info[:2])"
    )
    assert run_python(prefix, "x86_64", "-c", script) == "(3, 7)"


@pytest.mark.slow
def test_pkg_resources_is_there_as_in_a_venv(tmp_path):
    of_its_day = ["openapi-spec-validator==0.2.9", "flask<2", "markupsafe<2.1", "jsonschema<4"]
    request = read_request(
        ["connexion==2.7.0", "nodeenv==1.3.2", *of_its_day], "3.9", architectures=[host_architecture()]
    )
    prefix = unpack(build(request, tmp_path / "a.tar.gz").output, tmp_path / "top") / host_architecture()
    assert run_python(prefix, host_architecture(), "-c", "import connexion, nodeenv; print('ok')") == "ok"


def test_only_a_foreign_cpu(job, tmp_path):
    [foreign] = set(DEFAULT_ARCHITECTURES) - {host_architecture()}
    request = read_request([str(job / "project")], "3.11", architectures=[foreign])
    top = unpack(build(request, tmp_path / "a.tar.gz").output, tmp_path / "top")
    assert {path.name for path in top.iterdir()} == {foreign, "pyspark-hetero.json"}
    assert (top / foreign / SITE / "__pycache__/mine.cpython-311.pyc").exists()
    assert run_python(top / foreign, foreign, "-c", "import mine; print(mine.VALUE)") == "1"
