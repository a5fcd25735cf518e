"""One try of one job on its group's application."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from airflow_pyspark_hetero.containers.function_driver import RESULT_KEY
from airflow_pyspark_hetero.containers.pyspark_hetero_group.protocol import NOT_STARTED, STOPPED
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.group.application import SharedApplication
from airflow_pyspark_hetero.jobs.group.records import (
    JobRecord,
    belongs_to,
    decide_among,
    identity_of,
    next_job_name,
)
from airflow_pyspark_hetero.jobs.group.request import make_request
from airflow_pyspark_hetero.jobs.group.watch import JobWatch, stop_job
from airflow_pyspark_hetero.jobs.states import State
from airflow_pyspark_hetero.jobs.submission import Submission
from airflow_pyspark_hetero.plan.tags import Identity
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.group import GroupSpec
from airflow_pyspark_hetero.settings.job import resolve_job
from airflow_pyspark_hetero.settings.spec import JobSpec
from airflow_pyspark_hetero.yarn.application import Application, Outcome
from airflow_pyspark_hetero.yarn.follow import describe

log = logging.getLogger(__name__)

MOST_REQUESTS = 5
_SOON_SECONDS = 5
_LONGEST_LINE_BYTES = 2**20


class GroupSubmission(Submission):
    """Stopping it ends this task's job, and never the application."""

    def __init__(
        self,
        spec: JobSpec,
        config: ClusterConfig,
        identity: Identity,
        *,
        group: GroupSpec,
        group_identity: Identity,
        publish: Callable[[str, Any], None] = lambda key, value: None,
    ) -> None:
        super().__init__(spec, config, identity, publish=publish)
        self._group, self._group_identity = group, group_identity
        self._shared = SharedApplication(group, self.cluster, group_identity)
        self._requests = 0
        self._copied: set[str] = set()
        self._unfinished_line = b""

    def start(self, **unused: Any) -> None:
        request = make_request(resolve_job(self.spec, self.cluster.config), self._group.application)
        self.cluster.refuse_anothers_ticket()
        self._become(State.SEARCHING)
        found = self._shared.find_all()
        self.uses_rest = self._shared.uses_rest
        earlier = self._earlier_jobs(self._shared, found)
        adopted, leftovers = decide_among(self.identity, earlier)
        for each in leftovers:
            stop_job(self._shared.folders, self._yarn, each.application.id, each.name)
        if adopted:
            log.info("Adopting the job that an earlier try gave to %s", adopted.application.id)
            self.job_name = adopted.name
            return self.attach(adopted.application.id)
        self._become(State.STAGING)
        application_id = self._shared.find_or_start(found, self._raise_if_stopped)
        if self.spec.function and self.spec.function.returns_value:
            request["conf"][RESULT_KEY] = self.result_file().prepare()
        self._become(State.LAUNCHING)
        self.application_id, self.job_name = application_id, next_job_name(self.identity, earlier)
        self._requests += 1
        self._shared.folders.of(application_id).request(self.job_name, request)
        self.attach(application_id)

    def resume(self, application_id: str, last_report: Application | None) -> None:
        self.attach(application_id)
        self.wait()

    def wait(self) -> None:
        while not self._ends_within(math.inf):
            pass

    def ends_soon(self) -> bool:
        return self._ends_within(_SOON_SECONDS)

    def _ends_within(self, seconds: float) -> bool:
        """Concludes the try if so. Otherwise it logs no output, so that whoever takes over can."""
        deadline, job = time.monotonic() + seconds, str(self.job_name)
        watch = JobWatch(
            self._shared.folders, self._yarn, str(self.application_id), job, self.spec.shortest_poll_seconds
        )
        while not watch.poll():
            if seconds == math.inf:
                self._copy_output(watch)
            if time.monotonic() > deadline:
                return False
            time.sleep(watch.delay)
            self._raise_if_stopped()
        self._raise_if_stopped()
        return self._conclude_job(watch)

    def _conclude_job(self, watch: JobWatch) -> bool:
        """False if the job had to be given to another application."""
        self._copy_output(watch, final=True)
        application, outcome, job = watch.application, watch.progress.outcome, str(self.job_name)
        self._result_name = identity_of(job).series
        if outcome not in (None, NOT_STARTED):
            failure = "The job was stopped." if outcome == STOPPED else f"The job exited with code {outcome}."
            # What became of the application since says nothing of this job.
            running = application and replace(application, state="RUNNING", diagnostics="")
            self._finish(running, None if outcome == "0" else failure)
            return True
        assert application
        never_started = watch.folder.withdraw(job)
        if never_started and application.outcome is Outcome.SUCCEEDED and self._requests < MOST_REQUESTS:
            log.info("%s ended just before it could take the job, so it goes to another", application.id)
            self.start()
            return False
        self.task_log.printed.clear()  # the cause is not in the job's own output
        self.task_log.reports.clear()
        self._output.copy_to_log(application)
        self.task_log.finish()
        when = "before this job could start" if never_started else "while this job ran"
        self._finish(application, f"The group's {describe(application)} {when}.")
        return True

    def _copy_output(self, watch: JobWatch, *, final: bool = False) -> None:
        for piece in (each for each in watch.progress.pieces if each not in self._copied):
            *lines, rest = (self._unfinished_line + watch.folder.read(str(self.job_name), piece)).split(b"\n")
            self._copied.add(piece)
            if len(rest) > _LONGEST_LINE_BYTES:
                lines, rest = [*lines, rest], b""
            self._unfinished_line = rest
            for line in lines:
                self.task_log.add_printed(line + b"\n")
        if final:
            if self._unfinished_line:
                self.task_log.add_printed(self._unfinished_line)
            self._copied, self._unfinished_line = set(), b""
            self.task_log.finish()

    def _earlier_jobs(self, shared: SharedApplication, found: Sequence[Application]) -> list[JobRecord]:
        records = []
        for application in found:
            folder = shared.folders.of(application.id)
            for name, is_stopping in folder.jobs().items():
                if belongs_to(self.identity, name):
                    records.append(JobRecord(application, name, folder.progress(name).outcome, is_stopping))
        return records

    def _kill_everything(self, cluster: Cluster, before: State) -> None:
        if self._shared.starting and self._shared.starting.state is not State.DETACHED:
            self._shared.starting.stop()
        shared = SharedApplication(self._group, cluster, self._group_identity)
        if before in (State.NEW, State.SEARCHING):
            earlier = self._earlier_jobs(shared, shared.find_all())
            jobs = [(it.application.id, it.name) for it in earlier if not it.as_application().is_finished]
            self.uses_rest = shared.uses_rest
        else:
            jobs = [(self.application_id, self.job_name)] if self.application_id and self.job_name else []
        for application_id, name in jobs:
            stop_job(shared.folders, cluster.manager if self.uses_rest else cluster.rpc, application_id, name)
