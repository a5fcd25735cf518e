"""A task's arguments and its connection, checked and merged into one frozen value."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_pyspark_hetero.architectures import DEFAULT_ARCHITECTURES, canonical_architecture
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.hadoop.files import local_path, scheme_of
from airflow_pyspark_hetero.submit import values
from airflow_pyspark_hetero.submit.cluster import Access
from airflow_pyspark_hetero.submit.connection import ConnectionSettings, deploy_mode
from airflow_pyspark_hetero.submit.resources import Resource, distinct, find_local, resources

if TYPE_CHECKING:
    from airflow_pyspark_hetero.envs.build import Request

SELECTOR = "./select_python.sh"
INTERPRETER_VARIABLES = ("PYSPARK_PYTHON", "PYSPARK_DRIVER_PYTHON")
INTERPRETER_KEYS = (
    "spark.pyspark.python",
    "spark.pyspark.driver.python",
    "spark.yarn.appMasterEnv.PYSPARK_PYTHON",
    "spark.yarn.appMasterEnv.PYSPARK_DRIVER_PYTHON",
    "spark.executorEnv.PYSPARK_PYTHON",
    "spark.executorEnv.PYSPARK_DRIVER_PYTHON",
)
# These describe the machine that runs spark-submit, and would be wrong on a node.
WORKER_VARIABLES = re.compile(
    r"\w+_CONF_DIR|(SPARK|HADOOP|YARN|HIVE|JAVA)_HOME|HADOOP_(USER_NAME|PROXY_USER|TOKEN_FILE_LOCATION)"
    r"|SPARK_(SUBMIT_OPTS|LAUNCHER_OPTS|LOCAL_IP|LOCAL_HOSTNAME|DIST_CLASSPATH|PRINT_LAUNCH_COMMAND)"
    r"|KRB5CCNAME|KRB5_CONFIG|KRB5_KTNAME|PATH|HOME|USER|LOGNAME|PWD|TMPDIR"
)
# Linux refuses one argument or variable over 128 KiB.
MAX_VALUE_BYTES = 100_000
MAX_COMMAND_BYTES = 1_000_000
_RESOURCE_KEYS = {
    "files": ("spark.files", "spark.yarn.dist.files"),
    "archives": ("spark.archives", "spark.yarn.dist.archives"),
    "py_files": ("spark.submit.pyFiles",),
    "jars": (),
}
_COUNT, _MEMORY = (r"\d+", "4"), (r"\d+([kmgtp]b?|b)?", "2g")
_SIZES = {
    "num_executors": _COUNT,
    "executor_cores": _COUNT,
    "executor_memory": _MEMORY,
    "driver_memory": _MEMORY,
}


@dataclass(frozen=True)
class Job:
    application: Resource
    arguments: tuple[str, ...] = field(repr=False)
    in_cluster: bool
    queue: str | None
    conf: Mapping[str, str] = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)
    resources: Mapping[str, Sequence[Resource]]
    sizes: Mapping[str, str | None]
    envs: Mapping[str, str]
    request: Request | None
    refresh: bool
    driver_python: str | None
    node_label: str | None


def read_access(task: Mapping[str, Any], folders: Sequence[Path]) -> Access:
    def local_file(name: str) -> str | None:
        given = values.text(task.get(name), name)
        return given and str(find_local(given, name, folders))

    variables = values.pairs(task.get("env_vars"), "env_vars")
    for name in variables:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise SettingsError(f"env_vars has the name {name!r}. Use only letters, digits and underscores.")
    conf = values.pairs(task.get("conf"), "conf")
    _refuse_oversized([*conf.values(), *variables.values()], "conf and env_vars")
    return Access(
        variables=variables,
        conf=conf,
        spark_binary=values.text(task.get("spark_binary"), "spark_binary"),
        properties_file=local_file("properties_file"),
        proxy_user=values.text(task.get("proxy_user"), "proxy_user"),
        principal=values.text(task.get("principal"), "principal"),
        keytab=local_file("keytab"),
    )


def runs_in_cluster(
    task: Mapping[str, Any], connection: ConnectionSettings, access: Access, site: Mapping[str, str]
) -> bool:
    key = "spark.submit.deployMode"
    mode = deploy_mode(task.get("deploy_mode"), "deploy_mode") or deploy_mode(access.conf.get(key), key)
    return (mode or connection.deploy_mode or deploy_mode(site.get(key), key)) == "cluster"


def read_job(
    task: Mapping[str, Any],
    connection: ConnectionSettings,
    access: Access,
    site: Mapping[str, str],
    folders: Sequence[Path],
) -> Job:
    """`task` holds the operator's arguments by name; `site` is spark-defaults.conf."""
    effective = {**site, **access.conf}
    _refuse_conflicts(access, effective)
    if not (application := values.text(task.get("application"), "application")):
        raise SettingsError("application is empty. Give the path of the job's Python file.")
    if local_path(application):
        application = str(find_local(application, "application", folders))
    arguments = values.arguments(task.get("application_args"), "application_args")
    _refuse_oversized(arguments, "application_args")
    listed = {}
    for name, keys in _RESOURCE_KEYS.items():
        sources = {name: task.get(name), **{key: effective.get(key) for key in keys}}
        found = [resources(values.items(value, key), key, folders) for key, value in sources.items()]
        listed[name] = distinct(resource for each in found for resource in each)
    queue = values.text(task.get("yarn_queue"), "yarn_queue") or access.conf.get("spark.yarn.queue")
    request = _request(task, connection, folders)
    return Job(
        application=Resource(application, "application"),
        arguments=arguments,
        in_cluster=runs_in_cluster(task, connection, access, site),
        queue=queue or connection.queue,
        conf=access.conf,
        variables={
            name: value
            for name, value in access.variables.items()
            if not WORKER_VARIABLES.fullmatch(name) and name not in INTERPRETER_VARIABLES
        },
        resources=listed,
        sizes={name: _size(task.get(name), name, *form) for name, form in _SIZES.items()},
        envs={} if request else _envs(task.get("envs"), connection, folders),
        request=request,
        refresh=values.flag(task.get("refresh_requirements"), "refresh_requirements"),
        driver_python=values.text(task.get("driver_python"), "driver_python") or connection.driver_python,
        node_label=values.text(task.get("node_label"), "node_label"),
    )


