"""Decides everything that spark-submit is given."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import javaproperties

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.secrets import holds_secret
from airflow_pyspark_hetero.store.entries import entry_name
from airflow_pyspark_hetero.submit import packages, values
from airflow_pyspark_hetero.submit.cluster import Cluster
from airflow_pyspark_hetero.submit.identity import Identity, uses_tags
from airflow_pyspark_hetero.submit.resources import Resource, refuse_clashes
from airflow_pyspark_hetero.submit.selector import Choice, fixed_interpreter, selector
from airflow_pyspark_hetero.submit.settings import INTERPRETER_KEYS, INTERPRETER_VARIABLES, SELECTOR, Job
from airflow_pyspark_hetero.submit.shipment import Shipment

MAX_TAGS = 10
_SELECTOR_NAME = SELECTOR.removeprefix("./")
_ALIASES = {"x86_64": "ENV_X86", "aarch64": "ENV_ARM"}
_SPARKS_REDACTION = "(?i)secret|password|token|access[.]?key"
_PACKAGES = "PY_PACKAGES"
# What YARN's launch script would expand, run or drop.
_MANGLED = re.compile(r"""[$`"\\\x00-\x1f]|\{\{|\}\}|<[A-Z_]+>|[^\x00-\x7f]|^$""")
# How often Spark looks, not what it gets. A site's or task's own value stays.
_QUICKER_POLLING = {
    "spark.yarn.clientLaunchMonitorInterval": "100ms",
    "spark.yarn.scheduler.initial-allocation.interval": "50ms",
}


@dataclass(frozen=True)
class Plan:
    application: str
    arguments: Sequence[str] = field(repr=False)
    deploy_mode: str
    queue: str | None
    conf: Mapping[str, str] = field(repr=False)
    options: Mapping[str, str | None]
    properties_file: str | None
    principal: str | None
    keytab: str | None
    environment: Mapping[str, str] = field(repr=False)
    working_folder: Path


def make_plan(job: Job, shipment: Shipment, cluster: Cluster, identity: Identity, *, wait: bool) -> Plan:
    """`wait` keeps a cluster-mode spark-submit running until the application ends."""
    workspace, hadoop = cluster.workspace, cluster.hadoop
    folders = [each.path for each in job.resources["py_files"] if each.path and each.path.is_dir()]
    aliases = _aliases(shipment.locations)
    stand_ins = _stand_ins(job)
    script = selector(
        {
            name: Choice(aliases[shipment.locations[name]], each)
            for name, each in shipment.environments.items()
        },
        variables=job.variables,
        modules=packages.import_paths(folders, _PACKAGES),
        arguments={name: real for real, name in stand_ins.items()},
    )
    ours = "shipped by the operator"
    listed = {name: list(each) for name, each in job.resources.items()}
    listed["py_files"] = [each for each in listed["py_files"] if each.path not in folders]
    listed["files"].append(Resource(str(workspace.write(_SELECTOR_NAME, os.fsencode(script), 0o700)), ours))
    listed["archives"] += [Resource(location, ours, alias) for location, alias in aliases.items()]
    if folders:
        packages.pack(folders, packed := workspace.folder / "py_packages.tar.gz")
        listed["archives"].append(Resource(str(packed), ours, _PACKAGES))
    refuse_clashes([job.application, *(each for name in listed if name != "jars" for each in listed[name])])
    refuse_clashes(each for each in job.resources["py_files"] if each.path in folders)
    # Spark refuses a keytab together with a proxy user, but takes a ticket.
    by_ticket = bool(hadoop.proxy_user)
    environment = cluster.logged_in_environment() if by_ticket else dict(hadoop.environment)
    conf, properties_file = _hiding_secrets(_conf(job, shipment, cluster, identity, wait), cluster)
    return Plan(
        application=_application(job, cluster),
        arguments=[stand_ins.get(argument, argument) for argument in job.arguments],
        deploy_mode="cluster" if job.in_cluster else "client",
        queue=job.queue,
        conf=conf,
        properties_file=properties_file,
        options={
            **job.sizes,
            **{name: ",".join(each.uri for each in listed[name]) or None for name in listed},
        },
        principal=hadoop.principal if hadoop.keytab and not by_ticket else None,
        keytab=None if by_ticket else hadoop.keytab,
        environment=_process_environment(job, shipment, environment),
        working_folder=Path.cwd() if job.in_cluster else _driver_folder(job, shipment, cluster, folders),
    )


def escaped_for_yarn(value: str) -> str:
    """YARN writes a variable between double quotes, after replacing its own markers in it."""
    return re.sub(
        r"(?<=\{)(?=\{)|(?<=\})(?=\})|(?<=<)(?=[A-Z_]+>)", '""', re.sub(r'[$`"\\]', r"\\\g<0>", value)
    )


def _aliases(locations: Mapping[str, str]) -> dict[str, str]:
    aliases: dict[str, str] = {}
    for architecture, location in locations.items():
        own = _ALIASES.get(architecture, f"ENV_{architecture.upper()}")
        aliases[location] = "ENVS" if location in aliases else own
    return aliases


def _stand_ins(job: Job) -> dict[str, str]:
    """Arguments that would not survive the trip to a cluster-mode driver travel in the selector."""
    if not job.in_cluster or not job.application.file_name.endswith(".py"):
        return {}
    token = uuid.uuid4().hex[:8]
    return {real: f"argument-{n}-{token}" for n, real in enumerate(job.arguments) if _MANGLED.search(real)}


