"""Where a job's files are once they have been built, checked and stored."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from airflow_pyspark_hetero.envs.inspect import Environment
from airflow_pyspark_hetero.plan.selector import Choice
from airflow_pyspark_hetero.settings.resources import Resource

PACKAGES_ALIAS, CPU_FILES_ALIAS, HOOKS_NAME = "PY_PACKAGES", "CPU_FILES", "pyspark_hetero_hooks.zip"


@dataclass(frozen=True)
class LocalDriver:
    """A client-mode driver's Python. `environment` is None for the worker's own driver_python."""

    interpreter: str
    environment: Choice | None = None
    compiled_pyspark: Path | None = None


@dataclass(frozen=True)
class StagedFiles:
    private_folder: Path
    """On the worker, for this submit alone."""
    application: Resource
    archives: Mapping[str, str]
    """The location of each architecture's environment."""
    environments: Mapping[str, Environment | None] = field(default_factory=dict)
    layers: Mapping[str, str] = field(default_factory=dict)
    """The location of what goes over an architecture's environment."""
    named_packages: Collection[str] = ()
    raised_glibc: str | None = None
    """What the nodes need, if nobody has said that they have it."""
    packages: Path | None = None
    """The folders among py_files, as one archive."""
    cpu_files: Path | None = None
    """files_by_architecture, as one archive with a folder for each CPU."""
    hooks: str | None = None
    """None for a Python too old to run them."""
    excluded_nodes: Sequence[str] = ()
    driver: LocalDriver | None = None
    spark_jars: str | None = None
    compiled_pyspark: str | None = None
    result_file: str | None = None
    keytab: str | None = None
    ticket_cache: str | None = None
