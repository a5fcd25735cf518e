"""One try of one job: adopt or submit an application, follow it, and end it if asked."""

from __future__ import annotations

import logging
import shlex
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from airflow_pyspark_hetero.errors import HeteroPySparkError, JobError, UnreachableError
from airflow_pyspark_hetero.jobs.adoption import decide
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.driver_output import DriverOutput
from airflow_pyspark_hetero.jobs.launch import SparkSubmit
from airflow_pyspark_hetero.jobs.result import ResultFile
from airflow_pyspark_hetero.jobs.search import find_earlier_applications, kill_applications, kill_tagged
from airflow_pyspark_hetero.jobs.staging import stage
from airflow_pyspark_hetero.jobs.staging_folder import remove_staging_folders
from airflow_pyspark_hetero.jobs.states import State
from airflow_pyspark_hetero.jobs.task_log import TaskLog
from airflow_pyspark_hetero.plan.plan import Plan
from airflow_pyspark_hetero.plan.tags import Identity, series_in
from airflow_pyspark_hetero.secrets import Masker
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.job import Job, resolve_job, runs_in_cluster
from airflow_pyspark_hetero.settings.spec import JobSpec
from airflow_pyspark_hetero.yarn.application import Application, Outcome, Yarn
from airflow_pyspark_hetero.yarn.diagnosis import explain
from airflow_pyspark_hetero.yarn.follow import Follower, describe

log = logging.getLogger(__name__)

_POST_COMMAND_SECONDS = 30
_MASTER_GRACE_SECONDS = 3


