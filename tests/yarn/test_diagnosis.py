import pytest

from airflow_pyspark_hetero.yarn.diagnosis import explain

WORKER_FAILURE = """\
27/01/04 10:00:00 INFO noise
Traceback (most recent call last):
  File "job.py", line 9, in <module>
py4j.protocol.Py4JJavaError: org.apache.spark.api.python.PythonException: Traceback (most recent call last):
  File "job.py", line 4, in half
ZeroDivisionError: division by zero

\tat org.apache.spark.api.python.PythonRunner$.read(PythonRunner.scala:1)
\t... 1 more
27/01/04 10:00:01 INFO ShutdownHookManager: bye
"""


def test_leads_with_the_innermost_traceback():
    assert explain("Failed.", WORKER_FAILURE.splitlines(), "User application exited with status 1") == (
        'ZeroDivisionError: division by zero\n  File "job.py", line 4, in half\nFailed.'
    )


# These need a node that the sandbox cannot be, or are stopped by the check before submitting.
@pytest.mark.parametrize(
    "evidence, remedy",
    [
        ("python3: /lib64/libc.so.6: version `GLIBC_2.28' not found (required by x.so)", "older than 2.28"),
        ("ImportError: x.so: ELF load command alignment not page-aligned", "4 KiB pages"),
        (
            "UnsatisfiedLinkError: x.so (can't load AMD 64-bit .so on a AARCH64-bit platform)",
            "--jars",
        ),
        ("OSError: ./libgeo.so: cannot open shared object file: No such file", "If libgeo.so is there"),
        ("<jemalloc>: Unsupported system page size", "4 KiB pages"),
        ("[PYTHON_VERSION_MISMATCH] Python in worker has different version", "same version"),
        ("Container killed by YARN for exceeding physical memory limits. 2 GB of 1 GB", "memoryOverhead"),
    ],
)
def test_known_causes_get_a_remedy_wherever_they_appear(evidence, remedy):
    assert remedy in explain("Failed.", [evidence])
    assert remedy in explain("Failed.", [], "Too many executor failures", [evidence])


def test_an_import_that_the_job_survived_is_not_blamed():
    lines = ["ModuleNotFoundError: No module named 'ujson'", *WORKER_FAILURE.splitlines()]
    assert "ujson" not in explain("Failed.", lines)


def test_yarns_own_reason_beats_a_traceback_that_the_job_survived():
    message = explain("Failed.", WORKER_FAILURE.splitlines(), "Max number of executor failures (3) reached")
    assert message == "Max number of executor failures (3) reached\nFailed."
