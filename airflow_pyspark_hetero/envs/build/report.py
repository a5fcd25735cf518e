"""What a build tells its caller, during and after."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from airflow_pyspark_hetero.envs.build.request import Request
from airflow_pyspark_hetero.envs.layers import OwnFiles

log = logging.getLogger(__name__)

Progress = Callable[[str, int, int], None]
"""Called with a step's name, the work done and the work in all. Each step starts with 0 done."""


def log_progress(step: str, done: int, total: int) -> None:
    if done == 0:
        log.info("%s", step)


@dataclass(frozen=True)
class Report:
    output: Path
    python: str
    glibc: str
    """The oldest that a node may have."""
    packages: Mapping[str, Mapping[str, str]]
    """Architecture, then package name, to version."""
    archive_bytes: int
    unpacked_bytes: int
    entries: int
    package_bytes: Mapping[str, int]
    """Each package's share of `archive_bytes`, largest first."""
    seconds: float


@dataclass(frozen=True)
class Split:
    own: OwnFiles
    base: Request
    """The projects' wheels stand in it for their folders, and its key follows only what they require."""
    folders: Mapping[Path, Path]
    """Each of those wheels, to its folder."""
