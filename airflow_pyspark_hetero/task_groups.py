"""The task group whose tasks share one Spark application."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from pathlib import PurePath
from typing import Any

from airflow.providers.common.compat.sdk import BaseOperator, MappedOperator, TaskGroup, XComArg

from airflow_pyspark_hetero import compat, jobs
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.hooks import WITHOUT_EFFECT, HeteroPySparkSubmitHook
from airflow_pyspark_hetero.jobs.adoption import TaskTry, identify
from airflow_pyspark_hetero.plan.tags import Identity
from airflow_pyspark_hetero.secrets import secrets_in
from airflow_pyspark_hetero.settings import values
from airflow_pyspark_hetero.settings.connection import DEFAULT_CONN_ID
from airflow_pyspark_hetero.settings.group import (
    DEFAULT_IDLE_SECONDS,
    DEFAULT_PARALLEL_TASKS,
    MOST_PARALLEL_TASKS,
    GroupSpec,
    group_arguments,
    refuse_own_application,
)
from airflow_pyspark_hetero.settings.spec import JobSpec, argument_cleaners

TEARDOWN_ID = "end_application"
_LINEAGE = "openlineage_inject_transport_info"
# Enough to reach the cluster. The rest may come from a task that has failed.
_FOR_TEARDOWN = (
    *("conn_id", "conf", "env_vars", "spark_binary", "properties_file", "driver_class_path"),
    *("principal", "keytab", "proxy_user", "yarn_rm_auth"),
)


class HeteroPySparkTaskGroup(TaskGroup):
    """The HeteroPySpark tasks inside it run on one YARN application for each DAG run.

    It takes TaskGroup's arguments, those of HeteroPySparkSubmitOperator that describe an application, and:

    :param max_parallel_tasks: how many jobs run at once; further ones wait
    :param idle_timeout: the application ends itself after this long with no job
    """

    def __init__(
        self,
        group_id: str,
        *,
        max_parallel_tasks: int = DEFAULT_PARALLEL_TASKS,
        idle_timeout: timedelta = timedelta(seconds=DEFAULT_IDLE_SECONDS),
        **kwargs: Any,
    ) -> None:
        names = ("conn_id", _LINEAGE, *group_arguments())
        if misplaced := sorted(kwargs.keys() & {*argument_cleaners(), "deferrable", "retries"} - {*names}):
            raise SettingsError(
                f"{misplaced[0]} is a task's argument. Give it to the tasks, or in default_args."
            )
        given = {name: kwargs.pop(name) for name in names if name in kwargs}
        super().__init__(group_id, **{name: it for name, it in kwargs.items() if name not in WITHOUT_EFFECT})
        defaults = {**(self.dag.default_args or {}), **self.default_args}
        self._inherited = {"conn_id": DEFAULT_CONN_ID} | {it: defaults[it] for it in names if it in defaults}
        self._arguments = {"deploy_mode": "cluster", **self._inherited, **given}
        self._max_parallel_tasks, self._idle_timeout = max_parallel_tasks, idle_timeout
        self._without_a_run = uuid.uuid4().hex
        self.teardown: EndApplicationOperator | None = None
        self._refuse_bad_arguments()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        try:
            if not error:
                self._connect_members()
        finally:
            super().__exit__(kind, error, traceback)  # type: ignore[no-untyped-call]

    def read_settings(self, task: Any, context: Any) -> tuple[GroupSpec, jobs.ClusterConfig]:
        """For a member as it runs. The configuration lacks the task's own conf and variables."""
        if not self.teardown or task.task_id not in self.teardown.upstream_task_ids:
            raise SettingsError(
                f"{task.task_id} must be made inside its group's `with` block. Move it there."
            )
        arguments, inherited = (_rendered(task, each, context) for each in (self._arguments, self._inherited))
        own = {name: getattr(task, name) for name in ("conn_id", *group_arguments())}
        _refuse_own_application(task.task_id, own, arguments, inherited)
        arguments[_LINEAGE] = arguments.get(_LINEAGE, getattr(task, _LINEAGE)) and "ti" in context
        return self._read(arguments, inherited)

    def conn_id(self, task: Any, context: Any) -> str:
        return str(_rendered(task, {"conn_id": self._arguments["conn_id"]}, context)["conn_id"])

    def identify(self, context: Any) -> Identity:
        if context.get("ti") is None:
            return Identity(self._without_a_run, self._without_a_run)
        own = compat.current_try(context, 0)
        position = (*own.position[:2], "group", self.group_id)
        first_try = TaskTry(position, own.run_start, own.installation, try_number=1, max_tries=0, retries=0)
        return identify(first_try, None)[0]

    def end_application(self, task: Any, context: Any) -> None:
        arguments, inherited = (
            _rendered(task, {name: each[name] for name in _FOR_TEARDOWN if name in each}, context)
            for each in (self._arguments, self._inherited)
        )
        group, config = self._read(arguments, inherited)
        with jobs.Cluster(config, group.application.yarn_rm_auth) as cluster:
            jobs.SharedApplication(group, cluster, self.identify(context)).end()

    def _read(
        self, arguments: Mapping[str, Any], inherited: Mapping[str, Any]
    ) -> tuple[GroupSpec, jobs.ClusterConfig]:
        _refuse_client_mode(arguments.get("deploy_mode"))
        defaults, own = (
            JobSpec.parse(conf=each.get("conf"), env_vars=each.get("env_vars"))
            for each in (inherited, arguments)
        )
        merged = {"conf": {**defaults.conf, **own.conf}, "env_vars": {**defaults.env_vars, **own.env_vars}}
        hook = HeteroPySparkSubmitHook(search_folder=self.dag.folder, **{**arguments, **merged})
        name = hook.spec.name or f"{self.dag.dag_id}.{self.group_id}"
        spec = replace(hook.spec, name=name, deploy_mode="cluster")
        limits = self._max_parallel_tasks, self._idle_timeout.total_seconds()
        return GroupSpec(spec, *limits, defaults), hook.read_config()

    def _connect_members(self) -> None:
        members = list(_members_in(self))
        for task in members:
            own = task.partial_kwargs if isinstance(task, MappedOperator) else vars(task)
            known = {name: own[name] for name in ("conn_id", *group_arguments()) if name in own}
            _refuse_own_application(task.task_id, known, self._arguments, self._inherited, only_known=True)
            XComArg.apply_upstream_relationship(task, self._arguments)
        if members:
            task_id = TEARDOWN_ID if self.prefix_group_id else f"{self.group_id}_{TEARDOWN_ID}"
            self.teardown = self.teardown or EndApplicationOperator(
                task_id=task_id, dag=self.dag, task_group=self
            )
            # Of each, and not only of the last: a task that will never run is done before its parents are.
            self.teardown.set_upstream(members)

    def _refuse_bad_arguments(self) -> None:
        if (
            not isinstance(self._max_parallel_tasks, int)
            or not 0 < self._max_parallel_tasks <= MOST_PARALLEL_TASKS
        ):
            raise SettingsError(
                f"max_parallel_tasks is {self._max_parallel_tasks!r}. "
                f"Give a number from 1 to {MOST_PARALLEL_TASKS}."
            )
        if not isinstance(self._idle_timeout, timedelta) or self._idle_timeout < timedelta(seconds=1):
            raise SettingsError(
                f"idle_timeout is {self._idle_timeout!r}. Give a timedelta of a second or more."
            )
        if _is_known(self._arguments["deploy_mode"]):
            _refuse_client_mode(self._arguments["deploy_mode"])
        parent = self.parent_group
        while parent is not None:
            if hasattr(parent, "iter_mapped_dependencies"):
                raise SettingsError(
                    f"{self.group_id} is inside a mapped task group, whose first part to finish would end "
                    "the application of all. Put the mapped group inside the HeteroPySparkTaskGroup instead."
                )
            parent = parent.parent_group


