"""Finds native code in a job's py_files, files, archives and jars that some of its CPUs cannot run."""

from __future__ import annotations

import json
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from posixpath import basename, dirname
from typing import TypeVar

from airflow_pyspark_hetero.cache import cache_folder
from airflow_pyspark_hetero.digests import digest_of_files, digest_of_text, fingerprint
from airflow_pyspark_hetero.envs.inspect import Findings
from airflow_pyspark_hetero.envs.inspect.binaries import UNNAMED_CPU
from airflow_pyspark_hetero.envs.inspect.inventory import (
    INVENTORY_VERSION,
    Inventory,
    chunks_from_start,
    is_archive,
    list_file,
    list_folder,
    may_be_native,
    platform_of,
)
from airflow_pyspark_hetero.envs.inspect.members import Kind, Member
from airflow_pyspark_hetero.envs.inspect.twins import Shipped, judge_shipped
from airflow_pyspark_hetero.errors import HeteroPySparkError
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.hadoop.files import FileSystem, Status, UnavailableError, local_path
from airflow_pyspark_hetero.store.entries import Store

log = logging.getLogger(__name__)

FIELDS = ("py_files", "files", "archives", "jars")
LEFT_OUT_OF_FOLDERS = {"__pycache__", ".git", ".hg", ".svn", ".venv", ".env", ".mypy_cache", ".pytest_cache"}
MAX_FOLDER_ENTRIES = 100_000
MAX_HASHED_BYTES = 64 * 2**20
_WORTH_A_LISTING = 10
_CANNOT_INSPECT = (OSError, HeteroPySparkError)

T = TypeVar("T")


@dataclass(frozen=True)
class _Source:
    key: str  # empty if reading costs no more than remembering
    read: Callable[[], Inventory]


def check_shipped_files(
    shipped: Mapping[str, Sequence[str]],
    architectures: Sequence[str],
    file_systems: FileSystems,
    store: Store | None,
    *,
    python_version: str | None = None,
) -> Findings:
    """`shipped` maps each of FIELDS to locations. What cannot be inspected is left to Spark."""
    inspected, unread = inspect_shipped_files(shipped, file_systems, store)
    for location, reason in unread.items():
        log.debug("%s was not checked for native code: %s", location, reason)
    return judge_shipped(inspected, architectures, python_version)


def architecture_of_file(location: str, file_systems: FileSystems) -> str | None:
    """The CPU of a program or library for Linux, or else its system, such as "macOS".

    None if the file is not native, is for a CPU that we cannot name, or cannot be read.
    """
    with suppress(*_CANNOT_INSPECT):
        files, path = file_systems.resolve(location)
        if not local_path(location) or os.path.isfile(path):
            with files.open(path) as file:
                platform = platform_of(chunks_from_start(file), basename(path))
            return None if not platform or platform.startswith(UNNAMED_CPU) else platform
    return None


def inspect_shipped_files(
    shipped: Mapping[str, Sequence[str]], file_systems: FileSystems, store: Store | None
) -> tuple[list[Shipped], dict[str, Exception]]:
    """What each location holds, and why the others could not be read."""
    wanted = [(field, each) for field, locations in shipped.items() for each in dict.fromkeys(locations)]
    remote = _RemoteFiles(file_systems, [location for _, location in wanted])
    sources: dict[tuple[str, str], _Source] = {}
    unread: dict[str, Exception] = {}
    for field, location in wanted:
        try:
            path, importable = local_path(location), field == "py_files"
            source = _local_source(path, importable) if path else remote.source(location, importable)
            sources[field, location] = source
        except _CANNOT_INSPECT as error:
            unread[location] = error
    memory = _Memory({source.key for source in sources.values() if source.key}, store)
    inspected = []
    for (field, location), source in sources.items():
        try:
            inspected.append(Shipped(field, location, memory.inventory_of(source)))
        except _CANNOT_INSPECT as error:
            unread[location] = error
    memory.share()
    return inspected, unread


def _local_source(path: Path, importable: bool) -> _Source:
    def read() -> Inventory:
        with path.open("rb") as file:
            return list_file(file, path.name, importable=importable)

    path.stat()
    if importable and path.is_dir():
        return _folder_source(path)
    if not path.is_file():
        raise OSError("it is not a plain file")
    return _Source(_key(path.name, importable, _content_key([path])) if is_archive(path.name) else "", read)


def _folder_source(folder: Path) -> _Source:
    names = sorted(_files_in(folder))
    telling = [name for name in names if may_be_native(basename(name))]
    if any(name.endswith((".so", ".pyd")) for name in telling):
        telling += [name for name in names if name.endswith((".py", ".pyc"))]
    paths = {name: path for name in telling if (path := folder / name).is_file()}
    package = folder.name if "__init__.py" in names else ""

    def chunks(path: Path) -> Iterator[bytes]:
        with path.open("rb") as file:
            yield from chunks_from_start(file)

    def read() -> Inventory:
        members = [
            Member(name, Kind.FILE, path.stat().st_size, float, partial(chunks, path))
            for name, path in paths.items()
        ]
        return list_folder(members, package)

    return _Source(_key(package, list(paths), _content_key(list(paths.values()))) if paths else "", read)