class Submission:
    """Whatever interrupts its `with` block also ends the application, unless YARN itself is away."""

    def __init__(
        self,
        spec: JobSpec,
        config: ClusterConfig,
        identity: Identity,
        *,
        on_application: Callable[[str, str | None], None] = lambda application_id, page: None,
        print_line: Callable[[bytes], None] | None = None,
    ) -> None:
        """`on_application` gets the application's id and page as soon as there is one."""
        self.spec, self.identity, self._on_application = spec, identity, on_application
        self.cluster = Cluster(config, spec.yarn_rm_auth)
        self.task_log = TaskLog(Masker(spec.secrets), print_line)
        self.in_cluster = runs_in_cluster(spec, config)
        self.state = State.NEW
        self.application_id: str | None = None
        self.uses_rest = True
        self._spark_submit: SparkSubmit | None = None
        self._result_name = identity.series

    def __enter__(self) -> Submission:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self.cluster:
            self.task_log.finish()
            if isinstance(error, UnreachableError) and self.state is State.FOLLOWING:
                self.detach()
            elif isinstance(error, Exception) and self.state in (State.NEW, State.SEARCHING, State.STAGING):
                self.state = State.FAILED
            elif error:
                self.stop()
            if self.state.is_final and (self.application_id or self._spark_submit):
                _run_commands(self.spec.post_submit_commands)
        if isinstance(error, HeteroPySparkError):
            error.args = (self.task_log.mask(str(error)),)

    def start(self, **popen_options: Any) -> None:
        """Returns when the job has succeeded, or is in YARN's hands and needs wait()."""
        job = resolve_job(self.spec, self.cluster.config)
        self.cluster.config.spark.require_binary()
        self.cluster.refuse_anothers_ticket()
        self._become(State.SEARCHING)
        yarn, earlier = find_earlier_applications(self.cluster, self.identity)
        self.uses_rest = yarn is self.cluster.manager
        decision = decide(self.identity, earlier, in_cluster=job.in_cluster)
        kill_applications(self.cluster, decision.kill, by_rest=self.uses_rest)
        self._tidy([each for each in earlier if each.is_finished])
        if decision.adopt:
            log.info("Adopting %s, which an earlier try submitted", decision.adopt.id)
            self.attach(decision.adopt.id)
        else:
            self._launch(job, {each.id for each in earlier}, popen_options)

    def attach(self, application_id: str) -> None:
        """Takes over an application of this series."""
        self._become(State.FOLLOWING)
        self._learn(application_id)

    def resume(self, application_id: str, last_report: Application | None) -> None:
        """After a deferral. `last_report` is the end that the trigger saw, if it saw one."""
        self.attach(application_id)
        if last_report is None:
            self.uses_rest = find_earlier_applications(self.cluster, self.identity)[0] is self.cluster.manager
            return self.wait()
        with suppress(UnreachableError):  # for the diagnostics and the logs
            last_report = self.cluster.manager.application(application_id) or last_report
        self._conclude(last_report, DriverOutput(self.cluster, self.task_log))

    def wait(self) -> None:
        if self.state is State.SUCCEEDED:
            return
        self._raise_if_stopped()
        output = DriverOutput(self.cluster, self.task_log)
        follower = Follower(self._yarn, str(self.application_id), self.spec.shortest_poll_seconds)
        while not ((application := follower.poll()) and application.is_finished):
            if application:
                output.copy_to_log(application)
            self._raise_if_stopped()
            time.sleep(follower.delay)
        self._conclude(application, output)

    def detach(self) -> None:
        self._become(State.DETACHED)

    def stop(self) -> None:
        """Ends spark-submit and every application of this task. It may run inside a signal handler."""
        before = self.state
        if before.is_final:
            return
        self.state = State.STOPPED
        # The interrupted code may be in the middle of a call, so this has clients of its own.
        with Cluster(self.cluster.config, self.spec.yarn_rm_auth) as cluster:
            try:
                self._kill_everything(cluster, before)
            except UnreachableError as error:
                log.error("The job could not be ended: %s", self.task_log.mask(str(error)))

    def result_file(self, cluster: Cluster | None = None) -> ResultFile:
        return ResultFile(cluster or self.cluster, self._result_name, in_cluster=self.in_cluster)

    def _launch(self, job: Job, earlier: set[str], popen_options: dict[str, Any]) -> None:
        self._become(State.STAGING)
        self.task_log.open_group("Environments and spark-submit")
        staged = stage(job, self.cluster, self.result_file())
        hands_over = job.in_cluster and self.uses_rest
        plan = Plan(job, self.cluster.config, staged, self.identity, waits_for_end=not hands_over)
        for line in plan.describe(self.task_log.mask):
            log.info("%s", line)
        if not hands_over:
            self.task_log.close_group()
        self._become(State.LAUNCHING)
        self._spark_submit = SparkSubmit(plan, self.cluster.workspace, self.task_log, popen_options)
        self._raise_if_stopped()
        exit_code = self._spark_submit.wait(self.cluster, earlier, self._learn, by_rest=self.uses_rest)
        self.task_log.finish()
        self._raise_if_stopped()
        if hands_over and self.application_id:
            self._become(State.FOLLOWING)
            return
        failure = self._explain_exit(exit_code) if exit_code or hands_over else None
        if failure or (self.uses_rest and not job.in_cluster):
            self._end_what_is_left()
        self._become(State.FAILED if failure else State.SUCCEEDED)
        if failure:
            raise JobError(failure)

    def _end_what_is_left(self) -> None:
        """An application master that misses a short driver's end would wait for it for ever."""
        try:
            deadline = time.monotonic() + _MASTER_GRACE_SECONDS
            while self.application_id and time.monotonic() < deadline:
                if (report := self._yarn.application(self.application_id)) and report.is_finished:
                    return self._tidy([report])
                time.sleep(0.1)
            self._kill_everything(self.cluster, self.state)
        except UnreachableError as error:
            log.warning("spark-submit has ended, but its application may still be running: %s", error)

    def _explain_exit(self, exit_code: int) -> str:
        report = None
        with suppress(UnreachableError):
            report = self._yarn.application(self.application_id) if self.application_id else None
        diagnostics = (
            report.diagnostics if report and report.outcome in (Outcome.FAILED, Outcome.KILLED) else ""
        )
        ending = f"spark-submit exited with code {exit_code}.{self._where}"
        printed, spark_lines = list(self.task_log.printed), list(self.task_log.spark_lines)
        return explain(ending, printed, self.task_log.mask.output(diagnostics), spark_lines)

    def _conclude(self, application: Application, output: DriverOutput) -> None:
        output.copy_to_log(application)
        self.task_log.finish()
        self._tidy([application])
        # The application's own tag, since a new release or DAG may have changed ours during a deferral.
        self._result_name = series_in(application.tags) or self._result_name
        if application.outcome is Outcome.SUCCEEDED:
            return self._become(State.SUCCEEDED)
        self._become(State.FAILED)
        raise JobError(output.explain_failure(application, f"{describe(application)}.{self._where}"))

    def _kill_everything(self, cluster: Cluster, before: State) -> None:
        known = [self.application_id] if self.application_id else []
        if self._spark_submit:
            self._spark_submit.terminate()
        try:
            kill_applications(cluster, known, by_rest=self.uses_rest)
        finally:
            if self._spark_submit:
                self._spark_submit.kill()
        if before in (State.NEW, State.SEARCHING):
            kill_tagged(cluster, self.identity.tags, by_rest=self.uses_rest)
        elif before is State.LAUNCHING and not known:
            time.sleep(0.3)  # for a request that was already on its way
            # Not by the task's tag: after a clear, the next series may already have begun.
            kill_tagged(cluster, [self.identity.series_tag], by_rest=self.uses_rest)
            if reserved := self._spark_submit and self._spark_submit.reserved_id:
                remove_staging_folders(cluster.file_systems, cluster.config.spark_conf, [reserved])

    def _tidy(self, finished: list[Application]) -> None:
        cut_short = [each.id for each in finished if each.outcome is not Outcome.SUCCEEDED]
        if cut_short:
            remove_staging_folders(self.cluster.file_systems, self.cluster.config.spark_conf, cut_short)

    def _become(self, state: State) -> None:
        self._raise_if_stopped()
        if not self.state.may_become(state):
            raise RuntimeError(f"A try cannot go from {self.state.name} to {state.name}")
        self.state = state

    def _raise_if_stopped(self) -> None:
        """Airflow 3 lets a task go on after SIGTERM, and would record a success if it then returned."""
        if self.state is State.STOPPED:
            raise JobError(f"The task was stopped.{self._where}")

    def _learn(self, application_id: str) -> None:
        self.application_id = application_id
        page = self.cluster.manager.page(application_id)
        self.task_log.tell(f"YARN application {application_id}: {page or ''}")
        self._on_application(application_id, page)

    @property
    def _yarn(self) -> Yarn:
        return self.cluster.manager if self.uses_rest else self.cluster.rpc

    @property
    def _where(self) -> str:
        page = self.application_id and self.cluster.manager.page(self.application_id)
        return f" See {page}" if page else ""


def _run_commands(commands: tuple[str, ...]) -> None:
    """As upstream runs post_submit_commands: with no shell, and never failing the task."""
    for command in commands:
        try:
            subprocess.run(
                shlex.split(command), check=True, capture_output=True, timeout=_POST_COMMAND_SECONDS
            )
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            log.warning("A post-submit command failed: %s", Masker()(str(error)))
