"""Everything that spark-submit is given: its command line, its variables, and the files that they name."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import javaproperties

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.plan.conf import ATTEMPTS_KEY, job_conf, redaction_of, sites_python_paths
from airflow_pyspark_hetero.plan.selector import PYTHON_ON_PATH, Choice, selector_text
from airflow_pyspark_hetero.plan.staged import (
    CPU_FILES_ALIAS,
    HOOKS_NAME,
    PACKAGES_ALIAS,
    LocalDriver,
    StagedFiles,
)
from airflow_pyspark_hetero.plan.tags import Identity
from airflow_pyspark_hetero.secrets import Masker, holds_secret
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.job import INTERPRETER_VARIABLES, SELECTOR, Job
from airflow_pyspark_hetero.settings.resources import Resource, refuse_clashes

ENVIRONMENT_ALIASES = {"x86_64": "ENV_X86", "aarch64": "ENV_ARM"}
SELECTOR_NAME = SELECTOR.removeprefix("./")
_BARE_NAME = "pyspark-hetero-python"
_LOCAL_SELECTOR = f"bin/{_BARE_NAME}"
_PROPERTIES = "spark-defaults.conf"
_OURS = "shipped by the operator"
# What YARN's launch script would expand, run or drop.
_MANGLED = re.compile(r"""[$`"\\\x00-\x1f]|\{\{|\}\}|<[A-Z_]+>|[^\x00-\x7f]|^$""")


@dataclass(frozen=True, repr=False)
class Plan:
    job: Job
    config: ClusterConfig
    staged: StagedFiles
    identity: Identity
    waits_for_end: bool = False
    """Keeps a cluster-mode spark-submit running until the application ends."""

    def argv(self) -> list[str]:
        words = [self.config.spark.require_binary(), "--master", "yarn"]
        for key, value in self._conf.items():
            if key not in self._private_conf:
                words += ["--conf", f"{key}={value}"]
        for option, given in self._options().items():
            words += [f"--{option}", given] if given else []
        words += ["--verbose"] if self.job.spec.verbose else []
        arguments = [self._stand_ins.get(argument, argument) for argument in self.job.spec.application_args]
        return [*words, self.staged.application.uri, *arguments]

    def environment(self) -> dict[str, str]:
        # Spark would copy these into the containers, where this machine's paths mean nothing.
        dropped = (*INTERPRETER_VARIABLES, "PYTHONPATH", "PYTHONHOME")
        inherited, staged = self.config.spark.launch_environment, self.staged
        environment = {name: value for name, value in inherited.items() if name not in dropped}
        optional = {"PYSPARK_ARCHIVES_PATH": staged.compiled_pyspark, "KRB5CCNAME": staged.ticket_cache}
        if staged.driver:
            optional["PYSPARK_DRIVER_PYTHON"] = staged.driver.interpreter
            optional["PATH"] = f"{self._path}:{self._private(_LOCAL_SELECTOR).parent}"
        else:  # this JVM only uploads and submits; the optimizing compiler would never pay for itself
            optional["SPARK_SUBMIT_OPTS"] = (
                f"-XX:TieredStopAtLevel=1 {inherited.get('SPARK_SUBMIT_OPTS', '')}"
            )
        return environment | {name: value for name, value in optional.items() if value}

    def private_files(self) -> dict[str, str]:
        """The text of each file that must be in the private folder before the command runs."""
        files = {SELECTOR_NAME: self._selector()}
        if self.staged.driver:
            files |= {_LOCAL_SELECTOR: self._local_selector(self.staged.driver), _BARE_NAME: PYTHON_ON_PATH}
        if self._private_conf:
            files[_PROPERTIES] = javaproperties.dumps({**self.config.spark.defaults, **self._private_conf})
        return files

    def describe(self, mask: Masker) -> list[str]:
        """The command for a log, and what its stand-ins stand for."""
        lines = [shlex.join(mask.words(self.argv()))]
        arguments = self.job.spec.application_args
        shown = dict(zip(arguments, mask.words(arguments), strict=True))
        if self._stand_ins:
            lines.append(
                "These arguments are secret or hold text that YARN would change, so they travel apart:"
            )
            lines += [
                f"  {name} reaches the job as {shown[real]!r}" for real, name in self._stand_ins.items()
            ]
        return lines

    def _options(self) -> dict[str, str | None]:
        job, spec, hadoop = self.job, self.job.spec, self.config.hadoop
        properties = self._private(_PROPERTIES) if self._private_conf else self.config.spark.properties_file
        lists = {
            name.replace("_", "-"): [each.uri for each in listed] for name, listed in self._shipped().items()
        }
        lists |= {"packages": [*spec.packages], "exclude-packages": [*spec.exclude_packages]}
        return {
            "properties-file": str(properties or ""),
            **{option: ",".join(entries) for option, entries in lists.items()},
            "repositories": ",".join(spec.repositories),
            "driver-class-path": job.driver_class_path,
            "num-executors": spec.num_executors,
            "total-executor-cores": spec.total_executor_cores,
            "executor-cores": spec.executor_cores,
            "executor-memory": spec.executor_memory,
            "driver-memory": spec.driver_memory,
            "keytab": self.staged.keytab,
            # With Kerberos and no keytab, Spark refuses a principal. We have checked it against the ticket.
            "principal": hadoop.principal if self.staged.keytab or not hadoop.is_secure else None,
            "proxy-user": spec.proxy_user,
            "name": spec.name,
            "class": spec.java_class,
            "queue": job.queue,
            "deploy-mode": "cluster" if job.in_cluster else "client",
        }

    def _shipped(self) -> dict[str, list[Resource]]:
        folders = self.job.package_folders
        listed = {name: list(each) for name, each in self.job.resources.items()}
        refuse_clashes(each for each in listed["py_files"] if each.path in folders)
        listed["py_files"] = [each for each in listed["py_files"] if each.path not in folders]
        scripts = [_BARE_NAME, SELECTOR_NAME] if self._needs_bare_name else [SELECTOR_NAME]
        listed["files"] += [Resource(str(self._private(name)), _OURS) for name in scripts]
        listed["archives"] += [Resource(location, _OURS, alias) for location, alias in self._aliases.items()]
        for archive, alias in (
            (self.staged.packages, PACKAGES_ALIAS),
            (self.staged.cpu_files, CPU_FILES_ALIAS),
        ):
            listed["archives"] += [Resource(str(archive), _OURS, alias)] if archive else []
        listed["files"][:0] = [Resource(self.staged.hooks, _OURS, HOOKS_NAME)] if self.staged.hooks else []
        for_one_cpu = next(iter(self.job.files_by_architecture.values()), [])
        refuse_clashes(
            [
                self.staged.application,
                *listed["files"],
                *listed["archives"],
                *listed["py_files"],
                *for_one_cpu,
            ]
        )
        return listed

    @cached_property
    def _conf(self) -> dict[str, str]:
        conf = job_conf(self.job, self.config, self.staged, self.identity)
        if self.job.in_cluster:
            conf["spark.yarn.submit.waitAppCompletion"] = str(self.waits_for_end).lower()
        else:
            conf["spark.pyspark.driver.python"] = str(self._private(_LOCAL_SELECTOR))
        if self._needs_bare_name:
            executors_path = self.config.spark_conf.get("spark.executorEnv.PATH", "$PATH")
            conf |= {
                "spark.pyspark.python": _BARE_NAME,
                "spark.executorEnv.PATH": executors_path + ":{{PWD}}",
            }
        return conf | redaction_of(_secrets_among(conf), self.config)

    @cached_property
    def _private_conf(self) -> dict[str, str]:
        """Anyone on the worker can read a command line, so secrets go in a private copy of the defaults."""
        secrets = _secrets_among(self._conf)
        if secrets and not (self.config.spark.home or self.config.spark.properties_file):
            # That copy replaces the site's file, so we must know for sure which that is.
            raise SettingsError(
                f"{next(iter(secrets))} holds a secret, and {self.config.spark.binary} does not tell "
                "which Spark it starts, so the secret would be on the command line. "
                "Set the connection's spark_home."
            )
        return secrets

    @property
    def _needs_bare_name(self) -> bool:
        """See python_on_path.sh. An unknown Spark may be version 4."""
        return not self.job.in_cluster and (self.config.spark.release or (4,)) >= (4,)

    @cached_property
    def _aliases(self) -> dict[str, str]:
        aliases: dict[str, str] = {}
        for architecture, location in self.staged.archives.items():
            own = ENVIRONMENT_ALIASES.get(architecture, f"ENV_{architecture.upper()}")
            aliases[location] = "ENVS" if location in aliases else own
        for number, location in enumerate(dict.fromkeys(self.staged.layers.values()), 1):
            aliases[location] = f"ENV_LAYER_{number}"
        return aliases

    @cached_property
    def _stand_ins(self) -> dict[str, str]:
        """For arguments that would show in YARN's logs, or be mangled. The selector puts them back."""
        if not self.staged.application.file_name.endswith(".py"):
            return {}
        arguments, secrets = self.job.spec.application_args, self.job.spec.secrets
        return {
            real: f"argument-{number}-{self.identity.series[:8]}"
            for number, real in enumerate(arguments, 1)
            if any(secret in real for secret in secrets) or (self.job.in_cluster and _MANGLED.search(real))
        }

    @property
    def _real_arguments(self) -> dict[str, str]:
        return {name: real for real, name in self._stand_ins.items()}

    def _selector(self) -> str:
        layers = {cpu: self._aliases[location] for cpu, location in self.staged.layers.items()}
        choices = {
            cpu: Choice(self._aliases[location], self.staged.environments.get(cpu), layers.get(cpu, ""))
            for cpu, location in self.staged.archives.items()
        }
        return selector_text(
            choices,
            variables=self.job.variables,
            modules=_import_paths(self.job.package_folders, PACKAGES_ALIAS),
            arguments=self._real_arguments,
            hooks=self.staged.hooks and HOOKS_NAME,
            cpu_files=CPU_FILES_ALIAS if self.staged.cpu_files else None,
            last_path=":".join(sites_python_paths(self.job, self.config, self.staged).values()),
            one_attempt=self.job.in_cluster and self.config.spark_conf.get(ATTEMPTS_KEY, "1") == "1",
        )

    def _local_selector(self, driver: LocalDriver) -> str:
        modules = _import_paths(self.job.package_folders, str(self._private(PACKAGES_ALIAS)))
        modules += [str(driver.compiled_pyspark)] if driver.compiled_pyspark else []
        workers_own = None if driver.environment else self.config.spark.environment.get("PYTHONPATH")
        return selector_text(
            {host_architecture(): driver.environment} if driver.environment else {},
            variables={**self.job.variables, **({"PYTHONPATH": workers_own} if workers_own else {})},
            arguments=self._real_arguments,
            modules=modules,
            hooks=self.staged.hooks and str(self._private(HOOKS_NAME)),
            cpu_files=str(self._private(CPU_FILES_ALIAS)) if self.staged.cpu_files else None,
            worker_path=self._path,
            own_python=None if driver.environment else driver.interpreter,
        )

    @property
    def _path(self) -> str:
        return self.config.spark.environment.get("PATH", os.defpath)

    def _private(self, name: str) -> Path:
        return self.staged.private_folder / name


def _secrets_among(conf: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in conf.items() if holds_secret(key, value)}


def _import_paths(folders: Sequence[Path], unpacked: str) -> list[str]:
    """A folder with no __init__.py may be a namespace package or a folder of modules, so both work."""
    plain = [f"{unpacked}/{folder.name}" for folder in folders if not (folder / "__init__.py").exists()]
    return [unpacked, *plain] if folders else []
