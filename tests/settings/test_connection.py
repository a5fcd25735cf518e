import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_pyspark_hetero import HeteroPySparkSubmitHook
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.settings import values
from airflow_pyspark_hetero.settings.connection import read_connection
from airflow_pyspark_hetero.settings.job import resolve_job

CLEAN = {"env_x86_64": "a.zip", "env_aarch64": "b.zip", "deploy_mode": "cluster", "hadoop_user_name": "etl"}
SPELLINGS = st.sampled_from(
    [
        str.upper,
        lambda key: key.replace("_", "-"),
        lambda key: f" {key} ",
        lambda key: key.replace("x86_64", "amd64").replace("aarch64", "arm64"),
        lambda key: f"extra__spark_hetero__{key}",
    ]
)


def test_a_connections_python_is_the_default_for_builds(recorder):
    recorder.connect(python_version="3.10")
    hook = HeteroPySparkSubmitHook(requirements=[])
    for version, expected in ((None, "3.10"), ("3.12", "3.12")):
        spec = replace(hook.spec, application="job.py", python_version=version)
        assert resolve_job(spec, hook.read_config()).request.python_version == expected


def read(extra, host="yarn"):
    return read_connection("c", "spark_hetero", host, extra)


@given(
    st.permutations(list(CLEAN)), st.lists(SPELLINGS, min_size=4, max_size=4), st.sampled_from(["", "\ufeff"])
)
def test_spelling_order_and_blank_fields_do_not_matter(keys, spellings, mark):
    typed = {spell(key): f" {CLEAN[key]}\r\n" for key, spell in zip(keys, spellings, strict=True)}
    text = mark + json.dumps({**typed, "queue": "", "keytab": None, "rest-port": "6066"}, indent=1)
    assert read(text, " YARN ") == read(json.dumps(CLEAN))


@pytest.mark.parametrize(
    "extra, message",
    [
        ('{"env_amd64": "a.zip", "env_x86_64": "b.zip"}', "two different archives"),
        ('{"queue": "a", "queue": "b"}', "given twice"),
        ('{"queue": "a",}', "not valid JSON"),
        ('["queue"]', "JSON object"),
        ('{"queue": ["a"]}', "must be text"),
        ('{"glibc": 2.30}', "quotes"),
        ('{"glibc": "new"}', "version such as"),
        ('{"spark-binary": "rm"}', "spark-submit"),
    ],
)
def test_unclear_extras_are_refused(extra, message):
    with pytest.raises(SettingsError, match=f"Connection 'c'.*{message}"):
        read(extra)


@given(st.lists(st.from_regex(r"[a-z/#.]{1,8}", fullmatch=True)), st.sampled_from([",", " , ", ",,"]))
def test_a_list_and_text_with_commas_are_the_same(entries, comma):
    assert values.items(comma.join(entries), "files") == values.items(entries, "files") == tuple(entries)
