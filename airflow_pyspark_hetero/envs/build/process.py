"""Runs a build in a process group of its own, so that a timeout or Ctrl-C can end all of it at once.

Neither rattler's threads nor the programs that uv starts can be stopped from inside one process.
"""

from __future__ import annotations

import logging
import os
import pickle
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from airflow_pyspark_hetero.cache import CACHE_VARIABLE
from airflow_pyspark_hetero.envs.build.report import Progress, Report, Split, log_progress
from airflow_pyspark_hetero.envs.build.request import Request
from airflow_pyspark_hetero.errors import BuildError, HeteroPySparkError

BUILD_MODULES = ("rattler", "tomli_w", "uv", "zlib_ng")
_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; from {__package__}.child import serve; serve()"


def build(
    request: Request, output: Path, progress: Progress | None = None, *, refresh: bool = False
) -> Report:
    """Write the .tar.gz to `output`. With `refresh`, cached index pages are checked again."""
    aside = Path(output).absolute().with_name(f".{uuid.uuid4().hex}.part")
    try:
        report: Report = _run_in_child("build", request, aside, progress, refresh)
        try:
            return replace(report, output=aside.replace(output))
        except OSError as error:
            raise cannot_write(aside, error) from None
    finally:
        with suppress(OSError):
            aside.unlink()


def split(request: Request, folder: Path, progress: Progress | None, *, refresh: bool) -> Split | None:
    """Builds the request's local projects into `folder`. None if none of them can go in a layer."""
    found: Split | None = _run_in_child("split", request, folder / "own.tar.gz", progress, refresh)
    return found


def cannot_write(output: Path, error: OSError) -> BuildError:
    return BuildError(
        f"Cannot build in {output.parent}: {error}. Check the free space and the permissions there and in "
        f"the cache folder, which {CACHE_VARIABLE} moves."
    )


def _run_in_child(job: str, request: Request, output: Path, progress: Progress | None, refresh: bool) -> Any:
    if missing := [name for name in BUILD_MODULES if not find_spec(name)]:
        raise BuildError(
            f"Building environments needs the module {missing[0]!r}. "
            "Install it with: pip install 'airflow-pyspark-hetero[build]'"
        )
    command = [sys.executable, "-c", _CHILD, *sys.path]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as child:
        assert child.stdin and child.stdout
        try:
            pickle.dump((job, request, output, refresh), child.stdin)
            child.stdin.flush()
            while isinstance(message := pickle.load(child.stdout), tuple | logging.LogRecord):
                if isinstance(message, tuple):
                    (progress or log_progress)(*message)
                elif (logger := logging.getLogger(message.name)).isEnabledFor(message.levelno):
                    logger.handle(message)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise BuildError("The building process died. Check that this machine has memory free.") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)  # the next build clears the scratch folder
            child.wait()
    if isinstance(message, HeteroPySparkError):
        raise message
    return message
