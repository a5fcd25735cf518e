"""Starts, finds and stops the sandbox that lives in a folder."""

from __future__ import annotations

import logging
import os
import pwd
import re
import sys
from dataclasses import asdict, replace
from pathlib import Path

from airflow_pyspark_hetero.cache import cache_folder
from airflow_pyspark_hetero.errors import SandboxError
from airflow_pyspark_hetero.sandbox import daemons, downloads, folders, prerequisites, processes, security
from airflow_pyspark_hetero.sandbox.cluster import Sandbox
from airflow_pyspark_hetero.sandbox.hadoop_conf import write_client_conf
from airflow_pyspark_hetero.sandbox.layout import Layout, choose_ports
from airflow_pyspark_hetero.sandbox.options import NEWEST_HADOOP, Options

log = logging.getLogger(__name__)

FOLDER_VARIABLE = "PYSPARK_HETERO_SANDBOX"
_STATE_NAME = "sandbox.json"


def up(options: Options, folder: Path | str | None = None) -> Sandbox:
    """Starts a sandbox, or returns the one that already runs in the folder with the same options."""
    folder = _resolve(folder)
    _claim(folder)
    with folders.locked(folder / folders.LOCK_NAME):
        sandbox = _running(folder)
        if options.secure is None:
            options = replace(options, secure=_is_secure_by_default(sandbox))
        if sandbox:
            _check_same_options(sandbox.options, options, folder)
            return sandbox
        _stop(folder)
        try:
            return _start(options, folder)
        except BaseException:
            _stop(folder)
            raise


def running(folder: Path | str | None = None) -> Sandbox | None:
    """The sandbox in the folder, if all of its daemons are alive."""
    folder = _resolve(folder)
    if not (folder / folders.LOCK_NAME).exists():
        return None
    with folders.locked(folder / folders.LOCK_NAME):
        return _running(folder)


def down(folder: Path | str | None = None) -> None:
    """Ends every daemon and container, and deletes the cluster's data. The daemons' logs stay."""
    folder = _resolve(folder)
    if (folder / folders.LOCK_NAME).exists():
        with folders.locked(folder / folders.LOCK_NAME):
            _stop(folder)
    else:
        # The folder may have been deleted under a running sandbox.
        processes.kill(folder)


def _is_secure_by_default(existing: Sandbox | None) -> bool:
    if existing and existing.options.secure:
        return True
    is_shared = processes.is_machine_shared()
    if is_shared:
        log.info("Other people use this machine, so the sandbox must be secure. --no-secure lets them in.")
    return is_shared


def _check_same_options(existing: Options, wanted: Options, folder: Path) -> None:
    differences = [
        f"{name}={value!r}, not {name}={getattr(wanted, name)!r}"
        for name, value in asdict(existing).items()
        if value != getattr(wanted, name)
    ]
    if differences:
        raise SandboxError(
            f"The sandbox in {folder} is running with {'; '.join(differences)}. "
            "Stop it with `pyspark-hetero sandbox down`, or choose another --folder."
        )


def _resolve(folder: Path | str | None) -> Path:
    chosen = folder or os.environ.get(FOLDER_VARIABLE) or cache_folder("sandbox") / "default"
    return Path(chosen).expanduser().resolve()


def _claim(folder: Path) -> None:
    if unusable := re.search(r"[^A-Za-z0-9_./@+-]", str(folder)):
        raise SandboxError(
            f"Hadoop cannot work in {str(folder)!r}, because of the {unusable[0]!r}. "
            "Choose a --folder named with ASCII letters, digits, dots, dashes and underscores."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (folder / folders.LOCK_NAME).exists():
            raise SandboxError(f"{folder} holds files that are not a sandbox's. Choose an empty --folder.")
        folder.chmod(0o700)
    except OSError as error:
        raise SandboxError(f"Cannot use {folder}: {error.strerror}. Choose another --folder.") from error


def _running(folder: Path) -> Sandbox | None:
    alive = set(processes.find(folder).values())
    if not alive or not (folder / _STATE_NAME).exists():
        return None
    try:
        layout = Layout.from_json((folder / _STATE_NAME).read_text())
    except (KeyError, TypeError):
        raise SandboxError(
            f"Another release started the sandbox in {folder}. Stop it with `pyspark-hetero sandbox down`."
        ) from None
    return Sandbox(layout) if alive.issuperset(daemons.names(layout)) else None


def _start(options: Options, folder: Path) -> Sandbox:
    java_home = prerequisites.check(options)
    private_binfmt = prerequisites.choose_private_binfmt()
    hadoop_jars = downloads.hadoop_jars(options.hadoop_version, java_home)
    downloads.spark_home(options.spark_version)
    archive, architectures = downloads.environment_archive(options.python_version)
    layout = Layout(
        folder=folder,
        options=options,
        user=_user_name(),
        ports=choose_ports(options),
        java_home=java_home,
        hadoop_java_home=java_home if options.hadoop_version == NEWEST_HADOOP else downloads.java_8_home(),
        hadoop_jars=hadoop_jars,
        private_binfmt=private_binfmt,
        environment_name=archive.name,
        environment_architectures=list(architectures),
    )
    folders.remove(folder / "logs")
    (folder / "logs").mkdir()
    layout.secrets.mkdir(mode=0o700, parents=True)
    write_client_conf(layout)
    if options.secure:
        log.info("Starting Kerberos and making TLS certificates")
        security.create_realm(layout)
        security.create_certificates(layout)
        daemons.start_kdc(layout)
    log.info("Starting HDFS and YARN, with logs in %s", folder / "logs")
    daemons.start_hadoop(layout)
    log.info("Putting the Python environments on HDFS")
    processes.run(
        "fill HDFS",
        [sys.executable, "-m", f"{__package__}.populate", archive],
        daemons.admin_variables(layout) | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=layout.to_json(),
    )
    (folder / _STATE_NAME).write_text(layout.to_json())
    return Sandbox(layout)


def _user_name() -> str:
    """The name that Hadoop's clients will use, which no variable such as USER changes."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        raise SandboxError(f"Hadoop needs a name for user {os.getuid()}. Add one to /etc/passwd.") from None


def _stop(folder: Path) -> None:
    (folder / _STATE_NAME).unlink(missing_ok=True)
    processes.kill(folder)
    folders.remove(folder / "data")
