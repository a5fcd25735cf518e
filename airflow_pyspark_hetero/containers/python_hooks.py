"""Shipped as sitecustomize.py, so that it runs in the driver and the workers with no change to the job.

The driver prints a report of where its tasks ran, which the Airflow task takes out of its output.
Nothing here may fail a job.
"""

from __future__ import annotations

import _thread
import atexit
import functools
import importlib
import json
import os
import signal
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from types import SimpleNamespace
from typing import Any

MARK = "\x1epyspark-hetero-report "
CPU_FILES_VARIABLE = "PYSPARK_HETERO_CPU_FILES"
LAST_PATH_VARIABLE = "PYSPARK_HETERO_LAST_PATH"
_DRIVER_VARIABLE, _LISTENING_VARIABLE = "PYSPARK_HETERO_DRIVER", "PYSPARK_HETERO_LISTENING"
_MEMBER_VARIABLE, _TASK_VARIABLES = "PYSPARK_HETERO_MEMBER", "PYSPARK_HETERO_TASK_VARIABLES"
_UNUSED_SECONDS = 15
_CASTS_ID = -7391  # PySpark counts its own accumulators from near zero
_MOST_STAGES, _MOST_FAILED_STAGES, _MOST_TASKS, _MOST_CASTS, _LONGEST_CAUSE = 500, 10, 50, 20, 4000


class Driver:
    def __init__(self, member_settings: str | None = None) -> None:
        """`member_settings` names a file, for a job in a task group."""
        self.member: Any = None
        if member_settings:
            self.member = importlib.import_module("pyspark_hetero_group.member").Member(member_settings)
        self._first_job: int | None = None
        # The job may point its own output elsewhere, or fork.
        self._output, self._process_id = os.dup(1), os.getpid()
        self._casts: set[tuple[str, ...]] = set()
        self._active: Any = None
        atexit.register(self._report)

    def find_spec(self, *arguments: Any) -> None:
        """Watches imports, and finds nothing. PySpark imports more after its context is defined."""
        context_class = getattr(sys.modules.get("pyspark"), "SparkContext", None)
        if context_class:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            if self.member:
                self.member.patch(context_class)
            with suppress(Exception):
                _wrap(context_class, "stop", before=self._report)
                _wrap(context_class, "_do_init", after=self._attach)

    def __iadd__(self, casts: list[tuple[str, ...]]) -> Driver:
        """PySpark adds each update from a worker to the accumulator with its id."""
        if len(self._casts) < _MOST_CASTS:
            self._casts.update(casts)
        return self

    def _attach(self, context: Any) -> None:
        self._active = context
        if self.member:
            self.member.attach(context)
            self._first_job = context._jsc.sc().dagScheduler().numTotalJobs()
        _stop_without_waiting(context._accumulatorServer)
        sys.modules["pyspark.accumulators"]._accumulatorRegistry[_CASTS_ID] = self
        context.environment[_LISTENING_VARIABLE] = "1"
        folder = os.environ.get(CPU_FILES_VARIABLE)
        if folder:
            root = sys.modules["pyspark"].SparkFiles.getRootDirectory()
            for name in os.listdir(folder):
                os.symlink(os.path.join(folder, name), os.path.join(root, name))

    def _report(self, *stopping: Any) -> None:
        if os.getpid() != self._process_id:
            return
        context, self._active = self._active, None
        machine = os.uname()
        report: dict[str, Any] = {"driver": [os.environ.get("NM_HOST", machine.nodename), machine.machine]}
        with suppress(Exception):
            context._jsc.sc().listenerBus().waitUntilEmpty(200)
        with suppress(Exception):
            stages = self._own_stages(context) if self.member else None
            report.update(_read_status(context, stages), casts=sorted(self._casts))
        with suppress(Exception), open(self._output, "w", closefd=False) as output:
            output.write(f"{MARK}{json.dumps(report)}\n")

    def _own_stages(self, context: Any) -> list[int]:
        spark = context._jsc.sc()
        stages: set[int] = set()
        tracker, store = spark.statusTracker(), spark.statusStore()
        for job in range(self._first_job or 0, spark.dagScheduler().numTotalJobs())[-_MOST_STAGES:]:
            with suppress(Exception):  # Spark may have dropped an old job
                found = tracker.getJobInfo(job).get().stageIds()
                stages.update(
                    it for it in found if store.lastStageAttempt(it).schedulingPool() == self.member.job
                )
        return sorted(stages)


def _stop_without_waiting(server: Any) -> None:
    """PySpark's stop() would wait up to a second for this server's next look at the clock."""
    shut_down = server.shutdown
    server.shutdown = lambda: _thread.start_new_thread(shut_down, ())


