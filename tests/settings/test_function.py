import datetime
import decimal
import functools
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_pyspark_hetero.containers import function_driver
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.settings.function import FunctionCall

LIMIT = 3
SIMPLE = st.none() | st.integers() | st.text(max_size=5) | st.dates() | st.just("__hetero_type__")
SIMPLE |= st.datetimes(timezones=st.just(datetime.timezone.utc)) | st.just(decimal.Decimal("1.10"))
SIMPLE |= st.timedeltas()
VALUES = st.recursive(
    SIMPLE,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.sets(SIMPLE) | st.dictionaries(SIMPLE, inner),
    max_leaves=8,
)


def job_script(function, arguments):
    return FunctionCall(function, arguments).job_script()


def test_a_built_in_name_that_the_dag_file_replaced_is_from_outside(monkeypatch):
    max = min

    def job(rows):
        return sum(rows), max(rows), len(rows), __name__

    monkeypatch.setitem(globals(), "sum", os.getcwd)
    with pytest.raises(SettingsError, match=r"uses max, sum from outside"):
        job_script(job, {})


@given(VALUES)
def test_values_come_back_as_they_went(value):
    assert function_driver.decode(function_driver.encode(value)) == value


def test_names_from_outside_are_listed():
    enclosed = 1

    def job(day: datetime.date, limit=LIMIT):
        import json

        return [json.dumps(os.sep + each) for each in range(enclosed)], job, limit

    with pytest.raises(SettingsError, match=r"job\(\) uses enclosed, os from outside"):
        job_script(job, {})


def test_only_the_function_is_shipped():
    def job():
        return 1

    assert "def job" in job_script(job, {}) and "LIMIT = 3" not in job_script(job, {})


def test_an_argument_that_cannot_travel_is_named():
    def job(a, b):
        return a, b

    with pytest.raises(SettingsError, match=r"'b' of job\(\) holds a object"):
        job_script(job, {"a": 1, "b": [object()]})


def test_what_is_not_a_plain_function_is_refused():
    @functools.cache
    def wrapped():
        return 1

    async def waiting():
        return 1

    for function in (wrapped, waiting, lambda: 1):
        with pytest.raises(SettingsError, match="plain `def`"):
            job_script(function, {})


def test_a_result_that_is_too_large_is_refused():
    with pytest.raises(SystemExit, match=r"limit is 4,194,304"):
        function_driver._encoded_result("job", "x" * function_driver.MAX_RESULT_BYTES)
