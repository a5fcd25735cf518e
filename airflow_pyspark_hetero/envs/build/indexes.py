"""Where Python packages come from: the requirements' options, then uv's settings, or else pip's."""

from __future__ import annotations

import configparser
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli

from airflow_pyspark_hetero.digests import digest_of_files
from airflow_pyspark_hetero.envs.build.key_text import without_credentials
from airflow_pyspark_hetero.envs.build.local_sources import linked_files
from airflow_pyspark_hetero.envs.build.requirements_file import PipLine, local_path
from airflow_pyspark_hetero.errors import SettingsError

SYSTEM_SETTINGS = Path("/etc")
# These variables are folded into the settings, where their order is ours to decide.
UV_SOURCE_VARIABLES = {
    "UV_INDEX_URL": "index-url",
    "UV_DEFAULT_INDEX": "index-url",
    "UV_EXTRA_INDEX_URL": "extra-index-url",
    "UV_INDEX": "extra-index-url",
    "UV_FIND_LINKS": "find-links",
}
_SOURCES = set(UV_SOURCE_VARIABLES.values())
_TRUE = ("1", "y", "yes", "t", "true", "on")
# uv's other settings that decide which files are installed.
_RESOLVER_SETTINGS = (
    *("index-strategy", "resolution", "prerelease", "fork-strategy", "exclude-newer", "torch-backend"),
    *("exclude-newer-package", "no-binary", "only-binary", "no-build", "config-settings", "build-constraint"),
)
_PIP_TO_UV_VARIABLES = {
    "cert": ("SSL_CERT_FILE",),
    "client-cert": ("SSL_CLIENT_CERT",),
    "proxy": ("HTTP_PROXY", "HTTPS_PROXY"),
}


@dataclass(frozen=True)
class Indexes:
    uv_settings: dict[str, Any] = field(default_factory=dict)
    """A whole uv.toml. Its `index` list is in the order of search."""
    uv_variables: dict[str, str] = field(default_factory=dict)
    identity: tuple[str, ...] = ()
    """What these add to a key. Empty on a worker that has no such settings."""


def read_indexes(options: Sequence[PipLine]) -> Indexes:
    def given(option: str) -> list[str]:
        return [line.text().partition(" ")[2] for line in options if line.name == option]

    settings, variables = _read_uv_settings(), {}
    if not (_indexes_in(settings) or settings.get("no-index")):
        pip = _read_pip_settings()
        variables = {to: pip[name] for name in pip for to in _PIP_TO_UV_VARIABLES.get(name, ())}
        if pip.get("keyring-provider") == "subprocess":
            settings.setdefault("keyring-provider", "subprocess")
        for name, in_uv in (("find-links", "find-links"), ("trusted-host", "allow-insecure-host")):
            settings[in_uv] = [*settings.get(in_uv, []), *pip.get(name, "").split()]
        if not given("--index-url") and not given("--no-index"):  # as in pip, these replace every index
            settings |= {"index-url": pip.get("index-url")}
            settings["extra-index-url"] = pip.get("extra-index-url", "").split()
        if pip.get("no-index", "").lower() in _TRUE:
            settings["no-index"] = True

    workers_indexes = _indexes_in(settings)
    workers_links = dict(filter(None, map(_links_and_identity, settings.get("find-links", []))))
    identity = [_index_identity(index) for index in workers_indexes]
    identity += [*workers_links.values(), *["no-index"] * bool(settings.get("no-index"))]
    for name in _RESOLVER_SETTINGS:
        in_file = settings.get("pip", {}).get(name) or settings.get(name)
        if value := os.environ.get(f"UV_{name.upper().replace('-', '_')}") or in_file:
            identity.append(f"{name} {value}")

    links = [*given("--find-links"), *workers_links]
    indexes: list[dict[str, Any]] = []
    if links and not given("--no-index"):
        # Unlike `find-links`, a flat index ends the search for each name that it has.
        indexes += [{"url": url, "format": "flat"} for url in links]
        variables["UV_INDEX_STRATEGY"] = "first-index"
        identity.append("links first")  # an archive of release 0.1.0 may hold what an index offered instead
    indexes += [{"url": url} for url in given("--extra-index-url")]
    indexes += [index for index in workers_indexes if not index.get("default")]
    mains = [{"url": url, "default": True} for url in reversed(given("--index-url"))]
    indexes += [index for index in mains + workers_indexes if index.get("default")][:1]
    settings = {name: value for name, value in settings.items() if name not in _SOURCES}
    settings["allow-insecure-host"] = [*settings.get("allow-insecure-host", []), *given("--trusted-host")]
    return Indexes(settings | {"index": indexes, "find-links": links}, variables, tuple(identity))


