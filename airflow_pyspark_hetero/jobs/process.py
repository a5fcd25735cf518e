"""Reads a running spark-submit, and runs the commands that follow it."""

from __future__ import annotations

import logging
import os
import selectors
import shlex
import subprocess
from collections.abc import Callable, Sequence

from airflow_pyspark_hetero.secrets import Masker

log = logging.getLogger(__name__)

_POST_COMMAND_SECONDS = 30
_LONGEST_LINE_BYTES = 1024 * 1024
_TICK_SECONDS = 0.5
_READS_AFTER_EXIT = 32


def read_to_end(
    process: subprocess.Popen[bytes],
    on_stdout: Callable[[bytes], None],
    on_stderr: Callable[[bytes], None],
    on_tick: Callable[[], None],
) -> int:
    """Passes on whole lines, and returns the exit code, even if a child keeps the pipes open.

    The streams are read apart, since Spark's log would otherwise land in the middle of the job's lines.
    """
    assert process.stdout and process.stderr
    on_line = {process.stdout.fileno(): on_stdout, process.stderr.fileno(): on_stderr}
    pending = dict.fromkeys(on_line, b"")
    reads_after_exit = 0
    with process.stdout, process.stderr, selectors.DefaultSelector() as waiting:
        waiting.register(process.stderr, selectors.EVENT_READ)
        waiting.register(process.stdout, selectors.EVENT_READ)
        while waiting.get_map() and reads_after_exit < _READS_AFTER_EXIT:
            has_ended = process.poll() is not None
            reads_after_exit += has_ended
            for key, _ in waiting.select(0 if has_ended else _TICK_SECONDS):
                if not (chunk := os.read(key.fd, 65536)):
                    waiting.unregister(key.fileobj)
                *lines, pending[key.fd] = (pending[key.fd] + chunk).split(b"\n")
                for line in lines:
                    on_line[key.fd](line + b"\n")
                if len(pending[key.fd]) > _LONGEST_LINE_BYTES:
                    on_line[key.fd](pending[key.fd])
                    pending[key.fd] = b""
            on_tick()
    for stream, rest in pending.items():
        if rest:
            on_line[stream](rest)
    return process.wait()


def run_commands(commands: Sequence[str]) -> None:
    """As upstream runs post_submit_commands: with no shell, and never failing the task."""
    for command in commands:
        try:
            subprocess.run(
                shlex.split(command), check=True, capture_output=True, timeout=_POST_COMMAND_SECONDS
            )
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            log.warning("A post-submit command failed: %s", Masker()(str(error)))
