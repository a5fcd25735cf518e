"""Chooses the interpreter and other conda packages, at the same versions for every architecture."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import rattler

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.envs.build.agreement import (
    UnsolvableError,
    Versions,
    align_versions,
    disagreement_error,
)
from airflow_pyspark_hetero.envs.build.blockers import Line, Target, explain, solves
from airflow_pyspark_hetero.envs.build.channels import Channels, Records, Solution
from airflow_pyspark_hetero.envs.build.conda_export import add_what_fits, is_export, split_export
from airflow_pyspark_hetero.envs.build.request import CONDA_PLATFORMS, Request
from airflow_pyspark_hetero.envs.build.spark_support import Bounds, describe_bounds, solve_within_bounds
from airflow_pyspark_hetero.envs.build.workspace import Workspace
from airflow_pyspark_hetero.errors import BuildError

log = logging.getLogger(__name__)

_PREFERRED_GCC = ">=13,<15"  # later ones reject more of the code that is published
# One of SQLite's two builds pulls in Unicode tables that Python does not use: 17 MB on a download of 42.
_WITHOUT_ICU = "icu <0a0"


class Conda:
    def __init__(self, request: Request, workspace: Workspace, refresh: bool) -> None:
        self._request = request
        self._channels = Channels(request, workspace, refresh)
        self._lines = self._channels.lines
        self._target = Target(request.python_version, request.glibc, request.architectures)
        self._named = {spec.name for spec in request.conda.specs}
        self._bounds: Bounds = {}

    def resolve(self) -> Solution:
        if is_export(self._request.conda.specs) and not self._solves(self._lines):
            self._fit_export()
        try:
            solution = solve_within_bounds(
                self._resolve, self._request.spark, self._request.pins_bounded_library
            )
        except UnsolvableError as error:
            plain = UnsolvableError(f"The conda packages cannot be resolved {error}")
            raise explain(self, self._lines, self._target, self._request) or plain from None
        if "pyspark" in _versions(solution[self._request.architectures[0]]):
            log.info("pyspark is left out, since Spark brings its own.")
        return {
            arch: [each for each in records if each.name.normalized != "pyspark"]
            for arch, records in solution.items()
        }

    def attempt(self, lines: Sequence[Line], target: Target) -> Mapping[str, str]:
        # The file's own Python is set aside while another is tried.
        specs = [line.text for line in lines if line.name != "python" or target.python == self._target.python]
        specs.append(f"python {target.python}.*")
        try:
            solution = self._channels.solve(target.architectures, specs, self._bound_specs(), target.glibc)
        except UnsolvableError as error:
            raise UnsolvableError(f"{error}\n{describe_bounds(self._bounds, str(error))}") from None
        return package_versions(solution[target.architectures[0]])

    def is_unknown(self, line: Line, reason: str) -> bool:
        return not self._channels.records_named(line.name)

    def dependency_at_fault(self, line: Line, reason: str) -> Line | None:
        return None  # nobody can change what a conda package needs

    def alternatives(self, line: Line, target: Target) -> Iterator[Line]:
        if version := re.search(r"==?([0-9]+\.[0-9]+)", line.text):
            yield Line(line.name, f"{line.name} {version[1]}.*")
        yield Line(line.name, line.name)

    def _solves(self, lines: list[Line]) -> bool:
        return solves(self, lines, self._target)

    def _fit_export(self) -> None:
        def needs_python(name: str) -> bool:
            records = self._channels.records_named(name)
            return bool(records) and all(_needs(record, "python") for record in records)

        packages, others = split_export(self._request.conda.specs, needs_python)
        self._named = {spec.name for spec in packages}
        self._lines = list(map(self._channels.line_for, packages))
        if self._solves(self._lines):
            self._lines = add_what_fits(self._solves, self._lines, list(map(self._channels.line_for, others)))

    def _bound_specs(self) -> list[str]:
        return [f"{name} <{limit}.0a0" for name, limit in self._bounds.items()]

    def _resolve(self, bounds: Bounds) -> Solution:
        self._bounds = bounds
        wanted = [f"python {self._request.python_version}.*", *(line.text for line in self._lines)]
        named = {"python", *self._named}
        preferred: list[str] = []

        def visible_to_jobs(solution: Solution) -> Versions:
            return {
                arch: _versions(
                    [each for each in records if each.name.normalized in named or _needs(each, "python")]
                )
                for arch, records in solution.items()
            }

        def solve(limits: Sequence[str], caps: Mapping[str, Any]) -> Solution:
            capped = [f"{name} <={cap}" for name, cap in caps.items()]
            return self._channels.solve(
                self._request.architectures, wanted, [*limits, *capped, *preferred, *self._bound_specs()]
            )

        for wish in self._request.preferences if self._lines else []:
            with suppress(UnsolvableError):
                solve([wish], {})
                preferred.append(wish)
        solution, differing = align_versions(lambda caps: solve([], caps), visible_to_jobs, solve([], {}))
        if differing:
            raise disagreement_error(differing, visible_to_jobs(solution))

        # What follows may change the C libraries underneath, never the versions just agreed.
        limits = [
            f"{name} =={version}"
            for each in visible_to_jobs(solution).values()
            for name, version in each.items()
        ]
        if _users_of("icu", solution) == {"libsqlite"}:
            with suppress(UnsolvableError):
                solution = solve([*limits, _WITHOUT_ICU], {})
                limits.append(_WITHOUT_ICU)
        solution, differing = align_versions(
            lambda caps: solve(limits, caps),
            lambda found: {arch: _versions(records) for arch, records in found.items()},
            solution,
        )
        if differing:
            log.info(
                "These C libraries have no version that fits every architecture: %s", ", ".join(differing)
            )
        return solution

    def resolve_interpreter(self, architecture: str, version: str) -> Records:
        """Python alone, for a building machine whose CPU is not among the targets."""
        try:
            return self._channels.solve([architecture], [f"python =={version}"], [])[architecture]
        except UnsolvableError:  # bytecode is the same throughout a minor version
            return self._channels.solve([architecture], [f"python {self._request.python_minor}.*"], [])[
                architecture
            ]

    def resolve_cxx_runtime(self, architecture: str, records: Records) -> Records:
        """What must be added to `records` for libstdc++. It matches their libgcc."""
        present = package_versions(records)
        limits = [f"{name} =={version}" for name, version in present.items()]
        name = "libstdcxx" if "libgcc" in present else "libstdcxx-ng"  # its name before GCC 12.4
        found = self._channels.solve([architecture], [name], limits)[architecture]
        return [record for record in found if record.name.normalized not in present]

    def install_compilers(self, architecture: str, records: Records) -> Path:
        """They run here, and make code for the glibc asked for and the libgcc in `records`."""
        log.info("Installing the compilers for %s", architecture)
        host, platform = host_architecture(), CONDA_PLATFORMS[architecture]
        versions = package_versions(records)
        runtime = versions.get("libgcc") or versions["libgcc-ng"]
        specs = [f"gxx_impl_{platform} <={runtime}", f"sysroot_{platform} >=2.17,<={self._request.glibc}"]
        glibc = str(os.confstr("CS_GNU_LIBC_VERSION")).split()[1]
        try:
            try:
                found = self._channels.solve([host], specs, [f"gxx_impl_{platform} {_PREFERRED_GCC}"], glibc)
            except UnsolvableError:
                found = self._channels.solve([host], specs, [], glibc)
        except UnsolvableError as error:
            raise BuildError(
                f"A package must be compiled for {architecture}, but the channels have no compiler {error}\n"
                "Add it to the mirror, or provide the package's wheel through --find-links."
            ) from None
        return self._channels.install(found)[host]

    def install(self, solution: Solution) -> dict[str, Path]:
        return self._channels.install(solution)


def package_versions(records: Records) -> dict[str, str]:
    return {name: str(version) for name, version in _versions(records).items()}


def _versions(records: Records) -> dict[str, Any]:
    return {record.name.normalized: record.version for record in records}


def _needs(record: rattler.RepoDataRecord, name: str) -> bool:
    return any(spec.split()[0] == name for spec in record.depends)


def _users_of(name: str, solution: Solution) -> set[str]:
    return {each.name.normalized for records in solution.values() for each in records if _needs(each, name)}
