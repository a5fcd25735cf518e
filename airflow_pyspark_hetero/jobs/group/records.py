"""A group's jobs, put in YARN's terms so that adoption decides about them as it does about applications.

Nothing here has a side effect.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from airflow_pyspark_hetero.jobs.adoption import decide
from airflow_pyspark_hetero.plan.tags import Identity
from airflow_pyspark_hetero.yarn.application import Application


@dataclass(frozen=True)
class JobRecord:
    application: Application
    name: str
    outcome: str | None
    is_stopping: bool

    @property
    def id(self) -> str:
        return f"{self.application.id}_{self.name.rpartition('-')[2]}"

    def as_application(self) -> Application:
        is_over = self.outcome is not None or self.application.is_finished
        # One that is about to be stopped is nobody's to adopt.
        is_doomed = self.is_stopping and not is_over
        tags = frozenset([] if is_doomed else [identity_of(self.name).series_tag])
        status = "SUCCEEDED" if self.outcome == "0" else "FAILED"
        return Application(self.id, "FINISHED" if is_over else "RUNNING", status, tags=tags)


def next_job_name(identity: Identity, earlier: Sequence[JobRecord]) -> str:
    number = 1 + max((int(each.name.rpartition("-")[2]) for each in earlier), default=0)
    return f"{identity.task}-{identity.start or identity.task}-{identity.series}-{number}"


def identity_of(job_name: str) -> Identity:
    task, start, series, _ = job_name.split("-")
    return Identity(task, series, start=start)


def belongs_to(identity: Identity, job_name: str) -> bool:
    return not set(identity.tags).isdisjoint(identity_of(job_name).tags)


def decide_among(
    identity: Identity, earlier: Sequence[JobRecord]
) -> tuple[JobRecord | None, list[JobRecord]]:
    """The job to adopt, and those to stop."""
    by_id = {each.id: each for each in earlier}
    if any(each.application.id == identity.unwatched for each in earlier):
        identity = replace(identity, unwatched=None)
    decision = decide(identity, [each.as_application() for each in earlier], in_cluster=True)
    return by_id[decision.adopt.id] if decision.adopt else None, [by_id[each] for each in decision.kill]
