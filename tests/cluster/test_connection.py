"""The connection's Test button, and a vendor's wrapper script."""

import os
import socket

import pytest

from airflow_pyspark_hetero import HeteroPySparkSubmitHook
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.jobs import checks
from tests.cluster.gateway import gateway_to
from tests.cluster.jobs import NATIVE, NO_EXECUTORS, reported, run, with_extras

pytestmark = pytest.mark.usefixtures("sandbox")


def verdict(monkeypatch, **extras):
    with_extras(monkeypatch, **extras)
    return HeteroPySparkSubmitHook().test_connection()


@pytest.mark.parametrize("queue", ["", "reports", "root.reports"])
def test_a_sound_connection_is_green(monkeypatch, queue):
    is_good, message = verdict(monkeypatch, queue=queue)
    assert is_good and "Spark 4.3.0" in message and "are sound" in message and "2 nodes" in message


@pytest.mark.parametrize(
    "extras, remedy",
    [
        ({f"env_{NATIVE}": "hfds:///envs/a.zip"}, "Correct the scheme"),
        ({"archive_store": "hfds:///store"}, "Correct the scheme"),
        ({f"env_{NATIVE}": "hdfs://localhost:80x/a.zip"}, "hdfs://host:8020/"),
        ({f"env_{NATIVE}": "/envs/a.zip"}, "looked for on the local disk"),
        ({"queue": "report"}, "Choose among root.default, root.reports"),
        ({"spark-binary": "spark3-submit"}, "Only this machine was checked"),
    ],
)
def test_a_mistake_is_red_with_its_remedy(monkeypatch, extras, remedy):
    is_good, message = verdict(monkeypatch, **extras)
    assert not is_good and remedy in message


def test_a_manager_that_answers_503_is_red_and_one_that_wants_a_login_is_not_checked(sandbox, monkeypatch):
    with gateway_to(sandbox) as gateway:
        gateway.fault = lambda method: (503, b"")
        is_good, message = verdict(monkeypatch, yarn_resourcemanager_webapp_address=gateway.url)
        assert not is_good and "503" in message and "Check that it runs" in message
        gateway.fault = lambda method: (401, b"")
        assert "cannot be checked from this machine" in verdict(monkeypatch)[1]


def test_services_that_never_answer_are_red(monkeypatch):
    monkeypatch.setattr(checks, "ANSWER_SECONDS", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        extras = {f"env_{NATIVE}": f"hdfs://{address}/a.zip", "yarn_resourcemanager_webapp_address": address}
        is_good, message = verdict(monkeypatch, **extras)
    assert not is_good and "stayed away" in message and "gave no answer" in message


def test_a_vendors_wrapper_is_asked_once_and_then_loses_nothing(sandbox, tmp_path, monkeypatch, task_log):
    variables = {name: os.environ[name] for name in ("SPARK_HOME", "SPARK_CONF_DIR", "HADOOP_CONF_DIR")}
    lines = [
        "#!/bin/bash",
        f'echo "$1" >>{tmp_path}/calls',
        *(f"export {k}={v}" for k, v in variables.items()),
    ]
    wrapper = tmp_path / "spark3-submit"
    wrapper.write_text(
        "\n".join([*lines, 'exec "$SPARK_HOME/bin/spark-submit" --conf spark.vendor=yes "$@"'])
    )
    wrapper.chmod(0o755)
    for name in variables:
        monkeypatch.delenv(name)
    with pytest.raises(SettingsError, match=r"Spark 4\.3 cannot run on Python 3\.8"):
        run(tmp_path, "", spark_binary=str(wrapper), requirements=[], python_version="3.8")
    code = (
        "report(conf=[sc.getConf().get(f'spark.{key}')[::-1] for key in ('vendor', 'db.pwd', 'ui.enabled')])"
    )
    run(tmp_path, code, spark_binary=str(wrapper), conf={**NO_EXECUTORS, "spark.db.pwd": "hunter22"})
    assert reported(task_log) == {"conf": ["sey", "22retnuh", "eslaf"]}
    assert (tmp_path / "calls").read_text().split() == ["--version", "--master"]
    [command] = [line for line in task_log if line.startswith(str(wrapper))]
    assert "spark.yarn.archive=hdfs://" in command and "spark.db.pwd=" not in command
