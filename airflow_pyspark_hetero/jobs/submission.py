"""One try of one job: adopt or submit an application, follow it, and end it if asked."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from airflow_pyspark_hetero.errors import ForgottenError, HeteroPySparkError, JobError, UnreachableError
from airflow_pyspark_hetero.jobs.adoption import decide
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.jobs.cpu_report import read_cpu_report
from airflow_pyspark_hetero.jobs.driver_output import DriverOutput
from airflow_pyspark_hetero.jobs.job_files import check_native_code
from airflow_pyspark_hetero.jobs.launch import SparkSubmit
from airflow_pyspark_hetero.jobs.node_glibc import check_nodes_have
from airflow_pyspark_hetero.jobs.placement import (
    MOST_SUBMISSIONS,
    Placement,
    misplaced_driver,
    plan_placement,
)
from airflow_pyspark_hetero.jobs.process import run_commands
from airflow_pyspark_hetero.jobs.result import ResultFile
from airflow_pyspark_hetero.jobs.search import find_earlier_applications, kill_applications, kill_tagged
from airflow_pyspark_hetero.jobs.staging import named_versions, stage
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
from airflow_pyspark_hetero.yarn.follow import Follower, describe

log = logging.getLogger(__name__)

_MASTER_GRACE_SECONDS = 3


class Submission:
    """Whatever interrupts its `with` block also ends the application, unless YARN itself is away."""

    def __init__(
        self,
        spec: JobSpec,
        config: ClusterConfig,
        identity: Identity,
        *,
        publish: Callable[[str, Any], None] = lambda key, value: None,
        print_line: Callable[[bytes], None] | None = None,
    ) -> None:
        """`publish` gets the XComs, each as soon as it is known."""
        self.spec, self.identity, self._publish = spec, identity, publish
        self.cluster = Cluster(config, spec.yarn_rm_auth)
        self.task_log = TaskLog(Masker(spec.secrets), print_line)
        self.in_cluster = runs_in_cluster(spec, config)
        self.state = State.NEW
        self.application_id: str | None = None
        self.job_name: str | None = None
        """On an application that a task group shares."""
        self.uses_rest = True
        self._spark_submit: SparkSubmit | None = None
        self._output = DriverOutput(self.cluster, self.task_log)
        self._plan: Plan | None = None
        self._result_name = identity.series

    def __enter__(self) -> Submission:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self.cluster:
            self.task_log.finish()
            if isinstance(error, UnreachableError | ForgottenError) and self.state is State.FOLLOWING:
                self.detach()
            elif isinstance(error, Exception) and self.state in (State.NEW, State.SEARCHING, State.STAGING):
                self.state = State.FAILED
            elif error:
                self.stop()
            if self.state.is_final and (self.application_id or self._spark_submit):
                run_commands(self.spec.post_submit_commands)
        if isinstance(error, HeteroPySparkError):
            error.args = (self.task_log.mask(str(error)),)

    def start(self, *, on_any_node: bool = False, **popen_options: Any) -> None:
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
        self._place(job, earlier, decision.adopt, on_any_node, popen_options)

    def _place(
        self,
        job: Job,
        earlier: list[Application],
        adopted: Application | None,
        on_any_node: bool,
        popen_options: dict[str, Any],
    ) -> None:
        placement = plan_placement(job, self.cluster, by_rest=self.uses_rest, on_any_node=on_any_node)
        known = {each.id for each in earlier}
        if adopted:
            log.info("Adopting %s, which an earlier try submitted", adopted.id)
            self.attach(adopted.id)
        else:
            self._launch(job, placement, known, popen_options)
        for _ in range(MOST_SUBMISSIONS - 1 if placement.may_misplace_driver else 0):
            application = self._follow(until=lambda report: report.state == "RUNNING")
            if not (host := misplaced_driver(self.cluster, application)):
                break
            log.info("The driver landed on %s, which the job has no environment for. Submitting again", host)
            self._tidy([application])
            known.add(application.id)
            self._launch(job, placement, known, popen_options)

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
        self._conclude(last_report)

    def wait(self) -> None:
        if self.state is not State.SUCCEEDED:
            self._conclude(self._follow(until=self._output.copy_to_log))

    def ends_soon(self) -> bool:
        """Concludes a job that ends sooner than deferring would take. An application never does."""
        return False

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

    def abandon(self) -> None:
        """Ends whatever a deferral has left running."""
        with self:
            self.stop()
        run_commands(self.spec.post_submit_commands)

    def result_file(self, cluster: Cluster | None = None) -> ResultFile:
        return ResultFile(cluster or self.cluster, self._result_name, in_cluster=self.in_cluster)

    def _launch(self, job: Job, placement: Placement, known: set[str], popen_options: dict[str, Any]) -> None:
        self._become(State.STAGING)
        self.application_id, hands_over = None, self._hands_over
        if not self._plan:
            check_native_code(job, self.cluster)  # its warnings must not be folded away
            self.task_log.open_group("Environments")
            staged = stage(job, self.cluster, self.result_file(), placement.excluded_nodes)
            if versions := named_versions(job, staged):
                self.task_log.tell(f"The requirements gave {', '.join(versions)}")
            check_nodes_have(staged.raised_glibc, job, self.cluster, Submission)
            self._plan = Plan(job, self.cluster.config, staged, self.identity, waits_for_end=not hands_over)
        self.task_log.open_group("spark-submit and its output")
        for line in self._plan.describe(self.task_log.mask):
            log.info("%s", line)
        if not hands_over:
            self.task_log.close_group()
        self._become(State.LAUNCHING)
        self._spark_submit = SparkSubmit(
            self._plan,
            self.cluster,
            self.task_log,
            by_rest=self.uses_rest,
            earlier=known,
            on_application=self._learn,
            popen_options=popen_options,
        )
        self._raise_if_stopped()
        exit_code = self._spark_submit.wait()
        self.task_log.finish()
        self._raise_if_stopped()
        if hands_over and self.application_id:
            return self._become(State.FOLLOWING)
        has_failed = exit_code or hands_over
        application = self._end_what_is_left() if has_failed or not job.in_cluster else None
        self._finish(application, f"spark-submit exited with code {exit_code}." if has_failed else None)

    def _follow(self, until: Callable[[Application], object]) -> Application:
        """Returns the first report that is final, or that `until` accepts."""
        follower = Follower(self._yarn, str(self.application_id), self.spec.shortest_poll_seconds)
        while True:
            self._raise_if_stopped()
            if (application := follower.poll()) and (application.is_finished or until(application)):
                return application
            time.sleep(follower.delay)

    def _end_what_is_left(self) -> Application | None:
        """An application master that misses a short driver's end would wait for it for ever."""
        try:
            deadline = time.monotonic() + _MASTER_GRACE_SECONDS
            while self.application_id and time.monotonic() < deadline:
                if (report := self._yarn.application(self.application_id)) and report.is_finished:
                    return report
                time.sleep(0.1)
            report = self._yarn.application(self.application_id) if self.application_id else None
            self._kill_everything(self.cluster, self.state)
        except UnreachableError as error:
            log.warning("spark-submit has ended, but its application may still be running: %s", error)
            return None
        return report

    def _conclude(self, application: Application) -> None:
        self._output.copy_to_log(application)
        self.task_log.finish()
        # The application's own tag, since a new release or DAG may have changed ours during a deferral.
        self._result_name = series_in(application.tags) or self._result_name
        self._finish(
            application, None if application.outcome is Outcome.SUCCEEDED else f"{describe(application)}."
        )

    def _finish(self, application: Application | None, failure: str | None) -> None:
        self._tidy([application] if application and application.is_finished else [])
        report = read_cpu_report(self.cluster, self.task_log, application)
        if report.driver:
            report.write_to_log()
            self._publish("architectures", report.as_xcom())
        self._become(State.FAILED if failure else State.SUCCEEDED)
        if failure:
            raise JobError(self._output.explain_failure(application, f"{failure}{self._where}", report))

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
        self._publish("application_id", application_id)
        if page:
            self._publish("tracking_url", page)

    @property
    def _hands_over(self) -> bool:
        """Whether spark-submit exits as soon as YARN has the application."""
        return self.in_cluster and self.uses_rest

    @property
    def _yarn(self) -> Yarn:
        return self.cluster.manager if self.uses_rest else self.cluster.rpc

    @property
    def _where(self) -> str:
        page = self.application_id and self.cluster.manager.page(self.application_id)
        return f" See {page}" if page else ""
