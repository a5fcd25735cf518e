"""Tasks on one application, which has an executor on each CPU."""

import asyncio
import os
from types import SimpleNamespace

import psutil
import pytest
from airflow.providers.common.compat.sdk import TaskDeferred

from airflow_pyspark_hetero.errors import JobError
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from harness.fake_manager import event_of
from tests.cluster import groups
from tests.cluster.groups import is_alive, joined
from tests.cluster.jobs import FOREIGN, NATIVE, container_logs, reported, wait_until


@pytest.fixture(scope="module")
def shared_run(running_sandbox, tmp_path_factory):
    folder = tmp_path_factory.mktemp("group")
    (folder / "helper.py").write_text("VALUE = 7\n")
    (folder / "table.txt").write_text("shipped")
    shipped = {"py_files": [str(folder / "helper.py")], "files": [str(folder / "table.txt")]}
    sizes = {"num_executors": 2, "executor_memory": "4g", "max_parallel_tasks": 2}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in running_sandbox.environment.items():
            patch.setenv(name, value)
        with groups.running(folder, conf={"spark.task.maxFailures": 1}, **shipped, **sizes) as run:
            yield run


@pytest.fixture
def run(shared_run, tmp_path):
    shared_run.folder = tmp_path
    return shared_run


def test_each_task_has_its_own_arguments_variables_result_and_table(run, task_log):
    groups.check_arguments_variables_and_results(run, task_log, [NATIVE, FOREIGN])


def test_only_global_views_outlast_a_task_even_after_a_crash(run, task_log):
    groups.check_sessions_and_caches(run, task_log)


def test_a_kill_ends_that_tasks_processes_and_spark_jobs_alone(run, task_log):
    groups.check_a_kill_ends_one_task(run, task_log)


def test_a_retry_adopts_and_a_clear_runs_again(run, task_log):
    groups.check_a_retry_adopts(run, task_log)


def test_a_job_finds_the_groups_files_and_may_lie_on_hdfs(run, hdfs, task_log):
    code = """
        import helper
        from pyspark import SparkFiles
        read = lambda _=0: [__import__("helper").VALUE, open("table.txt").read()]
        report(driver=read(), executor=sc.parallelize([0], 1).map(read).first())
    """
    local = run.job(code).application
    hdfs.files.create(f"{hdfs.folder}/my job.py", [open(local, "rb").read()], 0o644)  # noqa: SIM115
    run.execute(run.job("", application=f"{hdfs.location}/my job.py"))
    assert reported(task_log) == {"driver": [7, "shipped"], "executor": [7, "shipped"]}
    with pytest.raises(JobError, match=r"could not start the job: .*FileNotFoundException.*gone\.py"):
        run.execute(run.job("", application=f"{hdfs.location}/gone.py"))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("sys.exit(3)", "The job exited with code 3"),
        ("def (", "^SyntaxError"),
        (
            "sc.parallelize([0], 1).map(lambda n: 1 / n).first()",
            r"(?s)^ZeroDivisionError.*Tasks failed on 127",
        ),
        (
            "spark.stop(); SparkSession.builder.config('spark.executor.memory', '9g').getOrCreate()",
            "^RuntimeError: The job sets spark.executor.memory in conf, which only a new",
        ),
        (
            "SparkSession.builder.config('spark.sql.ui.retainedExecutions', '5').getOrCreate()",
            "^RuntimeError: The job sets spark.sql.ui.retainedExecutions in conf, which only a new",
        ),
        (
            "spark._jsc.hadoopConfiguration().set('textinputformat.record.delimiter', ';')",
            "^RuntimeError: The job sets spark.hadoop.textinputformat.record.delimiter in conf",
        ),
    ],
    ids=["exit", "syntax", "executor", "size", "static", "hadoop"],
)
def test_a_failure_leads_with_its_cause(run, code, message):
    with pytest.raises(JobError, match=message):
        run.execute(run.job(code))


def test_a_job_may_repeat_what_the_group_has_and_name_itself(run, task_log):
    code = """
        spark.stop()
        builder = SparkSession.builder.appName("mine").master("yarn").config("spark.executor.memory", "4G")
        spark = builder.config("spark.sql.session.timeZone", "Asia/Shanghai").getOrCreate()
        report(hour=spark.sql("SELECT hour(CAST(0 AS TIMESTAMP))").first()[0])
    """
    run.execute(run.job(code, num_executors=2))
    assert reported(task_log) == {"hour": 8}


def test_a_file_that_a_job_adds_is_never_swapped_for_anothers(run, task_log):
    code = """
        from pyspark import SparkFiles
        open("added.txt", "w").write(sys.argv[1])
        sc.addFile("added.txt")
        report(read=sc.parallelize([0], 1).map(lambda _: open(SparkFiles.get("added.txt")).read()).first())
    """
    for _ in range(2):
        run.execute(run.job(code, application_args=["first"]))
    with pytest.raises(JobError, match=r"has added a different added\.txt"):
        run.execute(run.job(code, application_args=["second"]))
    assert reported(task_log) == {"read": "first"}


