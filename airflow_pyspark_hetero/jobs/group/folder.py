"""A task's side of an application's private folder. The driver's protocol.py describes it."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from airflow_pyspark_hetero.containers.pyspark_hetero_group import protocol
from airflow_pyspark_hetero.errors import StoreError, UnreachableError
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.hadoop.files import FileSystem, UnavailableError
from airflow_pyspark_hetero.jobs.result import ABANDONED_SECONDS
from airflow_pyspark_hetero.jobs.staging_folder import shared_staging_base

_NAME = ".pyspark-hetero-groups"
_JOB = re.compile(r"\w{32}-\w{32}-\w{32}-\d+")


@dataclass(frozen=True)
class Progress:
    has_started: bool
    pieces: list[str]
    """The output's files, in order."""
    outcome: str | None


class GroupFolders:
    """All of one user's, with a folder in it for each application."""

    def __init__(self, file_systems: FileSystems, spark_conf: Mapping[str, str]) -> None:
        with explaining_faults():
            self.files, base = shared_staging_base(file_systems, spark_conf)
        self.path = f"{base}/{_NAME}"

    def make_private(self) -> None:
        with explaining_faults():
            self.files.make_private_folder(self.path)

    def remove_abandoned(self) -> None:
        """Those whose teardown never ran. A folder's time changes with each job."""
        if self.files.has_modes:  # an object store's folders have no time
            with suppress(OSError):
                for old in self.files.children(self.path):
                    if old.name.startswith("application_") and old.modified < time.time() - ABANDONED_SECONDS:
                        self.of(old.name).remove()

    def of(self, application_id: str) -> GroupFolder:
        return GroupFolder(self.files, f"{self.path}/{application_id}")


class GroupFolder:
    def __init__(self, files: FileSystem, path: str) -> None:
        self._files, self._path = files, path

    def jobs(self) -> dict[str, bool]:
        """Each with whether it has been asked to stop."""
        # The inbox first: a request leaves it only after the job has a folder.
        inbox = [name for name in self._names(protocol.INBOX) if not name.endswith(protocol.PARTIAL)]
        names = {name.partition(".")[0] for name in [*inbox, *self._names("")]}
        return {name: name + protocol.STOP in inbox for name in names if _JOB.fullmatch(name)}

    def progress(self, job: str) -> Progress:
        names = sorted(name for name in self._names(job) if not name.endswith(protocol.PARTIAL))
        ends = [name for name in names if name.startswith(protocol.END)][:1]
        pieces = [name for name in names if name.startswith(protocol.OUTPUT)]
        outcome = ends[0].removeprefix(protocol.END) if ends else None
        return Progress(protocol.STARTED in names, pieces + ends, outcome)

    def read(self, job: str, piece: str) -> bytes:
        with explaining_faults(), self._files.open(f"{self._path}/{job}/{piece}") as file:
            return file.read()

    def request(self, job: str, request: Mapping[str, Any]) -> None:
        self._write(f"{protocol.INBOX}/{job}{protocol.REQUEST}", json.dumps(request).encode())

    def ask_to_stop(self, job: str) -> None:
        self._write(f"{protocol.INBOX}/{job}{protocol.STOP}")

    def withdraw(self, job: str) -> bool:
        """From an application that has ended. Returns whether the job is sure never to have started."""
        progress = self.progress(job)
        if not progress.has_started and job + protocol.REQUEST in self._names(protocol.INBOX):
            self._write(f"{job}/{protocol.END}{protocol.NOT_STARTED}")
        with explaining_faults():  # it may hold secrets
            self._files.delete(f"{self._path}/{protocol.INBOX}/{job}{protocol.REQUEST}")
        return self.progress(job).outcome == protocol.NOT_STARTED

    def close(self) -> None:
        self._write(f"{protocol.INBOX}/{protocol.CLOSE}")

    def remove(self) -> None:
        with explaining_faults():
            self._files.delete_folder(self._path)

    def _names(self, folder: str) -> list[str]:
        with explaining_faults(), suppress(FileNotFoundError):
            return [each.name for each in self._files.children(f"{self._path}/{folder}".rstrip("/"))]
        return []

    def _write(self, name: str, content: bytes = b"") -> None:
        path = f"{self._path}/{name}"
        with explaining_faults():
            self._files.make_folder(path.rpartition("/")[0], 0o700)
            if content:
                self._files.deliver(path, content)
            else:
                with suppress(FileExistsError):
                    self._files.create(path, [], 0o600)


@contextmanager
def explaining_faults() -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        raise UnreachableError(f"The task group's folder is out of reach: {error}.") from None
    except OSError as error:
        raise StoreError(
            f"A task group needs a private folder on the cluster's file system, and cannot have it: {error}. "
            "Correct that, or move the tasks out of the group."
        ) from None
