"""Passes a job's output to the task log, masked and bounded, and keeps its end for a diagnosis."""

from __future__ import annotations

import logging
import re
from collections import deque
from collections.abc import Callable

from airflow_pyspark_hetero.containers.python_hooks import MARK
from airflow_pyspark_hetero.secrets import Masker

log = logging.getLogger(__name__)

MAX_LOGGED_CHARACTERS = 20_000_000
MAX_LINE_CHARACTERS = 10_000
KEPT_LINES = 2_000
GROUP_START, GROUP_END = "::group::", "::endgroup::"
_SPARKS_GROUP = "Spark's log"
_REPORT = re.compile(r"Application report for application_\d+_\d+ \(state: \w+\)")
_LEVEL = re.compile(r".{0,80}?\b(TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL)\b|(Exception in thread|Error:) ")


class TaskLog:
    def __init__(self, mask: Masker, print_line: Callable[[bytes], None] | None = None) -> None:
        """`print_line` gets the job's own lines untouched, in place of the log."""
        self.mask, self._print_line = mask, print_line
        self.prints_to_terminal = print_line is not None
        self.printed: deque[str] = deque(maxlen=KEPT_LINES)
        self.spark_lines: deque[str] = deque(maxlen=KEPT_LINES)
        self.reports: deque[bytes] = deque(maxlen=KEPT_LINES)
        self._line_start = b""
        self._room = MAX_LOGGED_CHARACTERS
        self._held_back: deque[str] = deque(maxlen=KEPT_LINES)
        self._last_report = ""
        self._open_group: str | None = None
        self._is_routine = True

    def add_printed(self, line: bytes) -> None:
        # The driver's report may land in the middle of a line.
        self._line_start, is_report, report = (self._line_start + line).partition(MARK.encode())
        if is_report:
            self.reports.append(report)
        else:
            self._pass_on_line()

    def add_spark_line(self, line: bytes) -> None:
        """Folds INFO lines away. A line with no level continues the one before."""
        text = self.cleaned(line)
        if report := _REPORT.search(text):
            if report[0] == self._last_report:
                return
            self._last_report = report[0]
        if level := _LEVEL.match(text):
            self._is_routine = level[1] in ("TRACE", "DEBUG", "INFO")
        if not self._is_routine:
            self._leave_sparks_group()
        elif not self._open_group and self._room > 0:
            self.open_group(_SPARKS_GROUP)
        self.spark_lines.append(text)
        self._emit(text)

    def tell(self, message: str) -> None:
        """A message of ours, which is never folded away."""
        self.close_group()
        log.info("%s", self.mask(message))

    def open_group(self, title: str) -> None:
        self.close_group()
        self._open_group = title
        log.info("%s%s", GROUP_START, title)

    def close_group(self) -> None:
        if self._open_group:
            self._open_group = None
            log.info("%s", GROUP_END)

    def finish(self) -> None:
        if self._line_start:
            self._pass_on_line()
        self.close_group()
        while self._held_back:
            log.info("%s", self._held_back.popleft())

    def cleaned(self, line: bytes) -> str:
        text = self.mask.output(line.decode(errors="replace").rstrip("\r\n"))
        return text if len(text) <= MAX_LINE_CHARACTERS else f"{text[:MAX_LINE_CHARACTERS]} [cut]"

    def _pass_on_line(self) -> None:
        line, self._line_start = self._line_start, b""
        self.printed.append(text := self.cleaned(line))
        if self._print_line:
            self._print_line(line)
        else:
            self._leave_sparks_group()
            self._emit(text)

    def _leave_sparks_group(self) -> None:
        if self._open_group == _SPARKS_GROUP:
            self.close_group()

    def _emit(self, text: str) -> None:
        if self._room <= 0:
            self._held_back.append(text)
            return
        self._room -= len(text) + 100  # the log adds about this much to each line
        log.info("%s", text)
        if self._room <= 0:
            self.tell("[The output is too long for the task log. Its last lines follow when it ends.]")
