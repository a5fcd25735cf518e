"""Reads conda's environment.yml."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from airflow_pyspark_hetero.envs.build.requirements_file import MAX_LINES, RequirementsReader, read_text
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.secrets import secrets_in

DEFAULT_CHANNEL = "conda-forge"
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SECTIONS = {"channels", "dependencies", "variables", "skip_post_link"}
_IGNORED_SECTIONS = {"name", "prefix", "platforms", "category"}
_SPEC = re.compile(r"(?:(\S+)::)?([\w.-]+)\s*([=<>!~\[\d*].*)?")


@dataclass(frozen=True)
class CondaSpec:
    name: str
    version: str = ""
    channel: str = ""

    def __str__(self) -> str:
        return f"{self.channel}{'::' if self.channel else ''}{self.name} {self.version}".strip()


@dataclass(frozen=True)
class CondaInput:
    channels: tuple[str, ...] = (DEFAULT_CHANNEL,)
    specs: tuple[CondaSpec, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    skip_post_link: tuple[str, ...] = ()
    """Packages that the job can use without their install scripts."""


def read_environment_file(path: Path, pip: RequirementsReader) -> CondaInput:
    """The `pip:` section goes to `pip`."""
    try:
        return _read(_sections(path), path, pip)
    except ValueError as error:
        raise SettingsError(pip.found.mask(f"{path}: {error}")) from None


def _sections(path: Path) -> dict[str, Any]:
    try:
        # BaseLoader leaves every value as text, so 3.10 does not become 3.1.
        root = yaml.compose(text := read_text(path), Loader=yaml.BaseLoader)
        document = yaml.load(text, Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(
            f"this is not valid YAML{place}: {getattr(error, 'problem', 'unreadable')}."
        ) from None
    if not isinstance(document, dict):
        raise ValueError("expected a `dependencies:` section that lists the packages.")
    sections = {key.lower(): value for key, value in document.items()}
    if root and len(sections) != len(root.value):
        raise ValueError("a section is given twice. Merge the two.")
    if unknown := sorted(set(sections) - _SECTIONS - _IGNORED_SECTIONS):
        raise ValueError(f"{unknown[0]!r} is not a section. Use channels, dependencies and variables.")
    return sections


def _read(sections: dict[str, Any], path: Path, pip: RequirementsReader) -> CondaInput:
    specs = set()
    for item in _list_under(sections, "dependencies"):
        if isinstance(item, dict) and list(item) == ["pip"]:
            pip.add_text("\n".join(_texts_under(item, "pip")), path)
        elif not isinstance(item, str):
            raise ValueError("`dependencies:` holds package names and at most a `pip:` list.")
        elif spec := _SPEC.fullmatch(item.strip()):
            specs.add(CondaSpec(spec[2].lower(), _version(spec[3] or ""), _channel(spec[1] or "", pip)))
        else:
            raise ValueError(f"{item!r} is not a conda package. Write it like numpy=1.26.")
    listed = [_channel(channel, pip) for channel in _texts_under(sections, "channels")]
    channels = [*listed, DEFAULT_CHANNEL, *sorted(spec.channel for spec in specs)]
    return CondaInput(
        channels=tuple(dict.fromkeys(filter(None, channels))),
        specs=tuple(sorted(specs, key=str)),
        variables=_variables(sections),
        skip_post_link=tuple(name.lower() for name in _texts_under(sections, "skip_post_link")),
    )


def _version(text: str) -> str:
    return re.sub(r"(?<=[=<>,|]) ", "", " ".join(text.split()))


def _channel(name: str, pip: RequirementsReader) -> str:
    """conda-forge stands in for `defaults`, whose packages do not mix with its Python."""
    return "" if name.lower() in ("defaults", "nodefaults") else pip.expand(name.strip())


def _list_under(mapping: dict[str, Any], key: str) -> list[Any]:
    items = mapping.get(key) or []
    if not isinstance(items, list) or len(items) > MAX_LINES:
        raise ValueError(f"`{key}:` must be a list of at most {MAX_LINES:,} lines that start with '- '.")
    return [item for item in items if item]


def _texts_under(mapping: dict[str, Any], key: str) -> list[str]:
    items = _list_under(mapping, key)
    if not all(isinstance(item, str) for item in items):
        raise ValueError(f"each item under `{key}:` must be text. Quote any that holds ': '.")
    return items


def _variables(sections: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    variables = sections.get("variables") or {}
    if not isinstance(variables, dict):
        raise ValueError("`variables:` must hold lines such as `NAME: value`.")
    for name, value in variables.items():
        if not VARIABLE_NAME.fullmatch(name) or not isinstance(value, str) or "\0" in value:
            raise ValueError(f"the variable {name!r} needs a name that a shell accepts and a text value.")
        if secrets_in({name: value}):
            raise ValueError(
                f"the variable {name} holds a secret, which whoever can read the archive would see. "
                "Give it in the task's env_vars."
            )
    return tuple(sorted(variables.items()))


def channel_alias() -> str | None:
    """conda's own setting for a mirror, which rattler does not read."""
    if alias := os.environ.get("CONDA_CHANNEL_ALIAS"):
        return alias
    for name in (os.environ.get("CONDARC"), "~/.condarc", "~/.conda/.condarc", "/etc/conda/.condarc"):
        if name and (path := Path(name).expanduser()).is_file():
            with path.open("rb") as file:
                try:
                    settings = yaml.safe_load(file)
                except yaml.YAMLError:
                    raise SettingsError(f"{path} is not valid YAML. Correct it.") from None
            if isinstance(settings, dict) and settings.get("channel_alias"):
                return os.path.expandvars(str(settings["channel_alias"]))
    return None