def test_tasks_past_the_limit_wait_and_one_that_is_killed_meanwhile_never_runs(run):
    code = "touch(sys.argv[1]); wait_for('go')"
    first, second, third, fourth = (run.job(code, application_args=[name]) for name in "abcd")
    started = [run.start(first), run.start(second)]
    wait_until(lambda: (run.folder / "a").exists() and (run.folder / "b").exists())
    started += [run.start(third), run.start(fourth)]
    wait_until(
        lambda: all(it.submission and it.submission.state.name == "FOLLOWING" for it in (third, fourth))
    )
    fourth.on_kill()  # the driver has answered this, so it has seen the third too
    assert not (run.folder / "c").exists()
    (run.folder / "go").touch()
    assert [joined(each) for each in started[:3]] == [None] * 3
    assert "was stopped" in str(joined(started[3]))
    assert (run.folder / "c").exists() and not (run.folder / "d").exists()


def test_a_short_job_does_not_queue_behind_a_long_one(run):
    long = run.job("sc.parallelize(range(2000), 2000).foreach(lambda _: (touch('long'), time.sleep(0.3)))")
    started = run.start(long)
    wait_until((run.folder / "long").exists)
    run.execute(run.job("spark.range(4, numPartitions=4).collect()"))
    assert started[0].is_alive() and len((run.folder / "long").read_text()) < 1000
    long.on_kill()
    joined(started)


def deferred(run, operator):
    with pytest.raises(TaskDeferred) as deferral:
        run.execute(operator)
    _, arguments = deferral.value.trigger.serialize()
    return type(deferral.value.trigger)(**arguments)


def test_a_deferred_function_returns_its_value_and_logs_once(run, task_log, monkeypatch):
    def held(folder):
        import os
        import time

        print("started")
        while not os.path.exists(f"{folder}/go"):
            time.sleep(0.1)
        return "done"

    operator = run.function(held, str(run.folder), deferrable=True)
    trigger = deferred(run, operator)
    (run.folder / "go").touch()
    with monkeypatch.context() as triggerer:  # it has no Hadoop files
        triggerer.delenv("HADOOP_CONF_DIR", raising=False)
        triggerer.delenv("YARN_CONF_DIR", raising=False)
        event = asyncio.run(event_of(trigger))
    assert "error" not in event
    assert operator.execute_complete(run.context(operator), event) == "done"
    assert task_log.count("started") == 1


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["kill", "timeout"])
def test_a_deferred_job_is_ended(run, ending):
    code = "open(f'{FOLDER}/pid', 'w').write(str(os.getpid())); time.sleep(600)"
    operator = run.job(code, deferrable=True)
    trigger = deferred(run, operator)
    wait_until(lambda: (run.folder / "pid").exists() and (run.folder / "pid").read_text())
    if ending == "kill":
        asyncio.run(trigger.on_kill())
    else:
        with pytest.raises(Exception, match="timeout"):
            operator.resume_execution("__fail__", {"error": "Trigger timeout"}, run.context(operator))
    assert not is_alive(run.folder / "pid")


def test_others_can_neither_read_nor_submit(run, sandbox, hdfs, task_log):
    code = "report(pid=os.getppid()); print(os.environ['DB_PASSWORD'], sys.argv[2]); spark.range(1).count()"
    secrets = {"env_vars": {"DB_PASSWORD": "hunter2222"}, "application_args": ["--token", "hunter3333"]}
    application_id = run.execute(run.job(code, **secrets))["application_id"]
    assert "hunter" not in "".join(task_log) + container_logs(sandbox, application_id)
    inbox = f"{hdfs.files.home}/.pyspark-hetero-groups/{application_id}/inbox"
    assert not [each for each in hdfs.files.children(inbox) if each.name.endswith(".request")]
    stranger = FileSystems(HadoopSettings.from_environment({**os.environ, "HADOOP_USER_NAME": "stranger"}))
    files, _ = stranger.resolve(sandbox.hdfs_url)
    with pytest.raises(PermissionError):
        files.children(inbox)
    with pytest.raises(PermissionError):
        files.create(f"{inbox}/close", [], 0o600)
    stranger.close()
    driver = psutil.Process(reported(task_log)["pid"])
    assert not [each for each in driver.net_connections() if each.status == "LISTEN" and not _is_local(each)]


def _is_local(connection: SimpleNamespace):
    return connection.laddr.ip in ("127.0.0.1", "::1")


@pytest.mark.slow
def test_much_output_keeps_its_end_and_says_what_is_left_out(run, task_log):
    run.execute(run.job("os.write(1, (b'x' * 999 + b'\\n') * 30_000); print('the end')"))
    assert "the end" in task_log and any(line.endswith("bytes are left out here]") for line in task_log)


@pytest.mark.slow
def test_the_workers_for_one_tasks_variables_do_not_stay(run, task_log):
    code = "report(parent=sc.parallelize([0], 1).map(lambda _: os.getppid()).first())"
    for _ in range(2):  # the second time, Spark has to notice that it left
        run.execute(run.job(code, env_vars={"ONLY_HERE": "1"}))
        (run.folder / "pid").write_text(str(reported(task_log)["parent"]))
        wait_until(lambda: not is_alive(run.folder / "pid"))