def _files_in(folder: Path) -> Iterator[str]:
    count = 0
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = set(subfolders) - LEFT_OUT_OF_FOLDERS
        if (count := count + len(subfolders) + len(names)) > MAX_FOLDER_ENTRIES:
            raise OSError(f"it holds more than {MAX_FOLDER_ENTRIES:,} entries")
        inner = os.path.join(parent, "")[len(os.path.join(folder, "")) :]
        yield from (inner + name for name in names if name not in LEFT_OUT_OF_FOLDERS)


def _content_key(paths: list[Path]) -> str:
    """Hashing a large file would read far more than inspecting it does."""
    is_small = sum(path.stat().st_size for path in paths) <= MAX_HASHED_BYTES
    with suppress(HeteroPySparkError):  # there is no cache
        if is_small:
            return digest_of_files(paths)
    return fingerprint(paths)


def _key(*parts: object) -> str:
    return digest_of_text("shipped", INVENTORY_VERSION, *parts)


class _RemoteFiles:
    """Lists a folder of many shipped files once, and waits for an absent file system only once."""

    def __init__(self, file_systems: FileSystems, locations: Sequence[str]) -> None:
        self._file_systems = file_systems
        self._counts = Counter(map(dirname, locations))
        self._listings: dict[str, dict[str, Status]] = {}
        self._outages: dict[FileSystem, UnavailableError] = {}

    def source(self, location: str, importable: bool) -> _Source:
        name = basename(location)
        if not (is_archive(name) or may_be_native(name)):
            return _Source("", Inventory)
        if set(location) & set("*?[{"):
            raise OSError("only Spark expands its wildcards")
        files, path = self._file_systems.resolve(location)
        status = self._unless_away(files, partial(self._status, files, path, dirname(location)))
        if status is None:
            raise FileNotFoundError("it does not exist")
        if status.is_folder:
            raise OSError("it is not a plain file")

        def read() -> Inventory:
            with files.open(path) as file:
                return list_file(file, basename(path), importable=importable, remote=True)

        key = _key(files.location(path), importable, status.size, status.modified)
        return _Source(key, lambda: self._unless_away(files, read))

    def _status(self, files: FileSystem, path: str, folder: str) -> Status | None:
        if self._counts[folder] >= _WORTH_A_LISTING and folder not in self._listings:
            self._listings[folder] = {}
            with suppress(PermissionError):
                self._listings[folder] = {each.name: each for each in files.children(dirname(path))}
        return self._listings.get(folder, {}).get(basename(path)) or files.status(path)

    def _unless_away(self, files: FileSystem, call: Callable[[], T]) -> T:
        if files in self._outages:
            raise self._outages[files]
        try:
            return call()
        except UnavailableError as error:
            self._outages[files] = error
            raise


class _Memory:
    """Each inventory is kept on this machine, and the job's whole set in one note for other workers."""

    def __init__(self, keys: set[str], store: Store | None) -> None:
        self._store, self._note = store, f"contents-{_key(sorted(keys))}"
        self._shared: dict[str, object] | None = None
        self._known: dict[str, Inventory] = {}
        self._has_news = False

    def inventory_of(self, source: _Source) -> Inventory:
        if not source.key:
            return source.read()
        # A damaged or unwritable memory is only a missed shortcut.
        with suppress(ValueError, *_CANNOT_INSPECT):
            saved = json.loads((cache_folder("shipped") / source.key).read_bytes())
            return self._known.setdefault(source.key, Inventory.from_saved(saved))
        try:
            inventory = Inventory.from_saved(self._read_note().get(source.key))
        except ValueError:
            inventory, self._has_news = source.read(), True
        with suppress(*_CANNOT_INSPECT):
            (cache_folder("shipped") / source.key).write_text(json.dumps(inventory.to_saved()))
        return self._known.setdefault(source.key, inventory)

    def share(self) -> None:
        if self._store and self._has_news:
            with suppress(*_CANNOT_INSPECT):
                saved = {key: inventory.to_saved() for key, inventory in self._known.items()}
                self._store.write_note(self._note, json.dumps(saved))

    def _read_note(self) -> dict[str, object]:
        if self._shared is None:
            self._shared = {}
            with suppress(ValueError, TypeError, *_CANNOT_INSPECT):
                self._shared = dict(json.loads((self._store and self._store.read_note(self._note)) or "{}"))
        return self._shared
