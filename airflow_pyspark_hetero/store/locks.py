"""A lock in the store, so that workers on different machines do not repeat one build."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from airflow_pyspark_hetero.errors import StoreError
from airflow_pyspark_hetero.hadoop.files import FileSystem
from airflow_pyspark_hetero.store.entries import Store

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
HEARTBEAT_SECONDS = 3.0
ABANDONED_SECONDS = 30.0
MAX_WAIT_SECONDS = 2 * 3600


@contextmanager
def locked(store: Store, key: str) -> Iterator[None]:
    files, stem = store.files, f"{store.subfolder('locks')}/{key}"
    number = _acquire(files, stem)
    released = threading.Event()

    def beat() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                files.touch(f"{stem}.{number}", time.time())

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        for older in reversed(range(number + 1)):
            with suppress(OSError):
                files.delete(f"{stem}.{older}")


def _acquire(files: FileSystem, stem: str) -> int:
    """An abandoned lock is passed by taking the next number, which only one waiter can win."""
    started = quiet_since = time.monotonic()
    number, last_beat = 0, None
    while time.monotonic() - started < MAX_WAIT_SECONDS:
        with suppress(FileExistsError):
            files.create(f"{stem}.{number}", [], 0o644)
            return number
        if last_beat is None:
            log.info("Another task is building the same environments; waiting for it")
        status = files.status(f"{stem}.{number}")
        beat = (number, status and status.modified)
        # Machines' clocks may differ, so only a change in the time counts.
        if beat != last_beat:
            last_beat, quiet_since = beat, time.monotonic()
        elif time.monotonic() - quiet_since > ABANDONED_SECONDS:
            number += 1
        time.sleep(POLL_SECONDS)
    raise StoreError(
        f"Another task has been building these environments for {MAX_WAIT_SECONDS // 3600} hours. "
        f"Stop it, or delete {files.location(stem)}.{number}."
    )
