"""The operator."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import Any, NoReturn

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.common.compat.sdk import conf as airflow_conf

from airflow_pyspark_hetero import compat, jobs
from airflow_pyspark_hetero.errors import HeteroPySparkError, SettingsError
from airflow_pyspark_hetero.hooks import HeteroPySparkSubmitHook
from airflow_pyspark_hetero.jobs.adoption import APPLICATION_NOTE, SERIES_NOTE, TAGS_NOTE, identify
from airflow_pyspark_hetero.jobs.states import State
from airflow_pyspark_hetero.links import YarnApplicationLink
from airflow_pyspark_hetero.plan.tags import Identity
from airflow_pyspark_hetero.secrets import secrets_in
from airflow_pyspark_hetero.settings.connection import DEFAULT_CONN_ID
from airflow_pyspark_hetero.settings.function import FunctionCall
from airflow_pyspark_hetero.settings.group import GroupSpec
from airflow_pyspark_hetero.settings.spec import JobSpec, argument_cleaners
from airflow_pyspark_hetero.task_groups import group_of
from airflow_pyspark_hetero.triggers import GroupJobTrigger, YarnApplicationTrigger
from airflow_pyspark_hetero.yarn.application import Application

log = logging.getLogger(__name__)

_SEEN_TO_FAIL = (State.FAILED, State.STOPPED)
_NOT_TEMPLATED = (
    *("java_class", "repositories", "total_executor_cores", "spark_binary", "verbose"),
    *("use_krb5ccache", "yarn_rm_auth", "status_poll_interval"),
)


def _setting(section: str, key: str) -> bool:
    return bool(airflow_conf.getboolean(section, key, fallback=False))


def _note_application(context: Any, by_series: dict[str, str]) -> None:
    if (store := context.get("task_state_store")) is not None:
        store.set(APPLICATION_NOTE, by_series)


class HeteroPySparkSubmitOperator(SparkSubmitOperator):
    """Runs a PySpark job on YARN with a Python environment for each CPU.

    It takes every argument of SparkSubmitOperator, and:

    :param envs: architecture -> archive location; replaces the connection's set
    :param requirements: a list, or the path of a requirements.txt or environment.yml; instead of envs
    :param python_version: the Python to build for; by default the worker's
    :param glibc: the oldest glibc among the nodes; replaces the connection's
    :param architectures: the CPUs to build for; by default x86_64 and aarch64
    :param files_by_architecture: architecture -> files; each node gets its own CPU's under one name
    :param refresh_requirements: resolve the requirements again instead of reusing the stored build
    :param driver_python: client mode: an interpreter on the worker, instead of the job's environment
    :param node_label: keep the application master and the executors on nodes with this label
    :param deferrable: cluster mode: free the worker while the job runs
    :param durable: cluster mode: False makes a retry kill an earlier try's application instead of adopting it
    """

    template_fields: Sequence[str] = (
        "conn_id",
        *(name for name in argument_cleaners() if name not in _NOT_TEMPLATED),
    )
    operator_extra_links = (YarnApplicationLink(),)
    joins_task_groups = True
    submission: jobs.Submission | None = None
    """The latest try in this process."""

    def __init__(
        self,
        *,
        envs: Mapping[str, str] | None = None,
        requirements: Sequence[str] | str | None = None,
        python_version: str | None = None,
        glibc: str | None = None,
        architectures: Sequence[str] | None = None,
        files_by_architecture: Mapping[str, Sequence[str]] | None = None,
        refresh_requirements: bool | str = False,
        driver_python: str | None = None,
        node_label: str | None = None,
        deferrable: bool = _setting("operators", "default_deferrable"),
        # Upstream keeps the rest private, gives them other defaults, or lacks them in some releases.
        conn_id: str = DEFAULT_CONN_ID,
        name: str = "",
        archives: Sequence[str] | str | None = None,
        deploy_mode: str | None = None,
        yarn_queue: str | None = None,
        num_executors: int | str | None = None,
        executor_cores: int | str | None = None,
        total_executor_cores: int | None = None,
        executor_memory: str | None = None,
        driver_memory: str | None = None,
        java_class: str | None = None,
        repositories: str | None = None,
        spark_binary: str | None = None,
        verbose: bool = False,
        use_krb5ccache: bool = False,
        yarn_rm_auth: Any = None,
        status_poll_interval: float = 1,
        post_submit_commands: Sequence[str] | None = None,
        track_driver_via_k8s_api: bool = False,
        openlineage_inject_parent_job_info: bool = _setting("openlineage", "spark_inject_parent_job_info"),
        openlineage_inject_transport_info: bool = _setting("openlineage", "spark_inject_transport_info"),
        durable: bool | None = None,
        reconnect_on_retry: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, name=name, **kwargs)
        self.envs, self.requirements, self.architectures = envs, requirements, architectures
        self.python_version, self.glibc = python_version, glibc
        self.refresh_requirements, self.driver_python = refresh_requirements, driver_python
        self.files_by_architecture = files_by_architecture
        self.node_label, self.deferrable = node_label, deferrable
        self.conn_id, self.deploy_mode, self.yarn_queue = conn_id, deploy_mode, yarn_queue
        self.archives, self.java_class, self.repositories = archives, java_class, repositories
        self.num_executors, self.total_executor_cores = num_executors, total_executor_cores
        self.executor_cores, self.executor_memory = executor_cores, executor_memory
        self.driver_memory, self.spark_binary, self.verbose = driver_memory, spark_binary, verbose
        self.use_krb5ccache, self.yarn_rm_auth = use_krb5ccache, yarn_rm_auth
        self.status_poll_interval = status_poll_interval
        self.post_submit_commands: Any = post_submit_commands
        self.track_driver_via_k8s_api = track_driver_via_k8s_api
        self.openlineage_inject_parent_job_info = openlineage_inject_parent_job_info
        self.openlineage_inject_transport_info = openlineage_inject_transport_info
        self.durable = reconnect_on_retry is not False if durable is None else durable

    def execute(self, context: Any) -> Any:
        with self._submitting(context) as submission:
            submission.start()
            if not self._can_defer(submission):
                submission.wait()
                return self._result(submission)
            if submission.ends_soon():
                return self._result(submission)
            submission.detach()
        arguments: dict[str, Any] = {
            "conn_id": group.conn_id(self, context) if (group := group_of(self)) else self.conn_id,
            "application_id": submission.application_id,
            "directions": jobs.route_to(submission.cluster.config, submission.spec),
            "shortest_poll_seconds": submission.spec.shortest_poll_seconds,
        }
        job = submission.job_name
        trigger = GroupJobTrigger(job=job, **arguments) if job else YarnApplicationTrigger(**arguments)
        self.defer(trigger=trigger, method_name="execute_complete", timeout=self._time_left(context))

    def execute_complete(self, context: Any, event: Mapping[str, str]) -> Any:
        application_id, seen = event["application_id"], None
        if "error" in event:
            log.warning("The trigger gave up, so this worker asks YARN: %s", event["error"])
        elif "job" not in event:
            seen = Application(application_id, event["state"], event["final_status"])
        # The task may have been moved into or out of a group while it was deferred.
        with self._submitting(context, in_group="job" in event) as submission:
            submission.job_name = event.get("job")
            submission.resume(application_id, seen)
            return self._result(submission)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Any) -> Any:
        if next_method == "__fail__":  # the deferral timed out, or its trigger crashed
            self._new_submission(context).abandon()
            _note_application(context, {})
        return super().resume_execution(next_method, next_kwargs, context)

    def on_kill(self) -> None:
        # With no try under way, an earlier one or a deferral may have left an application.
        self.submission = self.submission or self._new_submission(compat.get_current_context())
        self.submission.stop()

    def dry_run(self) -> None:
        """Shows the command. Upstream's would show each templated field, secrets included."""
        spec, config, shared = self._read_settings({})
        if shared:
            log.info("This task runs on its group's application. Alone, it would take this command:")
        for line in jobs.describe_command(spec, config, Identity.unique()):
            log.info("%s", line)

    def render_template(self, content: Any, *args: Any, **kwargs: Any) -> Any:
        """Airflow stores the rendered fields before execute(), and for a mapped task calls only this."""
        rendered = super().render_template(content, *args, **kwargs)
        for field in self.template_fields:
            if getattr(self, field) is content:
                compat.mask_secrets(self._secrets_in(field, rendered))
        return rendered

    def render_template_fields(self, *args: Any, **kwargs: Any) -> None:
        """For a field that is a function, Airflow does not call render_template()."""
        computed = [field for field in self.template_fields if callable(getattr(self, field))]
        super().render_template_fields(*args, **kwargs)
        for field in computed:
            compat.mask_secrets(self._secrets_in(field, getattr(self, field)))

    def execute_resumable(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise SettingsError("This operator adopts applications by their YARN tags. Call execute() instead.")

    submit_job = poll_until_complete = get_job_status = get_job_result = execute_resumable
    is_job_active = is_job_succeeded = execute_resumable

    def _read_settings(self, context: Any) -> tuple[JobSpec, jobs.ClusterConfig, GroupSpec | None]:
        dag, group = self.get_dag(), group_of(self)
        has_lineage = "ti" in context and not group
        hook = HeteroPySparkSubmitHook(
            conn_id=self.conn_id,
            search_folder=dag.folder if dag else None,
            track_driver_via_k8s_api=self.track_driver_via_k8s_api,
            openlineage_inject_parent_job_info=self.openlineage_inject_parent_job_info and has_lineage,
            openlineage_inject_transport_info=self.openlineage_inject_transport_info and has_lineage,
            **{name: getattr(self, name) for name in argument_cleaners()},
        )
        spec = replace(
            hook.spec, name=hook.spec.name or self._default_name(context), function=self._call(context)
        )
        if not group:
            return spec, hook.read_config(), None
        shared, config = group.read_settings(self, context)
        return shared.spec_for(spec), config, shared

    def _call(self, context: Any) -> FunctionCall | None:
        return None

    def _secrets_in(self, field: str, value: Any) -> set[str]:
        return secrets_in(value)

    def _result(self, submission: jobs.Submission) -> Any:
        return None

    @contextmanager
    def _submitting(self, context: Any, in_group: bool | None = None) -> Iterator[jobs.Submission]:
        try:
            submission = self._new_submission(context, in_group)
            if not (self.submission and self.submission.state is State.STOPPED):
                self.submission = submission
            with self.submission:
                yield self.submission
        except HeteroPySparkError as error:
            raise type(error)(
                *error.args
            ) from None  # anew, since our stack frames would only bury the message
        finally:
            if self.submission and self.submission.application_id and self.submission.state in _SEEN_TO_FAIL:
                _note_application(context, {})

    def _new_submission(self, context: Any, in_group: bool | None = None) -> jobs.Submission:
        spec, config, shared = self._read_settings(context)
        identity, group = self._identify(context), group_of(self)
        publish = partial(self._publish, context, identity)
        if not (group if in_group is None else in_group):
            return jobs.Submission(spec, config, identity, publish=publish)
        spec = replace(spec, deploy_mode="cluster")
        group_identity = group.identify(context) if group else identity
        return jobs.GroupSubmission(
            spec,
            config,
            identity,
            group=shared or GroupSpec(spec),
            group_identity=group_identity,
            publish=publish,
        )

    def _identify(self, context: Any) -> Identity:
        if context.get("ti") is None:
            return Identity.unique()
        store = context.get("task_state_store")
        notes = (
            None
            if store is None
            else {key: store.get(key) for key in (TAGS_NOTE, SERIES_NOTE, APPLICATION_NOTE)}
        )
        identity, new_notes = identify(compat.current_try(context, self.retries or 0), notes)
        for key, note in new_notes.items():
            if notes is not None and notes[key] != note:
                store.set(key, note)
        return identity if self.durable else replace(identity, may_adopt=False)

    def _default_name(self, context: Any) -> str:
        index = getattr(context.get("ti"), "map_index", None)
        return f"{self.dag_id}.{self.task_id}" + ("" if index in (None, -1) else f"[{index}]")

    def _can_defer(self, submission: jobs.Submission) -> bool:
        if not self.deferrable or submission.state is not State.FOLLOWING:
            return False
        if submission.spec.yarn_rm_auth or not submission.uses_rest:
            log.info("Waiting in the worker: the triggerer could not reach the ResourceManager as we do")
            return False
        if not submission.job_name and not submission.cluster.manager.would_kill(
            str(submission.application_id)
        ):
            log.info("Waiting in the worker: the ResourceManager would not let the triggerer kill the job")
            return False
        return True

    def _time_left(self, context: Any) -> timedelta | None:
        if self.execution_timeout is None:
            return None
        spent: timedelta = datetime.now(timezone.utc) - context["ti"].start_date
        return max(self.execution_timeout - spent, timedelta(seconds=1))

    def _publish(self, context: Any, identity: Identity, key: str, value: Any) -> None:
        if (ti := context.get("ti")) is None:
            return
        ti.xcom_push(key, value)
        if key == "application_id":
            _note_application(context, {identity.series: value})
        # Airflow 3 would push the link only when the task ends.
        if key == "tracking_url" and (link_key := getattr(YarnApplicationLink(), "xcom_key", None)):
            ti.xcom_push(link_key, value)
