import base64
import copy
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from airflow.providers.common.compat.sdk import DAG

from airflow_pyspark_hetero import HeteroPySparkError, HeteroPySparkSubmitHook, HeteroPySparkSubmitOperator
from airflow_pyspark_hetero.errors import ArchiveError, SettingsError
from airflow_pyspark_hetero.jobs.checks import check_environments
from airflow_pyspark_hetero.jobs.cluster import Cluster
from tests.recording import context_of_try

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
        ({"conn_type": "spark", "host": "yarn://yarn-master", "deploy-mode": "cluster"}, {}),
        ({"conn_type": "yarn", "host": "yarn-master", "deploy-mode": "cluster"}, {}),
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
    assert recorder.submit(conf={"spark.yarn.queue": "noon"}).option("--queue") == "night"  # as upstream


def test_a_connections_folder_beats_the_workers_and_a_site_may_add_to_it(recorder, tmp_path, monkeypatch):
    monkeypatch.setenv("HADOOP_CONF_DIR", "/another/cluster")
    (tmp_path / "core-site.xml").write_text(
        "<configuration><property name='mine' value='1'/></configuration>"
    )
    (recorder.conf_dir / "spark-env.sh").write_text("HADOOP_CONF_DIR=$HADOOP_CONF_DIR:/etc/hive/conf\n")
    recorder.connect(yarn_conf_dir=str(tmp_path))
    assert recorder.submit().environment["HADOOP_CONF_DIR"] == f"{tmp_path}:/etc/hive/conf"
    assert HeteroPySparkSubmitHook().read_config().hadoop.conf == {"mine": "1"}


def test_the_private_folder_avoids_a_temporary_folder_that_cannot_run_programs(
    recorder, own_cache, monkeypatch
):
    monkeypatch.setattr(os, "statvfs", lambda path: SimpleNamespace(f_flag=os.ST_NOEXEC))
    assert Path(recorder.submit().conf["spark.pyspark.driver.python"]).is_relative_to(own_cache)


def test_a_full_temporary_folder_is_named(recorder, monkeypatch):
    Path("package").mkdir()
    monkeypatch.setattr("tarfile.open", lambda *arguments, **options: Path("/dev/full").write_text("x"))
    with pytest.raises(SettingsError, match=r"The temporary folder /\S+ cannot be written: No space.*TMPDIR"):
        recorder.submit(py_files="package")


def test_checking_local_archives_starts_no_watchdog_and_writes_no_keytab(recorder, monkeypatch):
    monkeypatch.setattr("airflow_pyspark_hetero.jobs.cluster.Workspace", pytest.fail)
    recorder.connect(principal="etl@REALM", keytab=base64.b64encode(b"\x05\x02").decode())
    with Cluster(HeteroPySparkSubmitHook().read_config()) as cluster:
        archives, findings = check_environments(cluster)
    assert len(archives) == 2 and not findings.faults


def test_loose_values_are_cleaned_and_the_callers_conf_is_untouched(recorder):
    conf = {"spark.a": None, "spark.b": 2}
    original = copy.deepcopy(conf)
    call = recorder.submit(conf=conf, application_args=[1, 2.5, Path("p")], num_executors="3")
    assert (call.words[-3:], call.option("--num-executors")) == (["1", "2.5", "p"], "3")
    assert "spark.a" not in call.conf and call.conf["spark.b"] == "2" and conf == original
    assert recorder.submit(application_args="['a b', 1]").words[-2:] == ["a b", "1"]
    assert recorder.submit(application_args="--day '4 Jan' $HOME").words[-3:] == ["--day", "4 Jan", "$HOME"]
    from_json = recorder.submit(application_args=r'["--dry", true, 2, {"a": null}, "a\/b"]')
    assert from_json.words[-5:] == ["--dry", "true", "2", '{"a": null}', "a/b"]


def test_a_form_with_only_blank_requirements_keeps_the_connections_environments(recorder):
    assert recorder.submit(requirements=["", " \r"]).option("--archives").endswith(".zip#ENV_ARM")


def test_a_relative_class_path_is_looked_for_beside_the_dag(recorder, tmp_path):
    (tmp_path / "lib").mkdir()
    HeteroPySparkSubmitHook(driver_class_path="lib/*:/a.jar", search_folder=str(tmp_path)).submit("job.py")
    assert recorder.last_call.option("--driver-class-path") == f"{tmp_path}/lib/*:/a.jar"


def test_airflow_owns_retries_unless_the_task_or_the_site_says_otherwise(recorder):
    key = "spark.yarn.maxAppAttempts"
    call = recorder.submit(deploy_mode="cluster")
    assert call.conf[key] == "1" and "one_attempt=yes" in call.selector
    assert recorder.submit(deploy_mode="cluster", conf={key: 3}).conf[key] == "3"
    (recorder.conf_dir / "spark-defaults.conf").write_bytes("# 重试\n".encode("gbk") + f"{key} 2".encode())
    call = recorder.submit(deploy_mode="cluster")
    assert key not in call.conf and "one_attempt=yes" not in call.selector


def test_the_default_name_gives_the_dag_the_task_and_the_map_index(recorder):
    with DAG("nightly", schedule=None):
        operator = HeteroPySparkSubmitOperator(task_id="score", application="job.py")
    for map_index, name in ((-1, "nightly.score"), (0, "nightly.score[0]")):
        operator.execute(context_of_try(1, map_index=map_index))
        assert recorder.last_call.option("--name") == name


