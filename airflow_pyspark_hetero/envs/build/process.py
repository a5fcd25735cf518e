"""Runs a build in a process group of its own, so that a timeout or Ctrl-C can end all of it at once.

Neither rattler's threads nor the programs that uv starts can be stopped from inside one process.
"""

from __future__ import annotations

import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
import uuid
from contextlib import suppress
from dataclasses import replace
from logging.handlers import QueueHandler
from pathlib import Path
from typing import Any

from airflow_pyspark_hetero.cache import CACHE_VARIABLE
from airflow_pyspark_hetero.envs.build.report import Progress, Report, log_progress
from airflow_pyspark_hetero.envs.build.request import Request
from airflow_pyspark_hetero.errors import BuildError, HeteroPySparkError

_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def build(
    request: Request, output: Path, progress: Progress | None = None, *, refresh: bool = False
) -> Report:
    """Write the .tar.gz to `output`. With `refresh`, cached index pages are checked again."""
    output = Path(output)
    aside = output.absolute().with_name(f".{uuid.uuid4().hex}.part")
    command = [sys.executable, "-c", _CHILD, *sys.path]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as child:
        assert child.stdin and child.stdout
        try:
            pickle.dump((request, aside, output.absolute(), refresh), child.stdin)
            child.stdin.flush()
            while not isinstance(message := pickle.load(child.stdout), Report):
                if isinstance(message, HeteroPySparkError):
                    raise message
                if not isinstance(message, logging.LogRecord):
                    (progress or log_progress)(*message)
                elif (logger := logging.getLogger(message.name)).isEnabledFor(message.levelno):
                    logger.handle(message)
            return replace(message, output=output)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise BuildError("The building process died. Check that this machine has memory free.") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)  # the next build clears the scratch folder
            child.wait()
            with suppress(OSError):
                aside.unlink()


def serve() -> None:
    """The child's side. It sends progress and log records, then a report or an error."""
    request, aside, output, refresh = pickle.load(sys.stdin.buffer)
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
    logger = logging.getLogger("airflow_pyspark_hetero")
    logger.addHandler(QueueHandler(messages))
    logger.setLevel(logging.INFO)

    def run() -> None:
        try:
            # The seam for the `build` extra: a worker that only reuses archives needs none of its tools.
            from airflow_pyspark_hetero.envs.build.pipeline import run_steps

            report = run_steps(request, aside, lambda *step: messages.put(step), refresh)
            aside.replace(output)
            messages.put(report)
        except BaseException as error:
            messages.put(_explain(error, request, output))

    def send() -> None:
        while True:
            pickle.dump(messages.get(), channel)
            channel.flush()

    for target in (run, send):
        threading.Thread(target=target).start()
    sys.stdin.buffer.read()  # ends only if the caller dies
    os.killpg(0, signal.SIGKILL)


def _explain(error: BaseException, request: Request, output: Path) -> HeteroPySparkError:
    if isinstance(error, HeteroPySparkError):
        return error
    if isinstance(error, ModuleNotFoundError):
        return BuildError(
            f"Building environments needs the module {error.name!r}. "
            "Install it with: pip install 'airflow-pyspark-hetero[build]'"
        )
    if isinstance(error, OSError):
        return BuildError(
            f"Cannot build {output}: {error}. Check the free space and the permissions there and in the "
            f"cache folder, which {CACHE_VARIABLE} moves."
        )
    return BuildError(request.mask("The build failed:\n" + "".join(traceback.format_exception(error))))
