"""Writes one job's select_python.sh."""

from __future__ import annotations

import os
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
    layer: str = ""
    """Where the project's own files are unpacked, if they come apart."""


def selector_text(
    choices: Mapping[str, Choice],
    *,
    variables: Mapping[str, str] | None = None,
    arguments: Mapping[str, str] | None = None,
    modules: Sequence[str] = (),
    hooks: str | None = None,
    cpu_files: str | None = None,
    last_path: str = "",
    one_attempt: bool = False,
    worker_path: str | None = None,
    own_python: str | None = None,
) -> str:
    """
    :param arguments: each stand-in, with the real argument
    :param modules: what goes first on Python's path. Relative paths start at the container's folder
    :param last_path: what goes last on it, written as a value for YARN
    :param one_attempt: refuse to run in any but YARN's first attempt
    :param worker_path: the PATH, for a selector that runs on the Airflow worker
    :param own_python: an interpreter there, in place of `choices`
    """
    settings = {
        "shipped": quote(", ".join(choices)),
        "modules": ":".join(map(_anchored, modules)),
        "hooks": hooks and _anchored(hooks),
        "cpu_files": cpu_files and _anchored(cpu_files),
        "last_path": last_path and _as_yarn_expands(last_path),
        "one_attempt": "yes" * one_attempt,
        "in_container": "" if worker_path else "yes",
        "PATH": worker_path and quote(worker_path),
        "python": own_python and quote(own_python),
        "restore_arguments": "yes" if arguments else "",
    }
    lines = [f"{name}={value}" for name, value in settings.items() if value]
    lines += ["choose() {", "    case $1 in"]
    for architecture, choice in choices.items():
        names = [architecture, *(name for name, meant in SYNONYMS.items() if meant == architecture)]
        own = " ".join(f"{name}={quote(value)}" for name, value in _settings(choice).items())
        lines.append(f"        {'|'.join(names)}) {own} ;;")
    lines += ["        *) return 1 ;;", "    esac", "}"]
    for function, for_loader in (("export_variables", False), ("export_loader_variables", True)):
        chosen = {name: it for name, it in (variables or {}).items() if name.startswith("LD_") == for_loader}
        lines += [f"{function}() {{", "    :", *_exports(chosen), "}"]
    lines += ["restore_argument() {", "    case $argument in"]
    lines += [f"        {quote(name)}) argument={quote(real)} ;;" for name, real in (arguments or {}).items()]
    lines += ["        *) ;;", "    esac", "}"]
    return _TEMPLATE.replace("# @job@", "\n".join(lines))


def task_variables_text(variables: Mapping[str, str]) -> str:
    """What the selector takes in PYSPARK_HETERO_TASK_VARIABLES."""
    script = os.fsencode("\n".join(_exports(variables)))
    return re.sub(rb"[^ -~]|\\", lambda match: b"\\0%03o" % ord(match[0]), script).decode()


def _as_yarn_expands(value: str) -> str:
    """Its variables are filled in, and the rest stays text."""
    pieces = re.split(r"\{\{(\w+)\}\}|\$\{(\w+)\}|\$(\w+)", value.replace("<CPS>", ":"))
    return "".join(f'"${{{it}}}"' if index % 4 else quote(it) for index, it in enumerate(pieces) if it)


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
        "layer": choice.layer,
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
