"""Finds a task's applications and kills them, by REST or else through Hadoop's own client."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from airflow_pyspark_hetero.errors import BadAnswerError, RefusedError, UnreachableError
from airflow_pyspark_hetero.hadoop.client_choice import can_run_java
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.staging_folder import remove_staging_folders
from airflow_pyspark_hetero.plan.tags import Identity
from airflow_pyspark_hetero.yarn.application import Application, Yarn
from airflow_pyspark_hetero.yarn.follow import kill_and_wait

log = logging.getLogger(__name__)

T = TypeVar("T")

BAD_ANSWER_SECONDS = 20
# Behind a firewall, every task pays this.
NO_ANSWER_SECONDS = 3


def find_earlier_applications(cluster: Cluster, identity: Identity) -> tuple[Yarn, list[Application]]:
    """Also returns the client that answered, which the try goes on with."""
    try:
        found = patiently(lambda: cluster.manager.tagged(identity.tags))
        if found or not identity.has_earlier_tries or _lists_our_applications(cluster):
            return cluster.manager, found
    except UnreachableError as error:
        problem = str(error)
    else:
        return cluster.manager, _ask_by_rpc(cluster, identity, "its REST API shows none of our applications")
    log.warning(
        "The ResourceManager's REST API cannot be used (%s), so spark-submit will wait for the job, "
        "and a cluster-mode driver's output stays in YARN's logs.",
        problem,
    )
    return cluster.rpc, _ask_by_rpc(cluster, identity, problem) if identity.has_earlier_tries else []


def find_tagged(cluster: Cluster, tags: Sequence[str], *, by_rest: bool) -> list[Application]:
    with suppress(UnreachableError):
        found = patiently(lambda: cluster.manager.tagged(tags)) if by_rest else []
        if found or (by_rest and _lists_our_applications(cluster)):
            return found
    return cluster.rpc.tagged(tags)


def _lists_our_applications(cluster: Cluster) -> bool:
    """A site may list only the caller's own, and take every caller for one anonymous user."""
    return patiently(cluster.manager.shows_own_applications) or not can_run_java(cluster.hadoop.environment)


def _ask_by_rpc(cluster: Cluster, identity: Identity, problem: str) -> list[Application]:
    try:
        return cluster.rpc.tagged(identity.tags)
    except UnreachableError as error:
        raise UnreachableError(
            f"Nothing was submitted, since YARN cannot say what earlier tries did: {problem}; {error}. "
            "Run the task again when the ResourceManager answers."
        ) from None


def patiently(call: Callable[[], T]) -> T:
    """Repeats a REST call that a gateway or a failover may have spoiled."""
    started, pause = time.monotonic(), 0.25
    while True:
        try:
            return call()
        except UnreachableError as error:
            patience = BAD_ANSWER_SECONDS if isinstance(error, BadAnswerError) else NO_ANSWER_SECONDS
            if isinstance(error, RefusedError) or time.monotonic() - started + pause > patience:
                raise
        time.sleep(pause)
        pause = min(2 * pause, 2)


def kill_applications(cluster: Cluster, application_ids: Sequence[str], *, by_rest: bool) -> None:
    if not application_ids:
        return
    if by_rest:
        kill_and_wait(cluster.manager, application_ids, otherwise=lambda: cluster.rpc)
    else:
        kill_and_wait(cluster.rpc, application_ids)
    remove_staging_folders(cluster.file_systems, cluster.config.spark_conf, application_ids)


def kill_tagged(cluster: Cluster, tags: Sequence[str], *, by_rest: bool) -> None:
    found = find_tagged(cluster, tags, by_rest=by_rest)
    kill_applications(cluster, [each.id for each in found if not each.is_finished], by_rest=by_rest)
