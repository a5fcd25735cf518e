"""A lock in the store, so that workers on different machines do not repeat a build or an upload.

A contender puts a ticket of its own in the folder, and holds the lock once a listing shows no other.
Of two that do so together, the later listing shows both. That needs no atomic create or rename, which
object stores lack, and nobody ever reuses a ticket's name, so a late release cannot free another's lock.
"""

from __future__ import annotations

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from airflow_pyspark_hetero.errors import StoreError
from airflow_pyspark_hetero.hadoop.files import FileSystem

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
HEARTBEAT_SECONDS = 3.0
ABANDONED_SECONDS = 30.0
MAX_WAIT_SECONDS = 2 * 3600
# A task that is being stopped may have three things to tidy: a partial file and two locks.
TIDY_SECONDS = 0.5


class Lock:
    def __init__(self, files: FileSystem, folder: str, key: str, activity: str) -> None:
        self._files, self._folder, self._key, self._activity = files, folder, key, activity
        self.ticket: str | None = None
        # On an object store, a beat that overlapped the release would write the ticket again.
        self._changing = threading.Lock()
        # Machines' clocks may differ, so only a change in a ticket's time counts.
        self._first_seen: dict[tuple[str, float], float] = {}

    def acquire(self, check: Callable[[], None] = lambda: None) -> None:
        """`check` may raise, to give up waiting."""
        started, has_waited = time.monotonic(), False
        while not self.try_acquire(time.monotonic()):
            if time.monotonic() - started > MAX_WAIT_SECONDS:
                raise StoreError(
                    f"Another task has been {self._activity} for {MAX_WAIT_SECONDS // 3600} hours. Stop it."
                )
            if not has_waited:
                log.info("Another task is %s; waiting for it", self._activity)
                has_waited = True
            time.sleep(POLL_SECONDS)
            check()

    def try_acquire(self, now: float) -> bool:
        tickets = self._live_tickets(now)
        if not tickets:
            self.ticket = f"{self._key}.{uuid.uuid4().int}"
            self._files.create(f"{self._folder}/{self.ticket}", [], 0o644)
            tickets = self._live_tickets(now)
        if tickets == [self.ticket]:
            return True
        if tickets[:1] != [self.ticket]:  # of those who came together, all but the first step back
            self.release()
        return False

    def confirm(self) -> None:
        """If we stalled and were taken for dead, waits until the lock is ours again."""
        if self._files.status(f"{self._folder}/{self.ticket}") is None:
            self.acquire()

    def beat(self) -> None:
        with self._changing, suppress(OSError):
            if self.ticket:
                self._files.touch(f"{self._folder}/{self.ticket}", time.time())

    def release(self) -> None:
        with self._changing:
            if self.ticket:
                self._files.delete(f"{self._folder}/{self.ticket}")
                self.ticket = None

    def _live_tickets(self, now: float) -> list[str]:
        listed = [
            each for each in self._files.children(self._folder) if each.name.startswith(f"{self._key}.")
        ]
        beats = [(each.name, each.modified) for each in listed]
        self._first_seen = {beat: self._first_seen.get(beat, now) for beat in beats}
        live = []
        for (ticket, _), since in self._first_seen.items():
            if ticket != self.ticket and now - since > ABANDONED_SECONDS:
                self._files.delete(f"{self._folder}/{ticket}")
            else:
                live.append(ticket)
        return sorted(live)


@contextmanager
def holding(lock: Lock, check: Callable[[], None] = lambda: None) -> Iterator[Lock]:
    released = threading.Event()

    def beat() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            lock.beat()

    try:
        threading.Thread(target=beat, daemon=True).start()
        lock.acquire(check)
        yield lock
        with suppress(OSError):  # the work is done, and the ticket will be taken for abandoned
            lock.release()
    except BaseException:
        tidy_briefly(lock.release)
        raise
    finally:
        released.set()


def tidy_briefly(action: Callable[[], None]) -> None:
    """For a task that is failing or being stopped, which must not wait for a store that is away."""

    def attempt() -> None:
        with suppress(OSError):
            action()

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(TIDY_SECONDS)
