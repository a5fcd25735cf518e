"""`pyspark-hetero build`."""

from __future__ import annotations

import argparse
import json
import logging
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table

from airflow_pyspark_hetero.architectures import DEFAULT_ARCHITECTURES
from airflow_pyspark_hetero.envs.build import Progress, Report, Request, read_request
from airflow_pyspark_hetero.envs.build.agreement import GlibcError
from airflow_pyspark_hetero.envs.build.request import DEFAULT_GLIBC
from airflow_pyspark_hetero.envs.inspect.conda import MANIFEST
from airflow_pyspark_hetero.envs.resolve import build_note, build_or_reuse
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.store.entries import Store, explained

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
        request, location, report = _build_for_lowest_glibc(request, store, options.refresh, progress)
    if report is None:
        print(
            "The inputs are unchanged, so the archive is reused. --refresh resolves again.", file=sys.stderr
        )
    else:
        _show_sizes(report)
    glibc = (
        report.glibc
        if report
        else _stored_glibc(store, location)
        if request.may_raise_glibc
        else request.glibc
    )
    if glibc != request.glibc:
        print(f"Every node needs glibc {glibc} or later. `ldd --version` prints a node's.", file=sys.stderr)
    if options.json:
        result = {"envs": dict.fromkeys(request.architectures, location), "reused": report is None}
        print(json.dumps(result | {"key": request.key, "glibc": glibc}, indent=2))
    else:
        print(location)
    return 0


def _build_for_lowest_glibc(
    request: Request, store: Store, refresh: bool, progress: Progress | None
) -> tuple[Request, str, Report | None]:
    """An archive that the default glibc suits is kept under that request's key, where tasks find it too."""
    if request.may_raise_glibc:
        with explained(store.location()):
            was_raised = store.read_note(build_note(request))
        if not was_raised:
            plain = replace(request, may_raise_glibc=False)
            with suppress(GlibcError):
                return plain, *build_or_reuse(plain, store, refresh=refresh, progress=progress, keep=True)
    return request, *build_or_reuse(request, store, refresh=refresh, progress=progress, keep=True)


def _stored_glibc(store: Store, location: str) -> str:
    path = store.path(location.rpartition("/")[2])
    with (
        explained(location),
        store.files.open(path) as file,
        tarfile.open(fileobj=file, mode="r|gz") as archive,
    ):
        manifest = archive.extractfile(next(member for member in archive if member.name == MANIFEST))
        assert manifest
        return str(json.load(manifest)["glibc"])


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