def _application(job: Job, cluster: Cluster) -> str:
    """Spark puts this file's name into the application master's command line unquoted."""
    name, path = job.application.file_name, job.application.path
    safe_name = re.sub(r"[^A-Za-z0-9_.+@=-]", "_", name)
    if name == safe_name or not job.in_cluster:
        return job.application.uri
    if path is None:
        raise SettingsError(f"YARN cannot start an application named {name!r}. Rename it to {safe_name}.")
    return cluster.workspace.write(f"application/{safe_name}", path.read_bytes()).as_uri()


def _conf(job: Job, shipment: Shipment, cluster: Cluster, identity: Identity, wait: bool) -> dict[str, str]:
    effective = cluster.spark_conf
    conf = {key: value for key, value in _QUICKER_POLLING.items() if key not in effective}
    for name, value in job.variables.items():
        if name != "PYTHONPATH":  # the selector adds it after Spark's
            for prefix in ("spark.yarn.appMasterEnv", "spark.executorEnv"):
                conf[f"{prefix}.{name}"] = escaped_for_yarn(value)
    conf.update(job.conf)
    conf.update(
        {key: SELECTOR for key in INTERPRETER_KEYS if "PYSPARK_DRIVER" not in key or key in effective}
    )
    # Their entries are in --files and --archives, which some Sparks add to them and others do not.
    conf.update(
        {key: "" for key in ("spark.yarn.dist.files", "spark.yarn.dist.archives") if key in effective}
    )
    if shipment.jars:
        conf["spark.yarn.archive"] = shipment.jars
    if job.node_label:
        conf.update({f"spark.yarn.{part}.nodeLabelExpression": job.node_label for part in ("am", "executor")})
    if job.in_cluster:
        conf["spark.yarn.submit.waitAppCompletion"] = str(wait).lower()
    used = [*shipment.locations.values(), shipment.jars or "", shipment.pyspark or ""]
    ours = [identity.task_tag, identity.round_tag, *uses_tags(filter(None, map(entry_name, used)))]
    given = [source.get("spark.yarn.tags") for source in (cluster.spark.defaults, job.conf)]
    theirs = list(dict.fromkeys(tag.lower() for tag in values.items(given, "spark.yarn.tags")))
    if len(theirs) + len(ours) > MAX_TAGS:
        raise SettingsError(
            f"spark.yarn.tags has {len(theirs)} tags; YARN allows {MAX_TAGS}, with our {len(ours)}. Drop one."
        )
    conf["spark.yarn.tags"] = ",".join([*theirs, *ours])
    return conf


def _hiding_secrets(conf: dict[str, str], cluster: Cluster) -> tuple[dict[str, str], str | None]:
    """Anyone on the worker can read a command line, so secrets go in a private copy of the defaults."""
    secrets = {key: value for key, value in conf.items() if holds_secret(key, value)}
    if secrets:  # keeps them out of Spark's UI and event logs
        known = cluster.spark_conf.get("spark.redaction.regex", _SPARKS_REDACTION)
        conf = {**conf, "spark.redaction.regex": "|".join([known, *map(re.escape, secrets)])}
    # The file replaces the site's, so it is safe only if we know for sure which that is.
    if not secrets or not (cluster.spark.home or cluster.access.properties_file):
        return conf, cluster.access.properties_file
    text = javaproperties.dumps({**cluster.spark.defaults, **secrets})
    path = cluster.workspace.write("spark-defaults.conf", text.encode())
    return {key: value for key, value in conf.items() if key not in secrets}, str(path)


def _process_environment(job: Job, shipment: Shipment, inherited: Mapping[str, str]) -> dict[str, str]:
    # Spark would copy these into the containers, where this machine's paths mean nothing.
    dropped = (*INTERPRETER_VARIABLES, "PYTHONPATH", "PYTHONHOME")
    environment = {name: value for name, value in inherited.items() if name not in dropped}
    if shipment.pyspark:
        environment["PYSPARK_ARCHIVES_PATH"] = shipment.pyspark
    if job.in_cluster:
        # This JVM only uploads and submits; the optimizing compiler would never pay for itself.
        environment["SPARK_SUBMIT_OPTS"] = f"-XX:TieredStopAtLevel=1 {inherited.get('SPARK_SUBMIT_OPTS', '')}"
    elif shipment.driver_python:
        environment["PYSPARK_DRIVER_PYTHON"] = shipment.driver_python
    elif (local := shipment.local_environment) and local.environment:
        interpreter = Path(local.folder, local.environment.root, local.environment.interpreter)
        environment["PYSPARK_DRIVER_PYTHON"] = str(interpreter)
    return environment


def _driver_folder(job: Job, shipment: Shipment, cluster: Cluster, folders: Sequence[Path]) -> Path:
    """Spark 4 also starts ./select_python.sh beside a client-mode driver, so one must be there."""
    workspace, here = cluster.workspace, Path.cwd()
    linked = workspace.folder / _PACKAGES
    linked.mkdir()
    for folder in folders:
        (linked / folder.name).symlink_to(folder)
    modules = packages.import_paths(folders, str(linked))
    if shipment.local_environment:
        modules += [str(shipment.local_pyspark)] if shipment.local_pyspark else []
        choices = {host_architecture(): shipment.local_environment}
        script = selector(choices, variables=job.variables, modules=modules, working_folder=here)
    else:
        modules += filter(None, [cluster.spark.environment.get("PYTHONPATH")])
        script = fixed_interpreter(str(shipment.driver_python), modules, here)
    mirror = workspace.mirror(here, "driver")
    (mirror / _SELECTOR_NAME).unlink(missing_ok=True)
    (mirror / _SELECTOR_NAME).symlink_to(workspace.write("select_driver.sh", os.fsencode(script), 0o700))
    return mirror
