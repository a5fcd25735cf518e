import sys

from airflow_pyspark_hetero.jobs import task_log as module
from airflow_pyspark_hetero.jobs.task_log import TaskLog
from airflow_pyspark_hetero.secrets import Masker


def test_output_is_bounded_and_keeps_its_end(monkeypatch, task_log):
    monkeypatch.setattr(module, "MAX_LOGGED_CHARACTERS", 1000)
    passing = TaskLog(Masker())
    for number in range(10_000):
        passing.add_printed(b"line %d" % number)
    passing.add_printed(b"x" * 1_000_000)
    passing.finish()
    assert len(task_log) < module.KEPT_LINES + 20 and (task_log[0], task_log[-2]) == ("line 0", "line 9999")
    assert len(task_log[-1]) < module.MAX_LINE_CHARACTERS + 10


def test_sparks_routine_lines_are_folded_and_never_break_the_jobs(recorder, task_log):
    steps = [
        (2, "27/01/04 10:00:00 INFO Client: one\n\t continued\n"),
        (1, "first half, "),
        (2, "27/01/04 10:00:00 INFO Client: two\n"),
        (1, "second half INFO\n"),
        (2, "27/01/04 10:00:00 WARN Client: three\n"),
    ]
    then = f"import time\nfor stream, text in {steps}: os.write(stream, text.encode()); time.sleep(0.05)"
    recorder.submit(env_vars={"THEN": then}, driver_python=sys.executable)
    assert [
        line.removeprefix("27/01/04 10:00:00 ")
        for line in task_log[task_log.index("::group::Spark's log") :][:7]
    ] == [
        *("::group::Spark's log", "INFO Client: one", "\t continued", "INFO Client: two", "::endgroup::"),
        *("first half, second half INFO", "WARN Client: three"),
    ]
