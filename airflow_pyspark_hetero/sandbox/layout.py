"""Where one sandbox keeps its files and which ports it listens on."""

from __future__ import annotations

import json
import random
import socket
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from airflow_pyspark_hetero.architectures import DEFAULT_ARCHITECTURES, host_architecture
from airflow_pyspark_hetero.errors import SandboxError
from airflow_pyspark_hetero.sandbox.options import Options

HOST = "localhost"
LOOPBACK = "127.0.0.1"
SYSTEM_PATH = "/usr/bin:/bin"
REALM = "SANDBOX.TEST"
# The daemons run under their own Hadoop name, so that HDFS permissions apply to the user.
SUPERUSER = "sandbox-admin"
SERVICE_PRINCIPAL = f"{SUPERUSER}/{HOST}@{REALM}"
PROXIED_USER = "analyst"
SCHEDULER_USER = "scheduler"
MAPPED_NAME = "etl-service"
NAME_SERVICE = "sandbox"
LOG_AGGREGATION_FOLDER = "/app-logs"
MANAGER_SERVICES = (
    "address",
    "scheduler.address",
    "resource-tracker.address",
    "admin.address",
    "webapp.address",
)
# Below the range from which the kernel numbers outgoing connections, so none takes a port meanwhile.
_PORT_RANGE = range(20000, 32000)


@dataclass(frozen=True)
class Node:
    architecture: str
    id: str
    web_url: str
    local_dir: Path
    log_file: Path
    host: str


@dataclass(frozen=True)
class Kerberos:
    principal: str
    keytab: Path
    ticket_cache: Path
    krb5_conf: Path
    proxy_user: str


@dataclass(frozen=True)
class Layout:
    folder: Path
    options: Options
    user: str
    ports: dict[str, int]
    java_home: Path
    hadoop_java_home: Path
    hadoop_jars: Path
    private_binfmt: bool
    environment_name: str
    environment_architectures: list[str]

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=str, indent=2)

    @classmethod
    def from_json(cls, text: str) -> Layout:
        fields = json.loads(text)
        paths = {
            name: Path(fields[name]) for name in ("folder", "java_home", "hadoop_java_home", "hadoop_jars")
        }
        return cls(**{**fields, **paths, "options": Options(**fields["options"])})

    @property
    def data(self) -> Path:
        return self.folder / "data"

    @property
    def hadoop_conf(self) -> Path:
        return self.data / "conf" / "hadoop"

    @property
    def secrets(self) -> Path:
        return self.data / "secrets"

    @property
    def service_keytab(self) -> Path:
        return self.secrets / "service.keytab"

    @property
    def ca_certificate(self) -> Path:
        return self.secrets / "ca.pem"

    @property
    def kerberos(self) -> Kerberos:
        return self._login(self.user, "user", PROXIED_USER)

    @property
    def scheduler_kerberos(self) -> Kerberos:
        """A login that may act for the user.

        A secure node serves only logs that belong to the job's user, and here all files are the user's.
        """
        return self._login(SCHEDULER_USER, "scheduler", self.user)

    @property
    def mapped_kerberos(self) -> Kerberos:
        """A login under another name, which an auth_to_local rule turns into the user's."""
        return self._login(MAPPED_NAME, "mapped", PROXIED_USER)

    @property
    def logins(self) -> tuple[Kerberos, ...]:
        return (self.kerberos, self.scheduler_kerberos, self.mapped_kerberos)

    @property
    def resource_managers(self) -> tuple[str, ...]:
        return _resource_managers(self.options)

    @property
    def name_nodes(self) -> tuple[str, ...]:
        return _name_nodes(self.options)

    @property
    def hdfs_url(self) -> str:
        return f"hdfs://{NAME_SERVICE if self.options.high_availability else self.address('namenode')}"

    @property
    def environment_path(self) -> str:
        return f"/envs/{self.environment_name}"

    @property
    def nodes(self) -> dict[str, Node]:
        return {
            architecture: Node(
                architecture=architecture,
                id=self.address(architecture),
                web_url=self.web_url(f"{architecture}.web"),
                local_dir=self.home(architecture) / "local",
                log_file=self.log_file(architecture),
                host=host_of(architecture),
            )
            for architecture in DEFAULT_ARCHITECTURES
        }

    def address(self, service: str) -> str:
        return f"{host_of(service)}:{self.ports[service]}"

    def web_url(self, service: str) -> str:
        return f"{'https' if self.options.secure else 'http'}://{self.address(service)}"

    def home(self, daemon: str) -> Path:
        return self.data / daemon

    def log_file(self, daemon: str) -> Path:
        return self.folder / "logs" / f"{daemon}.log"

    def _login(self, name: str, file_stem: str, proxy_user: str) -> Kerberos:
        return Kerberos(
            principal=f"{name}@{REALM}",
            keytab=self.secrets / f"{file_stem}.keytab",
            ticket_cache=self.secrets / f"{file_stem}.tickets",
            krb5_conf=self.secrets / "krb5.conf",
            proxy_user=proxy_user,
        )


def host_of(service: str) -> str:
    """Nodes are named by address, since no other name would resolve without changing the system."""
    daemon = service.partition(".")[0]
    if daemon not in DEFAULT_ARCHITECTURES:
        return HOST
    # YARN breaks a tie between nodes by name. The native node wins, so that drivers run at full speed.
    return "127.0.0.11" if daemon == host_architecture() else "127.0.0.12"


def web_principal(host: str) -> str:
    return f"HTTP/{host}@{REALM}"


def choose_ports(options: Options) -> dict[str, int]:
    services = ["kdc", "datanode", "datanode.ipc", "datanode.web"]
    services += [name + suffix for name in _name_nodes(options) for suffix in ("", ".web")]
    services += [
        f"{manager}.{service}" for manager in _resource_managers(options) for service in MANAGER_SERVICES
    ]
    services += [node + suffix for node in DEFAULT_ARCHITECTURES for suffix in ("", ".localizer", ".web")]
    candidates = iter(random.SystemRandom().sample(_PORT_RANGE, 1000))
    return {service: _find_free_port(host_of(service), candidates) for service in services}


def _name_nodes(options: Options) -> tuple[str, ...]:
    return ("nn1", "nn2") if options.high_availability else ("namenode",)


def _resource_managers(options: Options) -> tuple[str, ...]:
    return ("rm1", "rm2") if options.high_availability else ("rm1",)


def _find_free_port(host: str, candidates: Iterator[int]) -> int:
    for port in candidates:
        with socket.socket() as probe:
            try:
                probe.bind((host, port))
            except OSError:
                continue
        return port
    raise SandboxError(f"Too few ports are free on {host}. Check that the loopback interface is up.")
