"""From requirements to entries in the store, built once however many tasks ask."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from airflow_pyspark_hetero.cache import cache_folder, temporary_folder
from airflow_pyspark_hetero.digests import digest_of_text
from airflow_pyspark_hetero.envs import build
from airflow_pyspark_hetero.envs.build import Progress, Report, Request
from airflow_pyspark_hetero.envs.build.agreement import GlibcError
from airflow_pyspark_hetero.envs.build.local_sources import source_digest
from airflow_pyspark_hetero.envs.manifest import Manifest, read_manifest
from airflow_pyspark_hetero.errors import BuildError, StoreError
from airflow_pyspark_hetero.store.entries import DEFAULT_NAME, FORMAT, Store, explained
from airflow_pyspark_hetero.store.marks import mark_kept

log = logging.getLogger(__name__)

Entries = list[str]
"""A whole archive's name, or a layer's and then its base's."""


@dataclass(frozen=True)
class StoredBuild:
    location: str
    key: str
    is_reused: bool
    report: Report | None
    """None unless Python and the packages were built just now."""
    raised_glibc: str | None
    """Set if the packages need more than the request's glibc. The caller holds it against the nodes."""


def build_or_reuse(
    request: Request,
    store: Store,
    *,
    refresh: bool = False,
    progress: Progress | None = None,
    keep: bool = False,
    self_contained: bool = False,
) -> StoredBuild:
    """`keep` is for a location that is handed to a user: nothing would build it again after a prune."""
    builder = _Builder(store, refresh, progress)
    with explained(store.location()):
        is_layered = not self_contained and (
            request.projects or (request.uv_lock and request.uv_lock.has_code)
        )
        used, names = builder.layered(request) if is_layered else builder.whole(request)
        for name in names if keep else ():
            mark_kept(store.files, store.path(name))
        glibc = builder.manifest(names[0]).glibc if used.may_raise_glibc else request.glibc
    raised = None if glibc == request.glibc else glibc
    return StoredBuild(store.location(names[0]), used.key, builder.is_reused, builder.report, raised)


class _Builder:
    """`whole` and `layered` also return the request under whose key the entries are noted."""

    def __init__(self, store: Store, refresh: bool, progress: Progress | None) -> None:
        self._store, self._refresh, self._progress = store, refresh, progress
        self.is_reused = True
        self.report: Report | None = None

    def whole(self, request: Request) -> tuple[Request, Entries]:
        """An archive that the default glibc suits is noted as if that glibc had been given."""
        if request.may_raise_glibc and not (self._read_note(request.key) or self._local_build(request.key)):
            with suppress(GlibcError):
                return self.whole(replace(request, may_raise_glibc=False))
        return request, self._once(request, request.key, lambda: [self._build(request)])

    def layered(self, request: Request) -> tuple[Request, Entries]:
        key = digest_of_text(request.key, "in layers")
        if not self._refresh and not self._read_note(key):
            # A whole archive of just these files keeps its versions, as for those that 0.1.0 stored.
            for each in (request, replace(request, may_raise_glibc=False)):
                if self._claim(each.key) or self._local_build(each.key):
                    return self.whole(each)
        return request, self._once(request, key, lambda: self._build_layer(request) or self.whole(request)[1])

    def manifest(self, name: str) -> Manifest:
        if not (manifest := read_manifest(self._store.files, self._store.path(name))):
            raise StoreError(
                f"{self._store.location(name)} is damaged. Run `pyspark-hetero store remove {name}`."
            )
        return manifest

    def _once(self, request: Request, key: str, make: Callable[[], Entries]) -> Entries:
        # Each build writes a new note, so tasks that refresh together accept the first one's result.
        outdated = self._read_note(key) if self._refresh else None
        if names := self._claim(key, outdated):
            return names
        with self._store.lock(key, "building the same environments") as lock:
            if names := self._claim(key, outdated):
                return names
            names = make()
            lock.confirm()
            if (successors := self._claim(key, outdated)) and successors != names:
                self.is_reused, self.report = True, None
                return successors
            # A project that was edited meanwhile must not be found under the key of its earlier files.
            if all(source_digest(folder) == content for folder, content in request.projects.items()):
                self._store.write_note(_note(key), " ".join([names[0], uuid.uuid4().hex, *names[1:]]))
        return names

    def _build(self, request: Request) -> str:
        if not self._refresh and (local := self._local_build(request.key)):
            return self._store.publish_file(local, ".tar.gz")
        with temporary_folder() as folder:
            output = folder / "environments.tar.gz"
            self.report = build.build(request, output, self._progress, refresh=self._refresh)
            self.is_reused = False
            return self._store.publish_file(output, ".tar.gz")

    def _build_layer(self, request: Request) -> Entries | None:
        with temporary_folder() as folder:
            if not (split := build.split(request, folder, self._progress, refresh=self._refresh)):
                return None
            try:
                _, [base] = self.whole(split.base)
            except BuildError as error:
                for wheel, project in split.folders.items():
                    error.args = (str(error).replace(wheel.as_uri(), str(project)),)
                raise
            manifest, projects = self.manifest(base), " and ".join(split.own.versions)
            if misfit := split.own.misfit_with(manifest):
                log.info("Building %s into one archive with the dependencies, since %s.", projects, misfit)
                return None
            split.own.write_layer(base, manifest, layer := folder / "layer.tar.gz")
            self.is_reused = False
            kilobytes = f"{layer.stat().st_size / 1000:,.0f}"
            log.info("Packed %s as a layer of %s kB over the dependencies in %s", projects, kilobytes, base)
            return [self._store.publish_file(layer, ".tar.gz"), base]

    def _read_note(self, key: str) -> str | None:
        return self._store.read_note(_note(key))

    def _claim(self, key: str, outdated: str | None = None) -> Entries | None:
        if not (text := self._read_note(key)) or text == outdated:
            return None
        names = [*text.split()[:1], *text.split()[2:]]
        return names if all(map(self._store.claim, names)) else None

    def _local_build(self, key: str) -> Path | None:
        """A build that was kept on this machine while the user's home had no store keeps its versions."""
        if self._store.folder == f"{self._store.files.home}/{DEFAULT_NAME}/{FORMAT}":
            local = cache_folder("store") / FORMAT
            with suppress(FileNotFoundError):
                path = local / (local / "notes" / _note(key)).read_text().split()[0]
                return path if path.exists() and not self._read_note(key) else None
        return None


def _note(key: str) -> str:
    return f"built-{key}"
