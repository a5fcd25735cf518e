"""Starts the daemons and waits until their logs say that they are ready."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from airflow_pyspark_hetero.errors import SandboxError
from airflow_pyspark_hetero.sandbox import emulation, processes, security
from airflow_pyspark_hetero.sandbox.hadoop_conf import write_daemon_conf
from airflow_pyspark_hetero.sandbox.layout import SERVICE_PRINCIPAL, SUPERUSER, SYSTEM_PATH, Layout
from airflow_pyspark_hetero.sandbox.options import NEWEST_HADOOP
from airflow_pyspark_hetero.sandbox.spark_conf import jvm_flags

_NAME_NODE_CLASS = "hdfs.server.namenode.NameNode"
_ACTIVE_NAME_NODE_FILE = "active-namenode"
_NODE_REGISTERED = "Registered with ResourceManager"
_READY_SECONDS = 300


def names(layout: Layout) -> list[str]:
    kdc = ["kdc"] if layout.options.secure else []
    return [*kdc, *layout.name_nodes, "datanode", *layout.resource_managers, *layout.nodes]


def start_kdc(layout: Layout) -> None:
    with _awaiting(layout, {"kdc": "commencing operation"}):
        _start(layout, "kdc", security.kdc_command(), security.kdc_variables(layout))
    for login in layout.logins:
        security.log_in(layout, login.principal, login.keytab, login.ticket_cache)
    security.log_in(layout, SERVICE_PRINCIPAL, layout.service_keytab, layout.secrets / "service.tickets")


def start_hadoop(layout: Layout) -> None:
    # The daemons retry their connections, so all can start at once.
    with _awaiting_nodes(layout), _awaiting_name_nodes(layout, *layout.name_nodes):
        with _awaiting_managers(layout, *layout.resource_managers):
            for manager in layout.resource_managers:
                _start_yarn_daemon(layout, manager)
            _format_hdfs(layout)
            for name in layout.name_nodes:
                _start(layout, name, _java(layout, name, _NAME_NODE_CLASS))
            _start(layout, "datanode", _java(layout, "datanode", "hdfs.server.datanode.DataNode"))
            for architecture in layout.nodes:
                _start_yarn_daemon(layout, architecture)
        _activate_manager(layout, layout.resource_managers[0])
    _activate_name_node(layout, layout.name_nodes[0])


def active_name_node(layout: Layout) -> str:
    """Read from a file, since a NameNode that is stopped or silenced cannot be asked."""
    return (layout.data / _ACTIVE_NAME_NODE_FILE).read_text()


def restart_name_node(layout: Layout, name: str) -> None:
    processes.kill(layout.folder, name)
    with _awaiting(layout, {name: "Leaving safe mode"}), _awaiting_name_nodes(layout, name):
        _start(layout, name, _java(layout, name, _NAME_NODE_CLASS))
    if name == active_name_node(layout):
        _activate_name_node(layout, name)


def fail_over_name_nodes(layout: Layout) -> None:
    active = active_name_node(layout)
    (standby,) = set(layout.name_nodes) - {active}
    alive = {pid: name for pid, name in processes.find(layout.folder).items() if name in layout.name_nodes}
    if standby not in alive.values() or any(map(processes.is_suspended, alive)):
        raise SandboxError("Cannot fail over while a NameNode is silenced or the standby is stopped.")
    if active in alive.values():
        _administer_name_nodes(layout, "-transitionToStandby", active)
    _activate_name_node(layout, standby)


def restart_resource_manager(layout: Layout) -> None:
    manager = _active_manager(layout)
    processes.kill(layout.folder, manager)
    with _awaiting_nodes(layout):
        with _awaiting_managers(layout, manager):
            _start_yarn_daemon(layout, manager)
        _activate_manager(layout, manager)


def fail_over_resource_managers(layout: Layout) -> None:
    active = _active_manager(layout)
    (standby,) = set(layout.resource_managers) - {active}
    with _awaiting_nodes(layout):
        administer_yarn(layout, "-transitionToStandby", active)
        _activate_manager(layout, standby)


def count_node_registrations(layout: Layout) -> int:
    return sum(node.log_file.read_bytes().count(_NODE_REGISTERED.encode()) for node in layout.nodes.values())


def administer_yarn(layout: Layout, *arguments: str) -> str:
    command = [*_java(layout, "rmadmin", "yarn.client.cli.RMAdminCLI"), *arguments]
    return processes.run(f"run rmadmin {' '.join(arguments)}", command, admin_variables(layout))


def admin_variables(layout: Layout) -> dict[str, str]:
    """The whole environment of a tool that acts as the superuser."""
    variables = _variables(layout) | processes.mark(layout.folder, "tool")
    if layout.options.secure:
        return variables | {"KRB5CCNAME": f"FILE:{layout.secrets / 'service.tickets'}"}
    return variables | {"HADOOP_USER_NAME": SUPERUSER}


@contextmanager
def _awaiting_nodes(layout: Layout) -> Iterator[None]:
    with _awaiting(layout, dict.fromkeys(layout.nodes, _NODE_REGISTERED)):
        yield


@contextmanager
def _awaiting_name_nodes(layout: Layout, *name_nodes: str) -> Iterator[None]:
    """A NameNode is of use once the DataNode has reported its blocks."""
    with _awaiting(layout, dict.fromkeys(name_nodes, "processing time:")):
        yield


@contextmanager
def _awaiting_managers(layout: Layout, *managers: str) -> Iterator[None]:
    lines = {name: f"listener on {layout.ports[f'{name}.admin.address']}: starting" for name in managers}
    with _awaiting(layout, lines):
        yield


@contextmanager
def _awaiting(layout: Layout, lines: Mapping[str, str]) -> Iterator[None]:
    """On leaving, waits until each daemon has logged its line since entering."""
    logs = {name: layout.log_file(name) for name in names(layout)}
    offsets = {name: log.stat().st_size if log.exists() else 0 for name, log in logs.items()}

    def news(name: str) -> str:
        with logs[name].open("rb") as log:
            log.seek(offsets[name])
            return log.read().decode(errors="replace")

    yield
    deadline = time.monotonic() + _READY_SECONDS
    absent: set[str] = set()
    while waiting := [name for name, line in lines.items() if line not in news(name)]:
        started = {name for name, log in logs.items() if log.exists()}
        absent, absent_before = started - set(processes.find(layout.folder).values()), absent
        dead = sorted(absent & absent_before)
        if dead or time.monotonic() > deadline:
            name, fault = (dead[0], "stopped") if dead else (waiting[0], f"took over {_READY_SECONDS} s")
            raise SandboxError(
                f"The sandbox's {name} daemon {fault}. The end of {logs[name]}:\n"
                + processes.last_lines(news(name))
            )
        time.sleep(0.2)


def _active_manager(layout: Layout) -> str:
    first, last = layout.resource_managers[0], layout.resource_managers[-1]
    return first if first == last or "active" in administer_yarn(layout, "-getServiceState", first) else last


def _activate_manager(layout: Layout, manager: str) -> None:
    if layout.options.high_availability:
        administer_yarn(layout, "-transitionToActive", manager)


def _format_hdfs(layout: Layout) -> None:
    first, *others = layout.name_nodes
    command = [*_java(layout, first, _NAME_NODE_CLASS), "-format", "-force"]
    processes.run("format HDFS", command, admin_variables(layout))
    for name in others:
        shutil.copytree(layout.home(first) / "names", layout.home(name) / "names")


def _activate_name_node(layout: Layout, name: str) -> None:
    if layout.options.high_availability:
        _administer_name_nodes(layout, "-transitionToActive", "--forceactive", name)
    (layout.data / _ACTIVE_NAME_NODE_FILE).write_text(name)


def _administer_name_nodes(layout: Layout, *arguments: str) -> None:
    command = [*_java(layout, "haadmin", "hdfs.tools.DFSHAAdmin"), *arguments]
    processes.run(f"run haadmin {' '.join(arguments)}", command, admin_variables(layout))


def _start_yarn_daemon(layout: Layout, name: str) -> None:
    role = "nodemanager.NodeManager" if name in layout.nodes else "resourcemanager.ResourceManager"
    command = _java(layout, name, f"yarn.server.{role}")
    if layout.private_binfmt:
        command = emulation.prepare_namespace(layout, name) + command
    _start(layout, name, command)


def _start(layout: Layout, name: str, command: list[str], extra: Mapping[str, str] | None = None) -> None:
    processes.start(
        layout.folder, name, command, {**_variables(layout), **(extra or {})}, layout.log_file(name)
    )


def _variables(layout: Layout) -> dict[str, str]:
    """Nothing is inherited: a node must not see the caller's Python, Spark or credentials."""
    variables = {"PATH": SYSTEM_PATH, "JAVA_HOME": str(layout.hadoop_java_home), "LANG": "C.UTF-8"}
    if layout.options.secure:
        return variables | {"KRB5_CONFIG": str(layout.kerberos.krb5_conf)}
    return variables


def _java(layout: Layout, name: str, main_class: str) -> list[str]:
    conf = write_daemon_conf(layout, name)
    scratch = layout.home(name) / "tmp"
    scratch.mkdir(exist_ok=True)
    return [
        str(layout.hadoop_java_home / "bin" / "java"),
        *jvm_flags(layout, quick_start=True),
        *("-Xms48m", "-Xmx512m", "-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),
        *(
            ["--add-opens=java.base/java.lang=ALL-UNNAMED"]
            if layout.options.hadoop_version == NEWEST_HADOOP
            else []
        ),
        # Not a variable, which the containers of a Hadoop 2 node would inherit.
        *([] if layout.options.secure else [f"-DHADOOP_USER_NAME={SUPERUSER}"]),
        # So that a node's JMX page names its CPU, as a real one does.
        *([f"-Dos.arch={'amd64' if name == 'x86_64' else name}"] if name in layout.nodes else []),
        f"-Djava.library.path={layout.hadoop_jars}",
        f"-Djava.io.tmpdir={scratch}",
        *("-classpath", f"{conf}:{layout.secrets}:{layout.hadoop_jars}/*"),
        f"org.apache.hadoop.{main_class}",
    ]
