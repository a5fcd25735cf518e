"""Writes one job's select_python.sh."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from shlex import quote

from airflow_pyspark_hetero import containers
from airflow_pyspark_hetero.architectures import SYNONYMS
from airflow_pyspark_hetero.envs.inspect import Environment

_TEMPLATE = (files(containers) / "select_python.sh").read_text()
PYTHON_ON_PATH = (files(containers) / "python_on_path.sh").read_text()


@dataclass(frozen=True)
class Choice:
    """`folder` is where the archive is unpacked; `environment` is None if it was not inspected."""

    folder: str
    environment: Environment | None = None


def selector_text(
    choices: Mapping[str, Choice],
    *,
    variables: Mapping[str, str] | None = None,
    modules: Sequence[str] = (),
    arguments: Mapping[str, str] | None = None,
    one_attempt: bool = False,
    path: str | None = None,
) -> str:
    """`modules` go first on Python's path; `arguments` maps each stand-in to the real argument.

    `one_attempt` refuses to run in any but YARN's first attempt. `path` replaces the inherited PATH.
    """
    lines = [f"shipped={quote(', '.join(choices))}"]
    lines += ["modules=" + ":".join(map(_anchored, modules))] if modules else []
    lines += [f"PATH={quote(path)}"] if path else []
    lines += ["one_attempt=yes"] if one_attempt else []
    lines += ["choose() {", "    case $1 in"]
    for architecture, choice in choices.items():
        names = [architecture, *(name for name, meant in SYNONYMS.items() if meant == architecture)]
        settings = " ".join(f"{name}={quote(value)}" for name, value in _settings(choice).items())
        lines.append(f"        {'|'.join(names)}) {settings} ;;")
    lines += ["        *) return 1 ;;", "    esac", "}"]
    lines += ["export_variables() {", "    :", *_exports(variables or {}), "}"]
    lines += ["restore_arguments=yes"] if arguments else []
    lines += ["restore_argument() {", *_restoring(arguments or {}), "}"]
    return _TEMPLATE.replace("# @job@", "\n".join(lines))


def fixed_interpreter_text(
    interpreter: str, modules: Sequence[str], arguments: Mapping[str, str], path: str
) -> str:
    """Stands in for the selector on a worker that has its own driver_python."""
    lines = ["#!/bin/sh", f"PATH={quote(path)}"]
    if modules:
        lines.append(f'export PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{quote(":".join(modules))}')
    lines += ["for argument; do", "    shift", *_restoring(arguments), '    set -- "$@" "$argument"', "done"]
    return "\n".join([*lines, f'exec {quote(interpreter)} "$@"', ""])


def _restoring(arguments: Mapping[str, str]) -> list[str]:
    cases = [f"        {quote(name)}) argument={quote(real)} ;;" for name, real in arguments.items()]
    return ["    case $argument in", *cases, "        *) ;;", "    esac"]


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
