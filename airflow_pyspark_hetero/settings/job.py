"""A job with its connection's and its site's settings merged in, and its local files found."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from airflow_pyspark_hetero.architectures import DEFAULT_ARCHITECTURES, canonical_architecture
from airflow_pyspark_hetero.envs.build import Request, read_request
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.hadoop.files import local_path, scheme_of
from airflow_pyspark_hetero.settings import values
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.resources import (
    Resource,
    distinct,
    find_local,
    find_resources,
    refuse_clashes,
)
from airflow_pyspark_hetero.settings.spec import WORKER_VARIABLES, JobSpec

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
# Linux refuses one argument or variable over 128 KiB.
MAX_VALUE_BYTES = 100_000
MAX_COMMAND_BYTES = 1_000_000
_RESOURCE_KEYS = {
    "files": ("spark.files", "spark.yarn.dist.files"),
    "archives": ("spark.archives", "spark.yarn.dist.archives"),
    "py_files": ("spark.submit.pyFiles",),
    "jars": (),
}


@dataclass(frozen=True, repr=False)
class Job:
    spec: JobSpec
    application: Resource | None
    script: str | None
    """A function's job file, in place of an application."""
    in_cluster: bool
    queue: str | None
    variables: Mapping[str, str]
    """Those of env_vars that go to the containers."""
    resources: Mapping[str, Sequence[Resource]]
    files_by_architecture: Mapping[str, Sequence[Resource]]
    driver_class_path: str | None
    envs: Mapping[str, str]
    request: Request | None
    """What to build, in place of `envs`."""
    glibc: str | None
    driver_python: str | None

    @property
    def architectures(self) -> Sequence[str]:
        return self.request.architectures if self.request else list(self.envs)

    @property
    def package_folders(self) -> list[Path]:
        return [each.path for each in self.resources["py_files"] if each.path and each.path.is_dir()]


def runs_in_cluster(spec: JobSpec, config: ClusterConfig) -> bool:
    key = "spark.submit.deployMode"
    mode = spec.deploy_mode or values.deploy_mode(spec.conf.get(key), key) or config.connection.deploy_mode
    return (mode or values.deploy_mode(config.spark.defaults.get(key), key)) == "cluster"


def resolve_job(spec: JobSpec, config: ClusterConfig) -> Job:
    connection, in_cluster = config.connection, runs_in_cluster(spec, config)
    _refuse_conflicts(spec, config)
    _refuse_oversized([*spec.conf.values(), *spec.env_vars.values()], "conf and env_vars")
    _refuse_oversized(spec.application_args, "application_args")
    glibc = spec.glibc or connection.glibc
    request = _request(spec, glibc, config)
    envs = {} if request else _envs(connection.envs if spec.envs is None else spec.envs, spec)
    return Job(
        spec=spec,
        application=None if spec.function else _application(spec),
        script=spec.function.job_script() if spec.function else None,
        in_cluster=in_cluster,
        queue=spec.yarn_queue or connection.queue or spec.conf.get("spark.yarn.queue"),
        variables={
            name: value
            for name, value in spec.env_vars.items()
            if not WORKER_VARIABLES.fullmatch(name) and name not in INTERPRETER_VARIABLES
        },
        resources={name: _resources(name, spec, config) for name in _RESOURCE_KEYS},
        files_by_architecture=_files_by_architecture(spec, request.architectures if request else list(envs)),
        # On a node, a relative entry names a shipped file.
        driver_class_path=spec.driver_class_path if in_cluster else _local_class_path(spec),
        envs=envs,
        request=request,
        glibc=glibc,
        driver_python=spec.driver_python or connection.driver_python,
    )


def _application(spec: JobSpec) -> Resource:
    if not (location := spec.application):
        raise SettingsError("application is empty. Give the path of the job's Python file.")
    if local_path(location):
        location = str(find_local(location, "application", spec.search_folders))
    return Resource(location, "application")


def _resources(name: str, spec: JobSpec, config: ClusterConfig) -> list[Resource]:
    sources = {name: getattr(spec, name)}
    sources |= {key: values.items(config.spark_conf.get(key), key) for key in _RESOURCE_KEYS[name]}
    return distinct(
        each for key in sources for each in find_resources(sources[key], key, spec.search_folders)
    )


