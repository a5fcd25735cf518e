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


def find_cpus(
    manager: ResourceManager, node_urls: Iterable[str], *, most_calls: int, seconds: float
) -> dict[str, str]:
    """By node. Those that are neither remembered nor answer in time are left out."""
    folder, cpus = cache_folder("nodes"), {}
    memos = {url: folder / digest_of_text(url) for url in node_urls}
    for url, memo in memos.items():
        with suppress(OSError):
            if time.time() - memo.stat().st_mtime < REMEMBERED_SECONDS and (cpu := memo.read_text()):
                cpus[url] = cpu
    pool = futures.ThreadPoolExecutor(MAX_CONNECTIONS)
    calls = {
        pool.submit(_ask, manager, url): url for url in [url for url in memos if url not in cpus][:most_calls]
    }
    answered, _ = futures.wait(calls, seconds)
    pool.shutdown(wait=False, cancel_futures=True)
    for call in answered:
        with suppress(HeteroPySparkError, OSError, ValueError, LookupError, TypeError):
            cpus[calls[call]] = call.result()
            memos[calls[call]].write_text(call.result())
    return cpus


def _ask(manager: ResourceManager, node_url: str) -> str:
    answer = manager.request("GET", f"{node_url}/jmx", {"get": "java.lang:type=OperatingSystem::Arch"})
    return canonical_architecture(answer.json()["beans"][0]["Arch"])
