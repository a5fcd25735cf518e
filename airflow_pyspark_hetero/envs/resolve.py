"""From archive locations to checked archives that Spark can ship."""

from __future__ import annotations

import logging
import posixpath
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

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
from airflow_pyspark_hetero.envs.installed import Packages
from airflow_pyspark_hetero.envs.manifest import Manifest, read_manifest
from airflow_pyspark_hetero.envs.unpack import unpacked
from airflow_pyspark_hetero.errors import ArchiveError
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.hadoop.files import (
    FileSystem,
    LocalFiles,
    NoClientError,
    UnavailableError,
    chunks_of,
    local_path,
    scheme_of,
)
from airflow_pyspark_hetero.store.entries import DEFAULT_NAME, Store, entry_name, explained
from airflow_pyspark_hetero.store.marks import mark_kept, mark_used

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Archive:
    """`contents` is None, and `unread` says why, for an archive that only Spark can read."""

    location: str
    key: str = ""
    contents: Contents | None = None
    unread: str = ""
    layer: Archive | None = None
    """What goes over this one, if a layer was named. `contents` then has the packages of both."""
    manifest: Manifest | None = None
    """Read only for a layer."""

    def environment_for(self, architecture: str) -> Environment | None:
        return self.contents.environment_for(architecture) if self.contents else None


def open_store(location: str | None, file_systems: FileSystems) -> Store:
    """With no location: in the user's home on the cluster, or on this machine if none can be there.

    Another store would hold another build of the same requirements, so an outage is never a reason.
    """
    if location:
        return Store.at(location, file_systems)
    default = file_systems.hadoop.default_file_system
    if local_path(default):
        return _open_local_store("the Hadoop configuration names no default file system")
    with explained(f"in your home on {default}"):
        try:
            files, _ = file_systems.resolve(default)
            root = f"{files.home}/{DEFAULT_NAME}"
            exists = files.status(root) is not None
        except NoClientError as error:
            return _open_local_store(error)
        if not exists:
            try:
                files.make_folder(root, 0o700)
            except PermissionError as error:
                return _open_local_store(error)
        return Store(files, root)


def inspect_archives(
    envs: Mapping[str, str], file_systems: FileSystems, store: Store | None
) -> dict[str, Archive]:
    """Each distinct location is read once, and not at all if the store remembers it."""
    archives = {each: _inspect_with_base(each, file_systems, store) for each in dict.fromkeys(envs.values())}
    return {architecture: archives[location] for architecture, location in envs.items()}


def installed_packages(archives: Mapping[str, Archive]) -> Packages:
    return {cpu: found.packages for cpu, each in archives.items() if (found := each.environment_for(cpu))}


def packages_in_entry(name: str, file_systems: FileSystems, store: Store) -> Packages:
    """Empty for an entry that holds no environment. Looking does not count as using it."""
    archive = _inspect(store.location(name), file_systems, store, is_use=False)
    if archive.manifest:
        return archive.manifest.packages
    environments = archive.contents.environments if archive.contents else ()
    return {each.architecture or each.root: each.packages for each in environments}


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
) -> tuple[dict[str, str], dict[str, str]]:
    """Where Spark should take each archive from, and each layer. No two of those files share a name."""
    layers = {architecture: each.layer for architecture, each in archives.items() if each.layer}
    shipped: dict[str, str] = {}
    for archive in (*archives.values(), *layers.values()):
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
    return (
        {architecture: shipped[archive.location] for architecture, archive in archives.items()},
        {architecture: shipped[layer.location] for architecture, layer in layers.items()},
    )


def unpack_here(archive: Archive, file_systems: FileSystems) -> AbstractContextManager[Path]:
    files, path = file_systems.resolve(archive.location)
    return unpacked(archive.key, lambda: files.open(path), archive.location)


def _open_local_store(reason: object) -> Store:
    log.info("No store can be in your home on the cluster (%s), so Spark uploads on each run", reason)
    folder = str(cache_folder("store"))
    with explained(folder):
        return Store(LocalFiles(), folder)


def _inspect_with_base(location: str, file_systems: FileSystems, store: Store | None) -> Archive:
    layer = _inspect(location, file_systems, store)
    if not layer.manifest:
        return layer
    try:
        base = _inspect(posixpath.join(posixpath.dirname(location), layer.manifest.base), file_systems, store)
    except ArchiveError as error:
        raise ArchiveError(
            f"{location} holds only a project's own files, and needs {layer.manifest.base} beside it. "
            f"Copy both, or build with --self-contained. {error}"
        ) from None
    assert base.contents  # the layer's own client has read it
    both = layer.manifest.packages
    environments = [replace(it, packages=both.get(it.root, it.packages)) for it in base.contents.environments]
    return replace(base, contents=replace(base.contents, environments=tuple(environments)), layer=layer)


def _inspect(
    location: str, file_systems: FileSystems, store: Store | None, *, is_use: bool = True
) -> Archive:
    archive_suffix(location)  # refuses a name that YARN would not unpack
    try:
        files, path = file_systems.resolve(location)
        if is_use and entry_name(path) and not (store and location in store.claimed):
            mark_used(files, path)
            mark_kept(files, path)
        status = files.status(path)
        if status is None:
            raise ArchiveError(_describe_missing(location, path))
        if status.is_folder:
            raise ArchiveError(f"The archive {location} is a folder. Pack it, and name the packed file.")
        if isinstance(files, LocalFiles):
            key = digest_of_files([Path(path)])
        else:
            key = digest_of_text(files.location(path), status.size, status.modified)
        contents = _examine_once(files, path, location, key, store)
        manifest = None if contents.environments else read_manifest(files, path)
    except NoClientError as error:
        return Archive(location, unread=str(error))
    except UnavailableError as error:
        raise ArchiveError(f"The archive {location} cannot be reached: {error}.") from None
    except OSError as error:
        remedy = " Let this user read it." if isinstance(error, PermissionError) else ""
        raise ArchiveError(f"The archive {location} cannot be read: {error}.{remedy}") from None
    return Archive(location, key, contents, manifest=manifest if manifest and manifest.base else None)


def _examine_once(files: FileSystem, path: str, location: str, key: str, store: Store | None) -> Contents:
    note = f"contents-{digest_of_text(CONTENTS_VERSION, key, archive_suffix(location))}"
    if store:
        # A damaged or private note is only a missed shortcut.
        with explained(store.location()), suppress(ValueError, PermissionError):
            return Contents.from_json(store.read_note(note) or "")
    log.info("Checking %s", location)
    with files.open(path) as file:
        contents = examine(file, location)
    if store:
        with suppress(OSError):  # a store that we may only read still serves
            store.write_note(note, contents.to_json())
    return contents


def _describe_missing(location: str, path: str) -> str:
    if scheme_of(location):
        return f"The archive {location} does not exist. Correct the location, or put it there."
    return (
        f"The archive {location} does not exist. It has no scheme, so it was looked for on the local disk, "
        f"at {path}. For a file on HDFS, write hdfs:///{location.lstrip('/')}."
    )


def _copy_into(store: Store, archive: Archive, file_systems: FileSystems) -> str:
    files, path = file_systems.resolve(archive.location)
    name = archive.key + archive_suffix(archive.location)
    return store.publish(name, lambda: chunks_of(files.open(path)), archive.location)
