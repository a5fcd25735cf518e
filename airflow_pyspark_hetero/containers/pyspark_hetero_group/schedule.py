"""Which jobs start, wait and stop. Nothing here has a side effect."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .protocol import REQUEST, STOP


class Schedule:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.waiting: list[str] = []
        self._known: set[str] = set()

    def read_inbox(self, names: Sequence[str], running: Collection[str]) -> list[str]:
        """Returns the jobs to stop. One that has not started never will, even if its request is late."""
        stops = [name[: -len(STOP)] for name in names if name.endswith(STOP)]
        to_stop = [job for job in stops if job in running or job in self.waiting or job not in self._known]
        self._known.update(stops)
        requests = [name[: -len(REQUEST)] for name in names if name.endswith(REQUEST)]
        self.waiting = [job for job in self.waiting if job not in stops]
        self.waiting += [job for job in requests if job not in self._known]
        self._known.update(requests)
        return to_stop

    def take_next(self, running: Collection[str]) -> str | None:
        return self.waiting.pop(0) if self.waiting and len(running) < self._limit else None
