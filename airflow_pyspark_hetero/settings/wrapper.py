"""Asks a vendor's wrapper script which Spark it starts, and with what."""

from __future__ import annotations

import json
import os
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path

from airflow_pyspark_hetero.cache import cache_folder
from airflow_pyspark_hetero.digests import digest_of_text, fingerprint

# A vendor's upgrade may switch Sparks and leave the wrapper as it is.
_REMEMBERED_SECONDS = 3600
_ANSWER_SECONDS = 60
_SEPARATOR = b"\0pyspark-hetero\0"
_STEERING_PREFIXES = ("SPARK", "HADOOP", "YARN", "HDP", "CDH", "JAVA_HOME", "PATH")
_SHELLS_OWN = ("BASH_ENV", "SHLVL", "PWD", "OLDPWD", "_")


@dataclass(frozen=True)
class WrapperAnswer:
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    conf: Mapping[str, str] = field(default_factory=dict, repr=False)
    properties_file: str | None = None


def ask_wrapper(binary: str, environment: Mapping[str, str]) -> WrapperAnswer:
    """The answer is empty if the wrapper never reaches Spark's own scripts on this machine."""
    steering = sorted(each for each in environment.items() if each[0].startswith(_STEERING_PREFIXES))
    memo = cache_folder("wrappers") / digest_of_text(fingerprint([Path(binary)]), steering)
    with suppress(OSError, ValueError, TypeError):
        known = WrapperAnswer(**json.loads(memo.read_text()))
        is_recent = time.time() - memo.stat().st_mtime < _REMEMBERED_SECONDS
        if is_recent and os.path.isdir(known.variables["SPARK_HOME"]):
            return known
    answer = _ask(binary, environment)
    if "SPARK_HOME" in answer.variables:
        with suppress(OSError):
            memo.write_text(json.dumps(asdict(answer)))
    return answer


def parse_variables(listing: bytes) -> dict[str, str]:
    """From the output of `env -0`."""
    return dict(os.fsdecode(entry).partition("=")[::2] for entry in listing.split(b"\0") if entry)


def _ask(binary: str, environment: Mapping[str, str]) -> WrapperAnswer:
    try:
        output = subprocess.run(
            [binary, "--version"],
            env={**environment, "BASH_ENV": str(Path(__file__).with_name("report_launch.sh"))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ANSWER_SECONDS,
        ).stdout
        _, command_line, listing, _ = output.split(_SEPARATOR)
    except (OSError, ValueError, subprocess.SubprocessError):
        return WrapperAnswer()
    options = list(pairwise(os.fsdecode(command_line).split("\0")))
    return WrapperAnswer(
        variables={
            name: value
            for name, value in parse_variables(listing).items()
            if name == "SPARK_HOME" or (value != environment.get(name) and name not in _SHELLS_OWN)
        },
        conf=dict(value.partition("=")[::2] for flag, value in options if flag in ("--conf", "-c")),
        properties_file=dict(options).get("--properties-file"),
    )
