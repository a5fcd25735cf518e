"""Writes one job's select_python.sh."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING

from airflow_pyspark_hetero.architectures import SYNONYMS

if TYPE_CHECKING:
    from airflow_pyspark_hetero.envs.inspect import Environment

_TEMPLATE = Path(__file__).with_name("select_python.sh")


@dataclass(frozen=True)
class Choice:
    """`folder` is where the archive is unpacked; `environment` is None if it was not examined."""

    folder: str
    environment: Environment | None = None


def selector(
    choices: Mapping[str, Choice],
    *,
    variables: Mapping[str, str] | None = None,
    modules: Sequence[str] = (),
    arguments: Mapping[str, str] | None = None,
    working_folder: Path | None = None,
) -> str:
    """`modules` go first on Python's path; `arguments` maps each stand-in to the real argument."""
    lines = [f"shipped={quote(', '.join(choices))}"]
    lines += ["modules=" + ":".join(map(_anchored, modules))] if modules else []
    lines += [f"cd {quote(str(working_folder))} || exit"] if working_folder else []
    lines += ["choose() {", "    case $1 in"]
    for architecture, choice in choices.items():
        names = [architecture, *(name for name, meant in SYNONYMS.items() if meant == architecture)]
        settings = " ".join(f"{name}={quote(value)}" for name, value in _settings(choice).items())
        lines.append(f"        {'|'.join(names)}) {settings} ;;")
    lines += ["        *) return 1 ;;", "    esac", "}"]
    lines += ["export_variables() {", "    :", *_exports(variables or {}), "}"]
    lines += ["restore=yes"] if arguments else []
    lines += ["restore_argument() {", "    case $argument in"]
    lines += [f"        {quote(name)}) argument={quote(real)} ;;" for name, real in (arguments or {}).items()]
    lines += ["        *) ;;", "    esac", "}"]
    return _TEMPLATE.read_text().replace("# @job@", "\n".join(lines))


def fixed_interpreter(interpreter: str, modules: Sequence[str], working_folder: Path) -> str:
    """Stands in for the selector on a worker that has its own driver_python."""
    lines = ["#!/bin/sh", f"cd {quote(str(working_folder))} || exit"]
    if modules:
        lines.append(f'export PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{quote(":".join(modules))}')
    return "\n".join([*lines, f'exec {quote(interpreter)} "$@"', ""])


def _anchored(path: str) -> str:
    return quote(path) if path.startswith("/") else f'"$base"/{quote(path)}'


def _exports(variables: Mapping[str, str]) -> list[str]:
    # Spark's own PYTHONPATH must stay, or Python would not find pyspark.
    kept = {"PYTHONPATH": '"${PYTHONPATH:+$PYTHONPATH:}"'}
    return [f"    export {name}={kept.get(name, '')}{quote(value)}" for name, value in variables.items()]


def _settings(choice: Choice) -> dict[str, str]:
    if (environment := choice.environment) is None:
        return {"root": choice.folder}
    return {
        "root": posixpath.join(choice.folder, environment.root).rstrip("/"),
        "interpreter": environment.interpreter,
        "libstdcxx": "lib/libstdc++.so.6" if environment.has_libstdcxx else "",
        "certificates": environment.ca_bundle or "",
        "activation": _activation(environment),
    }


def _activation(environment: Environment) -> str:
    """Shell code that does what `conda activate` would, with the build's paths moved to this folder."""
    prefixes = sorted(environment.build_prefixes, key=len, reverse=True)
    old = "|".join(map(re.escape, prefixes))
    lines = []
    for name, value in dict(environment.variables).items():
        if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            pieces = re.split(old, value) if old else [value]
            lines.append(f"export {name}=" + '"$CONDA_PREFIX"'.join(map(quote, pieces)))
    if prefixes and environment.activation_scripts:
        search = " ".join(f"-e {quote(prefix)}" for prefix in prefixes)
        patterns = [re.sub(r"[][\\.*^$|]", r"\\\g<0>", prefix) for prefix in prefixes]
        edits = " ".join(f'-e {quote(f"s|{pattern}|")}"$CONDA_PREFIX|g"' for pattern in patterns)
        lines.append(
            f'run() {{ if grep -qF {search} "$1"; then eval "$(sed {edits} "$1")"; else . "$1"; fi; }}'
        )
    command = "run" if prefixes else "."
    lines += [f'{command} "$CONDA_PREFIX"/{quote(script)}' for script in environment.activation_scripts]
    return "\n".join(lines)
