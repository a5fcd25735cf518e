"""From requirements or archive locations to checked archives that Spark can ship."""

from __future__ import annotations

import logging
import tempfile
import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_pyspark_hetero.cache import cache_folder
from airflow_pyspark_hetero.digests import digest_of_files, digest_of_text
from airflow_pyspark_hetero.envs.inspect import (
    CONTENTS_VERSION,
    Contents,
    Environment,
    Findings,
    archive_suffix,
    examine,
    judge,
)
from airflow_pyspark_hetero.envs.unpack import unpacked
from airflow_pyspark_hetero.errors import ArchiveError
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.hadoop.files import chunks_of, local_path
from airflow_pyspark_hetero.store.entries import Store, entry_name, explained, mark_kept, mark_used
from airflow_pyspark_hetero.store.locks import locked

if TYPE_CHECKING:
    from airflow_pyspark_hetero.envs.build import Report, Request

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Archive:
    """`contents` is None, and `unread` says why, for an archive that only Spark can read."""

    location: str
    key: str = ""
    contents: Contents | None = None
    unread: str = ""

    def environment_for(self, architecture: str) -> Environment | None:
        return self.contents.environment_for(architecture) if self.contents else None


def open_store(location: str | None, file_systems: FileSystems) -> Store:
    if location:
        return Store.at(location, file_systems)
    try:
        return Store.default(file_systems)
    except OSError as error:
        log.info("No store in your HDFS home (%s), so Spark will upload local archives on each run", error)
        return Store.at(str(cache_folder("store")), file_systems)


def build_or_reuse(
    request: Request, store: Store, *, refresh: bool = False, progress: Any = None, keep: bool = False
) -> tuple[str, Report | None]:
    """The archive's location, and a report unless a stored archive was reused.

    `keep` is for a location that is handed to a user: nothing would build it again after a prune.
    """
    location, report = _build_or_reuse(request, store, refresh, progress)
    if keep:
        store.subfolder("used")
        mark_kept(store.files, store.path(location.rpartition("/")[2]))
    return location, report


def _build_or_reuse(
    request: Request, store: Store, refresh: bool, progress: Any
) -> tuple[str, Report | None]:
    note = f"built-{request.key}"
    with explained(store.location()):
        # Each build writes a new note, so tasks that refresh together accept the first one's result.
        outdated = store.read_note(note) if refresh else None

        def reusable() -> str | None:
            text = store.read_note(note)
            if text is None or text == outdated or not store.claim(name := text.split()[0]):
                return None
            return store.location(name)

        if location := reusable():
            return location, None
        with locked(store, request.key):
            if location := reusable():
                return location, None
            from airflow_pyspark_hetero.envs.build import build

            with tempfile.TemporaryDirectory(prefix="pyspark-hetero-") as folder:
                output = Path(folder, "environments.tar.gz")
                report = build(request, output, progress, refresh=refresh)
                name = store.publish_file(output, ".tar.gz")
            store.write_note(note, f"{name} {uuid.uuid4().hex}")
            return store.location(name), report


def inspect_archives(
    envs: Mapping[str, str], file_systems: FileSystems, store: Store | None
) -> dict[str, Archive]:
    """Each distinct location is read once, and not at all if the store remembers it."""
    archives = {
        location: _examine(location, file_systems, store) for location in dict.fromkeys(envs.values())
    }
    return {architecture: archives[location] for architecture, location in envs.items()}


def judge_archives(
    archives: Mapping[str, Archive],
    *,
    glibc: str | None,
    driver_python_version: str | None,
    spark_version: str | None,
) -> Findings:
    readable = {name: (each.location, each.contents) for name, each in archives.items() if each.contents}
    found = judge(
        readable, glibc=glibc, driver_python_version=driver_python_version, spark_version=spark_version
    )
    unread = [f"{each.location} was not checked: {each.unread}." for each in archives.values() if each.unread]
    return replace(found, notes=(*dict.fromkeys(unread), *found.notes))


def upload_archives(
    archives: Mapping[str, Archive], file_systems: FileSystems, store: Store
) -> dict[str, str]:
    """Where Spark should take each archive from. No two of those files share a name."""
    shipped: dict[str, str] = {}
    for archive in archives.values():
        location, suffix = archive.location, archive_suffix(archive.location)
        if location in shipped:
            continue
        name_is_taken = location.rpartition("/")[2] in {each.rpartition("/")[2] for each in shipped.values()}
        if path := local_path(location):
            shipped[location] = store.location(store.publish_file(path, suffix))
        elif name_is_taken and archive.contents:
            shipped[location] = _copy_into(store, archive, file_systems)
        else:
            shipped[location] = location
    return {architecture: shipped[archive.location] for architecture, archive in archives.items()}


def unpack_here(archive: Archive, file_systems: FileSystems) -> AbstractContextManager[Path]:
    files, path = file_systems.resolve(archive.location)
    return unpacked(archive.key, lambda: files.open(path), archive.location)


def _examine(location: str, file_systems: FileSystems, store: Store | None) -> Archive:
    archive_suffix(location)
    on_this_machine = local_path(location)
    try:
        files, path = file_systems.resolve(location)
        if entry_name(path):
            mark_used(files, path)
        status = files.status(path)
        if status is None or status.is_folder:
            problem = "is a folder" if status else "does not exist"
            raise ArchiveError(f"The archive {location} {problem}. Correct the location, or put it there.")
        if on_this_machine:
            key = digest_of_files([on_this_machine])
        else:
            key = digest_of_text(files.location(path), status.size, status.modified)
        note = f"contents-{digest_of_text(CONTENTS_VERSION, key, archive_suffix(location))}"
        if store and (text := store.read_note(note)):
            with suppress(ValueError):  # a damaged note is only a missed shortcut
                return Archive(location, key, Contents.from_json(text))
        log.info("Checking %s", location)
        with files.open(path) as file:
            contents = examine(file, location)
    except OSError as error:
        if on_this_machine:
            raise ArchiveError(f"The archive {location} cannot be read: {error}. Check its mode.") from None
        return Archive(location, unread=str(error))
    if store:
        with suppress(OSError):  # a store that we may only read still serves
            store.write_note(note, contents.to_json())
    return Archive(location, key, contents)


def _copy_into(store: Store, archive: Archive, file_systems: FileSystems) -> str:
    files, path = file_systems.resolve(archive.location)
    name = archive.key + archive_suffix(archive.location)
    return store.publish(name, lambda: chunks_of(files.open(path)), archive.location)