def test_a_dry_run_shows_the_command_and_touches_nothing(recorder, own_cache, task_log):
    arguments = {"application_args": ["--password", "hunter22", "$x"], "deploy_mode": "cluster"}
    HeteroPySparkSubmitOperator(task_id="t", application="job.py", **arguments).dry_run()
    shown = "\n".join(task_log)
    assert "spark-submit --master yarn" in shown and "hunter22" not in shown
    assert re.search(r"argument-3-\w+ reaches the job as .{1,2}\$x", shown)
    assert not recorder.record.exists() and not own_cache.exists()


def test_our_errors_come_with_no_frames_of_ours(recorder):
    with pytest.raises(SettingsError) as failure:
        recorder.submit(application="absent.py")
    assert not [each for each in failure.traceback if each.path.parent.name in ("jobs", "settings")]


def test_variables_that_describe_the_worker_stay_there(recorder, tmp_path):
    call = recorder.submit(
        deploy_mode="cluster",
        env_vars={"HADOOP_CONF_DIR": str(tmp_path), "MODE": "night", "APP_CONF_DIR": "c"},
    )
    assert call.conf["spark.executorEnv.MODE"] == call.conf["spark.yarn.appMasterEnv.MODE"] == "night"
    assert call.environment["HADOOP_CONF_DIR"] == str(tmp_path) and "APP_CONF_DIR=c" in call.selector
    assert "HADOOP_CONF_DIR" not in " ".join(call.words) + call.selector


def test_files_and_tags_of_the_site_and_the_task_are_merged(recorder):
    for name in ("a.txt", "b c.txt", "site.txt", "conf.txt"):
        Path(name).touch()
    site = "\ufeffspark.yarn.dist.files site.txt\r\n\r\nspark.yarn.tags = Site \r\n"
    (recorder.conf_dir / "spark-defaults.conf").write_text(site)
    call = recorder.submit(
        files=["a.txt#x", "b*.txt"],
        conf={"spark.files": "conf.txt", "spark.yarn.tags": "me"},
        deploy_mode="cluster",
    )
    names = [uri.rpartition("/")[2] for uri in call.option("--files").split(",")]
    assert names[1:] == ["a.txt#x", "b%20c.txt", "conf.txt", "site.txt", "select_python.sh"]
    assert call.conf["spark.yarn.tags"].split(",")[:2] == ["site", "me"]


def test_bytes_that_are_not_utf8_do_not_fail_the_task(recorder, task_log):
    recorder.submit(env_vars={"THEN": r"os.write(1, b'caf\xe9 ok\n')"})
    assert "caf\ufffd ok" in task_log


@pytest.mark.waits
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


def test_spark_submit_runs_in_the_real_working_folder(recorder):
    assert recorder.submit().folder == os.getcwd() and os.listdir() == ["job.py"]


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
        ({}, {"application_args": "[--dry, true]"}, "tojson"),
        ({}, {"files_by_architecture": {"x86_64": "job.py#a"}}, "has no a for aarch64"),
        ({}, {"files_by_architecture": ["job.py"]}, "must be a dict"),
        ({}, {"track_driver_via_k8s_api": True}, "only on YARN"),
        ({}, {"use_krb5ccache": True, "env_vars": {"KRB5CCNAME": ""}}, "KRB5CCNAME"),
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


def test_native_code_for_one_cpu_is_refused_or_warned_of_before_submitting(recorder, task_log):
    native, foreign = sorted(recorder.envs, key=lambda cpu: cpu != platform.machine())
    Path("fast").mkdir()
    Path("fast/__init__.py").touch()
    shutil.copy(psutil._psplatform.cext.__file__, "fast/speed.abi3.so")
    with pytest.raises(ArchiveError, match=rf"(?s)speed\.abi3\.so.*{foreign}.*requirements"):
        recorder.submit(py_files="fast")
    with pytest.raises(ArchiveError, match=f"for {foreign}, but it is for {native}"):
        recorder.submit(files_by_architecture=dict.fromkeys(recorder.envs, "fast/speed.abi3.so"))
    assert not recorder.record.exists()
    task_log.clear()
    recorder.submit(files=shutil.copy("/bin/true", "tool"))
    assert any(
        "tool" in line and foreign in line for line in task_log[: task_log.index("::group::Environments")]
    )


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
    assert (task.conn_id, task.archives, task.envs) == ("x", ["x.zip"], {"x86_64": "x.tgz"})
    assert mapped.partial_kwargs["requirements"] == []
    plain.execute({})
    assert recorder.last_call.option("--executor-memory") == "2g"
    assert recorder.last_call.conf["spark.yarn.executor.nodeLabelExpression"] == "arm"


def test_another_tasks_output_in_a_templated_field_makes_a_dependency():
    with DAG("d", schedule=None):
        first = HeteroPySparkSubmitOperator(task_id="first")
        second = HeteroPySparkSubmitOperator(task_id="second", envs={"x86_64": first.output})
    assert second.upstream_task_ids == {"first"}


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
loaded = [name for name in sys.modules if name.startswith(("pyspark", "airflow_pyspark_hetero.envs"))]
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
