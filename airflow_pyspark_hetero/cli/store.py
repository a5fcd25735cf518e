"""`pyspark-hetero store`."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime

from airflow_pyspark_hetero.cli.connections import connection_named
from airflow_pyspark_hetero.envs.installed import Packages, describe_packages, package_lines
from airflow_pyspark_hetero.envs.manifest import Manifest, read_manifest
from airflow_pyspark_hetero.envs.resolve import packages_in_entry
from airflow_pyspark_hetero.errors import ArchiveError, SettingsError, StoreError, UnreachableError
from airflow_pyspark_hetero.hadoop.files import LocalFiles
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.plan.tags import is_used
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.connection import DEFAULT_CONN_ID
from airflow_pyspark_hetero.store.entries import Store, entry_name, explained
from airflow_pyspark_hetero.store.prune import StoredArchive, list_entries, prune, remove_entries
from airflow_pyspark_hetero.tables import format_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    listing = actions.add_parser("list", help="show each entry's size, last use and named packages")
    listing.add_argument(
        "--packages",
        action="store_true",
        help="also all that is installed; each archive is read once for that",
    )
    pruning = actions.add_parser("prune", help="show, or with --delete remove, entries that have gone unused")
    pruning.add_argument(
        "--days", type=float, default=30, help="unused for this long (default 30, at least 1)"
    )
    pruning.add_argument("--delete", action="store_true", help="really remove them")
    pruning.add_argument(
        "--include-kept", action="store_true", help="also those whose location was handed out or named"
    )
    removing = actions.add_parser("remove", help="remove these entries, even if they are kept")
    removing.add_argument("entries", nargs="+", metavar="ENTRY", help="a name that `store list` shows")
    for action in (listing, pruning, removing):
        action.add_argument("--conn-id", help=f"the Airflow connection (default: {DEFAULT_CONN_ID})")
        action.add_argument("--store", help="a folder or URI, instead of the connection's store")
        action.add_argument("--json", action="store_true", help="print the result as JSON")


def run(options: argparse.Namespace) -> int:
    if options.action == "prune" and not options.days >= 1:
        raise SettingsError(
            "--days must be at least 1, so that jobs that are just starting keep their archives."
        )
    settings = connection_named(options.conn_id or (None if options.store else DEFAULT_CONN_ID))
    settings = replace(settings, archive_store=options.store or settings.archive_store)
    with Cluster(ClusterConfig.read(settings)) as cluster:
        store, manifests = cluster.store, {}
        with explained(store.location()):
            if options.action == "list":
                found, summary = list_entries(store), "Stored"
                manifests = _manifests((each.name for each in found), store)
            else:
                tags = _tags_of_running_jobs(cluster, store)
                named = set(filter(None, map(entry_name, settings.envs.values())))
                named |= {each.base for each in _manifests(named, store).values()}
                found, summary = _remove(store, options, lambda name: name in named or is_used(name, tags))
        wants_packages = options.action == "list" and options.packages
        packages = _packages(found, cluster) if wants_packages else {}
    if options.json:
        entries = {each.name: asdict(each) for each in found}
        for name, manifest in manifests.items():
            entries[name] |= {"named": _named(manifest), "base": manifest.base or None}
        for name, installed in packages.items():
            entries[name]["packages"] = installed
        print(json.dumps({"store": store.location(), "entries": list(entries.values())}, indent=2))
        return 0
    if found:
        rows = [_row(each, manifests.get(each.name)) for each in found]
        print(format_table(("Entry", "Size", "Last used", "Kept", "Holds" if manifests else ""), rows))
    for name, installed in packages.items():
        print(f"{name}, for {' and '.join(installed)}:", *package_lines(installed), sep="\n")
    megabytes = sum(each.size for each in found) / 1e6
    print(f"{summary}: {len(found)} entries, {megabytes:,.1f} MB in {store.location()}")
    return 0


def _manifests(names: Iterable[str], store: Store) -> dict[str, Manifest]:
    found = {}
    for name in names:
        with suppress(FileNotFoundError, PermissionError):
            found[name] = read_manifest(store.files, store.path(name))
    return {name: manifest for name, manifest in found.items() if manifest}


def _named(manifest: Manifest) -> Packages:
    named = {"python", *manifest.named}
    return {cpu: {it: each[it] for it in each if it in named} for cpu, each in manifest.packages.items()}


def _packages(entries: list[StoredArchive], cluster: Cluster) -> dict[str, Packages]:
    found = {}
    for entry in entries:
        try:
            found[entry.name] = packages_in_entry(entry.name, cluster.file_systems, cluster.store)
        except ArchiveError as error:
            print(error, file=sys.stderr)
    return {name: packages for name, packages in found.items() if packages}


def _remove(
    store: Store, options: argparse.Namespace, is_needed: Callable[[str], bool]
) -> tuple[list[StoredArchive], str]:
    if options.action == "prune":
        found = prune(
            store, options.days, is_needed, delete=options.delete, include_kept=options.include_kept
        )
        return found, "Removed" if options.delete else "With --delete, this would remove"
    stored = {entry.name: entry for entry in list_entries(store)}
    for name in options.entries:
        if name not in stored:
            raise StoreError(
                f"Nothing was removed: {name} is not a name that `store list` shows. Correct it."
            )
        if is_needed(name):
            raise StoreError(
                f"Nothing was removed: the connection names {name}, or a running job uses it. "
                "Change the connection, or let the job end."
            )
    return remove_entries(store, [stored[name] for name in dict.fromkeys(options.entries)]), "Removed"


def _tags_of_running_jobs(cluster: Cluster, store: Store) -> set[str]:
    if isinstance(store.files, LocalFiles):  # Spark copies local files as it submits
        return set()
    try:
        return {tag for application in cluster.manager.unfinished() for tag in application.tags}
    except UnreachableError as error:
        raise StoreError(
            f"Nothing was removed, since YARN cannot say which entries running jobs use: {error}. "
            "Try again when the ResourceManager answers."
        ) from None


def _row(entry: StoredArchive, manifest: Manifest | None) -> tuple[str, ...]:
    holds = ", ".join(describe_packages(_named(manifest)).values()) if manifest else ""
    return (
        entry.name,
        f"{entry.size / 1e6:,.1f} MB",
        f"{datetime.fromtimestamp(entry.last_used):%Y-%m-%d %H:%M}",
        "yes" if entry.kept else "",
        f"{holds}; a layer over {manifest.base}" if manifest and manifest.base else holds,
    )
