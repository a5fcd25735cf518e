"""The `pyspark-hetero` command."""

from __future__ import annotations

import argparse
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from airflow_pyspark_hetero import __version__
from airflow_pyspark_hetero.errors import HeteroPySparkError

# Each is a module here with add_arguments(parser) and run(options). Only the chosen one is imported.
COMMANDS = {
    "submit": "run a PySpark job on YARN; it takes spark-submit's options",
    "build": "build the environments for every architecture from a requirements file",
    "check": "examine environment archives and a job's files without running them",
    "probe": "run a small job and report each node that it reaches",
    "store": "show or trim the archive store",
    "sandbox": "run a real two-architecture YARN cluster on this machine",
}


def main(arguments: Sequence[str] | None = None) -> int:
    _log_to_stderr()
    try:
        options = _parse(list(sys.argv[1:] if arguments is None else arguments))
        return int(options.run(options))
    except HeteroPySparkError as error:
        with suppress(OSError):  # the terminal may have hung up
            print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="pyspark-hetero", description="PySpark on YARN clusters that mix x86_64 and aarch64 nodes."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in words[:1]:
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
            words[1:] = getattr(module, "attach_values", list)(words[1:])
    return parser.parse_args(words)


def _log_to_stderr() -> None:
    log = logging.getLogger("airflow_pyspark_hetero")
    log.handlers = [logging.StreamHandler(sys.stderr)]
    # Only Airflow's log viewer folds groups.
    log.handlers[0].addFilter(
        lambda record: not record.getMessage().startswith(("::group::", "::endgroup::"))
    )
    log.setLevel(logging.INFO)
    log.propagate = False
