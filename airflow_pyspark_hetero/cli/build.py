"""`pyspark-hetero build`."""

from __future__ import annotations

import argparse
import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table

from airflow_pyspark_hetero.architectures import DEFAULT_ARCHITECTURES
from airflow_pyspark_hetero.envs.build import Progress, Report, read_request
from airflow_pyspark_hetero.envs.build.request import DEFAULT_GLIBC
from airflow_pyspark_hetero.envs.stored_builds import build_or_reuse
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.store.entries import Store

_LARGEST_SHOWN = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-r",
        "--requirements",
        metavar="FILE",
        type=Path,
        action="append",
        required=True,
        help="a requirements.txt, environment.yml, pyproject.toml, lock file or project folder",
    )
    add("--python", metavar="VERSION", help="such as 3.11 (default: the file's, or the one running now)")
    add("--spark-version", metavar="VERSION", help="the cluster's, for a Python and libraries that suit it")
    add(
        "--glibc",
        metavar="VERSION",
        help=f"the oldest among the nodes (default: {DEFAULT_GLIBC}, or the lowest that has the packages)",
    )
    add("--arch", action="append", help=f"may be repeated (default: {' and '.join(DEFAULT_ARCHITECTURES)})")
    add(
        "-o",
        "--output",
        metavar="FOLDER_OR_URI",
        default="environments",
        help="where archives are kept and reused (default: ./environments)",
    )
    add("--refresh", action="store_true", help="resolve again even if the inputs are unchanged")
    add("--self-contained", action="store_true", help="put local projects in the archive, not in a layer")
    add("--json", action="store_true", help="print the result as JSON")


def run(options: argparse.Namespace) -> int:
    if len(options.requirements) > 1:
        raise SettingsError("Give -r once. That file can include the others with `-r` lines of its own.")
    request = read_request(
        options.requirements[0],
        options.python,
        options.glibc,
        options.arch or DEFAULT_ARCHITECTURES,
        spark_version=options.spark_version,
        raise_glibc=True,
    )
    store = Store.at(options.output, HadoopSettings.from_environment())
    with _progress_bars() as progress:
        built = build_or_reuse(
            request,
            store,
            refresh=options.refresh,
            progress=progress,
            keep=True,
            self_contained=options.self_contained,
        )
    if built.is_reused:
        print(
            "The inputs are unchanged, so the archive is reused. --refresh resolves again.", file=sys.stderr
        )
    if built.report:
        _show_sizes(built.report)
    if glibc := built.raised_glibc:
        print(f"Every node needs glibc {glibc} or later. `ldd --version` prints a node's.", file=sys.stderr)
    if options.json:
        result = {"envs": dict.fromkeys(request.architectures, built.location), "reused": built.is_reused}
        print(json.dumps(result | {"key": built.key, "glibc": glibc or request.glibc}, indent=2))
    else:
        print(built.location)
    return 0


@contextmanager
def _progress_bars() -> Iterator[Progress | None]:
    """None away from a terminal, which leaves the builder's plain lines."""
    if not sys.stderr.isatty():
        yield None
        return
    columns = bars.TextColumn("{task.description}"), bars.BarColumn(), bars.TimeElapsedColumn()
    with bars.Progress(*columns, console=Console(stderr=True)) as display:

        def show(step: str, done: int, total: int) -> None:
            if done == 0:
                for earlier in display.task_ids:
                    display.update(earlier, total=1, completed=1)
                display.add_task(step, total=None)
            else:
                display.update(display.task_ids[-1], completed=done, total=total)

        # The log's handler holds the stream from before the bars, and would write across them.
        log = logging.getLogger("airflow_pyspark_hetero")
        handlers, log.handlers = log.handlers, [logging.StreamHandler(sys.stderr)]
        try:
            yield show
        finally:
            log.handlers = handlers


def _show_sizes(report: Report) -> None:
    summary = (
        f"Built Python {report.python} for {' and '.join(report.packages)} in {report.seconds:.1f} s: "
        f"{_megabytes(report.archive_bytes)} to download, {_megabytes(report.unpacked_bytes)} "
        f"in {report.entries:,} entries unpacked."
    )
    if sys.stderr.isatty():
        table = Table("Largest packages", "Version", Column("Download", justify="right"))
        for name, size in islice(report.package_bytes.items(), _LARGEST_SHOWN):
            versions = {packages[name] for packages in report.packages.values() if name in packages}
            table.add_row(name, ", ".join(sorted(versions)), _megabytes(size))
        Console(stderr=True).print(table)
    print(summary, file=sys.stderr)


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
