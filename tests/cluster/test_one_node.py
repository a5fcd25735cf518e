import json
import re
import sys
import time

import pytest
import requests
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator

from airflow_pyspark_hetero import cli
from airflow_pyspark_hetero.errors import JobError
from airflow_pyspark_hetero.jobs import search, submission
from tests.cluster.jobs import (
    FOREIGN,
    NATIVE,
    NO_EXECUTORS,
    container_logs,
    in_background,
    operator_for,
    reported,
    run,
    wait_until,
    with_extras,
    yarn_report,
)

pytestmark = pytest.mark.usefixtures("sandbox", "foreign_node_labelled")

ACTIVATED = """
import ssl
def activated(_=None):
    return dict(
        cpu=platform.machine(),
        path=os.environ["PATH"].split(":")[0] == sys.prefix + "/bin",
        script=os.environ["DEMO_HOME"] == sys.prefix + "/share",
        certificates=ssl.get_default_verify_paths().cafile.startswith(sys.prefix)
        and ssl.create_default_context().cert_store_stats()["x509_ca"] > 50,
    )
report(driver=activated())
"""


def all_true(cpu):
    return {"cpu": cpu, "path": True, "script": True, "certificates": True}


def test_control_the_stock_operator_fails_on_the_other_cpu(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_STOCK", '{"conn_type": "spark", "host": "yarn"}')
    # Java hands a program that the kernel refuses to /bin/sh, and Debian's calls that a syntax error.
    (tmp_path / "python.sh").write_text(f'#!/bin/bash\nexec env/{FOREIGN}/bin/python3 "$@"\n')
    shipped = {"archives": f"{sandbox.envs[FOREIGN]}#env", "files": str(tmp_path / "python.sh")}
    conf = {"spark.pyspark.python": "./python.sh"}
    stock = operator_for(tmp_path, "", SparkSubmitOperator, conn_id="stock", conf=conf, **shipped)
    stock.durable = False
    with pytest.raises(Exception, match="Cannot execute"):
        stock.execute({})
    container = yarn_report(sandbox, stock._hook._yarn_application_id)["amContainerLogs"].split("/")[-2]
    url = f"{sandbox.nodes[NATIVE].web_url}/ws/v1/node/containerlogs/{container}/stdout"
    assert "Exec format error" in requests.get(url, timeout=30).text


def test_local_archives_are_stored_once_and_nodes_keep_them(
    sandbox, hand_made, tmp_path, monkeypatch, task_log
):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    run(tmp_path, ACTIVATED, envs=hand_made, conf=NO_EXECUTORS)
    assert reported(task_log)["driver"] == all_true(NATIVE)

    task_log.clear()
    node_log = sandbox.nodes[NATIVE].log_file
    start = node_log.stat().st_size
    cached = sorted(sandbox.nodes[NATIVE].local_dir.glob("usercache/*/filecache/*/*"))
    code = ACTIVATED + "report(task=sc.parallelize([0], 1).map(activated).collect()[0])"
    application_id = run(tmp_path, code, envs=hand_made, deploy_mode="client", num_executors=1)
    assert reported(task_log) == {"driver": all_true(NATIVE), "task": all_true(NATIVE)}
    assert not [line for line in task_log if line.startswith(("Storing", "Checking"))]
    uploads = [line.rpartition("/")[2] for line in task_log if "Uploading resource" in line]
    assert sorted(uploads) == ["__spark_conf__.zip", "pyspark-hetero-python", "select_python.sh"]
    assert application_id in node_log.read_bytes()[start:].decode()
    fetched = set(sandbox.nodes[NATIVE].local_dir.glob("usercache/*/filecache/*/*")) - set(cached)
    assert any(re.fullmatch(r"\w{32}\.tgz", path.name) for path in cached)
    assert not [path for path in fetched if re.match(r"\w{32}\.", path.name)]


def test_the_driver_runs_on_the_other_cpu_under_its_label(hand_made, tmp_path, task_log):
    run(tmp_path, ACTIVATED, envs={FOREIGN: hand_made[FOREIGN]}, node_label=FOREIGN, conf=NO_EXECUTORS)
    assert reported(task_log)["driver"] == all_true(FOREIGN)


def test_a_cpu_with_no_environment_is_explained_to_another_user(sandbox, tmp_path, monkeypatch, task_log):
    with_extras(monkeypatch, hadoop_user_name="analyst")
    monkeypatch.setattr(submission, "MOST_SUBMISSIONS", 2)
    operator = operator_for(tmp_path, "", envs={FOREIGN: sandbox.envs[FOREIGN]})
    with pytest.raises(JobError) as failure:
        operator.execute({})
    assert yarn_report(sandbox, operator.submission.application_id)["user"] == "analyst"
    assert any("/user/analyst/.pyspark-hetero/" in line for line in task_log)
    assert str(failure.value).startswith("select_python.sh: ")
    assert f"(shipped: {FOREIGN})" in str(failure.value)
    assert f"Add an environment for {NATIVE}" in str(failure.value)
    assert f"The driver ran on {sandbox.nodes[NATIVE].host} ({NATIVE})" in str(failure.value)
    assert sum("Submitting again" in line for line in task_log) == 1


def test_a_failure_leads_with_its_cause_and_hides_secrets(tmp_path, task_log):
    code = "print(os.environ['DB_PASSWORD'], flush=True)\nos.write(1, b'\\xff\\n')\nimport absent_module"
    with pytest.raises(JobError) as failure:
        run(tmp_path, code, env_vars={"DB_PASSWORD": "hunter22"}, conf=NO_EXECUTORS)
    message = str(failure.value)
    assert message.startswith("ModuleNotFoundError") and "has no module absent_module" in message
    assert "***" in task_log and "\ufffd" in task_log and "hunter22" not in "".join(task_log)


@pytest.mark.parametrize("mode", ["cluster", pytest.param("client", marks=pytest.mark.slow)])
def test_secrets_reach_python_and_sparks_s3_client_and_no_log_of_yarns(sandbox, tmp_path, task_log, mode):
    code = """
        def seen(_=None):
            return [os.environ[name][::-1] for name in ("DB_PASSWORD", "API_KEY")]
        s3 = [sc._jsc.hadoopConfiguration().get(f"fs.s3a.{name}.key")[::-1] for name in ("access", "secret")]
        report(driver=seen(), task=sc.parallelize([0], 1).map(seen).first(), s3=s3, last=sys.argv[-1][::-1])
    """
    names = ("DB_PASSWORD", "API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    variables = {name: f"{number}hunter" for number, name in enumerate(names)}
    arguments = {"env_vars": variables, "application_args": ["--token", "4hunter"], "num_executors": 1}
    application_id = run(tmp_path, code, deploy_mode=mode, **arguments)
    in_python = ["retnuh0", "retnuh1"]
    expected = {"driver": in_python, "task": in_python, "s3": ["retnuh2", "retnuh3"], "last": "retnuh4"}
    assert reported(task_log) == expected
    assert "hunter" not in container_logs(sandbox, application_id) + "".join(task_log)


def test_an_unknown_queue_is_explained(tmp_path):
    with pytest.raises(JobError, match=r"(?s)nowhere.*YARN has no such queue"):
        run(tmp_path, "", yarn_queue="nowhere")


def test_output_arrives_while_the_job_runs_and_a_manager_restart_is_survived(sandbox, tmp_path, task_log):
    code = f"""
        print("YarnClientImpl: Submitted application application_1_0001")
        print("x" * 20000 + "\\n" + "first half")
        while not os.path.exists("{tmp_path}/go"): time.sleep(0.1)
        print("second half", end="")
    """
    operator = operator_for(tmp_path, code, conf=NO_EXECUTORS)
    thread, errors = in_background(operator)
    wait_until(lambda: "first half" in task_log or errors)
    sandbox.restart_resource_manager()
    (tmp_path / "go").touch()
    thread.join(300)
    assert not errors and not thread.is_alive()
    assert [task_log.count(f"{half} half") for half in ("first", "second")] == [1, 1]
    assert any("Lost the ResourceManager" in line for line in task_log)
    assert yarn_report(sandbox, operator.submission.application_id)["finalStatus"] == "SUCCEEDED"


def test_prune_spares_what_a_running_job_uses(hdfs, tmp_path, monkeypatch, task_log, capsys):
    def pruned_after_a_year():
        for folder in (f"{hdfs.folder}/v1", f"{hdfs.folder}/v1/used"):
            for status in hdfs.files.children(folder):
                hdfs.files.touch(f"{folder}/{status.name}", time.time() - 365 * 24 * 3600)
        capsys.readouterr()
        assert cli.main(["store", "prune", "--delete", "--json", "--store", hdfs.location]) == 0
        return json.loads(capsys.readouterr().out)["entries"]

    monkeypatch.setattr(cli, "_log_to_stderr", lambda: None)
    with_extras(monkeypatch, archive_store=hdfs.location)
    operator = operator_for(tmp_path, "time.sleep(600)", conf=NO_EXECUTORS)
    thread, errors = in_background(operator)
    # Not sooner: a node refuses a file whose time changes before it is fetched.
    wait_until(lambda: any(line.endswith("is RUNNING") for line in task_log) or errors)
    assert pruned_after_a_year() == []
    operator.on_kill()
    thread.join(300)
    assert len(pruned_after_a_year()) == 3  # Spark's jars, its Python code, and our hooks


def test_without_rest_spark_submit_waits_and_the_job_can_still_be_killed(
    sandbox, tmp_path, monkeypatch, task_log
):
    # The NodeManager's web port answers, but it is no ResourceManager.
    monkeypatch.setattr(search, "BAD_ANSWER_SECONDS", 1)
    with_extras(monkeypatch, yarn_resourcemanager_webapp_address=sandbox.nodes[NATIVE].web_url)
    operator = operator_for(tmp_path, "time.sleep(600)", conf=NO_EXECUTORS, deferrable=True)
    thread, errors = in_background(operator)
    wait_until(lambda: any("(state: RUNNING)" in line for line in task_log) or errors)
    operator.on_kill()
    thread.join(300)
    assert any("spark-submit will wait" in line for line in task_log)
    assert yarn_report(sandbox, operator.submission.application_id)["state"] == "KILLED"
    assert [type(error) for error in errors] == [JobError]


@pytest.mark.slow
def test_client_mode_with_the_workers_own_interpreter(tmp_path, task_log):
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    code = "report(driver=sys.executable, task=sc.parallelize([0], 1).map(lambda _: sys.prefix).collect()[0])"
    arguments = {"requirements": [], "python_version": version, "driver_python": sys.executable}
    run(tmp_path, code, deploy_mode="client", num_executors=1, **arguments)
    assert reported(task_log)["driver"] == sys.executable and "/container_" in reported(task_log)["task"]


@pytest.mark.slow
def test_a_container_over_its_memory_is_explained(tmp_path):
    with pytest.raises(JobError, match=r"raise spark\.executor\.memoryOverhead"):
        run(tmp_path, "held = b'x' * 2 * 1024**3; time.sleep(120)", conf=NO_EXECUTORS)


@pytest.mark.slow
def test_an_archive_overwritten_during_the_run_is_explained(hdfs, hand_made, tmp_path, task_log):
    files, folder = hdfs.files, hdfs.folder
    with open(hand_made[NATIVE], "rb") as archive:
        files.create(f"{folder}/env.zip", [archive.read()], 0o644)
    operator = operator_for(tmp_path, "", envs={NATIVE: files.location(f"{folder}/env.zip")})
    thread, errors = in_background(operator)
    wait_until(lambda: any("__spark_conf__" in line for line in task_log) or errors)
    files.touch(f"{folder}/env.zip", time.time() + 60)
    thread.join(300)
    assert "An archive was overwritten" in str(errors[0])
