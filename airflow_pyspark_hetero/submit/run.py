"""One try of one task: adopt or submit an application, follow it, and end it if asked."""

from __future__ import annotations

import logging
import re
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any

from airflow_pyspark_hetero.errors import JobError, SettingsError, UnreachableError
from airflow_pyspark_hetero.secrets import Masker
from airflow_pyspark_hetero.submit.cluster import Cluster
from airflow_pyspark_hetero.submit.identity import Identity
from airflow_pyspark_hetero.submit.plan import Plan, make_plan
from airflow_pyspark_hetero.submit.process import lines_of
from airflow_pyspark_hetero.submit.settings import Job
from airflow_pyspark_hetero.submit.shipment import prepare
from airflow_pyspark_hetero.yarn.application import Application, Outcome, Yarn
from airflow_pyspark_hetero.yarn.diagnosis import explain
from airflow_pyspark_hetero.yarn.follow import Follower, kill_and_wait, unfinished
from airflow_pyspark_hetero.yarn.logs import DriverLog
from airflow_pyspark_hetero.yarn.output import KEPT_LINES, Output

log = logging.getLogger(__name__)

_SUBMISSION_LINE = re.compile(r"(?=.*YarnClientImpl).*Submitted application (application_\d+_\d+)")
_LOOKUP_SECONDS = 2
_DRIVER_GRACE_SECONDS = 3