def _read_status(context: Any, stages: list[int] | None) -> dict[str, Any]:
    """In JSON, since a call for each field of 500 executors would take seconds. None means all stages."""
    store = context._jsc.sc().statusStore()
    mapper = context._jvm.org.apache.spark.status.api.v1.JacksonMessageWriter().mapper()

    def read(value: Any) -> Any:
        return json.loads(mapper.writeValueAsString(value))

    executors = [each for each in read(store.executorList(False)) if each["id"] != "driver"]
    if stages is not None:
        executors = _counted_in(stages, executors, store, read)
    failed: dict[str, str] = {}
    with suppress(Exception):
        if any(each["failedTasks"] for each in executors):
            failed = _first_causes(context, store, read, stages)
    return {
        "executors": [
            {
                "host": each["hostPort"].rpartition(":")[0],
                "logs": each.get("executorLogs", {}).get("stderr", ""),
                "done": each["completedTasks"],
                "failed": each["failedTasks"],
                "seconds": each["totalDuration"] / 1000,
                "cause": failed.get(each["id"], ""),
            }
            for each in executors
        ]
    }


def _counted_in(stages: list[int], executors: list[Any], store: Any, read: Callable[[Any], Any]) -> list[Any]:
    """The executors that took part, with the figures of these stages alone."""
    totals: dict[str, Counter[str]] = {}
    for stage in stages:
        for attempt in range(store.lastStageAttempt(stage).attemptId() + 1):
            for executor, it in read(store.executorSummary(stage, attempt)).items():
                totals.setdefault(executor, Counter()).update(
                    completedTasks=it["succeededTasks"],
                    failedTasks=it["failedTasks"],
                    totalDuration=it["taskTime"],
                )
    return [{**each, **totals[each["id"]]} for each in executors if each["id"] in totals]


def _first_causes(
    context: Any, store: Any, read: Callable[[Any], Any], stages: list[int] | None
) -> dict[str, str]:
    """By executor."""
    failures = []
    by_status = context._jvm.scala.Option.apply("sta")  # FAILED sorts first
    # From Spark 3 on there is a filter too.
    no_filter = [] if context.version.startswith("2.") else [context._jvm.java.util.ArrayList()]
    if stages is None:
        jobs = [job for job in read(store.jobsList(None)) if job["numFailedTasks"]]
        stages = sorted({stage for job in jobs for stage in job["stageIds"]})[:_MOST_STAGES]
    for stage in islice((each for each in stages if _has_failures(store, each)), _MOST_FAILED_STAGES):
        with suppress(Exception):
            tasks = read(store.taskList(stage, 0, 0, _MOST_TASKS, by_status, True, *no_filter))
            failures += [task for task in tasks if task["status"] == "FAILED"]
    failures.sort(key=lambda task: -task["taskId"])
    return {task["executorId"]: task.get("errorMessage", "")[:_LONGEST_CAUSE] for task in failures}


def _has_failures(store: Any, stage: int) -> bool:
    with suppress(Exception):  # Spark may have dropped an old stage
        last = store.lastStageAttempt(stage)
        return bool(last.numFailedTasks() or last.attemptId())
    return False


def _wrap(owner: Any, name: str, before: Any = None, after: Any = None) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(self: Any, *arguments: Any, **named: Any) -> Any:
        if before:
            before(self)
        result = original(self, *arguments, **named)
        if after:
            with suppress(Exception):
                after(self)
        return result

    setattr(owner, name, method)


def _pass_on_cast_warnings() -> None:
    show = warnings.showwarning

    def show_and_pass_on(message: Any, category: Any, filename: str, lineno: int, *rest: Any) -> None:
        show(message, category, filename, lineno, *rest)
        with suppress(Exception):
            if "invalid value encountered in cast" in str(message):
                # A worker sends whatever is registered here as each task ends.
                registry = sys.modules["pyspark.accumulators"]._accumulatorRegistry
                casts = registry.setdefault(_CASTS_ID, SimpleNamespace(_value=[]))._value
                cast = (f"{filename}:{lineno}: {category.__name__}: {message}", os.uname().machine)
                casts += [cast] if cast not in casts else []

    warnings.showwarning = show_and_pass_on  # type: ignore[assignment]


def _leave_when_unused(*signalled: Any) -> None:
    """Spark would keep the parent of one task's workers for as long as the group's executor lives."""
    if signalled:
        if getattr(sys.modules["__main__"].__spec__, "name", "") != "pyspark.daemon":
            return
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:  # Spark ends idle workers, and starts this process again if it must
            os._exit(0)
    signal.signal(signal.SIGALRM, _leave_when_unused)
    signal.alarm(_UNUSED_SECONDS)


def _step_aside() -> None:
    """Leaves the paths as they would be without us, and runs the environment's own sitecustomize."""
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    sys.path += filter(None, os.environ.pop(LAST_PATH_VARIABLE, "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].replace(here, "", 1).lstrip(os.pathsep)
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _member_settings = os.environ.pop(_MEMBER_VARIABLE, None)
    if _LISTENING_VARIABLE in os.environ:
        _pass_on_cast_warnings()
        if os.environ.pop(_TASK_VARIABLES, None):
            _leave_when_unused()
    elif _member_settings or ("PYSPARK_GATEWAY_PORT" in os.environ and _DRIVER_VARIABLE not in os.environ):
        os.environ[_DRIVER_VARIABLE] = "1"
        sys.meta_path.insert(0, Driver(_member_settings))
    _step_aside()
