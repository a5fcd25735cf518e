"""Makes `conda env export`'s list, which describes one machine, fit other CPUs."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from airflow_pyspark_hetero.envs.build.blockers import Line, keep_solvable
from airflow_pyspark_hetero.envs.build.environment_file import CondaSpec

log = logging.getLogger(__name__)

_OF_ONE_PLATFORM = re.compile(
    r"_.*|.*_(linux|osx|win)-\w+|mkl([_-].*)?|intel-.*|blas|numpy-base"
    r"|lib(gcc|stdcxx|gomp|gfortran\d*|quadmath)(-ng)?"
    r"|vc(1\d_runtime|omp1\d)?|vs20\d\d_runtime|ucrt|m2w64-.*|msys2-.*|pywin.*|win_inet_pton|wincertstore|winpty"
    r"|libcxx(abi)?|appnope"
)
_NAMED_BY_NOBODY = re.compile(r"_(libgcc|openmp)_mutex|ld_impl_.*|libgcc(-ng)?|libffi|vc|libcxx")
_INSTALLERS = ("python", "pip", "setuptools", "wheel")


def is_export(specs: Collection[CondaSpec]) -> bool:
    is_exact = all(spec.version.startswith("=") for spec in specs)
    return is_exact and any(_NAMED_BY_NOBODY.fullmatch(spec.name) for spec in specs)


def split_export(
    specs: Collection[CondaSpec], needs_python: Callable[[str], bool]
) -> tuple[list[CondaSpec], list[CondaSpec]]:
    """Without builds: the Python packages, whose versions must stay, and the rest, with Python first."""
    packages: list[CondaSpec] = []
    others: list[CondaSpec] = []
    for spec in sorted(specs, key=lambda spec: spec.name != "python"):
        version, _, build = spec.version.lstrip("=").partition("=")
        if not _OF_ONE_PLATFORM.fullmatch(spec.name):
            is_package = spec.name not in _INSTALLERS and (build.startswith("py") or needs_python(spec.name))
            (packages if is_package else others).append(replace(spec, version=f"=={version}"))
    return packages, others


def add_what_fits(
    solves: Callable[[list[Line]], bool], packages: list[Line], others: Sequence[Line]
) -> list[Line]:
    """Each of `others` at its version if that resolves everywhere, else at any, else not at all."""
    present = keep_solvable(solves, packages, [Line(line.name, line.name) for line in others])
    names = {line.name for line in present}
    kept = keep_solvable(solves, present, [line for line in others if line.name in names])
    if moved := [line.name for line in others if line.name in names and line not in kept]:
        log.info("These get another version than was exported, to suit every CPU: %s", ", ".join(moved))
    if missing := [line.name for line in others if line.name not in names]:
        log.warning("These exported packages do not suit every CPU, and are left out: %s", ", ".join(missing))
    return kept
