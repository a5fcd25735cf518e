"""Chooses the same release of each Python package for every architecture, and installs them."""

from __future__ import annotations

import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.version import Version

from airflow_pyspark_hetero.envs.build.agreement import (
    UnsolvableError,
    Versions,
    align_versions,
    disagreement_error,
)
from airflow_pyspark_hetero.envs.build.blockers import NEWEST_GLIBC, Line, Target, explain
from airflow_pyspark_hetero.envs.build.local_sources import copy_project
from airflow_pyspark_hetero.envs.build.pins import Pin
from airflow_pyspark_hetero.envs.build.requirements_file import PipLine
from airflow_pyspark_hetero.envs.build.resolver import NETWORK_ADVICE, Resolver, Solution
from airflow_pyspark_hetero.envs.build.sources import Compiler, SourceError, Sources
from airflow_pyspark_hetero.envs.build.spark_support import Bounds, solve_within_bounds
from airflow_pyspark_hetero.envs.build.stand_ins import write_conda_stand_ins
from airflow_pyspark_hetero.envs.build.toolchain import Toolchain
from airflow_pyspark_hetero.envs.build.uv import Uv, UvError
from airflow_pyspark_hetero.errors import BuildError

log = logging.getLogger(__name__)

_HASH_ADVICE = "With hashes, pin every package and list the hash of each architecture's wheel."


