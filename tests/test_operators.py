import base64
import copy
import inspect
import os
import re
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.common.compat.sdk import DAG

from airflow_pyspark_hetero import HeteroPySparkError, HeteroPySparkSubmitHook, HeteroPySparkSubmitOperator
from airflow_pyspark_hetero.errors import ArchiveError, JobError, SettingsError
from airflow_pyspark_hetero.hooks import UPSTREAM_ARGUMENTS

SELECTOR = "./select_python.sh"


def test_ships_each_environment_and_the_selector(recorder):
    call = recorder.submit(deploy_mode="cluster")
    archives = [entry.split("#") for entry in call.option("--archives").split(",")]
    assert [alias for _, alias in archives] == ["ENV_X86", "ENV_ARM"]
    assert len({Path(uri).name for uri, _ in archives}) == 2  # both were env.zip
    assert call.option("--files").endswith("/select_python.sh")
    for key in ("pyspark.python", "pyspark.driver.python", "executorEnv.PYSPARK_PYTHON"):
        assert call.conf[f"spark.{key}"] == SELECTOR
    assert call.conf["spark.yarn.appMasterEnv.PYSPARK_PYTHON"] == SELECTOR


def test_client_driver_interpreter_stays_on_the_worker(recorder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/worker/only")
    before = dict(os.environ)
    call = recorder.submit(driver_python=sys.executable)
    assert call.environment["PYSPARK_DRIVER_PYTHON"] == sys.executable
    assert "PYTHONPATH" not in call.environment
    assert sys.executable not in " ".join(call.words) + call.selector
    assert dict(os.environ) == before


def test_cluster_mode_drops_interpreters_of_the_worker_and_the_site(recorder, monkeypatch):
    monkeypatch.setenv("PYSPARK_PYTHON", "/worker/python")
    (recorder.conf_dir / "spark-env.sh").write_text("PYSPARK_DRIVER_PYTHON=/site/python\nSITE=kept\n")
    environment = recorder.submit(deploy_mode="cluster").environment
    assert not {"PYSPARK_PYTHON", "PYSPARK_DRIVER_PYTHON"} & environment.keys()
    assert environment["SITE"] == "kept"


@pytest.mark.parametrize(
    "connection, task",
    [
        ({"deploy_mode": "Cluster "}, {}),
        ({"conn_type": "spark", "deploy-mode": "cluster"}, {}),
        ({"host": "yarn-cluster"}, {}),
        ({"deploy-mode": "client"}, {"conf": {"spark.submit.deployMode": "cluster"}}),
    ],
)
def test_every_way_to_ask_for_cluster_mode(recorder, connection, task):
    recorder.connect(**connection)
    call = recorder.submit(**task)
    assert (call.option("--master"), call.option("--deploy-mode")) == ("yarn", "cluster")


def test_connection_extras_reach_spark_submit_and_the_task_wins(recorder, tmp_path):
    folders = {f"{name}_conf_dir": str(tmp_path) for name in ("hadoop", "yarn", "spark", "hive")}
    (tmp_path / "spark-env.sh").write_text("HADOOP_CONF_DIR=/another/cluster\n")
    recorder.connect(queue="night", hadoop_user_name="etl", **folders)
    call = recorder.submit()
    assert {name: call.environment[name.upper()] for name in folders} == folders
    assert (call.environment["HADOOP_USER_NAME"], call.option("--queue")) == ("etl", "night")
    assert recorder.submit(yarn_queue="day").option("--queue") == "day"
    assert recorder.submit(conf={"spark.yarn.queue": "noon"}).option("--queue") == "noon"


def test_a_connections_folder_beats_the_workers_and_a_site_may_add_to_it(recorder, tmp_path, monkeypatch):
    monkeypatch.setenv("HADOOP_CONF_DIR", "/another/cluster")
    (tmp_path / "core-site.xml").write_text(
        "<configuration><property name='mine' value='1'/></configuration>"
    )
    (recorder.conf_dir / "spark-env.sh").write_text("HADOOP_CONF_DIR=$HADOOP_CONF_DIR:/etc/hive/conf\n")
    recorder.connect(yarn_conf_dir=str(tmp_path))
    assert recorder.submit().environment["HADOOP_CONF_DIR"] == f"{tmp_path}:/etc/hive/conf"
    with HeteroPySparkSubmitHook().open_cluster() as cluster:
        assert cluster.hadoop.conf == {"mine": "1"}


def test_the_private_folder_avoids_a_temporary_folder_that_cannot_run_programs(
    recorder, own_cache, monkeypatch
):
    monkeypatch.setattr(os, "statvfs", lambda path: SimpleNamespace(f_flag=os.ST_NOEXEC))
    assert Path(recorder.submit(driver_python=sys.executable).folder).is_relative_to(own_cache)


def test_loose_values_are_cleaned_and_the_callers_conf_is_untouched(recorder):
    conf = {"spark.a": None, "spark.b": 2}
    original = copy.deepcopy(conf)
    call = recorder.submit(conf=conf, application_args=[1, 2.5, Path("p")], num_executors="3")
    assert (call.words[-3:], call.option("--num-executors")) == (["1", "2.5", "p"], "3")
    assert "spark.a" not in call.conf and call.conf["spark.b"] == "2" and conf == original
    assert recorder.submit(application_args="['a b', 1]").words[-2:] == ["a b", "1"]
    assert recorder.submit(application_args="--day '4 Jan' $HOME").words[-3:] == ["--day", "4 Jan", "$HOME"]


def test_variables_that_describe_the_worker_stay_there(recorder, tmp_path):
    call = recorder.submit(
        deploy_mode="cluster", env_vars={"HADOOP_CONF_DIR": str(tmp_path), "MODE": "night"}
    )
    assert call.conf["spark.executorEnv.MODE"] == call.conf["spark.yarn.appMasterEnv.MODE"] == "night"
    assert call.environment["HADOOP_CONF_DIR"] == str(tmp_path)
    assert "HADOOP_CONF_DIR" not in " ".join(call.words) + call.selector


def test_files_and_tags_of_the_site_and_the_task_are_merged(recorder):
    for name in ("a.txt", "b c.txt", "site.txt", "conf.txt"):
        Path(name).touch()
    site = "\ufeffspark.yarn.dist.files site.txt\r\n\r\nspark.yarn.tags = Site \r\n"
    (recorder.conf_dir / "spark-defaults.conf").write_text(site)
    call = recorder.submit(
        files=["a.txt#x", "b*.txt"], conf={"spark.files": "conf.txt", "spark.yarn.tags": "me"}
    )
    names = [uri.rpartition("/")[2] for uri in call.option("--files").split(",")]
    assert names == ["a.txt#x", "b%20c.txt", "conf.txt", "site.txt", "select_python.sh"]
    assert call.conf["spark.yarn.tags"].split(",")[:2] == ["site", "me"]


def test_keytab_is_private_and_removed(recorder):
    recorder.connect(principal="etl/host@REALM", keytab=base64.encodebytes(b"\x05\x02" * 60).decode())
    call = recorder.submit()
    assert call.keytab == [0o600, "0502" * 60] and call.option("--principal") == "etl/host@REALM"
    assert not Path(call.option("--keytab")).parent.exists()


def test_secrets_are_masked_in_the_command_the_output_and_the_error(recorder, task_log, capfd):
    with pytest.raises(JobError) as failure:
        recorder.submit(
            conf={"spark.hadoop.fs.s3a.access.key": "AKIA-hidden"},
            env_vars={"API_TOKEN": "two words-hidden", "THEN": "print(*words[-3:]); sys.exit(3)"},
            application_args=["--api-key", "flag-hidden", "jdbc://me:url-hidden@db"],
        )
    assert "code 3" in str(failure.value) and "--api-key" in str(failure.value)
    assert "-hidden" not in "".join([str(failure.value), *task_log, *capfd.readouterr()])


def test_secrets_stay_off_the_command_line_and_the_sites_defaults_still_apply(recorder, task_log):
    (recorder.conf_dir / "spark-defaults.conf").write_text("spark.site kept\n")
    then = (
        "print(sorted(line.split('=')[0] for line in open(words[words.index('--properties-file') + 1]))[1:])"
    )
    call = recorder.submit(conf={"spark.db": "x://me:hid@db"}, env_vars={"API_KEY": "hid", "THEN": then})
    assert "hid" not in [word.rpartition("=")[2] for word in call.words] and "spark.db" not in call.conf
    keys = ["spark.db", "spark.executorEnv.API_KEY", "spark.site", "spark.yarn.appMasterEnv.API_KEY"]
    assert str(keys) in task_log
    assert all(re.search(call.conf["spark.redaction.regex"], key) for key in (*keys[:2], "a.Password"))


def test_a_vendors_wrapper_keeps_its_own_defaults(recorder, tmp_path):
    wrapper = tmp_path / "spark/bin/spark3-submit"
    wrapper.write_text('#!/bin/sh\nexec spark-submit "$@"\n')
    wrapper.chmod(0o755)
    call = recorder.submit(spark_binary="spark3-submit", conf={"spark.secret": "s"})
    assert call.option("--properties-file") is None and "SPARK_ENV_LOADED" not in call.environment


def test_bytes_that_are_not_utf8_do_not_fail_the_task(recorder, task_log):
    recorder.submit(env_vars={"THEN": r"os.write(1, b'caf\xe9 ok\n')"})
    assert "caf\ufffd ok" in task_log


def test_a_child_of_spark_submit_neither_hangs_the_task_nor_outlives_it(recorder, task_log):
    recorder.submit(
        env_vars={"THEN": "import subprocess; print('pid', subprocess.Popen(['sleep', '99']).pid)"}
    )
    pid = int(next(line for line in task_log if line.startswith("pid ")).split()[1])
    try:
        psutil.Process(pid).wait(5)
    except psutil.NoSuchProcess:
        pass
    except psutil.TimeoutExpired:
        assert psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_files_that_a_client_driver_jvm_creates_are_kept(recorder):
    Path("input.txt").write_text("rows")
    recorder.submit(env_vars={"THEN": "open('output.txt', 'w').write(open('input.txt').read())"})
    assert Path("output.txt").read_text() == "rows"
    assert sorted(os.listdir()) == ["input.txt", "job.py", "output.txt"]


@pytest.mark.parametrize(
    "connection, task, message",
    [
        ({}, {"conn_id": "absent"}, "'absent' cannot be read"),
        ({"env_x86_64": "", "env_aarch64": None}, {}, "no Python environments"),
        ({"qeue": "a"}, {}, "Did you mean 'queue'"),
        ({"env_arch64": "a.zip"}, {}, "Did you mean 'aarch64'"),
        ({"host": "local[*]"}, {}, "only on YARN"),
        ({"hadoop_conf_dir": "/absent"}, {}, "hadoop_conf_dir is /absent"),
        ({"keytab": "/etc/a.keytab"}, {}, "base64"),
        ({"spark-binary": "spark3-submit"}, {}, "spark3-submit is not on"),
        ({}, {"envs": {"x86": "a.zip"}}, "Did you mean 'x86_64'"),
        ({}, {"envs": {"x86_64": "absent.zip"}}, "absent.zip, which does not exist"),
        ({}, {"envs": {"x86_64": "job.py"}, "requirements": []}, "both given"),
        ({}, {"requirements": "pandas"}, "pass a list"),
        ({}, {"requirements": [], "python_version": 3.10}, "quotes"),
        ({}, {"application": "absent.py"}, "application names absent.py"),
        ({}, {"py_files": "*.egg"}, r"py_files names \*.egg"),
        ({}, {"files": "hdfs:///a/x.txt,hdfs:///b/x.txt#y"}, "same file name"),
        ({}, {"archives": "hdfs:///a.zip#ENV_ARM"}, "same name, 'ENV_ARM'"),
        ({}, {"files": "job.py#$(reboot)"}, "cannot ship"),
        ({}, {"conf": {"spark.pyspark.python": "python3"}}, "spark.pyspark.python"),
        ({}, {"env_vars": {"PYSPARK_DRIVER_PYTHON": "python3"}}, "PYSPARK_DRIVER_PYTHON"),
        ({}, {"env_vars": {"A;B": "c"}}, "'A;B'"),
        ({}, {"conf": {"spark.sql.artifact.isolation.enabled": True}}, "isolation"),
        ({}, {"conf": {"spark.yarn.tags": ",".join("abcdefghi")}}, "9 tags"),
        ({}, {"deploy_mode": "clustre"}, "'client' or 'cluster'"),
        ({}, {"num_executors": "2; ls"}, "num_executors"),
        ({}, {"driver_python": "/absent/python"}, "driver_python"),
        ({}, {"application_args": ["x" * 200_000]}, "as a file"),
    ],
)
def test_bad_settings_fail_before_spark_submit_starts(recorder, connection, task, message):
    recorder.connect(**connection)
    with pytest.raises(SettingsError, match=message):
        recorder.submit(**task)
    assert not recorder.record.exists()


def test_swapped_archives_fail_the_task_and_the_connection_test(recorder):
    assert HeteroPySparkSubmitHook().test_connection()[0]
    recorder.connect(env_x86_64=recorder.envs["aarch64"], env_aarch64=recorder.envs["x86_64"])
    with pytest.raises(ArchiveError, match="aarch64"):
        recorder.submit()
    is_good, message = HeteroPySparkSubmitHook().test_connection()
    assert not is_good and recorder.envs["aarch64"] in message and not recorder.record.exists()


def test_an_archive_that_only_spark_can_read_is_submitted(recorder, task_log):
    call = recorder.submit(envs={"loongarch64": "s3a://bucket/env.tgz"}, deploy_mode="cluster")
    assert call.option("--archives") == "s3a://bucket/env.tgz#ENV_LOONGARCH64"
    assert sum("was not checked" in line for line in task_log) == 1


def test_templates_default_args_and_mapping(recorder):
    with DAG("d", schedule=None, default_args={"node_label": "arm", "executor_memory": "2g"}):
        fields = {"conn_id": "{{ a }}", "archives": ["{{ a }}.zip"], "envs": {"x86_64": "{{ a }}.tgz"}}
        task = HeteroPySparkSubmitOperator(task_id="t", application="job.py", **fields)
        plain = HeteroPySparkSubmitOperator(task_id="p", application="job.py")
        mapped = HeteroPySparkSubmitOperator.partial(task_id="m", requirements=[]).expand(application=["a"])
    task.render_template_fields({"a": "x"})
    hook = task._get_hook()
    assert (hook._conn_id, hook._archives, hook._task["envs"]) == ("x", ["x.zip"], {"x86_64": "x.tgz"})
    assert mapped.partial_kwargs["requirements"] == []
    plain.execute({})
    assert recorder.last_call.option("--executor-memory") == "2g"
    assert recorder.last_call.conf["spark.yarn.executor.nodeLabelExpression"] == "arm"


def test_another_tasks_output_in_a_templated_field_makes_a_dependency():
    with DAG("d", schedule=None):
        first = HeteroPySparkSubmitOperator(task_id="first")
        second = HeteroPySparkSubmitOperator(task_id="second", envs={"x86_64": first.output})
    assert second.upstream_task_ids == {"first"}


def test_only_a_retry_of_the_same_task_in_the_same_airflow_shares_its_tags():
    def identity(microsecond=0, **changes):
        ti = {"dag_id": "d", "run_id": "r", "task_id": "t", "map_index": 0, "try_number": 2, "max_tries": 2}
        run = SimpleNamespace(start_date=datetime(2027, 1, 4, microsecond=microsecond))
        context = {"ti": SimpleNamespace(**{**ti, **changes}), "dag_run": run}
        return HeteroPySparkSubmitOperator(task_id="t", retries=2)._identity(context)

    retry, cleared = identity(try_number=3), identity(try_number=3, max_tries=4)
    assert retry == identity() and retry.may_adopt
    assert cleared.task == retry.task and cleared.round != retry.round and not cleared.may_adopt
    for other in (
        identity(run_id="s"),
        identity(map_index=1),
        identity(task_id="u"),
        identity(microsecond=1),
    ):
        assert other.task != retry.task and other.round != retry.round


@pytest.mark.skipif("post_submit_commands" not in UPSTREAM_ARGUMENTS, reason="not in this Spark provider")
def test_the_hook_works_alone_and_runs_post_submit_commands_last(recorder):
    hook = HeteroPySparkSubmitHook(name="alone", post_submit_commands=[f"cp {recorder.record} seen.json"])
    hook.submit("job.py")
    assert recorder.last_call.option("--name") == "alone" and Path("seen.json").exists()


def test_parsing_a_dag_loads_none_of_the_machinery():
    code = """
import sys
from airflow_pyspark_hetero import HeteroPySparkSubmitOperator
seen = []
sys.addaudithook(lambda event, values: event in ("open", "socket.connect") and seen.append(str(values)))
HeteroPySparkSubmitOperator(task_id="t", application="absent.py", requirements="absent.txt", conn_id="absent")
assert not [each for each in seen if "absent" in each], seen
loaded = [name for name in sys.modules if name.startswith(("pyspark", "airflow_pyspark_hetero.submit"))]
assert not loaded, loaded
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_airflow_discovers_the_provider():
    from airflow.providers_manager import ProvidersManager

    manager = ProvidersManager()
    assert "airflow-pyspark-hetero" in manager.providers
    assert manager.hooks["spark_hetero"].hook_class_name.endswith("HeteroPySparkSubmitHook")
    assert manager.hooks["spark"].hook_class_name.endswith(".SparkSubmitHook")
    assert issubclass(SettingsError, HeteroPySparkError)


def test_upstream_still_has_the_private_members_that_we_use(recorder):
    stock = SparkSubmitHook(conn_id="spark_hetero_default")
    used = "conn_id connection conf files archives py_files jars application_args properties_file env_vars"
    used += " principal status_poll_interval yarn_application_id num_executors executor_cores executor_memory"
    used += " driver_memory resolve_connection build_spark_submit_command mask_cmd"
    used += " run_post_submit_commands" * ("post_submit_commands" in UPSTREAM_ARGUMENTS)
    assert [name for name in used.split() if not hasattr(stock, f"_{name}")] == []
    held = vars(SparkSubmitOperator(task_id="stock"))
    from_operator = set(UPSTREAM_ARGUMENTS) & set(inspect.signature(SparkSubmitOperator.__init__).parameters)
    assert [name for name in from_operator if name not in held and f"_{name}" not in held] == []