def _files_by_architecture(spec: JobSpec, architectures: Sequence[str]) -> dict[str, list[Resource]]:
    field = "files_by_architecture"
    found = {
        cpu: find_resources(it, field, spec.search_folders) for cpu, it in spec.files_by_architecture.items()
    }
    names = {each.name for listed in found.values() for each in listed}
    for cpu in architectures:
        refuse_clashes(found.get(cpu, []))
        if missing := sorted(names - {each.name for each in found.get(cpu, [])}):
            raise SettingsError(
                f"{field} has no {missing[0]} for {cpu}. "
                f"Add one; a file of another name can end in #{missing[0]}."
            )
    return found


def _local_class_path(spec: JobSpec) -> str | None:
    def anchored(entry: str) -> str:
        found = [folder for folder in spec.search_folders if (folder / entry.removesuffix("*")).exists()]
        return os.path.join(found[0], entry) if found and entry else entry

    entries = (spec.driver_class_path or "").split(os.pathsep)
    return os.pathsep.join(map(anchored, entries)) or None


def _request(spec: JobSpec, glibc: str | None, config: ClusterConfig) -> Request | None:
    requirements: Sequence[str] | Path | None = spec.requirements
    if requirements is None:
        if spec.python_version or spec.architectures:
            raise SettingsError(
                "python_version and architectures apply only with requirements. "
                "Add requirements (an empty list gives plain Python), or leave them out."
            )
        return None
    if spec.envs:
        raise SettingsError("envs and requirements are both given. Keep one.")
    if isinstance(requirements, str):
        try:
            requirements = find_local(requirements, "requirements", spec.search_folders)
        except SettingsError as error:
            raise SettingsError(f"{error} To name packages, pass a list.") from None
    targets = tuple(dict.fromkeys(map(canonical_architecture, spec.architectures))) or DEFAULT_ARCHITECTURES
    python_version = spec.python_version or config.connection.python_version
    return read_request(
        requirements, python_version, glibc, targets, spark_version=config.spark.version, raise_glibc=True
    )


def _envs(named: Mapping[str, str], spec: JobSpec) -> dict[str, str]:
    if not named:
        raise SettingsError(
            "The job has no Python environments. Pass requirements=[...] to have them built, or name "
            "archives in envs or in the connection's env_x86_64 and env_aarch64."
        )
    envs = dict(named)
    for architecture, location in named.items():
        name = f"the environment for {architecture}"
        if scheme_of(location) == "local" or "#" in location:
            raise SettingsError(f"{name} is {location}. Give only the archive, with no local: and no #alias.")
        if local_path(location):
            envs[architecture] = str(find_local(location, name, spec.search_folders))
    return envs


def _refuse_conflicts(spec: JobSpec, config: ClusterConfig) -> None:
    for given, keys in ((spec.conf, INTERPRETER_KEYS), (spec.env_vars, INTERPRETER_VARIABLES)):
        for key in keys:
            if given.get(key, SELECTOR) != SELECTOR:
                raise SettingsError(
                    f"The task sets {key} to {given[key]!r}, but the interpreter is chosen on each node. "
                    "Remove it; use envs or requirements, and driver_python for a client-mode driver."
                )
    if spec.conf.get("spark.master", "yarn") != "yarn":
        raise SettingsError("conf sets spark.master, but this operator runs only on YARN. Remove it.")
    if config.spark_conf.get(key := "spark.sql.artifact.isolation.enabled", "").lower() == "true":
        raise SettingsError(
            f"{key} is true, which starts Python workers in a folder with no environment. "
            "Set it to false in the task's conf."
        )
    if spec.use_krb5ccache and not config.spark.environment.get("KRB5CCNAME"):
        raise SettingsError("use_krb5ccache needs the variable KRB5CCNAME. Set it, in env_vars if you like.")


def _refuse_oversized(texts: Sequence[str], name: str) -> None:
    sizes = [len(os.fsencode(text)) for text in texts]
    if max(sizes, default=0) > MAX_VALUE_BYTES or sum(sizes) > MAX_COMMAND_BYTES:
        raise SettingsError(
            f"{name} may hold {MAX_VALUE_BYTES:,} bytes in one value and {MAX_COMMAND_BYTES:,} in all. "
            "Pass large data as a file."
        )
