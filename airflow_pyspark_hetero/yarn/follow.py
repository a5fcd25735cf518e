"""Following an application to its end, and ending it. Workers and the triggerer share this."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable, Iterable

from airflow_pyspark_hetero.errors import ForgottenError, RefusedError, UnreachableError
from airflow_pyspark_hetero.yarn.application import Application, Outcome, Yarn

log = logging.getLogger(__name__)

LONGEST_POLL_SECONDS = 30
OUTAGE_SECONDS = 30 * 60
# A restarted manager may answer before it has loaded its applications.
FORGOTTEN_SECONDS = 20
KILL_SECONDS = 60
_SWITCH_SECONDS = 10
# Every application waits a moment for its first container.
QUIET_WAIT_SECONDS = 3
_STARTING = re.compile(r"AM container is launched|Scheduler has assigned a container")
_ENDINGS = {Outcome.SUCCEEDED: "succeeded", Outcome.FAILED: "failed", Outcome.KILLED: "was killed"}


class Follower:
    """Call poll(), wait `delay`, and repeat until poll() returns a finished application."""

    def __init__(
        self,
        yarn: Yarn,
        application_id: str,
        shortest_poll_seconds: float = 0,
        tell: Callable[[str], None] = log.info,
        *,
        own_age: bool = False,
    ) -> None:
        """`own_age` paces by how long we have followed, for an application older than our job."""
        self._own_age = own_age
        self._yarn, self._id, self._tell = yarn, application_id, tell
        self._shortest = max(shortest_poll_seconds, yarn.shortest_poll_seconds)
        self.delay = self._shortest
        self._told = ""
        self._started = time.monotonic()
        self._unreachable_since: float | None = None
        self._missing_since: float | None = None

    def poll(self) -> Application | None:
        """None while YARN cannot say."""
        now = time.monotonic()
        try:
            application = self._yarn.application(self._id)
        except UnreachableError as error:
            if self._unreachable_since is None:
                self._unreachable_since = now
                log.warning("Lost the ResourceManager (%s); still following %s", error, self._id)
            if now - self._unreachable_since > OUTAGE_SECONDS:
                raise UnreachableError(
                    f"The ResourceManager has been away for {OUTAGE_SECONDS // 60} minutes ({error}). "
                    f"{self._id} may still be running; a retry of this task will adopt it."
                ) from None
            self._pace(1 + (now - self._unreachable_since) / 10)
            return None
        self._unreachable_since = None
        if application is None:
            self._missing_since = self._missing_since or now
            if now - self._missing_since > FORGOTTEN_SECONDS:
                raise ForgottenError(
                    f"The ResourceManager no longer knows {self._id}, so its result is lost. "
                    "Check the job's output, and then mark the task as a success, or clear it."
                )
            self._pace(1)
            return None
        self._missing_since = None
        news = describe(application, with_reason=now - self._started > QUIET_WAIT_SECONDS)
        # A queue's figures change all the time.
        if (gist := re.sub(r"[\d.]+", "", news)) != self._told:
            self._told = gist
            self._tell(news)
        # Waiting adds at most a hundredth to a long job's time.
        self._pace(max(0 if self._own_age else application.age_seconds, now - self._started) / 100)
        return application

    def _pace(self, seconds: float) -> None:
        self.delay = max(self._shortest, min(seconds, LONGEST_POLL_SECONDS))


def describe(application: Application, *, with_reason: bool = False) -> str:
    if application.is_finished:
        return f"{application.id} {_ENDINGS[application.outcome]}"
    reason = re.sub(r"^\[.*?\] *", "", application.diagnostics)  # it starts with the time
    is_waiting = with_reason and application.state == "ACCEPTED" and reason and not _STARTING.search(reason)
    return f"{application.id} is {application.state}" + (f". YARN says: {reason}" if is_waiting else "")


def kill_and_wait(
    yarn: Yarn, application_ids: Iterable[str], otherwise: Callable[[], Yarn] | None = None
) -> None:
    """Keeps asking through a failover, up to KILL_SECONDS. It asks `otherwise` too if `yarn` will not do."""
    started, remaining, endings = time.monotonic(), list(application_ids), []
    clients = [yarn]
    while remaining:
        problem = "YARN has not confirmed it"
        for client in list(clients):
            try:
                for application_id in list(remaining):
                    client.kill(application_id)
                    report = client.application(application_id)
                    if report.is_finished if report else time.monotonic() - started > FORGOTTEN_SECONDS:
                        remaining.remove(application_id)
                        endings.append(
                            describe(report) if report else f"YARN no longer knows {application_id}"
                        )
            except UnreachableError as error:
                problem = str(error)
                if isinstance(error, RefusedError):
                    clients.remove(client)
        waited = time.monotonic() - started
        if remaining and otherwise and (not clients or waited > _SWITCH_SECONDS):
            clients, otherwise = [*clients, otherwise()], None
        elif remaining and (not clients or waited > KILL_SECONDS):
            raise UnreachableError(
                f"{', '.join(remaining)} may still be running: {problem}. Kill it in YARN's web UI."
            )
        time.sleep(0.2 if remaining else 0)
    # Not before: in a signal handler, the interrupted code may hold the log's lock.
    for ending in endings:
        log.info("%s", ending)
