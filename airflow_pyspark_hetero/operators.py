"""The operator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.common.compat.sdk import XComArg

from airflow_pyspark_hetero import compat
from airflow_pyspark_hetero.errors import JobError, UnreachableError
from airflow_pyspark_hetero.hooks import UPSTREAM_ARGUMENTS, HeteroPySparkSubmitHook
from airflow_pyspark_hetero.links import YarnApplicationLink
from airflow_pyspark_hetero.provider_info import DEFAULT_CONN_ID

if TYPE_CHECKING:
    from airflow_pyspark_hetero.submit.identity import Identity
    from airflow_pyspark_hetero.submit.run import Run

_OWN_ARGUMENTS = (
    *("envs", "requirements", "python_version", "architectures", "refresh_requirements"),
    *("driver_python", "node_label"),
)
# Upstream keeps these private, which keeps them from being templated.
_NEWLY_TEMPLATED = (
    *("archives", "conn_id", "deploy_mode", "yarn_queue"),
    *("num_executors", "executor_cores", "executor_memory", "driver_memory"),
)


class HeteroPySparkSubmitOperator(SparkSubmitOperator):
    """Runs a PySpark job on YARN with a Python environment for each CPU.

    It takes every argument of SparkSubmitOperator, and:

    :param envs: architecture -> archive location; replaces the connection's set
    :param requirements: a list, or the path of a requirements.txt or environment.yml; instead of envs
    :param python_version: the Python to build for; by default the worker's
    :param architectures: the CPUs to build for; by default x86_64 and aarch64
    :param refresh_requirements: resolve the requirements again instead of reusing the stored build
    :param driver_python: client mode: an interpreter on the worker, instead of the job's environment
    :param node_label: keep the application master and the executors on nodes with this label
    :param deferrable: cluster mode: free the worker while the job runs
    :param durable: cluster mode: False makes a retry kill an earlier try's application instead of adopting it
    """

    template_fields: Sequence[str] = (
        *SparkSubmitOperator.template_fields,
        *_NEWLY_TEMPLATED,
        *_OWN_ARGUMENTS,
    )
    operator_extra_links = (YarnApplicationLink(),)
    _was_stopped = False
    _current_identity: Identity | None = None

    def __init__(
        self,
        *,
        conn_id: str = DEFAULT_CONN_ID,
        envs: Mapping[str, str] | None = None,
        requirements: Sequence[str] | str | None = None,
        python_version: str | None = None,
        architectures: Sequence[str] | None = None,
        refresh_requirements: bool | str = False,
        driver_python: str | None = None,
        node_label: str | None = None,
        deferrable: bool = compat.deferrable_by_default(),
        durable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, **kwargs)
        # Written straight into the instance: Airflow's attribute hook costs more than all the rest here.
        vars(self).update({name: getattr(self, f"_{name}") for name in _NEWLY_TEMPLATED})
        vars(self).update(
            envs=envs,
            requirements=requirements,
            python_version=python_version,
            architectures=architectures,
            refresh_requirements=refresh_requirements,
            driver_python=driver_python,
            node_label=node_label,
        )
        self.deferrable = deferrable
        # Upstream turns its own off before Airflow 3.3, for want of a store that we do not need.
        self.durable = kwargs.get("reconnect_on_retry") is not False if durable is None else durable

    def _set_xcomargs_dependencies(self) -> None:
        """Airflow would search each templated field on its own, and we have twice as many as upstream."""
        values = (getattr(self, field, None) for field in self.template_fields)
        XComArg.apply_upstream_relationship(self, [value for value in values if value is not None])

    def execute(self, context: Any) -> Any:
        self._add_lineage_to_conf(context)
        hook = self._hook = self._get_hook()
        identity = self._current_identity = self._identity(context)
        with hook.running(identity, lambda *known: self._publish(context, *known)) as run:
            self._raise_if_stopped()
            hook.start(run, self._job_arguments(hook, run, context))
            if run.is_over or not self._can_defer(run):
                hook.wait(run)
                return self._result(hook, run)
            from airflow_pyspark_hetero.triggers import YarnApplicationTrigger

            trigger = YarnApplicationTrigger.following(run, vars(self)["conn_id"], hook.shortest_poll_seconds)
        self._raise_if_stopped()
        self.defer(trigger=trigger, method_name="execute_complete", timeout=self._time_left(context))

    def execute_complete(self, context: Any, event: Mapping[str, str]) -> Any:
        from airflow_pyspark_hetero.yarn.application import Application

        hook = self._hook = self._get_hook()
        application_id = event["application_id"]
        with hook.running(self._identity(context)) as run:
            self._publish(context, application_id, event["tracking_url"])
            if "error" in event:
                raise JobError(event["error"])
            application = None
            with suppress(UnreachableError):
                application = run.cluster.manager.application(application_id)
            run.conclude(application or Application(application_id, event["state"], event["final_status"]))
            return self._result(hook, run)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Any) -> Any:
        if next_method == "__fail__":  # the deferral timed out, or its trigger crashed
            self._kill_by_tag(self._identity(context))
        return super().resume_execution(next_method, next_kwargs, context)

    def on_kill(self) -> None:
        self._was_stopped = True
        if isinstance(self._hook, HeteroPySparkSubmitHook) and self._hook._run:
            self._hook.on_kill()
        else:  # no job is being followed, but an earlier try or a deferral may have left one
            self._kill_by_tag(self._current_identity or self._identity(compat.get_current_context()))

    def _raise_if_stopped(self) -> None:
        if self._was_stopped:
            raise JobError("The task was stopped.")

    def _job_arguments(self, hook: HeteroPySparkSubmitHook, run: Run, context: Any) -> dict[str, Any]:
        return {"application": self.application}

    def _result(self, hook: HeteroPySparkSubmitHook, run: Run) -> Any:
        return None

    def _get_hook(self) -> HeteroPySparkSubmitHook:
        held = vars(self)
        arguments = {
            name: held[name] if name in held else held[f"_{name}"]
            for name in (*UPSTREAM_ARGUMENTS, *_OWN_ARGUMENTS)
            if name in held or f"_{name}" in held
        }
        dag = self.get_dag()
        return HeteroPySparkSubmitHook(**arguments, search_folder=dag.folder if dag else None)

    def _identity(self, context: Any) -> Identity:
        from airflow_pyspark_hetero.digests import digest_of_text
        from airflow_pyspark_hetero.submit.identity import Identity

        ti, started = context.get("ti"), getattr(context.get("dag_run"), "start_date", None)
        if ti is None:
            return Identity.unique()
        names = (ti.dag_id, ti.run_id, ti.task_id, -1 if ti.map_index is None else ti.map_index)
        # Both tell this Airflow from another with the same DAG. Clearing a finished run changes its
        # start, and a new version of the DAG may change the mark, so each covers for the other.
        start = digest_of_text(*names, started and started.timestamp())
        task = digest_of_text(*names, compat.installation_mark(context) or start)
        task, start = compat.remembered(context, "hetero_tags", f"{task} {start}").split()
        identity = Identity.of_try(task, ti.try_number, ti.max_tries, self.retries or 0, start)
        return identity if self.durable else replace(identity, may_adopt=False)

    def _kill_by_tag(self, identity: Identity) -> None:
        hook = self._hook if isinstance(self._hook, HeteroPySparkSubmitHook) else self._get_hook()
        with hook.running(identity):
            hook.on_kill()

    def _can_defer(self, run: Run) -> bool:
        if self.deferrable and (getattr(self, "_yarn_rm_auth", None) or not run.has_rest):
            self.log.info("Waiting in the worker: the triggerer could not reach the ResourceManager as we do")
            return False
        return self.deferrable

    def _time_left(self, context: Any) -> timedelta | None:
        if self.execution_timeout is None:
            return None
        spent: timedelta = datetime.now(timezone.utc) - context["ti"].start_date
        return max(self.execution_timeout - spent, timedelta(seconds=1))

    def _publish(self, context: Any, application_id: str, page: str | None) -> None:
        self.log.info("YARN application %s: %s", application_id, page or "")
        if (ti := context.get("ti")) is None:
            return
        ti.xcom_push("application_id", application_id)
        if page:
            ti.xcom_push("tracking_url", page)
            # Airflow 3 would push the link only when the task ends.
            if link_key := getattr(YarnApplicationLink(), "xcom_key", None):
                ti.xcom_push(link_key, page)

    def _add_lineage_to_conf(self, context: Any) -> None:
        from airflow.providers.common.compat.openlineage.utils import spark

        if self._openlineage_inject_parent_job_info:
            self.conf = spark.inject_parent_job_information_into_spark_properties(
                dict(self.conf or {}), context
            )
        if self._openlineage_inject_transport_info:
            self.conf = spark.inject_transport_information_into_spark_properties(
                dict(self.conf or {}), context
            )
