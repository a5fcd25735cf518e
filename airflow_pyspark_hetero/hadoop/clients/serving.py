"""The child's side of a client process. Each socket that the parent sends over is one session."""

from __future__ import annotations

import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any


def serve(start: Callable[..., Callable[[], Any]], describe: Callable[[Exception], str]) -> None:
    """`start` takes the parent's settings, and returns what makes the object that answers a session."""
    control = socket.socket(fileno=0)
    starting, started = threading.Lock(), []

    def answer(channel: Connection) -> None:
        session = None
        with channel, suppress(EOFError, OSError):
            while True:
                name, values = channel.recv()
                try:
                    with starting:
                        if name == "start":
                            started.append(start(*values))
                    session = session or started[0]()
                    reply = None, None if name == "start" else getattr(session, name)(*values)
                except Exception as error:
                    reply = describe(error), None  # type: ignore[assignment]
                channel.send(reply)
        if session:
            with suppress(Exception):
                session.end()

    with suppress(ConnectionError):
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            threading.Thread(target=answer, args=[Connection(descriptors[0])], daemon=True).start()
    # The parent has gone. Calls may be stuck, and there may be a JVM.
    os.killpg(0, signal.SIGKILL)
