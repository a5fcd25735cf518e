"""Passes a job's output to the task log, masked and bounded, and keeps its end for a diagnosis."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable

from airflow_pyspark_hetero.secrets import Masker

MAX_LOGGED_CHARACTERS = 20_000_000
MAX_LINE_CHARACTERS = 10_000
KEPT_LINES = 2_000
_REPORT = re.compile(r"Application report for application_\d+_\d+ \(state: \w+\)")


class Output:
    def __init__(self, emit: Callable[[str], None], mask: Masker) -> None:
        self._emit, self._mask = emit, mask
        self._room = MAX_LOGGED_CHARACTERS
        self._held_back = 0
        self._last_report = ""
        self.recent: deque[str] = deque(maxlen=KEPT_LINES)

    def add(self, line: str) -> None:
        if report := _REPORT.search(line):
            if report[0] == self._last_report:
                return
            self._last_report = report[0]
        line = self._mask.output(line.rstrip("\r\n"))
        if len(line) > MAX_LINE_CHARACTERS:
            line = f"{line[:MAX_LINE_CHARACTERS]} [cut]"
        self.recent.append(line)
        if self._room > 0:
            # The log adds about this much to each line.
            self._room -= len(line) + 100
            self._emit(line)
            if self._room <= 0:
                self._emit("[The output is too long for the task log. Its last lines follow when it ends.]")
        else:
            self._held_back += 1

    def finish(self) -> None:
        for line in list(self.recent)[-self._held_back :] if self._held_back else []:
            self._emit(line)
        self._held_back = 0
