"""Holds a glibc that the build had to raise against the nodes. The store remembers what they said."""

from __future__ import annotations

import json
import logging
import re
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict

from airflow_pyspark_hetero.architectures import canonical_architecture
from airflow_pyspark_hetero.digests import digest_of_text
from airflow_pyspark_hetero.envs.build.request import DEFAULT_GLIBC
from airflow_pyspark_hetero.errors import ArchiveError, JobError
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.probe import Node, Submit, probe
from airflow_pyspark_hetero.settings.job import Job
from airflow_pyspark_hetero.settings.spec import JobSpec
from airflow_pyspark_hetero.store.entries import Store, explained
from airflow_pyspark_hetero.yarn.nodes import REMEMBERED_SECONDS

log = logging.getLogger(__name__)

# What decides where, and as whom, the job would run.
_SHARED_WITH_PROBE = (
    *("conf", "env_vars", "deploy_mode", "yarn_queue", "node_label", "spark_binary", "properties_file"),
    *("principal", "keytab", "proxy_user", "use_krb5ccache", "yarn_rm_auth", "search_folders"),
    *("python_version", "architectures"),
)
Answer = tuple[list[Node], int | None]


def check_nodes_have(glibc: str | None, job: Job, cluster: Cluster, submit: Submit) -> None:
    if not glibc:
        return
    log.info("The requirements were built for glibc %s, the lowest that has their packages", glibc)
    unknown = (
        f"The requirements need glibc {glibc}, and the nodes did not tell theirs. If `ldd --version` prints "
        f'{glibc} or later on every node, set glibc="{glibc}" (--glibc {glibc}). Else set the oldest node\'s.'
    )
    try:
        reached, node_count = _ask_once(job, cluster, submit)
    except JobError as error:
        raise JobError(f"{unknown}\n{error}") from None
    nodes = [each for each in reached if canonical_architecture(each.cpu) in job.architectures]
    if not nodes or not all(_release(each.glibc) for each in nodes):
        raise JobError(unknown)
    oldest = min(nodes, key=lambda each: _release(each.glibc))
    if _release(oldest.glibc) < _release(glibc):
        raise ArchiveError(
            f"The requirements need glibc {glibc}, but the node {oldest.node} has {oldest.glibc}. "
            f'Set glibc="{oldest.glibc}" (--glibc {oldest.glibc}): the build then compiles what has no wheel '
            f'for it, or names versions that have one. If the nodes were just upgraded, set glibc="{glibc}".'
        )
    log.info("The oldest glibc on the %d nodes that were probed is %s", len(nodes), oldest.glibc)
    if not node_count or len(reached) < node_count:
        log.warning(
            "The probe reached %d of %s nodes, and the job fails on any other with a glibc before %s. "
            "Set the connection's glibc to the oldest node's.",
            *(len(reached), node_count or "the", glibc),
        )


def _ask_once(job: Job, cluster: Cluster, submit: Submit) -> Answer:
    store, managers = cluster.store, cluster.config.resource_manager_urls
    labels = job.spec.node_label or cluster.config.spark_conf.get("spark.yarn.executor.nodeLabelExpression")
    key = digest_of_text(sorted(managers), job.queue, labels)
    if answer := _recall(store, key):
        return answer
    with ExitStack() as held:
        with suppress(OSError):  # a store that we may only read still serves
            held.enter_context(store.lock(key, "probing the nodes"))
        if answer := _recall(store, key):
            return answer
        shared = {name: getattr(job.spec, name) for name in _SHARED_WITH_PROBE}
        nodes, node_count = probe(JobSpec(**shared, requirements=(), glibc=DEFAULT_GLIBC), cluster, submit)
        with suppress(OSError):
            store.write_note(f"nodes-{key}", json.dumps([time.time(), [*map(asdict, nodes)], node_count]))
    return nodes, node_count


def _recall(store: Store, key: str) -> Answer | None:
    with explained(store.location()), suppress(ValueError, TypeError, PermissionError):
        asked, nodes, node_count = json.loads(store.read_note(f"nodes-{key}") or "")
        if time.time() - asked < REMEMBERED_SECONDS:
            return [Node(**each) for each in nodes], node_count
    return None


def _release(glibc: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", glibc)[:2]]
