"""How late one event loop runs while it follows 1,000 applications: python -m benchmarks.triggerer

The ResourceManager is a stand-in on loopback, since the sandbox cannot run that many jobs.
"""

from __future__ import annotations

import asyncio
import multiprocessing
import os
import statistics
import sys
import time

from harness.fake_manager import CONNECTION, FakeManager, event_of

_TICK_SECONDS = 0.01
_TICKS = 1500


async def lags(manager: FakeManager) -> list[float]:
    names, followers, found = list(manager.applications), [], []
    for tick in range(_TICKS):
        # The triggerer, too, yields to its loop between the triggers that it starts.
        followers += [asyncio.create_task(event_of(manager.trigger(it))) for it in names[tick * 10 :][:10]]
        before = time.monotonic()
        await asyncio.sleep(_TICK_SECONDS)
        found.append((time.monotonic() - before - _TICK_SECONDS) * 1000)
    if any(each.done() for each in followers):
        raise RuntimeError("A trigger ended early")
    return found


def main() -> None:
    if not CONNECTION.items() <= os.environ.items():
        quiet = {"AIRFLOW__LOGGING__LOGGING_LEVEL": "WARNING"}
        os.execve(sys.executable, sys.orig_argv, {**os.environ, **CONNECTION, **quiet})
    with FakeManager() as manager:
        for _ in range(1000):
            manager.add()
        multiprocessing.get_context("fork").Process(target=manager.serve_forever, daemon=True).start()
        found = asyncio.run(lags(manager))
    median, high = statistics.median(found), statistics.quantiles(found, n=100)[-1]
    print(f"Loop lag: median {median:.1f} ms, 99th percentile {high:.1f} ms, worst {max(found):.1f} ms")


if __name__ == "__main__":
    main()
