"""Submits a group's application, for all of its tasks."""

from __future__ import annotations

import time
from collections.abc import Callable

from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.search import find_tagged
from airflow_pyspark_hetero.jobs.staging_folder import remove_staging_folders
from airflow_pyspark_hetero.jobs.states import State
from airflow_pyspark_hetero.jobs.submission import Submission
from airflow_pyspark_hetero.settings.job import resolve_job
from airflow_pyspark_hetero.yarn.application import Application


class Starter(Submission):
    """Stopping it ends spark-submit alone, since other tasks may already be on the application."""

    def hand_over(
        self, earlier: list[Application], *, by_rest: bool, before_launch: Callable[[], None]
    ) -> None:
        """`earlier` are the applications that have the same tags."""
        job = resolve_job(self.spec, self.cluster.config)
        self.cluster.config.spark.require_binary()
        self._become(State.SEARCHING)
        self.uses_rest, self._before_launch = by_rest, before_launch
        self._place(job, earlier, None, False, {})
        self.detach()

    @property
    def _hands_over(self) -> bool:
        return True

    def _become(self, state: State) -> None:
        if state is State.LAUNCHING:
            self._before_launch()
        super()._become(state)

    def _kill_everything(self, cluster: Cluster, before: State) -> None:
        if not self._spark_submit:
            return
        self._spark_submit.terminate()
        self._spark_submit.kill()
        time.sleep(0.3)  # for a request that was already on its way
        submitted = [each.id for each in find_tagged(cluster, self.identity.tags, by_rest=self.uses_rest)]
        if (reserved := self._spark_submit.reserved_id) and reserved not in submitted:
            remove_staging_folders(cluster.file_systems, cluster.config.spark_conf, [reserved])
