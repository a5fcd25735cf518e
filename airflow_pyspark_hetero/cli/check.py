"""`pyspark-hetero check`."""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping
from pathlib import Path

from airflow_pyspark_hetero.architectures import DEFAULT_ARCHITECTURES, canonical_architecture
from airflow_pyspark_hetero.cli.connections import connection_named
from airflow_pyspark_hetero.envs.inspect import Findings
from airflow_pyspark_hetero.envs.inspect.twins import Shipped, judge_shipped
from airflow_pyspark_hetero.envs.installed import package_lines
from airflow_pyspark_hetero.envs.resolve import Archive, installed_packages
from airflow_pyspark_hetero.envs.shipped import FIELDS, inspect_shipped_files
from airflow_pyspark_hetero.errors import ArchiveError, SettingsError
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.hadoop.files import local_path
from airflow_pyspark_hetero.jobs.checks import check_environments
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.settings import values
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.connection import ConnectionSettings
from airflow_pyspark_hetero.settings.resources import find_resources


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("envs", nargs="*", metavar="ARCH=LOCATION", help="such as x86_64=env.tar.gz")
    parser.add_argument("--conn-id", help="check the archives that this Airflow connection names")
    parser.add_argument("--glibc", help="the oldest glibc among the nodes")
    for field in FIELDS:
        parser.add_argument(
            _option(field), action="append", metavar="LOCATIONS", help="look for native code in these"
        )
    parser.add_argument(
        "--arch", action="append", help="a CPU that those must run on; by default the environments', or both"
    )
    parser.add_argument("--python", metavar="VERSION", help="the job's Python, if no environment tells it")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(options: argparse.Namespace) -> int:
    glibc, python = values.version(options.glibc, "--glibc"), values.version(options.python, "--python")
    cpus = [canonical_architecture(name) for name in values.items(options.arch, "--arch")]
    shipped = _shipped_locations(options)
    if (cpus or python) and not shipped:
        raise SettingsError(
            "--arch and --python apply to --py-files, --files, --archives and --jars. Add one."
        )
    with Cluster(ClusterConfig.read(_connection(options, bool(shipped)))) as cluster:
        envs = cluster.config.connection.envs
        if not (envs or shipped):
            raise SettingsError(f"The connection {options.conn_id!r} names no archives. Pass ARCH=LOCATION.")
        archives, findings = _check_environments(cluster, glibc)
        inspected, unread = _inspect(shipped, cluster)
    pythons = {
        name: found.python_version if (found := each.environment_for(name)) else None
        for name, each in archives.items()
    }
    cpus = list(dict.fromkeys(cpus or envs or DEFAULT_ARCHITECTURES))
    judged = judge_shipped(inspected, cpus, python or next(filter(None, pythons.values()), None))
    faults, notes = [*findings.faults, *judged.faults], [*findings.notes, *judged.notes]
    for location, error in unread.items():
        (faults if isinstance(error, FileNotFoundError) else notes).append(
            f"{location} was not checked: {str(error).rstrip('.')}."
        )
    notes += [f"Only part of {each.location} was read." for each in inspected if each.inventory.is_partial]
    packages = installed_packages(archives)
    if options.json:
        result = {
            "ok": not faults,
            "envs": {
                name: {
                    "location": envs[name],
                    "checked": bool(each.contents),
                    "python": pythons[name],
                    "packages": packages.get(name),
                }
                for name, each in archives.items()
            },
            "architectures": cpus,
            "shipped": {
                field: [{"location": each, "checked": each not in unread} for each in locations]
                for field, locations in shipped.items()
            },
        }
        print(json.dumps({**result, "faults": faults, "notes": notes}, indent=2))
    else:
        lines = [f"{name}: Python {it} in {envs[name]}" for name, it in pythons.items() if it]
        lines += package_lines(packages)
        if shipped:
            lines.append(f"Shipped files checked for {' and '.join(cpus)}: {len(inspected):,}")
        lines += [f"note: {note}" for note in notes]
        print("\n".join(lines + ([f"fault: {fault}" for fault in faults] or ["No faults found."])))
    return 1 if faults else 0


def _option(field: str) -> str:
    return "--" + field.replace("_", "-")


def _shipped_locations(options: argparse.Namespace) -> dict[str, list[str]]:
    shipped = {}
    for field in FIELDS:
        entries = values.items(getattr(options, field), _option(field))
        if resources := find_resources(entries, _option(field), [Path.cwd()]):
            shipped[field] = list(dict.fromkeys(each.location for each in resources))
    return shipped


def _connection(options: argparse.Namespace, has_shipped_files: bool) -> ConnectionSettings:
    if (options.envs and options.conn_id) or not (options.envs or options.conn_id or has_shipped_files):
        raise SettingsError(
            "Give either ARCH=LOCATION for each environment, or --conn-id. "
            "--py-files, --files, --archives and --jars go with either, or alone."
        )
    if options.conn_id:
        return connection_named(options.conn_id)
    return ConnectionSettings(envs=values.locations_from_words(options.envs, "the arguments"))


def _check_environments(cluster: Cluster, glibc: str | None) -> tuple[Mapping[str, Archive], Findings]:
    try:
        return check_environments(cluster, glibc) if cluster.config.connection.envs else ({}, Findings())
    except ArchiveError as error:
        return {}, Findings(faults=(str(error),))


def _inspect(shipped: dict[str, list[str]], cluster: Cluster) -> tuple[list[Shipped], dict[str, Exception]]:
    needs_login = not all(local_path(each) for locations in shipped.values() for each in locations)
    file_systems = cluster.file_systems if needs_login else FileSystems(cluster.config.hadoop)
    return inspect_shipped_files(shipped, file_systems, None)
