"""Reads the output of a cluster-mode driver from its node, or from the aggregated logs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol
from urllib.parse import urlsplit

from airflow_pyspark_hetero.errors import UnreachableError
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.yarn.aggregated import aggregated_tail
from airflow_pyspark_hetero.yarn.application import Application
from airflow_pyspark_hetero.yarn.command import YarnCommand
from airflow_pyspark_hetero.yarn.rest import ResourceManager

MAX_READ_BYTES = 4 * 1024 * 1024
_FIRST_READ_BYTES = 16 * 1024
_HEADER = re.compile(rb"^LogLength: ?(\d+)\nLog ?Contents:\n", re.MULTILINE)
_FOOTER = b"End of LogType:"


class LogSources(Protocol):
    manager: ResourceManager
    file_systems: FileSystems

    @property
    def command(self) -> YarnCommand: ...


class DriverLog:
    """Nodes serve only the tail of a file, with its length. From those we work out what is new."""

    def __init__(self, sources: LogSources, name: str = "stdout") -> None:
        self._sources, self._name = sources, name
        self._url, self._seen, self._unfinished_line = "", 0, b""
        self.problem = ""

    def new_lines(self, application: Application, *, final: bool) -> Iterator[str]:
        match = re.match(r"(https?://[^/]+)/node/containerlogs/(container_\w+)", application.master_logs_url)
        if not match:
            return
        url = f"{match[1]}/ws/v1/node/containerlogs/{match[2]}/{self._name}"
        if url != self._url:  # a new attempt has a new driver
            self._url, self._seen, self._unfinished_line = url, 0, b""
        found = self._from_node()
        if found is None and final:
            try:
                found, self.problem = self._aggregated(application, match[2]), ""
            except UnreachableError as error:
                self.problem += f"; {error}"
        length, tail = found or (self._seen, b"")
        wanted, self._seen = max(length - self._seen, 0), max(length, self._seen)
        if wanted > len(tail):
            yield f"[{wanted - len(tail):,} bytes are left out here; YARN's logs have them]"
        *lines, rest = (self._unfinished_line + tail[max(len(tail) - wanted, 0) :]).split(b"\n")
        if rest and (final or len(rest) > MAX_READ_BYTES):
            lines, rest = [*lines, rest], b""
        self._unfinished_line = rest
        yield from (line.decode(errors="replace") for line in lines)

    def _aggregated(self, application: Application, container: str) -> tuple[int, bytes]:
        wanted, host = (container, self._name, MAX_READ_BYTES), str(urlsplit(self._url).hostname)
        found = aggregated_tail(self._sources.file_systems, application, host, *wanted)
        return found or _split(self._sources.command.aggregated_log(application, *wanted), MAX_READ_BYTES)

    def _from_node(self) -> tuple[int, bytes] | None:
        found = self._fetch(_FIRST_READ_BYTES)
        if found and found[0] - self._seen > len(found[1]):
            # The margin covers what the driver writes between the two calls.
            return self._fetch(min(2 * (found[0] - self._seen), MAX_READ_BYTES))
        return found

    def _fetch(self, size: int) -> tuple[int, bytes] | None:
        try:
            response = self._sources.manager.request("GET", self._url, {"size": -size}, stream=True)
        except UnreachableError as error:
            self.problem = str(error)
            return None
        self.problem = f"its node answered {response.status_code} {response.reason}"
        with response, suppress(OSError):
            if response.status_code == 200:
                # Hadoop 2.7 ignores the size and sends the whole file, with no header.
                body, total = b"", 0
                for chunk in response.iter_content(MAX_READ_BYTES):
                    body, total = (body + chunk)[-2 * MAX_READ_BYTES :], total + len(chunk)
                self.problem = ""
                return _split(body, size) if body.startswith(b"Container: ") else (total, body)
        return None


def _split(answer: bytes, size: int) -> tuple[int, bytes]:
    """The file's whole length, and the part of it that the answer holds."""
    if not (header := _HEADER.search(answer)):
        raise UnreachableError("the logs hold no such file")
    length, body = int(header[1]), answer[header.end() :]
    body = body.rpartition(_FOOTER)[0] if _FOOTER in body else body
    # Some versions put a newline of their own before the footer.
    return length, body[: min(length, size)]
