"""The faults. benchmarks/faults.py counts what each leaves behind, and tests/live demands nothing."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import psutil

from airflow_pyspark_hetero.sandbox.cluster import Sandbox
from harness.airflow import Airflow, wait_for
from harness.trial import Tally, Trial

KILLS_PER_TASK = 5
_LATEST_KILL_SECONDS = 6
_TIMEOUT_SECONDS = 45
_HEARTBEATS_SECONDS = 6


@dataclass(frozen=True)
class Scenario:
    title: str
    dag: str
    cause: Callable[[Trial], None]
    state: str = "failed"
    applications: int = 1
    returns_value: bool = False
    for_stock: bool = True

    @property
    def key(self) -> str:
        return "-".join("".join(each if each.isalnum() else " " for each in self.title.lower()).split())

    def run(self, airflow: Airflow, sandbox: Sandbox, operator: str = "ours") -> Tally:
        kind = "function" if operator == "ours" and self.returns_value else operator
        with Trial.started(airflow, sandbox, f"{kind}_{self.dag}") as trial:
            self.cause(trial)
            tally = trial.tally(self.state, self.applications)
            if operator == "ours" and self.cause is time_out and tally == Tally():
                newest, link = trial.applications()[-1]["id"], trial.task.links().get("YARN application")
                if not (link or "").endswith(newest):
                    return Tally(remark=f"the link to {newest} is {link!r}")
            if kind == "function" and tally == Tally():
                value, ran_in = trial.task.xcom(), trial.task.xcom("application_id")
                if not value or value["ran_in"] != ran_in:
                    return Tally(remark=f"{ran_in} returned {value}")
            return tally


def kill_while_running(trial: Trial) -> None:
    # Only ours shows a cluster-mode driver's output, and it must do so while the job runs.
    trial.wait_for_log("RUNNING" if trial.task.dag_id.startswith("stock_cluster") else "holding ")
    trial.task.worker().kill()
    release_after_retry(trial)


def kill_before_the_id(trial: Trial) -> None:
    trial.frozen_before_the_id().kill()
    release_after_retry(trial)


def kill_as_job_ends(order: str, trial: Trial) -> None:
    trial.following()
    worker = trial.task.worker()
    worker.suspend()
    trial.tell_job(order)
    wait_for("the job to end", lambda: not trial.unfinished())
    trial.tell_job("release")
    worker.kill()
    trial.task.wait_until("success", "failed", try_number=2)


def _wait_for_run(trial: Trial, state: str) -> None:
    """Airflow never runs a task that is cleared just as the scheduler ends its run."""
    path = f"dags/{trial.task.dag_id}/dagRuns/{trial.task.run_id}"
    wait_for(f"the run's state {state}", lambda: trial.task.airflow.call("GET", path)["state"] == state)


def adopt_success_then_clear(trial: Trial) -> None:
    kill_as_job_ends("release", trial)
    adopted = [each["id"] for each in trial.applications()]
    if trial.task.dag_id.startswith("function") and [trial.task.xcom("ran_in")] != adopted:
        raise RuntimeError(f"The retry returned {trial.task.xcom()} after {adopted}")
    _wait_for_run(trial, "success")
    trial.task.clear()
    trial.task.wait_until("success", "failed", try_number=3)


def kill_last_try_then_clear(trial: Trial) -> None:
    trial.following()
    trial.task.worker().kill()
    task = trial.task
    _wait_for_run(trial, "failed")
    task.clear()
    wait_for("a second application", lambda: len(trial.applications()) > 1)
    trial.following(2)
    task.mark_failed()


def kill_one_map_index(trial: Trial) -> None:
    first, second = (replace(trial.task, map_index=index) for index in (0, 1))
    before = [wait_for("an id", partial(each.xcom, "application_id")) for each in (first, second)]
    first.worker().kill()
    trial.task = first
    release_after_retry(trial)
    for task, label, application_id in zip((first, second), ("first", "second"), before, strict=True):
        task.wait_until("success")
        if task.xcom() != {"label": label, "ran_in": application_id}:
            raise RuntimeError(f"{label} ran in {application_id}, and returned {task.xcom()}")
    trial.side_by_side = 2


def kill_at_random(seed: int, trial: Trial) -> None:
    chance = random.Random(seed)
    # Counted from milestones, so that the kills reach every phase however fast the machine is.
    milestones: list[Callable[[], object]] = [
        lambda: True,
        lambda: trial.is_submitting() or trial.applications(),
        trial.applications,
    ]
    for try_number, phase in enumerate(sorted(chance.choices(range(3), k=KILLS_PER_TASK)), 1):
        worker = trial.task.worker(try_number)
        wait_for("the next milestone", milestones[phase])
        time.sleep(chance.uniform(0, _LATEST_KILL_SECONDS))
        worker.kill()
    release_after_retry(trial, KILLS_PER_TASK + 1)


def time_out(trial: Trial) -> None:
    trial.following()


def terminate(trial: Trial) -> None:
    trial.following()
    trial.task.worker().terminate()


def mark_failed(trial: Trial) -> None:
    trial.following()
    trial.task.mark_failed()


def clear_then_mark_failed(trial: Trial) -> None:
    trial.following()
    trial.task.clear()
    trial.following(2)
    trial.task.mark_failed()


def stop_before_the_id(fault: str, trial: Trial) -> None:
    wait_for("spark-submit", trial.is_submitting)
    submitting_since = time.monotonic()
    worker = trial.frozen_before_the_id()
    if fault == "SIGTERM":
        worker.terminate()
    elif fault == "Timeout":
        time.sleep(max(submitting_since + _TIMEOUT_SECONDS - time.monotonic(), 0))
    else:
        trial.task.mark_failed()
        time.sleep(_HEARTBEATS_SECONDS)
    with suppress(psutil.NoSuchProcess):
        worker.resume()


def stop_after_adopting(fault: str, trial: Trial) -> None:
    trial.following()
    trial.task.worker().kill()
    trial.following(2)
    if fault == "SIGTERM":
        trial.task.worker(2).terminate()
    else:
        trial.task.mark_failed()


def release_after_retry(trial: Trial, try_number: int = 2) -> None:
    trial.following(try_number)
    trial.tell_job("release")


_survives = partial(Scenario, dag="cluster_retried", state="success", returns_value=True)
ADOPTION = _survives("SIGKILL while the job runs", cause=kill_while_running)
MARKED_WHILE_DEFERRED = Scenario("Mark failed, deferred", "deferred_once", mark_failed, for_stock=False)
CLEARED_AFTER_LAST_TRY = Scenario(
    "SIGKILL on the last try; clear; mark failed", "cluster_once", kill_last_try_then_clear, applications=2
)
SCENARIOS = [
    ADOPTION,
    _survives("SIGKILL before the id is known", cause=kill_before_the_id),
    _survives("SIGKILL as the job succeeds; clear", cause=adopt_success_then_clear, applications=2),
    _survives("SIGKILL as the job fails", cause=partial(kill_as_job_ends, "fail"), applications=2),
    _survives("SIGKILL, client mode", dag="client_retried", cause=kill_while_running, applications=2),
    CLEARED_AFTER_LAST_TRY,
    _survives(
        "SIGKILL of one map index",
        dag="mapped_retried",
        cause=kill_one_map_index,
        applications=2,
        for_stock=False,
    ),
    *(
        scenario
        for mode, where in (("cluster", ""), ("client", ", client mode"), ("deferred", ", deferred"))
        for scenario in (
            Scenario(f"Timeout{where}", f"{mode}_timed", time_out, for_stock=mode != "deferred"),
            Scenario(
                f"Clear; mark failed{where}",
                f"{mode}_once",
                clear_then_mark_failed,
                applications=2,
                for_stock=mode != "deferred",
            ),
        )
    ),
    Scenario("SIGTERM", "cluster_once", terminate),
    Scenario("SIGTERM, client mode", "client_once", terminate),
    *(
        Scenario(f"{fault} before the id is known{where}", dag, partial(stop_before_the_id, fault))
        for fault, where, dag in (
            ("SIGTERM", "", "cluster_once"),
            ("Timeout", "", "cluster_timed"),
            ("Mark failed", ", client mode", "client_once"),
        )
    ),
    *(
        Scenario(f"{fault} after adopting", "cluster_twice", partial(stop_after_adopting, fault))
        for fault in ("SIGTERM", "Mark failed")
    ),
    *(
        _survives(
            f"{KILLS_PER_TASK} SIGKILLs at random moments, seed {seed}",
            cause=partial(kill_at_random, seed),
            for_stock=seed == 1,
        )
        for seed in (1, 2, 3, 4)
    ),
]