class Wheels:
    def __init__(
        self,
        uv: Uv,
        conda_prefixes: Mapping[str, Path],
        toolchain_for: Callable[[str], Toolchain],
        refresh: bool,
    ) -> None:
        self._uv = uv
        self._request = request = uv.request
        self._target = Target(uv.python_version, request.glibc, request.architectures)
        # pyspark comes last, so that it gives way to the newest releases of the packages that need it.
        requirements = sorted(request.pip.requirements, key=lambda line: line.name == "pyspark")
        self._lines = [Line(line.name, self._text(line)) for line in requirements]
        self._lines += [Line(line.name, self._text(line), True) for line in request.pip.constraints]
        library = f"lib/python{request.python_minor}"
        self._libraries = {arch: prefix / library for arch, prefix in conda_prefixes.items()}
        self._from_conda = {
            arch: write_conda_stand_ins(folder / "site-packages", self._new_folder())
            for arch, folder in self._libraries.items()
        }
        self._resolver = Resolver(uv, self._from_conda, refresh)
        self._sources = Sources(uv, toolchain_for)
        self._preferred: list[Line] = []
        self._held_back: dict[str, str] = {}
        """Packages for which an older release's wheel saves compiling, with the reason."""
        self._to_compile: set[Pin] = set()
        self._failures: dict[Pin, str] = {}
        self._compiled: dict[tuple[Pin, str], Path] = {}

    def resolve(self) -> Solution:
        """Also builds whatever has no wheel."""
        try:
            solution = solve_within_bounds(
                self._resolve, self._request.spark, self._request.pins_bounded_library
            )
        except UnsolvableError as error:
            raise self._explain() or error from None
        self._log_choices(solution)
        left_out = {"pyspark", *self._request.layered}
        solution = {
            arch: [pin for pin in pins if pin.name not in left_out] for arch, pins in solution.items()
        }
        self._compile(solution)
        if failures := {pin: self._failures[pin] for pin in _sources_in(solution) if pin in self._failures}:
            self._resolver.never_built |= {pin.name for pin in failures if not pin.location}
            raise BuildError("\n\n".join(map(str, filter(None, [*failures.values(), self._explain()]))))
        return solution

    def install(self, architecture: str, pins: list[Pin]) -> list[Path]:
        """The folders that hold `pins`, each laid out like the top of an environment."""
        folders = [self._new_folder(), self._new_folder()]
        try:
            if wheels := [pin for pin in pins if pin.has_wheel]:
                self._uv.install_wheels(wheels, architecture, folders[1])
            if "setuptools" not in [*self._from_conda[architecture], *(pin.name for pin in pins)]:
                # A venv has it up to Python 3.11, so packages import pkg_resources without asking for it.
                for bundled in self._libraries[architecture].glob("ensurepip/_bundled/setuptools-*.whl"):
                    self._uv.install_own_wheel(bundled, folders[0])
        except UvError as error:
            advice = _HASH_ADVICE if "hash" in str(error).lower() else NETWORK_ADVICE
            raise BuildError(f"Cannot install the wheels for {architecture}:\n{error}\n{advice}") from None
        sources = [pin for pin in pins if not pin.has_wheel]
        return folders + [
            self._sources.plain.get(pin) or self._compiled[pin, architecture] for pin in sources
        ]

    def _resolve(self, bounds: Bounds) -> Solution:
        self._resolver.bounds, self._preferred, self._held_back = bounds, [], {}
        for wish in map(Requirement, self._request.preferences):
            chosen = self._resolver.attempt([*self._lines, *self._preferred], self._target).get(wish.name)
            if chosen and not wish.specifier.contains(chosen):
                limit = Line(wish.name, str(wish), True)
                with suppress(UnsolvableError):
                    self._resolver.solve([*self._lines, *self._preferred, limit], self._target)
                    self._preferred.append(limit)
        solution, differing = align_versions(self._solve, _versions, self._solve({}))
        if differing and (unexplained := sorted(set(differing) - self._split_by_markers())):
            raise disagreement_error(unexplained, _versions(solution))
        return solution

    def _solve(self, caps: Mapping[str, Any]) -> Solution:
        capped = [Line(name, f"{name}<={cap}", True) for name, cap in caps.items()]
        lines = [*self._lines, *self._preferred, *capped]
        while True:
            solution = self._resolver.solve(lines, self._target, self._held_back)
            settled = {*self._sources.plain, *self._to_compile, *self._failures}
            sources = {pin: archs for pin, archs in _sources_in(solution).items() if pin not in settled}
            if not sources:
                return solution
            # Plainly native ones go first, since they may change the solution.
            for pin in self._with_platform_wheels(sources) or self._native_among(sources):
                if pin.name not in self._held_back and self._has_older_wheel(pin, lines):
                    self._held_back[pin.name] = f"{pin.release} has no wheel for {' or '.join(sources[pin])}"
                elif pin not in self._failures:
                    self._to_compile.add(pin)

    def _has_older_wheel(self, pin: Pin, lines: list[Line]) -> bool:
        if pin.location or any(line.text == str(pin) for line in lines):
            return False
        with suppress(UnsolvableError):
            return bool(self._resolver.solve(lines, self._target, [*self._held_back, pin.name]))
        return False

    def _native_among(self, sources: Iterable[Pin]) -> list[Pin]:
        """Builds the pure ones."""
        native = []
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            trials = {pin: pool.submit(self._sources.try_without_compilers, pin) for pin in sources}
        for pin, trial in trials.items():
            try:
                compiler = trial.result()
            except SourceError as error:
                self._failures[pin], compiler = str(error), Compiler.NEEDED
            if compiler is Compiler.NEEDED:
                native.append(pin)
            elif compiler is Compiler.OPTIONAL:
                self._to_compile.add(pin)
        return native

    def _with_platform_wheels(self, sources: Iterable[Pin]) -> list[Pin]:
        """A wheel for any one platform shows that a release is native, with no need to try building it."""
        return [
            pin
            for pin, package in self._resolver.lock_each(sources, ["--universal"], self._target.python)
            if any(
                "-any.whl" not in (wheel.get("name") or wheel.get("url") or wheel["path"])
                for wheel in package.get("wheels", [])
            )
        ]

    def _compile(self, solution: Solution) -> None:
        # Before 1.25, numpy's headers gave modules that no older numpy can load.
        numpy = [pin.version for pins in solution.values() for pin in pins if pin.name == "numpy"]
        limits = [f"numpy<={version}" for version in numpy[:1] if Version(version) < Version("1.25")]
        for pin, architectures in _sources_in(solution).items():
            if pin not in self._to_compile:
                continue
            try:
                with ThreadPoolExecutor() as pool:
                    jobs = {
                        arch: pool.submit(self._sources.compile, pin, arch, limits) for arch in architectures
                    }
                built = {arch: job.result() for arch, job in jobs.items()}
            except SourceError as error:
                self._failures[pin] = str(error)
                continue
            self._compiled |= {(pin, arch): each.prefix for arch, each in built.items()}

    def _explain(self) -> UnsolvableError | None:
        error = explain(self._resolver, self._lines, self._target, self._request)
        if error:
            # A project is resolved from its copy.
            copies = rf"{re.escape(self._uv.workspace.scratch.as_uri())}/\w+/"
            error.args = (re.sub(copies, "./", str(error)),)
        return error

    def _log_choices(self, solution: Solution) -> None:
        chosen = {pin.name: pin.version for pins in solution.values() for pin in pins}
        for name in sorted(self._held_back.keys() & chosen.keys()):
            log.info("%s with glibc %s; using %s.", self._held_back[name], self._request.glibc, chosen[name])
        if chosen.keys() & {*self._resolver.never_built, *self._resolver.newer_wheels}:
            self._log_newer(chosen)
        if "pyspark" in chosen:
            log.info("pyspark is left out, since Spark brings its own.")

    def _log_newer(self, chosen: Mapping[str, str]) -> None:
        with suppress(BuildError):
            target = replace(self._target, glibc=NEWEST_GLIBC)
            newest = self._resolver.attempt([*self._lines, *self._preferred], target)
            for name in sorted(newest.keys() & chosen.keys() - self._held_back.keys() - {"pyspark"}):
                if newest[name] != chosen[name]:
                    log.info("Using %s %s. A newer glibc would give %s.", name, chosen[name], newest[name])

    def _split_by_markers(self) -> set[str]:
        """Packages whose versions differ by CPU even when it does not matter which wheels exist."""
        requirements = [line.text for line in self._lines if not line.is_constraint]
        limits = [line.text for line in self._lines if line.is_constraint]
        limits += [f"{name}<{limit}" for name, limit in self._resolver.bounds.items()]
        try:
            packages = self._uv.lock(requirements, limits, ["--universal"], self._target.python)
        except UvError:
            return set()
        python = {
            "python_version": self._request.python_minor,
            "python_full_version": self._uv.python_version,
        }
        versions: dict[str, set[str]] = {}
        for package in packages:
            for arch in self._request.architectures:
                if "marker" not in package or Marker(package["marker"]).evaluate(
                    {**python, "platform_machine": arch}
                ):
                    versions.setdefault(package["name"], set()).add(package.get("version", ""))
        return {name for name, found in versions.items() if len(found) > 1}

    def _text(self, line: PipLine) -> str:
        if line.path is None or line.path.is_file():
            return line.text()
        copy = self._uv.workspace.scratch / line.content / line.path.name
        if not copy.exists():
            copy_project(line.path, copy)
        return line.text(copy)

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._uv.workspace.scratch))


def _sources_in(solution: Solution) -> dict[Pin, list[str]]:
    """Each release that lacks a wheel, with the architectures for which it does."""
    sources: dict[Pin, list[str]] = {}
    for architecture, pins in solution.items():
        for pin in pins:
            if not pin.has_wheel and pin.name != "pyspark":
                sources.setdefault(pin, []).append(architecture)
    return sources


def _versions(solution: Solution) -> Versions:
    """Without local labels: 2.5+cpu on one CPU and 2.5 on another are the same release."""
    return {
        arch: {pin.name: Version(Version(pin.version).public) for pin in pins if pin.version}
        for arch, pins in solution.items()
    }
