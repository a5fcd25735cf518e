"""Asks uv for each architecture's releases. It builds nothing, so it can also try other targets."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from airflow_pyspark_hetero.envs.build.agreement import UnsolvableError
from airflow_pyspark_hetero.envs.build.blockers import NEWEST_GLIBC, Line, Target
from airflow_pyspark_hetero.envs.build.build_log import decisive_lines, way_out
from airflow_pyspark_hetero.envs.build.pins import Pin, read_pin
from airflow_pyspark_hetero.envs.build.spark_support import Bounds, describe_bounds
from airflow_pyspark_hetero.envs.build.uv import Uv, UvError, platform_arguments
from airflow_pyspark_hetero.errors import BuildError

Solution = dict[str, list[Pin]]

NETWORK_ADVICE = "Check the network and the index settings."
# These compile for many minutes, or need Fortran, Rust, Bazel or a program of the target's CPU.
WHEELS_ONLY = frozenset(
    {
        *("numpy", "scipy", "pandas", "pyarrow", "scikit-learn", "scikit-image", "matplotlib", "statsmodels"),
        *("grpcio", "llvmlite", "numba", "duckdb", "xgboost", "opencv-python", "opencv-python-headless"),
        *("cryptography", "pydantic-core", "polars", "tokenizers", "psycopg2", "psycopg2-binary"),
    }
)
_SUBSTITUTES = {"psycopg2": "psycopg2-binary", "sklearn": "scikit-learn"}
_REASON_CHARACTERS = 900


class Resolver:
    def __init__(self, uv: Uv, from_conda: Mapping[str, Mapping[str, str]], refresh: bool) -> None:
        """`from_conda` has each architecture's stand-ins."""
        self._uv = uv
        self._request = uv.request
        self._from_conda = from_conda
        self._refresh = refresh
        self._answers: dict[str, list[dict[str, Any]] | UvError] = {}
        self.bounds: Bounds = {}
        self.newer_wheels: set[str] = set()
        """Packages seen to have a release whose wheels need a newer glibc."""
        options = [line.text().split()[1] for line in uv.request.pip.options if line.name == "--no-binary"]
        from_source = set(",".join(options).lower().split(","))
        self.never_built = set() if ":all:" in from_source else set(WHEELS_ONLY - from_source)

    def solve(self, lines: Sequence[Line], target: Target, wheels_only: Collection[str] = ()) -> Solution:
        """Source releases are allowed: forbidding them all would quietly pick very old wheels."""
        names = {*self.never_built, *wheels_only}
        while True:
            with ThreadPoolExecutor() as pool:
                found = pool.map(
                    lambda arch: self._solve_one(lines, target, arch, names), target.architectures
                )
                solution = dict(zip(target.architectures, found, strict=True))
            self._refresh = False
            if self._request.glibc_is_given or not (
                more := self._served_by_newer_glibc(solution, target) - names
            ):
                return solution
            names.update(more)
            self.newer_wheels.update(more)

    def attempt(self, lines: Sequence[Line], target: Target) -> Mapping[str, str]:
        return {pin.name: pin.version for pins in self.solve(lines, target).values() for pin in pins}

    def is_unknown(self, line: Line, reason: str) -> bool:
        return bool(line.name) and f" {line.name} was not found in" in reason

    def dependency_at_fault(self, line: Line, reason: str) -> Line | None:
        found = re.search(r"(([\w.-]+)==\S+) has no (usable )?wheels", reason)
        return Line(found[2], found[1]) if found and found[2] != line.name else None

    def alternatives(self, line: Line, target: Target) -> Iterator[Line]:
        if not line.name or "@" in line.text:
            return
        name = _SUBSTITUTES.get(line.name, line.name)
        if name != line.name:
            yield Line(name, name + line.text.removeprefix(line.name))
        if version := re.match(r"[^;]*?[=~]=([0-9][\w.]*\w)", line.text):
            lowest = ["--no-deps", "--resolution=lowest", f"--only-binary={name}"]
            # Each architecture's first release with a wheel, starting from the last one's.
            floor = version[1]
            with suppress(UvError):
                for arch in target.architectures:
                    arguments = (*lowest, *platform_arguments(arch, target.glibc, round_up=False))
                    floor = self._lock((f"{name}>={floor}",), (), arguments, target.python)[0]["version"]
                yield Line(name, f"{name}=={floor}")
        yield Line(name, name)

    def lock_each(
        self, pins: Iterable[Pin], arguments: Sequence[str], python: str
    ) -> Iterator[tuple[Pin, Any]]:
        """Each release from an index, with uv's entry for it alone."""
        remaining = [pin for pin in pins if not pin.location]
        while remaining:
            batch = {pin.name: pin for pin in remaining}  # one version of a name at a time
            remaining = [pin for pin in remaining if batch[pin.name] != pin]
            for package in self._lock(tuple(map(str, batch.values())), (), (*arguments, "--no-deps"), python):
                yield batch[package["name"]], package

    def _solve_one(
        self, lines: Sequence[Line], target: Target, arch: str, wheels_only: set[str]
    ) -> list[Pin]:
        stand_ins = self._from_conda[arch]
        requirements = tuple(line.text for line in lines if not line.is_constraint)
        limits = [line.text for line in lines if line.is_constraint]
        limits += [*stand_ins.values(), *(f"{name}<{limit}" for name, limit in self.bounds.items())]
        arguments = platform_arguments(arch, target.glibc)
        arguments += [f"--only-binary={name}" for name in sorted(wheels_only)]
        # uv cannot name every glibc. It is given the next one, and releases that need that are ruled out.
        ruled_out: list[str] = []
        while requirements:
            try:
                packages = self._lock(requirements, (*limits, *ruled_out), tuple(arguments), target.python)
            except UvError as error:
                raise self._explain(error, arch, ruled_out) from None
            pins = [read_pin(package, self._uv.workspace.scratch, target.glibc) for package in packages]
            unfit = [
                pin for pin in pins if not pin.has_wheel and (pin.name in wheels_only or not pin.has_source)
            ]
            if not (unfit := [pin for pin in unfit if not (pin.location and pin.has_source)]):
                return [pin for pin in pins if pin.name not in stand_ins]
            ruled_out += [f"{pin.name}!={pin.version}" for pin in unfit]
        return []

    def _served_by_newer_glibc(self, solution: Solution, target: Target) -> set[str]:
        names = set()
        for arch, pins in solution.items():
            sources = [pin for pin in pins if not pin.has_wheel]
            with suppress(UvError):
                found = self.lock_each(sources, platform_arguments(arch, NEWEST_GLIBC), target.python)
                names |= {pin.name for pin, package in found if package.get("wheels")}
        return names

    def _lock(
        self, requirements: Sequence[str], constraints: Sequence[str], arguments: Sequence[str], python: str
    ) -> list[dict[str, Any]]:
        question = repr([requirements, constraints, arguments, python])
        if question not in self._answers:
            try:
                arguments = [*arguments, *["--refresh"] * self._refresh]
                self._answers[question] = self._uv.lock(requirements, constraints, arguments, python)
            except UvError as error:
                self._answers[question] = error
        if isinstance(answer := self._answers[question], UvError):
            raise answer
        return answer

    def _explain(self, error: UvError, arch: str, ruled_out: list[str]) -> BuildError:
        text = error.output
        failed = re.search(r"Failed to (?:download and )?build `.*`", text)
        if failed and not re.search(r"Failed to fetch|Git operation failed", text):
            return UnsolvableError(f"{failed[0]}:\n{decisive_lines(text)}\n{way_out(text)}")
        if "No solution found" not in text:
            return BuildError(f"The requirements cannot be resolved for {arch}:\n{error}\n{NETWORK_ADVICE}")
        lines = [
            line.strip().removeprefix("cause: ")
            for line in text.partition("No solution found")[2].splitlines()
        ]
        reason = "\n".join(line for line in lines[1:] if line and "Wheels are required for" not in line)
        if len(reason) > _REASON_CHARACTERS:
            reason = f"{reason[: _REASON_CHARACTERS // 2]} [...] {reason[-_REASON_CHARACTERS // 2 :]}"
        notes = [describe_bounds(self.bounds, text)]
        if ruled_out:
            notes.append("The releases after != have wheels only for a newer glibc.")
        if names := sorted(WHEELS_ONLY & set(re.findall(r"Wheels are required for `(.*?)`", text))):
            notes.append(f"{' and '.join(names)} cannot be compiled here.")
        if self._request.indexes.uv_settings["find-links"]:
            notes.append("A name that is found in --find-links comes only from there.")
        return UnsolvableError("\n".join([f"for {arch}: {reason}", *filter(None, notes)]))
