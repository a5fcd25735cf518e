"""Follows a deferred task's application."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_pyspark_hetero import compat, jobs
from airflow_pyspark_hetero.errors import HeteroPySparkError
from airflow_pyspark_hetero.hooks import HeteroPySparkSubmitHook
from airflow_pyspark_hetero.yarn.follow import Follower
from airflow_pyspark_hetero.yarn.rest import MAX_CONNECTIONS

T = TypeVar("T")

# Few threads, and our own: more would starve the loop of the GIL, and other triggers of the shared pool.
_POLLERS = ThreadPoolExecutor(MAX_CONNECTIONS // 4, thread_name_prefix="yarn-poll")
_KILLERS = ThreadPoolExecutor(MAX_CONNECTIONS // 2, thread_name_prefix="yarn-kill")
_SHORTEST_POLL_SECONDS = 1
_calls: set[asyncio.Task[Any]] = set()  # the loop itself holds tasks only weakly


class YarnApplicationTrigger(BaseTrigger):
    """Deferred tasks store its arguments by name. `directions` is a route, as jobs/route.py makes it."""

    def __init__(
        self, conn_id: str, application_id: str, directions: dict[str, Any], shortest_poll_seconds: float = 0
    ) -> None:
        BaseTrigger.__init__(self)
        self.conn_id, self.application_id = conn_id, application_id
        self.directions, self.shortest_poll_seconds = directions, shortest_poll_seconds

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("conn_id", "application_id", "directions", "shortest_poll_seconds")
        return f"{__name__}.{type(self).__name__}", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        try:
            ending = await self._follow()
        except HeteroPySparkError as error:
            ending = {"error": str(error)}
        except asyncio.CancelledError:
            if not compat.triggers_are_told_of_kills():
                await _in_thread(self._kill_if_taken_away, _KILLERS)
            raise
        yield self._event(ending)

    async def on_kill(self) -> None:
        await _in_thread(self._kill, _KILLERS)

    async def _follow(self) -> dict[str, str]:
        cluster = await _in_thread(self._cluster, _POLLERS)
        pace = max(self.shortest_poll_seconds, _SHORTEST_POLL_SECONDS)
        follower = Follower(cluster.manager, self.application_id, pace)
        while True:
            application = await _in_thread(follower.poll, _POLLERS)
            if application and application.is_finished:
                break
            await asyncio.sleep(follower.delay)
        return {"state": application.state, "final_status": application.final_status}

    def _event(self, ending: dict[str, str]) -> TriggerEvent:
        # A worker that is not yet upgraded needs the key tracking_url.
        return TriggerEvent({"application_id": self.application_id, "tracking_url": None, **ending})

    def _kill_if_taken_away(self) -> None:
        # A triggerer that is shutting down cancels too, but leaves the task deferred.
        if compat.task_state(self.task_instance) != "deferred":
            self._kill()

    def _kill(self) -> None:
        self._cluster().kill(self.application_id)

    def _cluster(self) -> jobs.RemoteCluster:
        return jobs.RemoteCluster.reach(
            self.directions, HeteroPySparkSubmitHook(conn_id=self.conn_id).settings
        )


class GroupJobTrigger(YarnApplicationTrigger):
    """Follows one job on a task group's application."""

    def __init__(self, *, job: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.job = job

    def serialize(self) -> tuple[str, dict[str, Any]]:
        path, arguments = super().serialize()
        return path, {**arguments, "job": self.job}

    async def _follow(self) -> dict[str, str]:
        cluster = await _in_thread(self._cluster, _POLLERS)
        pace = max(self.shortest_poll_seconds, _SHORTEST_POLL_SECONDS)
        watch = await _in_thread(partial(cluster.watch_job, self.application_id, self.job, pace), _POLLERS)
        while not await _in_thread(watch.poll, _POLLERS):
            await asyncio.sleep(watch.delay)
        return {}

    def _kill(self) -> None:
        self._cluster().stop_job(self.application_id, self.job)

    def _event(self, ending: dict[str, str]) -> TriggerEvent:
        return super()._event({**ending, "job": self.job})


async def _in_thread(function: Callable[[], T], pool: ThreadPoolExecutor) -> T:
    # Airflow reaches its supervisor from a thread only if asgiref started the call.
    call = asyncio.create_task(sync_to_async(function, thread_sensitive=False, executor=pool)())
    _calls.add(call)
    call.add_done_callback(_calls.discard)
    # Airflow 3.1 cancels a trigger again and again, and its triggerer dies if a request is cut short.
    return await asyncio.shield(call)
