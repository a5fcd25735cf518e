"""Following one job of a group to its end, and ending it. Workers and the triggerer share this."""

from __future__ import annotations

import logging
import time

from airflow_pyspark_hetero.errors import ForgottenError, UnreachableError
from airflow_pyspark_hetero.jobs.group.folder import GroupFolders, Progress
from airflow_pyspark_hetero.yarn.application import Application, Yarn
from airflow_pyspark_hetero.yarn.follow import KILL_SECONDS, LONGEST_POLL_SECONDS, Follower

log = logging.getLogger(__name__)

_SHORTEST_PAUSE = 0.03
_YARN_SECONDS = 1
_QUIET_WAIT_SECONDS = 10


class JobWatch:
    """Call poll(), wait `delay`, and repeat until it returns True."""

    def __init__(
        self,
        folders: GroupFolders,
        yarn: Yarn,
        application_id: str,
        job: str,
        shortest_poll_seconds: float = 0,
    ) -> None:
        self.folder, self._job = folders.of(application_id), job
        self._follower = Follower(
            yarn, application_id, max(shortest_poll_seconds, _YARN_SECONDS), own_age=True
        )
        self._shortest = max(shortest_poll_seconds, _SHORTEST_PAUSE)
        self._started = self._next_report = self._last_not_running = time.monotonic()
        self._has_told_of_waiting = False
        self.application: Application | None = None
        self.progress = Progress(False, [], None)

    @property
    def delay(self) -> float:
        return max(self._shortest, min((time.monotonic() - self._started) / 100, LONGEST_POLL_SECONDS))

    def poll(self) -> bool:
        """Whether the job or its application has ended."""
        # YARN first: once it says that the application has ended, the files are final.
        if time.monotonic() >= self._next_report:
            try:
                self.application = self._follower.poll() or self.application
            except (ForgottenError, UnreachableError):
                if self.folder.progress(self._job).outcome is None:
                    raise
            self._next_report = time.monotonic() + self._follower.delay
        self.progress = self.folder.progress(self._job)
        if self.progress.outcome is not None or (self.application and self.application.is_finished):
            return True
        self._tell_of_waiting()
        return False

    def _tell_of_waiting(self) -> None:
        if self.progress.has_started or not self.application or self.application.state != "RUNNING":
            self._last_not_running = time.monotonic()
        elif (
            time.monotonic() - self._last_not_running > _QUIET_WAIT_SECONDS and not self._has_told_of_waiting
        ):
            self._has_told_of_waiting = True
            log.info("Waiting for the application's executors, or for a place among its max_parallel_tasks")


def stop_job(folders: GroupFolders, yarn: Yarn, application_id: str, job: str) -> None:
    """Returns once the job has ended, or can no longer start."""
    folder, deadline = folders.of(application_id), time.monotonic() + KILL_SECONDS
    folder.ask_to_stop(job)
    while (progress := folder.progress(job)).outcome is None:
        try:
            application = yarn.application(application_id)
        except UnreachableError:
            pass
        else:
            # A driver that has yet to start reads the stop together with the request.
            is_starting = application and application.state != "RUNNING" and not progress.has_started
            if is_starting or (application and application.is_finished):
                return
        if time.monotonic() > deadline:
            raise UnreachableError(
                f"The job may still be running: {application_id} has not confirmed its end. "
                "Kill that application in YARN's web UI."
            )
        time.sleep(0.2)
    log.info("The job on %s has ended", application_id)
