"""The faults of a task group. Here a duplicate or an orphan may be a job as well as an application."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil

from airflow_pyspark_hetero.sandbox.cluster import Sandbox
from harness import scenarios
from harness.airflow import Airflow, wait_for
from harness.scenarios import KILLS_PER_TASK, Scenario
from harness.trial import GRACE_SECONDS, Tally, Trial

_LATEST_KILL_SECONDS = 8


class GroupTrial(Trial):
    def runs(self, name: str = "") -> list[list[int]]:
        """For each start of the job: its process, and then the earlier ones that were still there."""
        path = self.folder / name / "runs"
        return (
            [list(map(int, line.split())) for line in path.read_text().splitlines()] if path.exists() else []
        )

    def live_jobs(self) -> list[int]:
        return [pid for pid, *_ in self.runs() if Path(f"/proc/{pid}/cwd").exists()]

    def following(self, try_number: int = 1) -> None:
        if "_deferred_" in self.task.dag_id:
            super().following(try_number)
        else:
            self.wait_for_log("holding ", try_number)
        wait_for("both jobs", lambda: self.runs() and (self.is_alone or self.runs("bystander")))

    @property
    def is_alone(self) -> bool:
        return "_alone_" in self.task.dag_id

    def end_of_run(self) -> str:
        (self.folder / "bystander/release").touch()
        path = f"dags/{self.task.dag_id}/dagRuns/{self.name}"

        def look() -> str | None:
            state = self.task.airflow.call("GET", path)["state"]
            return state if state in ("success", "failed") else None

        return wait_for("the run's end", look)


@dataclass(frozen=True)
class GroupScenario(Scenario):
    cause: Callable[[GroupTrial], None]
    for_stock: bool = False
    runs: int = 1
    """The most starts of the job that are right."""
    spares_bystander: bool = True
    left_to_teardown: bool = False

    def run(self, airflow: Airflow, sandbox: Sandbox, operator: str = "ours") -> Tally:
        with GroupTrial.started(airflow, sandbox, f"group_{self.dag}") as trial:
            (trial.folder / "bystander").mkdir()
            self.cause(trial)
            trial.task.wait_until("success", "failed")
            with suppress(TimeoutError):
                wait_for(
                    "the job's end", lambda: self.left_to_teardown or not trial.live_jobs(), GRACE_SECONDS
                )
            outliving_task = 0 if self.left_to_teardown else len(trial.live_jobs())
            run_state = trial.end_of_run()
            tally = trial.tally(self.state, self.applications)
            overlapping = sum(len(each) > 1 for each in trial.runs())
            states = {
                name: replace(trial.task, task_id=name).report()["state"] for name in self._others(trial)
            }
            remarks = [tally.remark, *(f"{name}: {it}" for name, it in states.items() if it != "success")]
            remarks += [f"run state: {run_state}"] * (run_state != self.state)
            if self.state == "success" and trial.task.xcom()["ran_in"] != trial.task.xcom("application_id"):
                remarks.append(f"returned {trial.task.xcom()}")
            return Tally(
                tally.duplicates + max(overlapping, len(trial.runs()) - self.runs),
                tally.orphans + max(outliving_task, len(trial.live_jobs())),
                tally.processes,
                ", ".join(filter(None, remarks)),
            )

    def _others(self, trial: GroupTrial) -> list[str]:
        """The tasks that must succeed whatever becomes of the job."""
        return ["group_end_application", *["bystander"] * (self.spares_bystander and not trial.is_alone)]


def kill_worker(trial: GroupTrial) -> None:
    trial.following()
    trial.task.worker().kill()


def kill_while_running(trial: GroupTrial) -> None:
    kill_worker(trial)
    scenarios.release_after_retry(trial)


def adopt_success_then_clear(trial: GroupTrial) -> None:
    trial.following()
    (worker := trial.task.worker()).suspend()
    trial.tell_job("release")
    wait_for("the job to end", lambda: not trial.live_jobs())
    worker.kill()
    trial.end_of_run()
    if len(trial.runs()) != 1:
        raise RuntimeError("The retry ran the job again")
    trial.task.clear(include_downstream=True)
    trial.task.wait_until("success", "failed", try_number=3)


def mark_run_failed(trial: GroupTrial) -> None:
    trial.following()
    trial.task.airflow.call("PATCH", f"dags/{trial.task.dag_id}/dagRuns/{trial.name}", {"state": "failed"})


def kill_drivers_at_random(trial: GroupTrial) -> None:
    chance = random.Random(1)
    for try_number in range(1, KILLS_PER_TASK + 1):
        trial.task.wait_until("running", try_number=try_number)
        driver = wait_for("a driver", partial(_driver_of, trial, try_number))
        time.sleep(chance.uniform(0, _LATEST_KILL_SECONDS))
        driver.kill()
        trial.task.wait_until("running", try_number=try_number + 1)
        if "The group's application_" not in trial.task.log(try_number):
            raise RuntimeError(f"Try {try_number} does not say that the application died")
    scenarios.release_after_retry(trial, KILLS_PER_TASK + 1)


def _driver_of(trial: GroupTrial, number: int) -> psutil.Process | None:
    for application in trial.applications()[number - 1 :]:
        for process in psutil.process_iter(["name", "cmdline"]):
            words = " ".join(process.info["cmdline"] or [])
            if process.info["name"] == "java" and application["id"] in words and "ApplicationMaster" in words:
                return process
    return None


_survives = partial(GroupScenario, dag="cluster_retried", state="success")
GROUP_ADOPTION = _survives("Group: SIGKILL while the job runs", cause=kill_while_running)
GROUP_MARKED_WHILE_DEFERRED = GroupScenario(
    "Group: mark failed, deferred", "deferred_once", scenarios.mark_failed
)
RUN_MARKED_FAILED = GroupScenario(
    "Group: mark the run failed", "cluster_once", mark_run_failed, spares_bystander=False
)
GROUP_SCENARIOS = [
    GROUP_ADOPTION,
    _survives("Group: SIGKILL while starting the application", cause=scenarios.kill_before_the_id),
    _survives(
        "Group: SIGKILL as the job succeeds; clear after the teardown",
        cause=adopt_success_then_clear,
        applications=2,
        runs=2,
    ),
    GroupScenario("Group: SIGKILL on the last try", "cluster_once", kill_worker, left_to_teardown=True),
    GroupScenario("Group: timeout", "cluster_timed", scenarios.time_out),
    GroupScenario("Group: timeout, deferred", "deferred_timed", scenarios.time_out),
    GroupScenario("Group: SIGTERM", "cluster_once", scenarios.terminate),
    GroupScenario("Group: clear; mark failed", "cluster_once", scenarios.clear_then_mark_failed, runs=2),
    GROUP_MARKED_WHILE_DEFERRED,
    RUN_MARKED_FAILED,
    *(
        _survives(
            f"Group: {KILLS_PER_TASK} SIGKILLs at random moments, seed {seed}",
            cause=partial(scenarios.kill_at_random, seed),
        )
        for seed in (1, 2, 3, 4)
    ),
    _survives(
        f"Group: {KILLS_PER_TASK} SIGKILLs of the driver at random moments",
        dag="alone_retried",
        cause=kill_drivers_at_random,
        applications=KILLS_PER_TASK + 1,
        runs=KILLS_PER_TASK + 1,
    ),
]
