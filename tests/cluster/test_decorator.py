import datetime
import inspect
import re
import sys

import pytest
from airflow.providers.common.compat.sdk import DAG, task

from airflow_pyspark_hetero.errors import JobError
from tests.cluster.jobs import DATA_SCIENCE, NO_EXECUTORS, container_logs

pytestmark = pytest.mark.usefixtures("sandbox", "foreign_node_labelled")
DEFAULT = "from the DAG file"


def execute(function, arguments, *values, **named):
    with DAG("functions", schedule=None):
        operator = task.hetero_pyspark(conf=NO_EXECUTORS, **arguments)(function)(*values, **named).operator
    return operator.execute({"ds": "2027-01-04"})


def test_arguments_and_results_cross_python_versions_off_the_command_line(capfd, task_log):
    def echo(spark, when: datetime.date, *rest, sc, note=DEFAULT, ds=None, **more):
        import sys

        text = """kept
  as written"""
        row = spark.sql("select 1 as one").first()
        return sys.version_info[1], when, rest, note, ds, more["secret"], text, row, sc is spark.sparkContext

    other = 12 if sys.version_info.minor != 12 else 13
    arguments = {"deploy_mode": "client", "requirements": [], "python_version": f"3.{other}"}
    day = datetime.date(2027, 1, 4)
    result = execute(echo, arguments, day, {1}, secret="for the job only")
    expected = (
        other,
        day,
        ({1},),
        DEFAULT,
        "2027-01-04",
        "for the job only",
        "kept\n  as written",
        {"one": 1},
    )
    assert result == (*expected, True)
    assert "for the job only" not in "".join([*capfd.readouterr(), *task_log])


def test_a_traceback_shows_this_files_lines():
    def divide(by):
        # a comment counts as a line
        return 1 / by

    with pytest.raises(JobError) as failure:
        execute(divide, {"deploy_mode": "cluster"}, 0)
    line = inspect.getsourcelines(divide)[1] + 2
    assert str(failure.value).splitlines()[1:3] == [
        f'  File "{__file__}", line {line}, in divide',
        "    return 1 / by",
    ]


@pytest.mark.slow
def test_a_function_may_build_its_own_session_and_return_pandas_values():
    def own():
        import pandas as pd
        from pyspark.sql import SparkSession

        spark = SparkSession.builder.config("spark.sql.globalTempDatabase", "mine").getOrCreate()
        spark.range(1).createGlobalTempView("it")
        days = pd.Series(["2027-01-04", None], dtype="datetime64[ns]")
        return spark.table("mine.it").columns, days.values, days[1], days.size

    result = execute(own, {"deploy_mode": "cluster", "requirements": DATA_SCIENCE})
    assert result == (["id"], [datetime.datetime(2027, 1, 4), None], None, 2)


def test_returning_a_dataframe_is_explained_with_no_argument_in_any_log(sandbox, task_log):
    def frame(spark, customer):
        return spark.range(1)

    with pytest.raises(JobError, match=r"^frame\(\) returned a DataFrame.*return its path") as failure:
        execute(frame, {"deploy_mode": "cluster"}, customer="confidential")
    application_id = re.search(r"application_\d+_\d+", str(failure.value))[0]
    assert "confidential" not in "".join(
        [str(failure.value), *task_log, container_logs(sandbox, application_id)]
    )


@pytest.mark.slow
def test_rows_and_numpy_values_are_kept_or_refused():
    def awkward(spark):
        import sys

        import numpy as np
        import pandas as pd

        def sent(value):
            try:
                return sys.modules["__main__"].decode(sys.modules["__main__"].encode(value))
            except TypeError as error:
                return str(error)

        twice = spark.sql("select 1 as id, 2 as id").first()
        records = np.array([("2027-01-04", 1)], dtype=[("day", "datetime64[ns]"), ("n", "i4")])
        fine = "2027-01-04T00:00:00.000000001"
        values = [twice, {twice: 3}, records, records[0], np.datetime64(fine), pd.Timestamp(fine)]
        return list(map(sent, values))

    record, too_fine = (datetime.datetime(2027, 1, 4), 1), "time with nanoseconds (round it to microseconds)"
    assert execute(awkward, {"deploy_mode": "client", "requirements": DATA_SCIENCE}) == [
        *("Row with two columns named 'id' (rename one)", {(1, 2): 3}, [record], record, too_fine, too_fine)
    ]
