"""A private folder and a process group for one submit. Neither outlives this process."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow_pyspark_hetero.cache import cache_folder, writing_to_temporary_folder

# Reads a pipe that only we hold, so it wakes even when we are killed with SIGKILL.
_WATCHDOG = """trap '' TERM INT HUP; read -r _; kill -TERM 0; rm -rf -- "$1"; sleep 1; kill -KILL 0"""


class Workspace:
    def __init__(self) -> None:
        # A client-mode driver starts through a script in this folder.
        with writing_to_temporary_folder():
            forbids_programs = os.statvfs(tempfile.gettempdir()).f_flag & os.ST_NOEXEC
            parent = cache_folder("work") if forbids_programs else None
            self.folder = Path(tempfile.mkdtemp(prefix="pyspark-hetero-", dir=parent))
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "pyspark-hetero-watchdog", str(self.folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **_in_group(0),
        )

    def write(self, name: str, content: bytes, mode: int = 0o600) -> Path:
        path = self.folder / name
        with writing_to_temporary_folder(self.folder):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode)
            path.write_bytes(content)
        return path

    def start(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            command, **{"stdin": subprocess.DEVNULL, **options, **pipes, **_in_group(self._watchdog.pid)}
        )

    def terminate(self) -> None:
        self._signal(signal.SIGTERM)

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self._watchdog.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _signal(self, number: int) -> None:
        # Until the watchdog is reaped, its id cannot have passed to another group.
        if self._watchdog.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._watchdog.pid, number)


def _in_group(group: int) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        return {"process_group": group}
    return {"preexec_fn": lambda: os.setpgid(0, group)}
