"""Starts, finds and ends a sandbox's processes.

Each carries a mark in its environment, and YARN hands the mark to containers. So there are no pid
files to go stale, and a container is found even after its NodeManager has died.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from airflow_pyspark_hetero.errors import SandboxError

MARK_VARIABLE = "PYSPARK_HETERO_SANDBOX_PROCESS"
PROC = Path("/proc")
_SECONDS_TO_DIE = 30
_FIRST_ORDINARY_UID = 1000
# systemd's temporary service accounts, and nobody. Directory services number people above these.
_HIGH_SERVICE_UIDS = range(61184, 65536)


def mark(folder: Path, name: str) -> dict[str, str]:
    return {MARK_VARIABLE: f"{hashlib.sha256(bytes(folder)).hexdigest()[:20]}-{name}"}


def find(folder: Path) -> dict[int, str]:
    """The name under which each live process of this sandbox was started, by process id."""
    prefix = f"{MARK_VARIABLE}={mark(folder, '')[MARK_VARIABLE]}".encode()
    found = {}
    for pid, environment in _read_from_each_process("environ").items():
        for variable in environment.split(b"\0"):
            if variable.startswith(prefix):
                found[pid] = variable.removeprefix(prefix).decode()
    return found


def is_machine_shared() -> bool:
    """Whether another ordinary account has a process running, or might have one that is hidden."""
    statuses = _read_from_each_process("status")
    if 1 not in statuses:  # /proc is mounted with hidepid
        return True
    uids = {int(uid) for status in statuses.values() for uid in re.findall(rb"\nUid:\t(\d+)", status)}
    return any(uid >= _FIRST_ORDINARY_UID and uid not in _HIGH_SERVICE_UIDS for uid in uids - {os.getuid()})


def start(folder: Path, name: str, command: Sequence[str], variables: Mapping[str, str], log: Path) -> None:
    """Starts a process that outlives this one."""
    with log.open("ab") as output:
        subprocess.run(
            ["setsid", "--fork", *command],
            env={**variables, **mark(folder, name)},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            check=True,
        )


def kill(folder: Path, name: str | None = None) -> None:
    """Ends the processes with this name, or all of the sandbox's."""
    deadline = time.monotonic() + _SECONDS_TO_DIE
    empty_scans = 0
    # A process in the middle of an exec shows no environment, so one empty scan proves nothing.
    while empty_scans < 2:
        pids = send_signal(folder, name, signal.SIGKILL)
        empty_scans = 0 if pids else empty_scans + 1
        if pids and time.monotonic() > deadline:
            raise SandboxError(f"The sandbox's processes {pids} survive SIGKILL. Look for a hung disk.")
        time.sleep(0.05)


def send_signal(folder: Path, name: str | None, number: signal.Signals) -> list[int]:
    """Signals the processes with this name, or all of the sandbox's, and returns their ids."""
    pids = [pid for pid, found in find(folder).items() if name in (None, found)]
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
    return pids


def is_suspended(pid: int) -> bool:
    return b"\nState:\tT" in (PROC / str(pid) / "status").read_bytes()


def run(
    purpose: str,
    command: Sequence[str | Path],
    variables: Mapping[str, str] | None = None,
    *,
    stdin: str = "",
    seconds: float = 120,
) -> str:
    """Runs a tool to its end and returns its standard output."""
    try:
        result = subprocess.run(
            command, env=variables, input=stdin, capture_output=True, errors="replace", timeout=seconds
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxError(f"Could not {purpose}: {error}") from error
    if result.returncode:
        raise SandboxError(f"Could not {purpose}:\n{last_lines(result.stdout + result.stderr)}")
    return result.stdout


def last_lines(text: str) -> str:
    return "\n".join(line[:400] for line in text.strip().splitlines()[-25:])


def _read_from_each_process(file_name: str) -> dict[int, bytes]:
    contents = {}
    for pid in filter(str.isdigit, os.listdir(PROC)):
        with contextlib.suppress(OSError):
            contents[int(pid)] = (PROC / pid / file_name).read_bytes()
    return contents
