"""`pyspark-hetero sandbox up | env | down`."""

from __future__ import annotations

import argparse
import dataclasses
import logging
import shlex

from airflow_pyspark_hetero import sandbox
from airflow_pyspark_hetero.errors import SandboxError
from airflow_pyspark_hetero.sandbox.options import DEFAULT_SPARK_BY_HADOOP, NEWEST_HADOOP
from airflow_pyspark_hetero.sandbox.spark_conf import export_lines

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    up = actions.add_parser("up", help="start the cluster")
    env = actions.add_parser("env", help="print the shell variables that point Airflow and Spark at it")
    down = actions.add_parser("down", help="stop the cluster and delete its data")
    for command, action in ((up, _up), (env, _env), (down, _down)):
        command.set_defaults(action=action)
        command.add_argument(
            "--folder", help=f"where the cluster lives (default: ${sandbox.FOLDER_VARIABLE}, or in the cache)"
        )
    up.add_argument(
        "--hadoop-version",
        choices=DEFAULT_SPARK_BY_HADOOP,
        default=NEWEST_HADOOP,
        help="default: %(default)s",
    )
    up.add_argument("--spark-version", default="", help="default: one that suits the Hadoop")
    up.add_argument("--python-version", default="", help="default: one that suits the Spark")
    up.add_argument(
        "--secure",
        action=argparse.BooleanOptionalAction,
        help="use Kerberos, SPNEGO and HTTPS (default: if other people use this machine)",
    )
    up.add_argument("--high-availability", action="store_true", help="run two ResourceManagers and NameNodes")
    up.add_argument("--log-aggregation", action="store_true", help="move finished jobs' logs to HDFS")
    env.add_argument("--spark-version", help="use another Spark with the same cluster")


def run(options: argparse.Namespace) -> int:
    options.action(options)
    return 0


def _up(options: argparse.Namespace) -> None:
    names = {field.name for field in dataclasses.fields(sandbox.Options)}
    chosen = {name: value for name, value in vars(options).items() if name in names}
    cluster = sandbox.up(sandbox.Options(**chosen), options.folder)
    log.info("The sandbox is up. ResourceManager: %s", ", ".join(cluster.resource_manager_urls))
    log.info('To use it in this shell: eval "$(%s)"', _command("env", options))


def _env(options: argparse.Namespace) -> None:
    cluster = sandbox.running(options.folder)
    if not cluster:
        raise SandboxError(f"No sandbox is running. Start one with `{_command('up', options)}`.")
    print(
        export_lines(cluster.spark_environment(options.spark_version or cluster.options.spark_version)),
        end="",
    )


def _down(options: argparse.Namespace) -> None:
    sandbox.down(options.folder)
    log.info("The sandbox is down.")


def _command(action: str, options: argparse.Namespace) -> str:
    folder = ["--folder", options.folder] if options.folder else []
    return shlex.join(["pyspark-hetero", "sandbox", action, *folder])
