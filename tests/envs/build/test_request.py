import shutil
import subprocess
import sys

import pytest

from airflow_pyspark_hetero.envs.build import read_request
from airflow_pyspark_hetero.errors import SettingsError
from tests.envs.build.packages import make_project, make_wheel


def test_defaults():
    request = read_request([])
    assert request.python_version == f"3.{sys.version_info.minor}"
    assert (request.glibc, request.architectures) == ("2.17", ("x86_64", "aarch64"))


def test_every_input_is_in_the_key():
    requests = [
        read_request(["a"], "3.11"),
        read_request(["a==1"], "3.11"),
        read_request(["a[b]"], "3.11"),
        read_request(["a --hash=sha256:00"], "3.11"),
        read_request(["a", "--pre"], "3.11"),
        read_request(["a", "-i https://one.example/simple"], "3.11"),
        read_request(["a @ https://one.example/a.zip?id=1"], "3.11"),
        read_request(["a @ https://one.example/a.zip?id=2"], "3.11"),
        read_request(["a"], "3.12"),
        read_request(["a"], "3.11", "2.28"),
        read_request(["a"], "3.11", raise_glibc=True),
        read_request(["delta-spark"], "3.11", spark_version="3.5.1"),
        read_request(["delta-spark"], "3.11", spark_version="4.0.1"),
        read_request(["a"], "3.11", architectures=["arm64"]),
    ]
    assert len({request.key for request in requests}) == len(requests)


def test_spelling_and_order_are_not_in_the_key():
    plain = read_request(["a-b==1", "c"])
    assert read_request([" C ", "A_B == 1", "c"], None, "2.17", ["arm64", "AMD64"]).key == plain.key


@pytest.fixture
def job(tmp_path):
    folder = tmp_path / "job"
    make_project(folder / "project", "mine")
    (folder / "wheels").mkdir()
    make_wheel(folder / "wheels", "found")
    make_wheel(folder, "local")
    (folder / "limits.txt").write_text("found<2")
    (folder / "requirements.txt").write_text(
        "-e ./project\nlocal-1.0-py3-none-any.whl\n-f wheels\n-c limits.txt"
    )
    return folder


def test_key_ignores_the_place_and_what_tools_leave_behind(job, tmp_path):
    copy = shutil.copytree(job, tmp_path / "another worker")
    for litter in (
        ".git/HEAD",
        "__pycache__/a.pyc",
        "mine.egg-info/PKG-INFO",
        "build/lib/a.py",
        "env/pyvenv.cfg",
    ):
        (copy / "project" / litter).parent.mkdir(parents=True)
        (copy / "project" / litter).touch()
    (copy / "project/loop").symlink_to(".")
    assert read_request(copy / "requirements.txt").key == read_request(job / "requirements.txt").key


@pytest.mark.parametrize(
    "changed",
    ["project/mine.py", "local-1.0-py3-none-any.whl", "wheels/found-1.0-py3-none-any.whl", "limits.txt"],
)
def test_changed_local_content_changes_the_key(job, changed):
    before = read_request(job / "requirements.txt").key
    with (job / changed).open("ab") as file:
        file.write(b"0")
    assert read_request(job / "requirements.txt").key != before


@pytest.mark.parametrize(
    "line",
    [
        "-i https://me:{}@index.example/simple",
        "-i https://index.example/${{INDEX_TOKEN}}/simple",
        "a @ https://files.example/a.zip?X-Amz-Signature={}",
        "a @ git+https://{}@git.example/a.git@v1",
    ],
)
def test_credentials_are_not_in_the_repr(line, tmp_path, monkeypatch):
    monkeypatch.setenv("INDEX_TOKEN", "hunter2")
    (tmp_path / "r.txt").write_text("a\n" + line.format("hunter2"))
    assert "hunter2" not in repr(read_request(tmp_path / "r.txt"))


@pytest.mark.parametrize("line", ["a==${A_KEY}", "a @ https://files.example/a-${AUTHLIB_VERSION}.zip"])
def test_other_variables_are_in_the_key(line, tmp_path, monkeypatch):
    (tmp_path / "r.txt").write_text(line)
    keys = set()
    for version in ("1.0", "2.0"):
        monkeypatch.setenv("A_KEY", version)
        monkeypatch.setenv("AUTHLIB_VERSION", version)
        keys.add(read_request(tmp_path / "r.txt").key)
    assert len(keys) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"python_version": 3.10}, "as text"),
        ({"python_version": "3.6"}, "3.7 or later"),
        ({"spark_version": "latest"}, "not a Spark version"),
        ({"glibc": "2.12"}, "2.17 or later"),
        ({"glibc": 2.30}, "as text"),
        ({"architectures": []}, "no architecture"),
        ({"architectures": ["loongarch64"]}, "loongarch64.*`envs`"),
        ({"requirements": [3]}, "list of strings"),
        ({"requirements": "pandas"}, "not a file.*as a list"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(SettingsError, match=message):
        read_request(**{"requirements": [], **arguments})


def test_reading_needs_no_build_tools_and_building_names_the_extra(tmp_path):
    script = (
        "import sys; sys.modules.update(rattler=None, uv=None, tomli_w=None, zlib_ng=None)\n"
        "import airflow_pyspark_hetero.jobs.submission, airflow_pyspark_hetero.sandbox\n"
        "from airflow_pyspark_hetero.envs.build import build, read_request\n"
        "request = read_request(['pandas']); print(request.key); build(request, 'unused')"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.strip() == read_request(["pandas"]).key
    assert "pip install 'airflow-pyspark-hetero[build]'" in result.stderr.splitlines()[-1]