class Run:
    def __init__(
        self, cluster: Cluster, identity: Identity, mask: Masker, on_known: Callable[[str, str | None], None]
    ) -> None:
        """`on_known` gets the application's id and page as soon as there is one."""
        self.cluster, self.identity, self._on_known = cluster, identity, on_known
        self.application_id: str | None = None
        self.output = Output(lambda line: log.info("%s", line), mask)
        self.is_over = False
        self._process: subprocess.Popen[bytes] | None = None
        self._earlier: set[str] = set()
        self._was_killed = False

    @cached_property
    def has_rest(self) -> bool:
        try:
            self._known_at_start = self.cluster.manager.tagged(self.identity.either_tag)
        except UnreachableError as error:
            log.warning(
                "The ResourceManager's REST API cannot be used (%s), so spark-submit will wait for the job, "
                "and a cluster-mode driver's output stays in YARN's logs.",
                error,
            )
            return False
        return True

    @property
    def _yarn(self) -> Yarn:
        return self.cluster.manager if self.has_rest else self.cluster.command

    def start(self, job: Job, command_for: Callable[[Plan], list[str]], **popen_options: Any) -> None:
        """Returns when the job has ended well (`is_over`), or is in YARN's hands and needs wait()."""
        if self.cluster.spark.binary is None:
            raise SettingsError(
                f"{self.cluster.binary_name} is not on this machine's PATH. Install Spark, or add its bin "
                "folder to PATH (in env_vars, for one task)."
            )
        if self._adopt_or_clear(may_adopt=job.in_cluster and self.identity.may_adopt):
            return
        if not self.has_rest:
            self.cluster.logged_in_environment()  # without a login, nothing could kill the job
        hands_over = job.in_cluster and self.has_rest
        with ExitStack() as held, ExitStack() as folded:
            folded.enter_context(_log_group("Environments and spark-submit"))
            shipment = prepare(job, self.cluster, held)
            plan = make_plan(job, shipment, self.cluster, self.identity, wait=not hands_over)
            command = command_for(plan)
            if not hands_over:
                folded.close()
            exit_code = self._submit(command, plan, popen_options)
        if hands_over and self.application_id and not self._was_killed:
            log.info("The job is in YARN's hands.%s", self._where)  # outside the folded group
            return
        if exit_code == 0 and not self._was_killed and not hands_over:
            self.is_over = True
            return
        report = None
        with suppress(UnreachableError):
            report = self._yarn.application(self.application_id) if self.application_id else None
        ending = (
            "The task was stopped." if self._was_killed else f"spark-submit exited with code {exit_code}."
        )
        diagnostics = report.diagnostics if report and report.outcome is not Outcome.UNFINISHED else ""
        raise JobError(explain(f"{ending}{self._where}", list(self.output.recent), diagnostics))

    def wait(self, shortest_poll_seconds: float = 0) -> None:
        self.raise_if_killed()
        if self.is_over:
            return
        assert self.application_id is not None
        follower = Follower(self._yarn, self.application_id, shortest_poll_seconds)
        while True:
            application = follower.poll()
            if application and application.outcome is not Outcome.UNFINISHED:
                return self.conclude(application)
            if application:
                self._show_driver_output(application, final=False)
            time.sleep(follower.delay)

    def conclude(self, application: Application) -> None:
        self.application_id, self.is_over = application.id, True
        self._show_driver_output(application, final=True)
        self.output.finish()
        if application.outcome is Outcome.SUCCEEDED:
            return
        errors: deque[str] = deque(maxlen=KEPT_LINES)
        if application.outcome is Outcome.FAILED:
            errors.extend(self._log("stderr").new_lines(application, final=True))
        ending = f"{application.id} {application.outcome.value.lower()}.{self._where}"
        output = list(self.output.recent) if application.outcome is Outcome.FAILED else []
        raise JobError(explain(ending, output, application.diagnostics, "\n".join(errors)))

    def kill(self) -> None:
        """Ends spark-submit and every application of this task. It may run inside a signal handler."""
        self._was_killed, process = True, self._process
        was_submitting = process is not None and self.application_id is None
        if process:
            self.cluster.workspace.terminate()
        yarn = self.cluster.manager.fresh() if self.has_rest else self.cluster.command
        try:
            if self.application_id:
                self._end(yarn, [self.application_id])
        finally:
            if process:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_DRIVER_GRACE_SECONDS)
                process.kill()
        # Only now can no new application appear, apart from a request that is already on its way.
        time.sleep(0.3 if was_submitting else 0)
        # A started run has ended the earlier rounds, and a later one may already have begun.
        tag = self.identity.round_tag if self.has_started else self.identity.either_tag
        self._end(yarn, unfinished(yarn.tagged(tag)))

    def _end(self, yarn: Yarn, application_ids: list[str]) -> None:
        kill_and_wait(yarn, application_ids, otherwise=lambda: self.cluster.command)

    def raise_if_killed(self) -> None:
        """Airflow 3 lets a task go on after SIGTERM, and would record a success if it then returned."""
        if self._was_killed:
            raise JobError(f"The task was stopped.{self._where}")

    @property
    def has_started(self) -> bool:
        return bool(self._process or self.application_id)

    def _adopt_or_clear(self, *, may_adopt: bool) -> bool:
        """Adopts what an earlier try left, if it is still good, and kills the rest."""
        if self.has_rest:
            earlier = self._known_at_start
            of_this_round = [each for each in earlier if self.identity.round_tag in each.tags]
        elif self.identity.is_first_try:
            return False
        elif not self.cluster.command.is_available:
            log.warning("Nothing can ask YARN whether an earlier try left an application running.")
            return False
        else:
            earlier = self._yarn.tagged(self.identity.either_tag)
            of_this_round = self._yarn.tagged(self.identity.round_tag) if earlier and may_adopt else []
        self._earlier = {each.id for each in earlier}
        good = [each for each in of_this_round if each.outcome in (Outcome.UNFINISHED, Outcome.SUCCEEDED)]
        adopted = good[-1].id if good and may_adopt else None
        self._end(self._yarn, [each for each in unfinished(earlier) if each != adopted])
        if adopted:
            log.info("Adopting %s, which an earlier try submitted", adopted)
            self._learn(adopted)
        return bool(adopted)

    def _submit(self, command: list[str], plan: Plan, options: dict[str, Any]) -> int:
        self.raise_if_killed()
        environment = {**plan.environment, **(options.pop("env", None) or {})}
        self._process = self.cluster.workspace.start(command, environment, plan.working_folder, **options)
        if self._was_killed:
            self._process.kill()
        last_lookup, first_announced = time.monotonic(), None
        for line in lines_of(self._process):
            announced = None
            if line is not None:
                self.output.add(line)
                announced = _SUBMISSION_LINE.match(line) if "Submitted application" in line else None
                first_announced = first_announced or announced
            if self.application_id is None and (
                announced or time.monotonic() - last_lookup > _LOOKUP_SECONDS
            ):
                self._look_for_application(announced and announced[1])
                last_lookup = time.monotonic()
        self.output.finish()
        # A successful submit has an application, even if the manager is failing over just now.
        deadline = time.monotonic() + (120 if self._process.returncode == 0 else 0)
        while self.application_id is None and not self._look_for_application(None):
            if time.monotonic() > deadline:
                break
            time.sleep(1)
        if self.application_id is None and first_announced:  # some managers list only some users' jobs
            self._learn(first_announced[1])
        return self._process.returncode

    def _look_for_application(self, announced: str | None) -> bool:
        """Spark's line is only a cue when the tag can be checked. Returns whether YARN answered."""
        if not self.has_rest:
            if announced:
                self._learn(announced)
            return True
        try:
            found = self.cluster.manager.tagged(self.identity.round_tag)
        except UnreachableError:
            return False
        for application in [each for each in found if each.id not in self._earlier][:1]:
            self._learn(application.id)
        return True

    def _learn(self, application_id: str) -> None:
        self.application_id = application_id
        self._on_known(application_id, self.cluster.manager.page(application_id))

    @property
    def _where(self) -> str:
        page = self.application_id and self.cluster.manager.page(self.application_id)
        return f" See {page}" if page else ""

    def _log(self, name: str) -> DriverLog:
        return DriverLog(self.cluster, name)

    @cached_property
    def _driver_log(self) -> DriverLog:
        return self._log("stdout")

    def _show_driver_output(self, application: Application, *, final: bool) -> None:
        for line in self._driver_log.new_lines(application, final=final):
            self.output.add(line)
        if final and self._driver_log.problem:
            log.info("The end of the driver's output could not be read: %s", self._driver_log.problem)


@contextmanager
def _log_group(title: str) -> Iterator[None]:
    log.info("::group::%s", title)
    try:
        yield
    finally:
        log.info("::endgroup::")
