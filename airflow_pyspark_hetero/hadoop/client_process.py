"""The parent's side of a file system's client. See the `clients` package for why it is a process."""

from __future__ import annotations

import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

# Lets a call that Airflow interrupted land before its caller starts to undo it.
_SETTLING_SECONDS = 0.2


class OutageError(OSError):
    """The call failed in a way that may pass."""


class SilenceError(OutageError):
    """The call had no answer in time."""


class RefusalError(OSError):
    """The NameNode's own answer, which any other client would get too."""


class NoConnectorError(OSError):
    """Hadoop has no class for the scheme."""


# The first match decides. Both clients name the server's Java exception.
_ERRORS: dict[str, type[OSError]] = {
    r"^\S*FileNotFound": FileNotFoundError,
    r"^\S*(FileExists|AlreadyExists)|AlreadyBeingCreatedException": FileExistsError,
    r"ParentNotDirectoryException|\(is not a directory\)": NotADirectoryError,
    r"AccessControlException.*(Permission denied|readonly)|AccessDeniedException": PermissionError,
    r"(QuotaExceeded|InvalidPath|PathIsNotEmptyDirectory|PathComponentTooLong)Exception": RefusalError,
    r"(Standby|Retriable|SafeMode|NotReplicatedYet|Connect|ConnectTimeout|SocketTimeout|NoRouteToHost|EOF)"
    r"Exception|Connection ?[Rr](efused|eset)|Broken ?[Pp]ipe|(Host|Network)Unreachable|UnexpectedEof"
    r"|TimedOut|Py4JNetworkError": OutageError,
    r"No FileSystem for scheme|ClassNotFoundException|NoClassDefFoundError": NoConnectorError,
}


def client_command(name: str, environment: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """-S saves a start-up that can take longer than the work, so the child is given our import path."""
    here = Path(__file__).parent
    import_path = os.pathsep.join([*filter(None, sys.path), str(here.parents[1])])
    command = [sys.executable, "-S", str(here / "clients" / f"{name}.py")]
    return command, {**environment, "PYTHONPATH": import_path}


class ClientProcess:
    def __init__(self, name: str, environment: Mapping[str, str]) -> None:
        self.last_used = time.monotonic()
        command, environment = client_command(name, environment)
        self._control, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, so that it outlives a signal to our group and can still tidy up.
            self._process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,
            )

    def open_session(self) -> Session:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            try:
                socket.send_fds(self._control, [b"."], [theirs.fileno()])
            except OSError:
                raise SilenceError("its client stopped") from None
            return Session(self, Connection(ours.detach()))

    def close(self) -> None:
        # Until the child is reaped, its id cannot have passed to another group.
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._control.close()


class Session:
    """Calls in turn, which share at most one open file. Other sessions do not wait for them."""

    def __init__(self, process: ClientProcess, channel: Connection) -> None:
        self._process, self._channel = process, channel

    def call(self, seconds: float, name: str, *values: Any) -> Any:
        try:
            self._channel.send((name, values))
            answer = self._channel.recv() if self._channel.poll(seconds) else None
        except (EOFError, ConnectionError):
            raise SilenceError("its client stopped") from None
        except BaseException:
            self._channel.poll(_SETTLING_SECONDS)
            raise
        if answer is None:
            raise SilenceError("no answer came")
        self._process.last_used = time.monotonic()
        failure, result = answer
        if failure is None:
            return result
        kind = next((kind for pattern, kind in _ERRORS.items() if re.search(pattern, failure)), OSError)
        raise kind(_without_wrappers(failure))

    def close(self) -> None:
        self._channel.close()


def _without_wrappers(failure: str) -> str:
    plain = re.sub(r'^(RuntimeError: )?(RPCError\(")?|^OSError: ', "", failure).replace('", "', ": ", 1)
    return (
        re.sub(r"\b(?:java|org|com)(?:\.[a-z]\w*)+\.(?=\w+(?:Exception|Error))", "", plain)
        .replace('\\"', '"')
        .rstrip(".")
    )
