"""`pyspark-hetero submit`."""

from __future__ import annotations

import argparse
import hashlib
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain

from airflow_pyspark_hetero.cli.connections import connection_named
from airflow_pyspark_hetero.cli.submit_options import add_arguments, attach_values, read_spec
from airflow_pyspark_hetero.digests import digest_of_files, digest_of_text
from airflow_pyspark_hetero.errors import JobError
from airflow_pyspark_hetero.hadoop.files import local_path
from airflow_pyspark_hetero.jobs.dry_run import describe_command
from airflow_pyspark_hetero.jobs.job_files import list_files
from airflow_pyspark_hetero.jobs.submission import Submission
from airflow_pyspark_hetero.plan.tags import Identity
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.job import resolve_job
from airflow_pyspark_hetero.settings.spec import JobSpec

__all__ = ["add_arguments", "attach_values", "run"]

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run(options: argparse.Namespace) -> int:
    connection, spec = connection_named(options.conn_id), read_spec(options)
    if spec.envs is None and spec.requirements is None and not connection.envs:
        log.info("With no --requirements or --env, the job gets a Python with no packages")
        spec = replace(spec, requirements=())
    config = ClusterConfig.read(connection, spec)
    identity = _identity(options.id, spec, config) if options.id else Identity.unique()
    if options.dry_run:
        command, *notes = describe_command(spec, config, identity)
        print(command)
        print(*notes, sep="\n", file=sys.stderr)
        return 0
    with _signals_raising(), Submission(spec, config, identity, print_line=_print) as submission:
        submission.start()
        submission.wait()
    return 0


def _identity(name: str, spec: JobSpec, config: ClusterConfig) -> Identity:
    """Only the same job is adopted. Another under the same name replaces it."""
    task = digest_of_text(name, config.hadoop.principal or config.hadoop.simple_user, spec.proxy_user)
    job = resolve_job(spec, config)
    shipped = [job.application, *chain(*job.resources.values(), *job.files_by_architecture.values())]
    locations = [
        *(each.location for each in shipped if each),
        *job.envs.values(),
        config.spark.properties_file,
    ]
    paths = [path for each in locations if each and (path := local_path(each))]
    contents = [
        digest_of_files(sorted(list_files([path]).values()) if path.is_dir() else [path]) for path in paths
    ]
    whole = repr([vars(replace(spec, search_folders=())), contents, job.request and job.request.key])
    # Tags are public, and a quick digest would give a weak password away.
    series = hashlib.scrypt(os.fsencode(whole), salt=task.encode(), n=2**14, r=8, p=1, dklen=16).hex()
    return Identity(task, series, has_earlier_tries=True, may_adopt=True)


def _print(line: bytes) -> None:
    try:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()
    except OSError as error:
        raise JobError(
            f"The job was stopped, since its output cannot be written: {error.strerror}."
        ) from None


@contextmanager
def _signals_raising() -> Iterator[None]:
    """The first signal ends the job. Later ones must not cut that short."""

    def leave(number: int, frame: object) -> None:
        for each in previous:
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(128 + number)

    # nohup has asked for a hang-up to be ignored.
    previous = {each: signal.getsignal(each) for each in _STOP_SIGNALS}
    previous = {each: handler for each, handler in previous.items() if handler is not signal.SIG_IGN}
    for each in previous:
        signal.signal(each, leave)
    try:
        yield
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)
