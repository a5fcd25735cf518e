"""A job as its author wrote it, whether in an operator, a hook or a command."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.secrets import secrets_in
from airflow_pyspark_hetero.settings import values
from airflow_pyspark_hetero.settings.function import FunctionCall

# These describe the machine that runs spark-submit, and would be wrong on a node.
WORKER_VARIABLES = re.compile(
    r"(SPARK|HADOOP|YARN|HIVE|HBASE)_CONF_DIR|(SPARK|HADOOP|YARN|HIVE|JAVA)_HOME"
    r"|HADOOP_(USER_NAME|PROXY_USER|TOKEN_FILE_LOCATION)"
    r"|SPARK_(SUBMIT_OPTS|LAUNCHER_OPTS|LOCAL_IP|LOCAL_HOSTNAME|DIST_CLASSPATH|PRINT_LAUNCH_COMMAND)"
    r"|KRB5CCNAME|KRB5_CONFIG|KRB5_KTNAME|PATH|HOME|USER|LOGNAME|PWD|TMPDIR"
)

Text = Annotated[str | None, values.text]
Flag = Annotated[bool, values.flag]
Items = Annotated[tuple[str, ...], values.items]
Count = Annotated[str | None, values.count]
Memory = Annotated[str | None, values.memory]
Version = Annotated[str | None, values.version]


@dataclass(frozen=True, repr=False)
class JobSpec:
    """A field whose type names a cleaning function is the operator's argument of the same name."""

    application: Text = None
    application_args: Annotated[tuple[str, ...], values.arguments] = ()
    conf: Annotated[Mapping[str, str], values.pairs] = field(default_factory=dict)
    env_vars: Annotated[Mapping[str, str], values.variables] = field(default_factory=dict)
    name: Text = None
    deploy_mode: Annotated[str | None, values.deploy_mode] = None
    yarn_queue: Text = None

    files: Items = ()
    py_files: Items = ()
    archives: Items = ()
    jars: Items = ()
    packages: Items = ()
    exclude_packages: Items = ()
    repositories: Items = ()
    driver_class_path: Text = None
    java_class: Text = None

    num_executors: Count = None
    executor_cores: Count = None
    total_executor_cores: Count = None
    executor_memory: Memory = None
    driver_memory: Memory = None

    spark_binary: Text = None
    properties_file: Text = None
    verbose: Flag = False
    principal: Text = None
    keytab: Text = None
    proxy_user: Text = None
    use_krb5ccache: Flag = False
    yarn_rm_auth: Annotated[Any, values.unchanged] = None
    status_poll_interval: Annotated[float, values.seconds] = 0
    post_submit_commands: Annotated[tuple[str, ...], values.commands] = ()

    envs: Annotated[Mapping[str, str] | None, values.environments] = None
    requirements: Annotated[tuple[str, ...] | str | None, values.requirements] = None
    python_version: Version = None
    glibc: Version = None
    architectures: Items = ()
    files_by_architecture: Annotated[Mapping[str, tuple[str, ...]], values.items_by_architecture] = field(
        default_factory=dict
    )
    refresh_requirements: Flag = False
    driver_python: Text = None
    node_label: Text = None

    search_folders: tuple[Path, ...] = ()
    """Where a relative path is looked for, in order."""
    function: FunctionCall | None = None
    """Runs in place of an application."""

    @classmethod
    def parse(cls, search_folder: str | None = None, /, **given: Any) -> JobSpec:
        """Cleans values as DAGs, templates and forms give them. `search_folder` follows the working one."""
        cleaners = argument_cleaners()
        if unknown := sorted(given.keys() - cleaners.keys()):
            raise SettingsError(f"There is no argument named {unknown[0]!r}. Correct it, or leave it out.")
        folders = tuple(dict.fromkeys([Path.cwd(), Path(search_folder or ".").absolute()]))
        return cls(**{name: cleaners[name](given[name], name) for name in given}, search_folders=folders)

    @cached_property
    def secrets(self) -> set[str]:
        in_function = self.function.arguments if self.function else {}
        texts = self.application_args, self.conf, self.env_vars, self.requirements, self.repositories
        return set().union(*map(secrets_in, [*texts, in_function]))

    @property
    def shortest_poll_seconds(self) -> float:
        # Upstream's default of 1 was not chosen by the user, and would delay short jobs.
        return self.status_poll_interval if self.status_poll_interval > 1 else 0


@cache
def argument_cleaners() -> dict[str, Callable[[Any, str], Any]]:
    hints = get_type_hints(JobSpec, include_extras=True)
    return {name: hint.__metadata__[0] for name, hint in hints.items() if hasattr(hint, "__metadata__")}
