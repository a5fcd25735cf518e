"""Chooses the same release of each Python package for every architecture, and installs them."""

from __future__ import annotations

import logging
import re
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN, Version

from airflow_pyspark_hetero.envs.build.agreement import (
    REMEDIES,
    UnsolvableError,
    Versions,
    align_versions,
    disagreement_error,
)
from airflow_pyspark_hetero.envs.build.elf import is_elf
from airflow_pyspark_hetero.envs.build.local_sources import copy_project
from airflow_pyspark_hetero.envs.build.requirements_file import PipLine
from airflow_pyspark_hetero.envs.build.spark_support import Bounds, solve_within_bounds
from airflow_pyspark_hetero.envs.build.uv import Uv, UvError
from airflow_pyspark_hetero.errors import BuildError

log = logging.getLogger(__name__)

_HASH_ADVICE = "With hashes, pin every package and list the hash of each architecture's wheel."
_NETWORK_ADVICE = "Check the network and the index settings."
_VERSION = re.compile(VERSION_PATTERN, re.VERBOSE | re.IGNORECASE)


@dataclass(frozen=True)
class Pin:
    name: str
    version: str
    location: str
    """Set when the package comes from a URL or a path, not an index."""
    has_wheel: bool

    def __str__(self) -> str:
        return f"{self.name} @ {self.location}" if self.location else f"{self.name}=={self.version}"


Solution = dict[str, list[Pin]]


