"""Lists the store's entries and removes those that have gone unused."""

from __future__ import annotations

import re
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from airflow_pyspark_hetero.hadoop.files import Status
from airflow_pyspark_hetero.store.entries import ENTRY_NAME, Store
from airflow_pyspark_hetero.store.marks import KEPT, REPLACEABLE

DAY_SECONDS = 24 * 3600
# Names that we give to working files; anything else in those folders is not ours.
_LEFTOVERS = {"partial": r"[0-9a-f]{32}", "locks": r"\w+\.\d+", "notes": r"contents-[0-9a-f]{32}"}
_MARKER = re.compile(rf"({ENTRY_NAME.pattern})(@.*|{re.escape(KEPT)}|{re.escape(REPLACEABLE)})")


@dataclass(frozen=True)
class StoredArchive:
    name: str
    size: int
    last_used: float
    kept: bool


def list_entries(store: Store) -> list[StoredArchive]:
    """Most recently used first."""
    markers, found = _markers(store), []
    for status in store.files.children(store.folder):
        if ENTRY_NAME.fullmatch(status.name) and not status.is_folder:
            marks = markers[status.name]
            # 0.1.0 left no record of which builds `build -o` handed out, so any of them may have been.
            kept = KEPT in marks or (status.name.endswith(".tar.gz") and REPLACEABLE not in marks)
            found.append(
                StoredArchive(status.name, status.size, max([status.modified, *marks.values()]), kept)
            )
    return sorted(found, key=lambda entry: -entry.last_used)


def prune(
    store: Store, days: float, is_needed: Callable[[str], bool], *, delete: bool, include_kept: bool = False
) -> list[StoredArchive]:
    """Returns the entries that were removed or, without `delete`, would be."""
    cutoff = time.time() - days * DAY_SECONDS
    idle = [entry for entry in list_entries(store) if entry.last_used < cutoff]
    unused = [entry for entry in idle if (include_kept or not entry.kept) and not is_needed(entry.name)]
    if not delete:
        return unused
    removed = remove_entries(store, unused)
    with store.lock("prune", "pruning the store"):
        for folder, pattern in _LEFTOVERS.items():
            for status in _children(store, folder):
                if status.modified < cutoff and re.fullmatch(pattern, status.name):
                    store.files.delete(store.path(f"{folder}/{status.name}"))
    return removed


def remove_entries(store: Store, entries: Sequence[StoredArchive]) -> list[StoredArchive]:
    """Returns those that were removed: all that nobody has used since they were listed.

    A task marks an entry and then looks for it; we hide it and then look for marks. One sees the other.
    Where hiding would be a copy, the marks are only read once more.
    """
    files, partial = store.files, store.subfolder("partial")
    doomed: dict[StoredArchive, str] = {}
    removed = []
    with store.lock("prune", "pruning the store"):
        try:
            for entry in entries:
                if files.writes_whole:
                    doomed[entry] = store.path(entry.name)
                    continue
                doomed[entry] = f"{partial}/{uuid.uuid4().hex}"
                try:
                    files.rename(store.path(entry.name), doomed[entry])
                except FileNotFoundError:
                    del doomed[entry]
            markers = _markers(store)
            for entry in list(doomed):
                if all(modified <= entry.last_used for modified in markers[entry.name].values()):
                    files.delete(doomed.pop(entry))
                    removed.append(entry)
        finally:
            for entry, aside in () if files.writes_whole else doomed.items():
                with suppress(FileExistsError, FileNotFoundError):
                    files.rename(aside, store.path(entry.name))
                files.delete(aside)
        for entry in removed:
            # A task may have stored the entry again by now, and then the marks are its own.
            if files.status(store.path(entry.name)) is None:
                for ending in markers[entry.name]:
                    files.delete(store.path(f"used/{entry.name}{ending}"))
    return removed


def _markers(store: Store) -> dict[str, dict[str, float]]:
    """Entry -> the ending of each of its markers -> when that was modified."""
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for status in _children(store, "used"):
        if match := _MARKER.fullmatch(status.name):
            found[match[1]][match[2]] = status.modified
    return found


def _children(store: Store, folder: str) -> list[Status]:
    try:
        return store.files.children(store.path(folder))
    except FileNotFoundError:
        return []
