"""A task group's application, and what a task inside it may still choose for itself."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_pyspark_hetero.containers.pyspark_hetero_group.protocol import (
    describe_refusal,
    is_application_setting,
)
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.settings import values
from airflow_pyspark_hetero.settings.spec import WORKER_VARIABLES, JobSpec, argument_cleaners

DEFAULT_PARALLEL_TASKS, MOST_PARALLEL_TASKS, DEFAULT_IDLE_SECONDS = 4, 256, 600
_ONLY_FOR_TASKS = ("application", "application_args", "post_submit_commands")
_FOR_BOTH = ("name", "conf", "env_vars", "verbose", "status_poll_interval")
# The JVMs read these, and they have started before the task comes.
_JVM_VARIABLES = re.compile(
    r"TZ|LANG|LC_ALL|LC_CTYPE|JAVA_TOOL_OPTIONS|_JAVA_OPTIONS|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)"
)


@dataclass(frozen=True, repr=False)
class GroupSpec:
    application: JobSpec
    """With no job file."""
    parallel_tasks: int = DEFAULT_PARALLEL_TASKS
    idle_seconds: float = DEFAULT_IDLE_SECONDS
    inherited: JobSpec = field(default_factory=JobSpec)
    """The conf and env_vars in default_args, which the application has, unless the group says otherwise."""

    def spec_for(self, task: JobSpec) -> JobSpec:
        """The task's job, on this application."""
        shared = self.application
        return replace(
            shared,
            **{name: getattr(task, name) for name in (*_ONLY_FOR_TASKS, "name", "function")},
            status_poll_interval=max(task.status_poll_interval, shared.status_poll_interval),
            conf={**shared.conf, **own_entries(task.conf, self.inherited.conf)},
            env_vars={**shared.env_vars, **own_entries(task.env_vars, self.inherited.env_vars)},
        )


def own_entries(entries: Mapping[str, str], shared: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in entries.items() if shared.get(key) != value}


def group_arguments() -> list[str]:
    return [name for name in argument_cleaners() if name not in _ONLY_FOR_TASKS]


def refuse_own_application(who: str, name: str, value: Any, of_group: Any, inherited: Any) -> None:
    """Raises unless the group's application has what this argument of a task asks for.

    `inherited` is the value in default_args, which the group has taken or replaced.
    """
    if name in _ONLY_FOR_TASKS or (name in _FOR_BOTH and name not in ("conf", "env_vars")):
        return
    clean: Callable[[Any, str], Any] = argument_cleaners().get(name, values.text)
    asked, given, default = (clean(each, name) for each in (value, of_group, inherited))
    if asked in (given, default, clean(None, name)):
        return
    if name in _FOR_BOTH:
        own = own_entries(asked, {**default, **given})
        wishes = [f"sets {key} in {name}" for key in _shared_keys(name, own_entries(own, default))]
    elif isinstance(asked, tuple) and isinstance(given, tuple) and name != "architectures":
        wishes = [f"has more in {name} than its group"] if set(asked) - set(given) else []
    else:
        wishes = [f"has its own {name}"]
    if wishes:
        raise SettingsError(describe_refusal(f"{who} {wishes[0]}"))


def _shared_keys(name: str, asked: Mapping[str, str]) -> list[str]:
    if name == "conf":
        return [key for key in asked if is_application_setting(key)]
    return [key for key in asked if _JVM_VARIABLES.fullmatch(key) or WORKER_VARIABLES.fullmatch(key)]
