"""The building process. Only what it imports needs the `build` extra, so reusing an archive does not."""

from __future__ import annotations

import logging
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from logging.handlers import QueueHandler
from pathlib import Path
from typing import Any

from airflow_pyspark_hetero.envs.build.own_code import split_off_projects
from airflow_pyspark_hetero.envs.build.pipeline import run_steps
from airflow_pyspark_hetero.envs.build.process import cannot_write
from airflow_pyspark_hetero.envs.build.request import Request
from airflow_pyspark_hetero.errors import BuildError, HeteroPySparkError

_JOBS = {"build": run_steps, "split": split_off_projects}


def serve() -> None:
    """Sends progress and log records, then the result or an error."""
    job, request, output, refresh = pickle.load(sys.stdin.buffer)
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
    logger = logging.getLogger("airflow_pyspark_hetero")
    logger.addHandler(QueueHandler(messages))
    logger.setLevel(logging.INFO)

    def run() -> None:
        try:
            messages.put(_JOBS[job](request, output, lambda *step: messages.put(step), refresh))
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
    if isinstance(error, OSError):
        return cannot_write(output, error)
    return BuildError(request.mask("The build failed:\n" + "".join(traceback.format_exception(error))))
