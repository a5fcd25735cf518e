"""Which CPU each node has. The ResourceManager does not say, but a NodeManager's own JVM does."""

from __future__ import annotations

import time
from collections.abc import Iterable
from concurrent import futures
from contextlib import suppress

from airflow_pyspark_hetero.architectures import canonical_architecture
from airflow_pyspark_hetero.cache import cache_folder
from airflow_pyspark_hetero.digests import digest_of_text
from airflow_pyspark_hetero.errors import HeteroPySparkError
from airflow_pyspark_hetero.yarn.rest import MAX_CONNECTIONS, ResourceManager

# An address may pass to another machine, most of all in a cloud.
REMEMBERED_SECONDS = 24 * 3600
# For this long, a node that did not answer delays no other task.
SILENCE_SECONDS = 15 * 60
_ANSWER_SECONDS = 3


def find_cpus(
    manager: ResourceManager, node_urls: Iterable[str], *, most_calls: int, seconds: float
) -> dict[str, str]:
    """By node. Those that are neither remembered nor answer in time are left out."""
    folder, cpus = cache_folder("nodes"), {}
    memos = {url: folder / digest_of_text(url) for url in node_urls}
    for url, memo in memos.items():
        with suppress(OSError):
            cpu, age = memo.read_text(), time.time() - memo.stat().st_mtime
            if age < (REMEMBERED_SECONDS if cpu else SILENCE_SECONDS):
                cpus[url] = cpu
    pool = futures.ThreadPoolExecutor(MAX_CONNECTIONS)
    calls = {
        pool.submit(_ask, manager, url): url for url in [url for url in memos if url not in cpus][:most_calls]
    }
    futures.wait(calls, seconds)
    pool.shutdown(wait=False, cancel_futures=True)
    for call in (call for call in calls if not call.cancelled()):
        cpus[calls[call]] = call.result() if call.done() else ""
        with suppress(OSError):
            memos[calls[call]].write_text(cpus[calls[call]])
    return {url: cpu for url, cpu in cpus.items() if cpu}


def _ask(manager: ResourceManager, node_url: str) -> str:
    """Empty if the node does not say."""
    with suppress(HeteroPySparkError, ValueError, LookupError, TypeError):
        query = {"get": "java.lang:type=OperatingSystem::Arch"}
        answer = manager.request("GET", f"{node_url}/jmx", query, timeout=_ANSWER_SECONDS)
        return canonical_architecture(answer.json()["beans"][0]["Arch"])
    return ""
