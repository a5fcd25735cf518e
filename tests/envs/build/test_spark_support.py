from types import SimpleNamespace

import pytest

from airflow_pyspark_hetero.envs.build import read_request, request
from airflow_pyspark_hetero.envs.build.spark_support import warn_of_newer
from airflow_pyspark_hetero.errors import BuildError, SettingsError
from tests.envs.build.packages import make_wheel
from tests.envs.build.running import install_wheels

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def run_on(monkeypatch):
    return lambda minor: monkeypatch.setattr(
        request, "sys", SimpleNamespace(version_info=SimpleNamespace(minor=minor))
    )


@pytest.mark.parametrize(
    ("spark", "workers", "chosen"),
    [
        (None, 13, "3.13"),
        ("2.4.8", 11, "3.7"),
        ("2.3.2.3.1.0.0-78", 11, "3.7"),
        ("3.1.1-hw-ei-312005", 11, "3.10"),
        ("3.1.3", 10, "3.10"),
        ("3.4.4", 13, "3.11"),
        ("3.5.10", 10, "3.10"),
        ("3.5.10", 12, "3.11"),
        ("4.2.0", 12, "3.12"),
        ("4.3.0", 10, "3.11"),
        ("4.3.0", 15, "3.14"),
        ("5.0.0", 15, "3.15"),
    ],
)
def test_the_default_python_is_the_nearest_that_spark_supports(run_on, spark, workers, chosen):
    run_on(workers)
    assert read_request([], spark_version=spark).python_version == chosen


@pytest.mark.parametrize(
    ("spec", "spark", "chosen"),
    [(">=3.8", "3.1.3", "3.10"), ("=3.12", "3.5.10", "3.12"), (">=3.12", "4.3.0", "3.14")],
)
def test_the_files_python_narrows_the_choice(run_on, tmp_path, spec, spark, chosen):
    run_on(11)
    (tmp_path / "e.yml").write_text(f"dependencies:\n- python{spec}")
    assert read_request(tmp_path / "e.yml", spark_version=spark).python_version == chosen


def test_a_given_python_is_kept_if_it_can_run():
    assert read_request([], "3.12", spark_version="3.5.10").python_version == "3.12"
    with pytest.raises(
        SettingsError, match=r"Spark 2\.4 cannot run on Python 3\.8\. Build with Python 3\.7,"
    ):
        read_request([], "3.8", spark_version="2.4.8")


@pytest.mark.parametrize(
    ("lines", "keys"),
    [
        ([], 1),
        (["top", "pandas==2.2.3", "numpy==1.26.4", "pyarrow==20.0.0"], 1),
        (["top==1 --hash=sha256:ab"], 1),
        (["top"], 3),
        (["pandas==1.5.3"], 3),
        (["pandas==1.*", "numpy==1.26.4", "pyarrow==20.0.0"], 3),
        (["top", "pandas==2.2.3; platform_machine == 'x86_64'", "numpy==1.26.4", "pyarrow==20.0.0"], 3),
    ],
)
def test_the_spark_is_in_the_key_only_through_bounds_that_may_apply(lines, keys):
    sparks = (None, "3.0.3", "3.1.3", "3.4.4", "3.5.10", "4.3.0")
    assert len({read_request(lines, "3.10", spark_version=spark).key for spark in sparks}) == keys


@pytest.fixture
def libraries(tmp_path):
    for name, versions in {"pandas": ["1.5", "2.2", "3.0"], "numpy": ["1.23", "1.26", "2.1"]}.items():
        for version in versions:
            make_wheel(tmp_path, name, version, requires=["numpy"] * (name == "pandas"))
    make_wheel(tmp_path, "top", requires=["pandas"])
    make_wheel(tmp_path, "modern", requires=["pandas>=2"])

    def libraries(spark, *lines):
        found = install_wheels(read_request([*lines, "--no-index", f"-f {tmp_path}"], spark_version=spark))
        return found.versions[0]["pandas"], found.versions[0]["numpy"]

    return libraries


@pytest.mark.parametrize(
    ("spark", "lines", "expected"),
    [
        ("3.1.3", ["top"], ("1.5", "1.23")),
        ("3.1.3", ["pandas>=1"], ("1.5", "1.23")),
        ("3.4.4", ["top"], ("1.5", "1.26")),
        ("4.3.0", ["top"], ("2.2", "2.1")),
        (None, ["pandas"], ("2.2", "2.1")),
        ("3.1.3", ["top", "numpy==1.26"], ("1.5", "1.26")),
        ("3.1.3", ["top", "numpy>=2"], ("2.2", "2.1")),
        ("3.1.3", ["pandas==3.0"], ("3.0", "2.1")),
    ],
)
def test_bounds_hold_unless_a_pin_overrules_them(libraries, spark, lines, expected):
    assert libraries(spark, *lines) == expected


def test_another_package_cannot_overrule_them(libraries):
    with pytest.raises(BuildError, match=r"Spark needs pandas<2.*a version of your own"):
        libraries("3.1.3", "modern", "pandas; python_version >= '3'")
    assert libraries("3.1.3", "modern", "pandas>=2")[0] == "2.2"


def test_what_is_too_new_gets_a_warning(task_log):
    warn_of_newer({"pandas": "2.2.3", "numpy": "1.23.5"}, (3, 1))
    [warning] = task_log
    assert "pandas 2.2.3, but Spark needs pandas<2" in warning
