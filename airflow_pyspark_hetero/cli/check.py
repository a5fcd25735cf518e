"""`pyspark-hetero check`."""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping

from airflow_pyspark_hetero.cli.connections import connection_named
from airflow_pyspark_hetero.envs.inspect import Findings
from airflow_pyspark_hetero.envs.resolve import Archive
from airflow_pyspark_hetero.errors import ArchiveError, SettingsError
from airflow_pyspark_hetero.jobs.checks import check_environments
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.settings import values
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.connection import ConnectionSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("archives", nargs="*", metavar="ARCH=LOCATION", help="such as x86_64=env.tar.gz")
    parser.add_argument("--conn-id", help="check the archives that this Airflow connection names")
    parser.add_argument("--glibc", help="the oldest glibc among the nodes")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(options: argparse.Namespace) -> int:
    glibc = values.version(options.glibc, "--glibc")
    archives: Mapping[str, Archive] = {}
    with Cluster(ClusterConfig.read(_connection(options))) as cluster:
        if not cluster.config.connection.envs:
            raise SettingsError(f"The connection {options.conn_id!r} names no archives. Pass ARCH=LOCATION.")
        try:
            archives, findings = check_environments(cluster, glibc)
        except ArchiveError as error:
            findings = Findings(faults=(str(error),), notes=())
    pythons = {
        name: found.python_version if (found := each.environment_for(name)) else None
        for name, each in archives.items()
    }
    if options.json:
        envs = {
            name: {"location": each.location, "checked": bool(each.contents), "python": pythons[name]}
            for name, each in archives.items()
        }
        print(json.dumps({"ok": not findings.faults, "envs": envs, **vars(findings)}, indent=2))
    else:
        lines = [
            f"{name}: Python {pythons[name]} in {archives[name].location}"
            for name in pythons
            if pythons[name]
        ]
        lines += [f"note: {note}" for note in findings.notes]
        print("\n".join(lines + ([f"fault: {fault}" for fault in findings.faults] or ["No faults found."])))
    return 1 if findings.faults else 0


def _connection(options: argparse.Namespace) -> ConnectionSettings:
    if bool(options.archives) == bool(options.conn_id):
        raise SettingsError("Give either ARCH=LOCATION for each archive, or --conn-id.")
    if options.conn_id:
        return connection_named(options.conn_id)
    return ConnectionSettings(envs=values.locations_from_words(options.archives, "the arguments"))