class Wheels:
    def __init__(self, uv: Uv, conda_prefixes: Mapping[str, Path], refresh: bool) -> None:
        self._uv = uv
        self._request = uv.request
        self._refresh = refresh
        self._requirements = [self._text(line) for line in self._request.pip.requirements]
        self._users_constraints = [self._text(line) for line in self._request.pip.constraints]
        self._constraints: list[str] = []
        self._from_conda = {arch: self._stand_ins(prefix) for arch, prefix in conda_prefixes.items()}
        self._built: dict[Pin, Path] = {}
        self._native: dict[str, str] = {}
        """Packages whose source is of no use, with the reason."""

    def resolve(self) -> Solution:
        return solve_within_bounds(self._resolve, self._request.spark, self._request.pins_bounded_library)

    def _resolve(self, bounds: Bounds) -> Solution:
        self._constraints = [*self._users_constraints, *(f"{name}<{limit}" for name, limit in bounds.items())]
        solution, differing = align_versions(self._solve, _versions, self._solve({}))
        if differing and (unexplained := sorted(set(differing) - self._split_by_markers())):
            raise disagreement_error(unexplained, _versions(solution))
        chosen = {pin.name: pin.version for pins in solution.values() for pin in pins}
        for name in sorted(self._native.keys() & chosen.keys()):
            log.info("%s; using %s.", self._native[name].splitlines()[0].rstrip(":."), chosen[name])
        if "pyspark" in chosen:
            log.warning("pyspark adds hundreds of megabytes, and Spark puts its own first. Leave it out.")
        return solution

    def install(self, architecture: str, pins: list[Pin]) -> list[Path]:
        """The folders that hold `pins`, each laid out like the top of an environment."""
        prefix = self._new_folder()
        if wheels := [self._with_hashes(pin) for pin in pins if pin.has_wheel]:
            try:
                self._uv.install_wheels(wheels, architecture, prefix)
            except UvError as error:
                advice = _HASH_ADVICE if "hash" in str(error).lower() else _NETWORK_ADVICE
                raise BuildError(
                    f"Cannot install the wheels for {architecture}:\n{error}\n{advice}"
                ) from None
        return [prefix, *(self._built[pin] for pin in pins if not pin.has_wheel)]

    def _solve(self, caps: Mapping[str, Any]) -> Solution:
        """Source releases are allowed at first: forbidding them all would quietly pick very old wheels."""
        architectures = self._request.architectures
        while True:
            with ThreadPoolExecutor() as pool:
                found = pool.map(lambda arch: self._solve_one(arch, caps), architectures)
                solution = dict(zip(architectures, found, strict=True))
            self._refresh = False
            sources: dict[Pin, list[str]] = {}
            for arch, pins in solution.items():
                for pin in pins:
                    if not pin.has_wheel and pin not in self._built:
                        sources.setdefault(pin, []).append(arch)
            if not (native := self._native_among(sources)):
                return solution
            if hopeless := [pin for pin in native if pin.location or pin.name in self._native]:
                raise UnsolvableError(
                    f"{native[hopeless[0]]}\nProvide a wheel for each architecture. {REMEDIES}"
                )
            self._native |= {pin.name: reason for pin, reason in native.items()}

    def _solve_one(self, architecture: str, caps: Mapping[str, Any]) -> list[Pin]:
        stand_ins = self._from_conda[architecture]
        constraints = [
            *self._constraints,
            *stand_ins.values(),
            *(f"{name}<={cap}" for name, cap in caps.items()),
        ]
        arguments = [*self._uv.platform(architecture), *(f"--only-binary={name}" for name in self._native)]
        try:
            packages = self._uv.lock(
                self._requirements, constraints, arguments + ["--refresh"] * self._refresh
            )
        except UvError as error:
            problem = (
                f"The requirements cannot be resolved for {architecture} with Python "
                f"{self._uv.python_version} and glibc {self._request.glibc}:\n{error}"
            )
            if "No solution found" not in problem and "Failed to build" not in problem:
                raise BuildError(f"{problem}\n{_NETWORK_ADVICE}") from None
            reasons = [reason for name, reason in self._native.items() if name in str(error)]
            if self._request.indexes.uv_settings["find-links"]:
                reasons.append("A name that is found in --find-links comes only from there.")
            raise UnsolvableError("\n".join([problem, *reasons, REMEDIES])) from None
        return [self._pin(package) for package in packages if package["name"] not in stand_ins]

    def _native_among(self, sources: Mapping[Pin, list[str]]) -> dict[Pin, str]:
        """Builds the pure ones, unless some are plainly native and will change the solution anyway."""

        def no_wheel(pin: Pin) -> str:
            release = f"{pin.name} {pin.version}".strip()
            return f"{release} has no wheel for {' or '.join(sources[pin])} with glibc {self._request.glibc}"

        if native := {pin: f"{no_wheel(pin)}." for pin in self._with_platform_wheels(sources)}:
            return native
        for pin in sources:
            log.info("Building %s from source", pin.name)
            prefix = self._new_folder()
            try:
                self._uv.install_source(self._with_hashes(pin), prefix)
            except UvError as error:
                if "Failed to build" not in str(error):
                    raise BuildError(f"Cannot install {pin.name}:\n{error}") from None
                native[pin] = f"{no_wheel(pin)}, and its source does not build as pure Python:\n{error}"
                continue
            if binary := next((path for path in sorted(prefix.rglob("*")) if is_elf(path)), None):
                native[pin] = f"{no_wheel(pin)}, and its source gives the native file {binary.name}."
            else:
                self._built[pin] = prefix
        return native

    def _with_platform_wheels(self, sources: Iterable[Pin]) -> list[Pin]:
        """A wheel for any one platform shows that a release is native, with no need to try building it."""
        native = []
        remaining = [pin for pin in sources if not pin.location]
        while remaining:
            batch = {pin.name: pin for pin in remaining}  # one version of a name at a time
            remaining = [pin for pin in remaining if batch[pin.name] != pin]
            for package in self._uv.lock(map(str, batch.values()), [], ["--universal", "--no-deps"]):
                files = [
                    wheel.get("name") or wheel.get("url") or wheel["path"]
                    for wheel in package.get("wheels", [])
                ]
                if any("-any.whl" not in file for file in files):
                    native.append(batch[package["name"]])
        return native

    def _split_by_markers(self) -> set[str]:
        """Packages whose versions differ by CPU even when it does not matter which wheels exist."""
        try:
            packages = self._uv.lock(self._requirements, self._constraints, ["--universal"])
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

    def _pin(self, package: dict[str, Any]) -> Pin:
        direct = package.get("archive") or package.get("directory") or package.get("vcs")
        if not direct:
            return Pin(package["name"], package["version"], "", bool(package.get("wheels")))
        location = direct.get("url") or (self._uv.workspace.scratch / direct["path"]).resolve().as_uri()
        has_wheel = location.partition("?")[0].partition("#")[0].endswith(".whl")
        if "vcs" in package:
            location = f"git+{location}@{direct['commit-id']}"
        if "subdirectory" in direct:
            location += f"#subdirectory={direct['subdirectory']}"
        return Pin(package["name"], package.get("version", ""), location, has_wheel)

    def _with_hashes(self, pin: Pin) -> str:
        lines = [*self._request.pip.requirements, *self._request.pip.constraints]
        named = [
            line for line in lines if line.name == pin.name or (pin.location and pin.location in line.text())
        ]
        return " ".join([str(pin), *(f"--hash={digest}" for line in named for digest in line.hashes)])

    def _text(self, line: PipLine) -> str:
        if line.path is None or line.path.is_file():
            return line.text()
        copy = self._uv.workspace.scratch / line.content / line.path.name
        if not copy.exists():
            copy_project(line.path, copy)
        return line.text(copy)

    def _stand_ins(self, prefix: Path) -> dict[str, str]:
        """Constraints that offer each conda package to uv as an empty wheel with the real metadata."""
        folder, constraints = self._new_folder(), {}
        for installed in distributions(
            path=[f"{prefix}/lib/python{self._request.python_minor}/site-packages"]
        ):
            if not installed.metadata.get_all("Name") or not _VERSION.fullmatch(installed.version or ""):
                continue
            name = str(canonicalize_name(installed.name))
            stem = f"{name.replace('-', '_')}-{Version(installed.version)}"
            fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {installed.version}"]
            fields += [
                f"Provides-Extra: {extra}" for extra in installed.metadata.get_all("Provides-Extra", [])
            ]
            # conda has already met the plain dependencies, sometimes under other names.
            fields += [f"Requires-Dist: {each}" for each in installed.requires or [] if "extra ==" in each]
            with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as wheel:
                wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(fields))
            constraints[name] = f"{name} @ {path.as_uri()}"
        return constraints

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._uv.workspace.scratch))


def _versions(solution: Solution) -> Versions:
    """Without local labels: 2.5+cpu on one CPU and 2.5 on another are the same release."""
    return {
        arch: {pin.name: Version(Version(pin.version).public) for pin in pins if pin.version}
        for arch, pins in solution.items()
    }
