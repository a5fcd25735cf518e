"""Runs the jobs that arrive in the application's folder, until it is closed or has been idle for long."""

from __future__ import annotations

import importlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .caches import release_caches
from .folder import Folder, describe_fault
from .job import Job
from .protocol import CLOSE, INBOX, REQUEST, STOP
from .schedule import Schedule

_IDLE_PAUSE, _QUICK_PAUSE, _TICK = 0.4, 0.04, 0.01
_QUICK_SECONDS, _OUTAGE_SECONDS = 2, 30 * 60


class Driver:
    def __init__(self, spark: Any, folder: Folder, limit: int) -> None:
        self._spark, self._folder, self._schedule = spark, folder, Schedule(limit)
        self._jobs: dict[str, Job] = {}
        self._is_closed = False
        self._last_change = self._last_listing = time.monotonic()
        self._last_fault = ""

    def serve(self, idle_seconds: float) -> None:
        """With one thread, so that each new gateway inherits what was set for its own job."""
        context = self._spark._jsc.sc()
        while True:
            if context.isStopped():
                raise SystemExit("The group's Spark context was stopped, by a job or by YARN.")
            with self._surviving():
                self._read_inbox()
            self._advance_jobs()
            if not self._jobs and (self._is_closed or self._last_listing - self._last_change > idle_seconds):
                return print("The group was closed." if self._is_closed else "The group has been idle.")
            if time.monotonic() - self._last_listing > _OUTAGE_SECONDS:
                raise SystemExit(f"The group's folder stayed out of reach: {self._last_fault}")
            is_lively = time.monotonic() - self._last_change < _QUICK_SECONDS
            self._pause(_QUICK_PAUSE if is_lively else _IDLE_PAUSE)

    def _read_inbox(self) -> None:
        names = self._folder.names(INBOX)
        self._last_listing, self._is_closed = time.monotonic(), CLOSE in names
        for name in self._schedule.read_inbox(names, self._jobs):
            self._jobs[name] = self._jobs.get(name) or Job(self._spark, self._folder, name)
            self._jobs[name].stop()
        for name in names:
            job = name[: -len(STOP)]
            if name.endswith(STOP) and job not in self._jobs:  # not before its end can be read
                self._folder.delete(f"{INBOX}/{job}{REQUEST}")
                self._folder.delete(f"{INBOX}/{name}")

    def _advance_jobs(self) -> None:
        for name, job in list(self._jobs.items()):
            with self._surviving():
                if job.advance():
                    del self._jobs[name], job
                    self._last_change = time.monotonic()
                    release_caches(self._spark, self._jobs)
        while True:
            waiting = self._schedule.take_next(self._jobs)
            if waiting is None:
                return
            self._jobs[waiting] = Job(self._spark, self._folder, waiting)
            self._jobs[waiting].start()

    def _pause(self, seconds: float) -> None:
        if not self._jobs:
            return time.sleep(seconds)
        for _ in range(round(seconds / _TICK)):
            time.sleep(_TICK)
            if any(job.has_just_exited() for job in self._jobs.values()):
                self._last_change = time.monotonic()
                return

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        """What failed, such as in an outage of the file system, is tried again in the next round."""
        try:
            yield
        except Exception as error:
            fault = describe_fault(error)
            if fault != self._last_fault:
                print(f"The group's driver goes on after: {fault}")
            self._last_fault = fault


def main(location: str, limit: str, idle_seconds: str) -> None:
    spark = importlib.import_module("pyspark.sql").SparkSession.builder.getOrCreate()
    spark._jsparkSession.sessionState()  # a setting that no session can have must fail the application
    folder = Folder(spark.sparkContext, f"{location}/{spark.sparkContext.applicationId}")
    Driver(spark, folder, int(limit)).serve(float(idle_seconds))
    spark.stop()
