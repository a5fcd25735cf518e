"""Each Spark, in local mode, on the Python and the libraries that the builder chooses for it."""

import json
import os
import subprocess

import pytest

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.envs.build import build, read_request
from airflow_pyspark_hetero.sandbox import downloads
from tests.envs.build.running import unpack

pytestmark = pytest.mark.slow

JOB = """
import datetime, json, sys
import pandas
from pyspark.sql import SparkSession
from pyspark.sql.functions import pandas_udf

settings = {"ui.enabled": "false", "driver.host": "127.0.0.1", "ui.showConsoleProgress": "false"}
builder = SparkSession.builder.master("local[1]")
for name, value in settings.items():
    builder = builder.config("spark." + name, value)
spark = builder.getOrCreate()
TIME = datetime.datetime(2024, 1, 2, 3, 4, 5)
row = spark.sql("select 1L n, 'a' s, timestamp '2024-01-02 03:04:05' t, true b")

def from_pandas():
    frame = pandas.DataFrame({"n": [1, 2], "s": ["a", None], "t": [TIME, TIME]})
    assert list(map(tuple, spark.createDataFrame(frame).collect())) == [(1, "a", TIME), (2, None, TIME)]

def to_pandas():
    assert list(row.toPandas().iloc[0]) == [1, "a", TIME, True]

def udf():
    doubled = [pandas_udf(lambda x: x + x, kind)(name) for name, kind in [("n", "long"), ("s", "string")]]
    assert tuple(row.select(*doubled, pandas_udf(lambda x: x, "timestamp")("t")).first()) == (2, "aa", TIME)

failures = {}
for arrow in ("false", "true"):
    for prefix in ("spark.sql.execution.arrow.", "spark.sql.execution.arrow.pyspark."):
        spark.conf.set(prefix + "enabled", arrow)
        spark.conf.set(prefix + "fallback.enabled", "false")
    for check in (from_pandas, to_pandas, udf):
        try:
            check()
        except Exception as error:
            failures[check.__name__] = repr(error)[:500]
print(json.dumps(failures))
"""
LAUNCH = """
for each in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do if [ -f "$each" ]; then . "$each"; fi; done
exec "$PYSPARK_PYTHON" job.py
"""


@pytest.fixture(autouse=True)
def empty_build_cache():
    """Overrides the folder's fixture, so that each Spark is downloaded once."""


def failures_on(spark, lines, folder):
    # A recent glibc, so that the bounds are all that holds a library back.
    request = read_request(lines, glibc="2.28", architectures=[host_architecture()], spark_version=spark)
    prefix = unpack(build(request, folder / "a.tar.gz").output, folder / "top") / host_architecture()
    home = downloads.spark_home(spark)
    environment = os.environ | {
        "CONDA_PREFIX": str(prefix),
        "PYSPARK_PYTHON": str(prefix / "bin/python3"),
        "PYTHONPATH": os.pathsep.join(map(str, [home.parent, *home.glob("python/lib/py4j*")])),
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    for name in ("SPARK_CONF_DIR", "HADOOP_CONF_DIR"):
        environment.pop(name, None)
    if spark < "4":
        environment["JAVA_HOME"] = str(downloads.java_8_home())
    (folder / "job.py").write_text(JOB)
    result = subprocess.run(["sh", "-c", LAUNCH], env=environment, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.parametrize("spark", ["2.4.8", "3.1.3", "3.4.4", "3.5.10", "4.3.0"])
def test_unpinned_libraries_work(spark, tmp_path, task_log):
    assert failures_on(spark, ["pandas", "pyarrow"], tmp_path) == {}
    assert not [line for line in task_log if "Spark needs" in line]


@pytest.mark.parametrize(
    ("spark", "pin", "failing"),
    [
        ("3.1.3", "numpy==1.24.*", "to_pandas"),
        ("3.1.3", "pandas==2.*", "from_pandas"),
        ("3.4.4", "pandas==2.*", "to_pandas"),
        ("4.3.0", "pandas==3.*", "from_pandas"),
    ],
)
def test_a_pin_past_a_bound_wins_with_a_warning_that_is_true(spark, pin, failing, tmp_path, task_log):
    assert failing in failures_on(spark, ["pandas", "pyarrow", pin], tmp_path)
    assert [line for line in task_log if f"Spark needs {pin.partition('=')[0]}<" in line]