def _indexes_in(settings: dict[str, Any]) -> list[dict[str, Any]]:
    """An explicit index serves only projects that name it, and those sources are not followed."""

    def table(text: str) -> dict[str, Any]:
        named = re.fullmatch(r"([\w.-]+)=(.+)", text)
        return {"name": named[1], "url": named[2]} if named else {"url": text}

    main = [table(settings["index-url"]) | {"default": True}] if settings.get("index-url") else []
    listed = [index for index in settings.get("index", []) if not index.get("explicit")]
    return [*map(table, settings.get("extra-index-url", [])), *main, *listed]


def _index_identity(index: dict[str, Any]) -> str:
    option = "--index-url" if index.get("default") else "--extra-index-url"
    return without_credentials(f"{option} {index.get('url')}").rstrip("/")


def _links_and_identity(location: str) -> tuple[str, str] | None:
    """None for a folder that is empty or missing, which pip passes over too."""
    if not (path := local_path(location, Path.cwd())):
        return location, without_credentials(location)
    files = sorted(linked_files(path)) if path.exists() else []
    identity = repr([(file.name, digest_of_files([file])) for file in files])
    return (path.as_uri(), identity) if files else None


def _read_uv_settings() -> dict[str, Any]:
    system = [folder / "uv/uv.toml" for folder in (*_system_folders(), SYSTEM_SETTINGS)]
    files = [*[path for path in system if path.is_file()][:1], _user_folder() / "uv/uv.toml"]
    if named := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(named)]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in _TRUE:
        files = []
    layers = []
    for path in files:
        try:
            document = tomli.loads(path.read_text("utf-8-sig")) if named or path.is_file() else {}
        except (OSError, ValueError) as error:
            raise SettingsError(f"Cannot read uv's settings in {path}: {error}. Correct the file.") from None
        pip = document.get("pip", {})
        layers += [document, {name: pip.pop(name) for name in pip.keys() & {"no-index", *_SOURCES}}]
    for variable, name in UV_SOURCE_VARIABLES.items():
        if value := os.environ.get(variable, "").strip():
            layers.append({name: value if name == "index-url" else value.replace(",", " ").split()})
    settings: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            earlier = settings.get(name, type(value)())
            if isinstance(value, list):
                settings[name] = [*value, *earlier]
            else:
                settings[name] = earlier | value if isinstance(value, dict) else value
    return settings


def _read_pip_settings() -> dict[str, str]:
    """From the places that pip reads, each of which overrides those before it."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    files = [*(folder / "pip/pip.conf" for folder in _system_folders()), SYSTEM_SETTINGS / "pip.conf"]
    if not os.path.exists(named):
        files += [Path("~/.pip/pip.conf").expanduser(), _user_folder() / "pip/pip.conf"]
    files += [Path(sys.prefix, "pip.conf"), Path(named)]
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in [] if named == os.devnull else filter(os.path.isfile, files):
        parser = configparser.RawConfigParser()
        try:
            parser.read_string(path.read_text("utf-8-sig", errors="replace"))
        except (OSError, configparser.Error) as error:  # its text would quote a line, with any password
            raise SettingsError(
                f"Cannot read pip's settings in {path} ({type(error).__name__}). Try `pip config list`."
            ) from None
        for section in sections.keys() & parser.sections():
            sections[section] |= {_pip_name(name): value for name, value in parser.items(section)}
    variables = {_pip_name(name[4:]): value for name, value in os.environ.items() if name.startswith("PIP_")}
    return {name: value for each in (*sections.values(), variables) for name, value in each.items() if value}


def _pip_name(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--").replace("pypi-url", "index-url")


def _system_folders() -> list[Path]:
    return [Path(folder) for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]


def _user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()
