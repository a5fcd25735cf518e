"""Finds a group's application, starts it exactly once, and ends it."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

from airflow_pyspark_hetero.digests import digest_of_text
from airflow_pyspark_hetero.errors import JobError
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.group.folder import GroupFolders, explaining_faults
from airflow_pyspark_hetero.jobs.group.settings import digest_of_application, driver_spec
from airflow_pyspark_hetero.jobs.group.starter import Starter
from airflow_pyspark_hetero.jobs.search import find_earlier_applications, kill_applications
from airflow_pyspark_hetero.jobs.staging_folder import remove_staging_folders
from airflow_pyspark_hetero.plan.tags import Identity
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.group import GroupSpec
from airflow_pyspark_hetero.settings.job import resolve_job
from airflow_pyspark_hetero.settings.spec import JobSpec
from airflow_pyspark_hetero.store.locks import Lock, holding
from airflow_pyspark_hetero.yarn.application import Application, Outcome, Yarn

log = logging.getLogger(__name__)

_CLOSING_SECONDS = 5


class SharedApplication:
    """`identity` spans the group's applications in one DAG run. Other settings make another series."""

    def __init__(self, group: GroupSpec, cluster: Cluster, identity: Identity) -> None:
        self._group, self._cluster = group, cluster
        self._identity = replace(identity, has_earlier_tries=True)
        self._yarn: Yarn | None = None
        self.starting: Starter | None = None

    @cached_property
    def folders(self) -> GroupFolders:
        return GroupFolders(self._cluster.file_systems, self._cluster.config.spark_conf)

    @property
    def uses_rest(self) -> bool:
        return self._yarn in (None, self._cluster.manager)

    def find_all(self) -> list[Application]:
        if self.uses_rest:
            self._yarn, found = find_earlier_applications(self._cluster, self._identity)
            return found
        return self._cluster.rpc.tagged(self._identity.tags)

    def find_or_start(self, found: list[Application], check: Callable[[], None]) -> str:
        """`found` is what find_all() has just said. `check` raises if the caller has been stopped."""
        self.folders.make_private()
        # One that does not run yet may have landed on a wrong node, and its starter then submits another.
        if (current := self._current(found)) and current.state == "RUNNING":
            return current.id
        lock = Lock(
            self.folders.files, self.folders.path, self._series.series, "starting the group's application"
        )
        with explaining_faults(), holding(lock, check):
            found = self.find_all()
            if current := self._current(found):
                return current.id
            for outdated in (each for each in found if not each.is_finished):
                log.info("The group's settings or files have changed since %s started", outdated.id)
                self.folders.of(outdated.id).close()
            self.folders.remove_abandoned()
            self.starting = Starter(*self._settings, self._series)
            with self.starting:
                check()
                self.starting.hand_over(
                    found, by_rest=self.uses_rest, before_launch=partial(self._confirm, lock)
                )
            return str(self.starting.application_id)

    def end(self) -> None:
        """With all that it has left, of whatever settings."""
        found = self.find_all()
        if running := [each.id for each in found if each.state == "RUNNING"]:
            try:
                self._close(running)
            except Exception as error:  # YARN can still end it
                log.warning("The application could not be asked to end: %s", error)
        found = self.find_all() if running else found
        unfinished = [each.id for each in found if not each.is_finished]
        kill_applications(self._cluster, unfinished, by_rest=self.uses_rest)
        cut_short = [each.id for each in found if each.outcome in (Outcome.FAILED, Outcome.KILLED)]
        remove_staging_folders(self._cluster.file_systems, self._cluster.config.spark_conf, cut_short)
        for each in found:
            self.folders.of(each.id).remove()
        log.info("Ended: %s", ", ".join(each.id for each in found) or "the group had no application")

    def _confirm(self, lock: Lock) -> None:
        """A build may be long, and a worker that stalled in it is taken for dead."""
        lock.confirm()
        if current := self._current(self.find_all()):
            raise JobError(
                f"This worker stalled, and another task has started {current.id}. Run this one again."
            )

    def _close(self, application_ids: list[str]) -> None:
        for each in application_ids:
            self.folders.of(each).close()
        deadline = time.monotonic() + _CLOSING_SECONDS
        for each in application_ids:
            while self._yarn and time.monotonic() < deadline:
                if not (report := self._yarn.application(each)) or report.is_finished:
                    break
                time.sleep(0.1)

    def _current(self, found: list[Application]) -> Application | None:
        ours = [each for each in found if not each.is_finished and self._series.series_tag in each.tags]
        return max(ours, key=lambda each: each.submission_order, default=None)

    @cached_property
    def _series(self) -> Identity:
        """So that no task runs on an application that has other settings or older files than it expects."""
        spec, config = self._settings
        digest = digest_of_application(resolve_job(spec, config), config)
        return replace(self._identity, series=digest_of_text(self._identity.series, digest))

    @cached_property
    def _settings(self) -> tuple[JobSpec, ClusterConfig]:
        config = self._cluster.config
        spec = driver_spec(self._group, config, self.folders.files.location(self.folders.path))
        return spec, replace(config, spark_conf={**config.spark_conf, **spec.conf})
