"""Reads a container's log from its node, or from the aggregated logs."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import urlsplit

from airflow_pyspark_hetero.errors import UnreachableError
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.yarn.aggregated import aggregated_tail, tail_by_command
from airflow_pyspark_hetero.yarn.application import Application
from airflow_pyspark_hetero.yarn.node_logs import is_framed, read_page, unframe
from airflow_pyspark_hetero.yarn.rest import ResourceManager

MAX_READ_BYTES = 4 * 1024 * 1024
_FIRST_READ_BYTES = 16 * 1024


class LogSources(Protocol):
    @property
    def manager(self) -> ResourceManager: ...

    @property
    def file_systems(self) -> FileSystems: ...

    def program_environment(self) -> dict[str, str]: ...


@dataclass(frozen=True)
class Container:
    id: str
    node_url: str

    @classmethod
    def from_logs_url(cls, url: str) -> Container | None:
        match = re.match(r"(https?://[^/]+)/node/containerlogs/(container_\w+_\d+_\d+)", url)
        return cls(match[2], match[1]) if match else None

    @property
    def host(self) -> str:
        return str(urlsplit(self.node_url).hostname)

    @property
    def attempt(self) -> int:
        return int(self.id.split("_")[-2])


class ContainerLog:
    """Nodes serve only the tail of a file, with its length. From those we work out what is new."""

    def __init__(
        self, sources: LogSources, container: Container, name: str, most_bytes: int = MAX_READ_BYTES
    ) -> None:
        """One read takes at most the last `most_bytes` of what is new."""
        self._most_bytes, self.skipped_bytes = most_bytes, 0
        self._sources, self.container, self._name = sources, container, name
        self._seen, self._unfinished_line = 0, b""
        self._sends_whole_files = False
        self.problem = ""

    def new_lines(self, application: Application, *, final: bool) -> list[bytes]:
        """Each with its line end. It never raises: `problem` says why the last read failed."""
        length, tail = self._seen, b""
        problems = []
        for read in (self._from_node, self._from_aggregated_logs)[: 1 + final]:
            try:
                length, tail = read(application)
            except Exception as error:  # no log, however strange, may decide a task's state
                problems.append(str(error) or type(error).__name__)
            else:
                problems.clear()
                break
        self.problem = "; ".join(problems)
        wanted, self._seen = max(length - self._seen, 0), max(length, self._seen)
        self.skipped_bytes = max(wanted - len(tail), 0)
        text = self._unfinished_line + tail[max(len(tail) - wanted, 0) :]
        *whole, rest = text.split(b"\n")
        is_last = bool(rest) and (final or len(rest) > MAX_READ_BYTES)
        self._unfinished_line = b"" if is_last else rest
        return [line + b"\n" for line in whole] + [rest] * is_last

    def _from_aggregated_logs(self, application: Application) -> tuple[int, bytes]:
        wanted = (self.container.id, self._name, self._most_bytes)
        found = aggregated_tail(self._sources.file_systems, application, self.container.host, *wanted)
        return found or tail_by_command(self._sources.program_environment(), application, *wanted)

    def _from_node(self, application: Application) -> tuple[int, bytes]:
        if self._sends_whole_files and self._seen and not application.is_finished:
            folder = f"{self.container.node_url}/node/containerlogs/{self.container.id}/{application.user}"
            span = {"start": self._seen, "end": self._seen + MAX_READ_BYTES}
            page = self._sources.manager.request("GET", f"{folder}/{self._name}/", span)
            return read_page(page.content.decode(errors="replace"), self._seen)
        length, tail = self._fetch(_FIRST_READ_BYTES)
        if length - self._seen > len(tail) and not self._sends_whole_files:
            # The margin covers what the driver writes between the two calls.
            return self._fetch(min(2 * (length - self._seen), self._most_bytes))
        return length, tail

    def _fetch(self, size: int) -> tuple[int, bytes]:
        url = f"{self.container.node_url}/ws/v1/node/containerlogs/{self.container.id}/{self._name}"
        with self._sources.manager.request("GET", url, {"size": -size}, stream=True) as response:
            if response.status_code != 200:
                raise UnreachableError(f"its node answered {response.status_code} {response.reason}")
            kept, total = bytearray(), 0
            for chunk in response.iter_content(MAX_READ_BYTES):
                kept += chunk
                total += len(chunk)
                del kept[: -self._most_bytes - _FIRST_READ_BYTES]  # with room for the frame
        body = bytes(kept)
        self._sends_whole_files = total > len(body) or not is_framed(body)
        return (total, body) if self._sends_whole_files else unframe(body, size)
