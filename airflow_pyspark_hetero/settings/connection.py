"""What an Airflow connection says about a cluster."""

from __future__ import annotations

import base64
import difflib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.settings import values

DEFAULT_CONN_ID = "spark_hetero_default"
SPARK_BINARIES = ("spark-submit", "spark2-submit", "spark3-submit")
_VARIABLES = ("hadoop_conf_dir", "yarn_conf_dir", "spark_conf_dir", "hive_conf_dir", "hadoop_user_name")
_TEXTS = ("archive_store", "driver_python", "queue", "spark_binary", "spark_home", "principal")
_KNOWN = (
    *_VARIABLES,
    *_TEXTS,
    "glibc",
    "python_version",
    "deploy_mode",
    "keytab",
    "yarn_resourcemanager_webapp_address",
)
# The stock form saves these into every connection; they mean nothing on YARN.
_IGNORED = ("namespace", "rest_scheme", "rest_port")
_MODE_IN_HOST = {"yarn": None, "yarn-client": "client", "yarn-cluster": "cluster"}


@dataclass(frozen=True)
class ConnectionSettings:
    envs: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    archive_store: str | None = None
    glibc: str | None = None
    python_version: str | None = None
    driver_python: str | None = None
    queue: str | None = None
    deploy_mode: str | None = None
    spark_binary: str | None = None
    spark_home: str | None = None
    principal: str | None = None
    keytab: bytes | None = field(default=None, repr=False)
    resource_manager: str | None = field(default=None, repr=False)


def load_connection(conn_id: str, fetch: Callable[[str], Any]) -> ConnectionSettings:
    """`fetch` gives Airflow's Connection for an id."""
    try:
        connection = fetch(conn_id)
    except Exception as error:  # each Airflow version and secrets backend has its own
        raise SettingsError(
            f"The connection {conn_id!r} cannot be read ({error}). "
            "Create it, with the type spark_hetero and the host yarn, or correct conn_id."
        ) from None
    return read_connection(conn_id, connection.conn_type, connection.host, connection.extra)


def read_connection(conn_id: str, conn_type: str | None, host: str | None, extra: Any) -> ConnectionSettings:
    """`extra` is the connection's JSON text."""
    try:
        return _read(conn_type or "", (host or "yarn").strip().lower(), _extras(extra))
    except SettingsError as error:
        raise SettingsError(f"Connection {conn_id!r}: {error}") from None


def _extras(extra: str | None) -> dict[str, Any]:
    try:
        # Pairs are kept apart so that a key given twice is seen.
        given = json.loads((extra or "").strip().encode() or "{}", object_pairs_hook=tuple)
    except ValueError as error:
        raise SettingsError(f"its extra is not valid JSON ({error}). Correct it.") from None
    if not isinstance(given, tuple):
        raise SettingsError('its extra must be a JSON object, such as {"queue": "default"}.')
    extras: dict[str, Any] = {}
    for spelling, value in given:
        key = spelling.strip().lower().replace("-", "_")
        key = key.split("__", 2)[2] if key.startswith("extra__") and key.count("__") > 1 else key
        if key in _IGNORED or not values.text(value, f"the extra {spelling!r}"):
            continue
        if key not in _KNOWN and not key.startswith("env_"):
            close = difflib.get_close_matches(key, [*_KNOWN, "env_x86_64", "env_aarch64"], n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"Use env_<arch> or {', '.join(_KNOWN)}."
            raise SettingsError(f"the extra {spelling!r} is not known. {remedy}")
        if extras.setdefault(key, value) != value:
            raise SettingsError(f"the extra {key!r} is given twice, with different values. Keep one.")
    return extras


def _read(conn_type: str, host: str, extras: dict[str, Any]) -> ConnectionSettings:
    if conn_type.replace("-", "_") not in ("spark_hetero", "spark", "yarn"):
        raise SettingsError(f"its type is {conn_type!r}. Use a connection of type spark_hetero or spark.")
    # Spark ignores what follows yarn://. Given as a URI, that part alone is the connection's host.
    master = host.partition("://")[0] or "yarn"
    master = "yarn" if conn_type == "yarn" and master not in _MODE_IN_HOST else master
    if master not in _MODE_IN_HOST:
        raise SettingsError(
            f"its host is {host!r}, but this operator runs only on YARN. Set the host to 'yarn'; "
            "the cluster's address comes from hadoop_conf_dir."
        )
    text: dict[str, Any] = {key: str(value).strip() for key, value in extras.items()}
    mode = values.deploy_mode(extras.get("deploy_mode"), "deploy-mode")
    if mode and _MODE_IN_HOST[master] not in (None, mode):
        raise SettingsError(f"its host is {host!r} and its deploy-mode is {mode!r}. Set the host to 'yarn'.")
    if text.get("spark_binary", SPARK_BINARIES[0]) not in SPARK_BINARIES:
        raise SettingsError(
            f"spark-binary is {text['spark_binary']!r}. Use one of {', '.join(SPARK_BINARIES)}, on the PATH."
        )
    envs = {key.removeprefix("env_"): value for key, value in text.items() if key.startswith("env_")}
    return ConnectionSettings(
        envs=values.locations_by_architecture(envs, "the env_<arch> extras"),
        variables={key.upper(): text[key] for key in _VARIABLES if key in text},
        **{key: text.get(key) for key in _TEXTS},
        glibc=values.version(extras.get("glibc"), "glibc"),
        python_version=values.version(extras.get("python_version"), "python_version"),
        deploy_mode=mode or _MODE_IN_HOST[master],
        keytab=_keytab(text["keytab"]) if "keytab" in text else None,
        resource_manager=text.get("yarn_resourcemanager_webapp_address"),
    )


def _keytab(encoded: str) -> bytes:
    try:
        decoded = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        decoded = b""
    if not decoded.startswith(b"\x05"):
        raise SettingsError("keytab is not a keytab in base64. Paste the output of `base64 <keytab file>`.")
    return decoded