def _size(value: Any, name: str, pattern: str, example: str) -> str | None:
    size = values.text(value, name)
    if size and not re.fullmatch(pattern, size, re.IGNORECASE):
        raise SettingsError(f"{name} is {value!r}. Give a value such as {example}.")
    return None if size == "0" else size


def _request(
    task: Mapping[str, Any], connection: ConnectionSettings, folders: Sequence[Path]
) -> Request | None:
    requirements = values.listed(task.get("requirements"))
    if not isinstance(requirements, list | tuple):
        requirements = values.text(requirements, "requirements")
    python_version = values.version(task.get("python_version"), "python_version", "3.11")
    architectures = values.items(task.get("architectures"), "architectures")
    if requirements is None:
        if python_version or architectures:
            raise SettingsError(
                "python_version and architectures apply only with requirements. "
                "Add requirements (an empty list gives plain Python), or leave them out."
            )
        return None
    if task.get("envs"):
        raise SettingsError("envs and requirements are both given. Keep one.")
    from airflow_pyspark_hetero.envs.build import read_request

    if isinstance(requirements, str):
        try:
            requirements = find_local(requirements, "requirements", folders)
        except SettingsError as error:
            raise SettingsError(f"{error} To name packages, pass a list.") from None
    else:
        requirements = [values.exact_text(line, "requirements") for line in requirements]
    targets = tuple(dict.fromkeys(map(canonical_architecture, architectures))) or DEFAULT_ARCHITECTURES
    return read_request(requirements, python_version, connection.glibc, targets)


def _envs(given: Any, connection: ConnectionSettings, folders: Sequence[Path]) -> dict[str, str]:
    if given is not None and not isinstance(given, Mapping):
        raise SettingsError(f'envs must be a dict such as {{"x86_64": "env.zip"}}, not {given!r}.')
    envs = dict(connection.envs) if given is None else values.locations_by_architecture(given, "envs")
    if not envs:
        raise SettingsError(
            "The job has no Python environments. Pass requirements=[...] to have them built, or name "
            "archives in envs or in the connection's env_x86_64 and env_aarch64."
        )
    for architecture, location in envs.items():
        name = f"the environment for {architecture}"
        if scheme_of(location) == "local" or "#" in location:
            raise SettingsError(f"{name} is {location}. Give only the archive, with no local: and no #alias.")
        if local_path(location):
            envs[architecture] = str(find_local(location, name, folders))
    return envs


def _refuse_conflicts(access: Access, effective: Mapping[str, str]) -> None:
    for given, keys in ((access.conf, INTERPRETER_KEYS), (access.variables, INTERPRETER_VARIABLES)):
        for key in keys:
            if given.get(key, SELECTOR) != SELECTOR:
                raise SettingsError(
                    f"The task sets {key} to {given[key]!r}, but the interpreter is chosen on each node. "
                    "Remove it; use envs or requirements, and driver_python for a client-mode driver."
                )
    if access.conf.get("spark.master", "yarn") != "yarn":
        raise SettingsError("conf sets spark.master, but this operator runs only on YARN. Remove it.")
    if effective.get(key := "spark.sql.artifact.isolation.enabled", "").lower() == "true":
        raise SettingsError(
            f"{key} is true, which starts Python workers in a folder with no environment. "
            "Set it to false in the task's conf."
        )


def _refuse_oversized(texts: Sequence[str], name: str) -> None:
    sizes = [len(os.fsencode(text)) for text in texts]
    if max(sizes, default=0) > MAX_VALUE_BYTES or sum(sizes) > MAX_COMMAND_BYTES:
        raise SettingsError(
            f"{name} may hold {MAX_VALUE_BYTES:,} bytes in one value and {MAX_COMMAND_BYTES:,} in all. "
            "Pass large data as a file."
        )
