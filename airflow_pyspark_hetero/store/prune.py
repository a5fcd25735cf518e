"""Lists the store's entries and removes those that have gone unused."""

from __future__ import annotations

import re
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from airflow_pyspark_hetero.hadoop.files import Status
from airflow_pyspark_hetero.store.entries import ENTRY_NAME, Store

DAY_SECONDS = 24 * 3600
# Names that we give to working files; anything else in those folders is not ours.
_LEFTOVERS = {"partial": r"[0-9a-f]{32}", "locks": r"[0-9a-f]+\.\d+", "notes": r"contents-[0-9a-f]{32}"}


@dataclass(frozen=True)
class Entry:
    name: str
    size: int
    last_used: float


def entries(store: Store) -> list[Entry]:
    """Most recently used first."""
    used: dict[str, float] = {}
    for marker in _children(store, "used"):
        name = marker.name.partition("@")[0]
        used[name] = max(used.get(name, 0), marker.modified)
    found = [
        Entry(status.name, status.size, max(status.modified, used.get(status.name, 0)))
        for status in store.files.children(store.folder)
        if ENTRY_NAME.fullmatch(status.name) and not status.is_folder
    ]
    return sorted(found, key=lambda entry: -entry.last_used)


def prune(store: Store, days: float, is_running: Callable[[str], bool], *, delete: bool) -> list[Entry]:
    """Returns the entries that were removed or, without `delete`, would be."""
    cutoff = time.time() - days * DAY_SECONDS
    unused = [entry for entry in entries(store) if entry.last_used < cutoff and not is_running(entry.name)]
    if not delete:
        return unused
    removed = [entry for entry in unused if _remove(store, entry.name, cutoff)]
    for folder, pattern in _LEFTOVERS.items():
        for status in _children(store, folder):
            if status.modified < cutoff and re.fullmatch(pattern, status.name):
                store.files.delete(store.path(f"{folder}/{status.name}"))
    return removed


def _remove(store: Store, name: str, cutoff: float) -> bool:
    """A task marks an entry and then looks for it; we hide it and then look for marks. One sees the other."""
    files, aside = store.files, f"{store.subfolder('partial')}/{uuid.uuid4().hex}"
    try:
        files.rename(store.path(name), aside)
    except FileNotFoundError:
        return False
    markers = [marker for marker in _children(store, "used") if marker.name.startswith(f"{name}@")]
    if any(marker.modified >= cutoff for marker in markers):
        with suppress(FileExistsError):
            files.rename(aside, store.path(name))
        files.delete(aside)
        return False
    files.delete(aside)
    for marker in markers:
        files.delete(store.path(f"used/{marker.name}"))
    return True


def _children(store: Store, folder: str) -> list[Status]:
    try:
        return store.files.children(store.path(folder))
    except FileNotFoundError:
        return []