class EndApplicationOperator(BaseOperator):
    """A group's teardown."""

    def __init__(self, **kwargs: Any) -> None:
        # Whatever default_args say, a failure in an earlier run must not keep an application alive.
        super().__init__(**{**kwargs, "depends_on_past": False, "wait_for_downstream": False})
        self.as_teardown()

    def execute(self, context: Any) -> None:
        group = group_of(self)
        assert group
        group.end_application(self, context)


def group_of(task: Any) -> HeteroPySparkTaskGroup | None:
    """The innermost one."""
    dag = task.get_dag()
    # A mapped task runs as a new operator, which may not know its group.
    group = dag.task_dict.get(task.task_id, task).task_group if dag else None
    while group is not None and not isinstance(group, HeteroPySparkTaskGroup):
        group = group.parent_group
    return group


def _members_in(group: Any) -> Iterator[Any]:
    for child in group.children.values():
        if isinstance(child, TaskGroup):
            yield from () if isinstance(child, HeteroPySparkTaskGroup) else _members_in(child)
        elif getattr(child.operator_class, "joins_task_groups", False):
            yield child


def _refuse_own_application(
    task_id: str,
    own: Mapping[str, Any],
    of_group: Mapping[str, Any],
    inherited: Mapping[str, Any],
    *,
    only_known: bool = False,
) -> None:
    for name, value in own.items():
        compared = value, of_group.get(name), inherited.get(name)
        if value is not None and (not only_known or _is_known(compared)):
            refuse_own_application(f"The task {task_id}", name, *compared)


def _refuse_client_mode(mode: Any) -> None:
    if values.deploy_mode(mode, "deploy_mode") == "client":
        raise SettingsError(
            "A HeteroPySparkTaskGroup's driver runs on the cluster, and deploy_mode is 'client'. "
            "Give the group deploy_mode='cluster', or use lone tasks."
        )


def _is_known(value: Any) -> bool:
    """False for what is filled in only when the task runs."""
    if isinstance(value, Mapping):
        return _is_known([*value, *value.values()])
    if isinstance(value, list | tuple | set):
        return all(map(_is_known, value))
    if isinstance(value, str):
        return "{{" not in value and "{%" not in value
    return isinstance(value, int | float | PurePath | None)


def _rendered(task: Any, arguments: Mapping[str, Any], context: Any) -> dict[str, Any]:
    rendered = {
        name: task.render_template(it, context) if "ti" in context else it for name, it in arguments.items()
    }
    compat.mask_secrets(set().union(*map(secrets_in, rendered.values())))
    return rendered
