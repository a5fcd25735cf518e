"""Everything that decides a build's result, read once, and the key that stands for it."""

from __future__ import annotations

import hashlib
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from airflow_pyspark_hetero.architectures import DEFAULT_ARCHITECTURES, canonical_architecture
from airflow_pyspark_hetero.envs.build.environment_file import (
    DEFAULT_CHANNEL,
    CondaInput,
    channel_alias,
    read_environment_file,
)
from airflow_pyspark_hetero.envs.build.indexes import Indexes, read_indexes
from airflow_pyspark_hetero.envs.build.key_text import channel_without_credentials, without_credentials
from airflow_pyspark_hetero.envs.build.projects import Project, UvLock, is_project, read_project
from airflow_pyspark_hetero.envs.build.requirements_file import (
    MAX_TEXT_BYTES,
    PipInput,
    PipLine,
    RequirementsReader,
)
from airflow_pyspark_hetero.envs.build.spark_support import (
    BOUNDED_NAMES,
    EVERY_SPARKS_BOUNDS,
    Release,
    bounds_for,
    parse_spark_version,
    runs_on,
    supports,
    variables_for,
)
from airflow_pyspark_hetero.errors import SettingsError

# Raise this when the same inputs should give other bytes. It is part of every key.
BUILDER_FORMAT = 1
DEFAULT_GLIBC = "2.17"
CONDA_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
WITH_PKG_RESOURCES = "setuptools<82"
_LAST_PYTHON_WITH_SETUPTOOLS = 11
_OLDEST_PYTHON = 7
_NEWEST_GUESSED_PYTHON = 14
_PYTHON_MINORS = range(_NEWEST_GUESSED_PYTHON, _OLDEST_PYTHON - 1, -1)


@dataclass(frozen=True)
class Request:
    python_version: str
    glibc: str
    architectures: tuple[str, ...]
    # These may hold credentials, so they stay out of the repr.
    pip: PipInput = field(repr=False, hash=False)
    conda: CondaInput = field(repr=False)
    indexes: Indexes = field(repr=False, hash=False)
    spark_release: str = ""
    """Such as 3.5.1, or 3.5 if no more is known."""
    glibc_is_given: bool = True
    may_raise_glibc: bool = False
    python_limits: tuple[str, ...] = ()
    """What the files ask of Python's version."""
    uv_lock: UvLock | None = None
    lock_names: tuple[str, ...] = ()
    """What a locked project asks for itself, among all that its lock lists."""
    layered: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The versions of the projects that are resolved, but left for a layer to install."""

    @property
    def spark(self) -> Release:
        return parse_spark_version(self.spark_release)

    @property
    def key(self) -> str:
        """The same on every worker for the same inputs and indexes, whatever the credentials."""
        variables = self.pip.url_variables
        public = [
            [without_credentials(line.identity(), variables) for line in lines]
            for lines in (self.pip.requirements, self.pip.constraints, self.pip.options)
        ]
        public += [
            [channel_without_credentials(str(each), variables) for each in group]
            for group in (self.conda.channels, self.conda.specs)
        ]
        target = [BUILDER_FORMAT, self.python_version, self.glibc, self.architectures]
        # Each is left out where it does not apply, so that those keys stay as they were stored.
        additions = [*self.indexes.identity]
        # Every mirror has the same conda-forge, but another name means what the alias makes of it.
        names = [each for each in self.conda.channels if each != DEFAULT_CHANNEL and "://" not in each]
        if names and (alias := channel_alias()):
            additions.append(channel_without_credentials(f"{alias.rstrip('/')}/{names[0]}", {}))
        if self._may_be_bounded() and (bounds := bounds_for(self.spark)[0]) != EVERY_SPARKS_BOUNDS:
            additions.append(json.dumps(bounds))
        additions += self._pyspark_for_delta
        if self.uv_lock:
            additions.append(self.uv_lock.digest)
        if self.may_raise_glibc:  # such an archive must not be found by those who gave the default
            additions.append("or a newer glibc")
        parts = [target, public, self.conda.variables, *additions]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    @property
    def named_packages(self) -> set[str]:
        names = [line.name for line in self.pip.requirements] + [spec.name for spec in self.conda.specs]
        return {canonicalize_name(name) for name in self.lock_names or names if name}

    @property
    def projects(self) -> dict[Path, str]:
        """The local folders that every CPU installs alike, each with its content's digest."""
        lines, constraints = self.pip.requirements, self.pip.constraints
        limited = {line.path for line in [*constraints, *(each for each in lines if ";" in each.after)]}
        return {
            it.path: it.content for it in lines if it.path and it.path not in limited and it.path.is_dir()
        }

    @property
    def preferences(self) -> list[str]:
        """Limits that hold unless the requirements contradict them."""
        has_pkg_resources = int(self.python_version.split(".")[1]) <= _LAST_PYTHON_WITH_SETUPTOOLS
        return [*self._pyspark_for_delta, *[WITH_PKG_RESOURCES] * has_pkg_resources]

    @property
    def _pyspark_for_delta(self) -> list[str]:
        """Each delta-spark works with one Spark, and says which only through its need for pyspark."""
        versions = [line.before for line in self.pip.requirements if line.name == "delta-spark"]
        versions += [spec.version for spec in self.conda.specs if spec.name == "delta-spark"]
        if not self.spark or all(re.fullmatch(r"[\w-]*==?[0-9]+\.[0-9]+\.[0-9]+", each) for each in versions):
            return []
        major, minor = self.spark
        exact = [f"pyspark=={self.spark_release}"] * (self.spark_release.count(".") == 2)
        return [f"pyspark>={major}.{minor},<{major}.{minor + 1}", *exact]

    @property
    def other_pythons(self) -> list[str]:
        """Those that the Spark supports, the nearest first."""
        ours = int(self.python_version.split(".")[1])
        minors = [minor for minor in _PYTHON_MINORS if minor != ours and supports(self.spark, (3, minor))]
        return [f"3.{minor}" for minor in sorted(minors, key=lambda minor: (abs(minor - ours), minor))]

    def allows_python(self, version: str) -> bool:
        return all(_allows(limit, version) for limit in self.python_limits)

    @property
    def pins_bounded_library(self) -> bool:
        lines = [*self.pip.requirements, *self.pip.constraints]
        in_pip = any(line.name in BOUNDED_NAMES and line.chooses_version for line in lines)
        return in_pip or any(spec.name in BOUNDED_NAMES and spec.version for spec in self.conda.specs)

    def _may_be_bounded(self) -> bool:
        """Any package may depend on a bounded library, so only exact versions rule that out."""
        if any(spec.name not in ("python", "pip") for spec in self.conda.specs):
            return True
        lines = [*self.pip.requirements, *self.pip.constraints]
        exact = {line.name for line in lines if re.fullmatch(r"[^;]+==[0-9.]+", line.before + line.after)}
        is_locked = any(line.hashes for line in self.pip.requirements)
        return bool(self.pip.requirements) and not is_locked and not exact >= BOUNDED_NAMES

    @property
    def python_minor(self) -> str:
        return ".".join(self.python_version.split(".")[:2])

    @property
    def site_packages(self) -> str:
        return f"lib/python{self.python_minor}/site-packages"

    def mask(self, text: str) -> str:
        return self.pip.mask(text)


def read_request(
    requirements: Sequence[str] | str | Path,
    python_version: str | None = None,
    glibc: str | None = None,
    architectures: Sequence[str] = DEFAULT_ARCHITECTURES,
    *,
    spark_version: str | None = None,
    raise_glibc: bool = False,
) -> Request:
    """`requirements` is a list of lines, or the path of a dependency file or a project's folder.

    With `raise_glibc` and no `glibc`, the build takes the lowest one that has the packages. The caller
    must then hold the report's glibc against the nodes.
    """
    reader, conda, project = RequirementsReader(), CondaInput(), Project()
    if not isinstance(requirements, str | Path):
        reader.add_text(_join_lines(requirements), None)
    elif is_project(Path(requirements)):
        project = read_project(Path(requirements), reader)
    elif Path(requirements).suffix.lower() in (".yml", ".yaml"):
        conda = read_environment_file(Path(requirements), reader)
    else:
        reader.add_file(Path(requirements))
    pip = _sorted(reader.found)
    uses_pip = bool(pip.requirements or project.uv_lock)
    spark = parse_spark_version(spark_version)
    if uses_pip or conda.specs:
        conda = replace(
            conda, variables=tuple(sorted((variables_for(spark) | dict(conda.variables)).items()))
        )
    limits = [spec.version for spec in conda.specs if spec.name == "python"]
    limits = list(filter(None, [*limits, "".join(project.requires_python.split())]))
    python = _choose_python(python_version, limits, spark)
    _check_spark_runs_on(python, spark)
    release = re.search(r"[0-9]+\.[0-9]+(\.[0-9]+)?", str(spark_version))
    return Request(
        python,
        _parse_glibc(glibc),
        _parse_architectures(architectures),
        pip,
        conda,
        read_indexes(pip.options) if uses_pip else Indexes(),
        spark_release=release[0] if release else "",
        glibc_is_given=bool(glibc),
        may_raise_glibc=raise_glibc and not glibc,
        python_limits=tuple(limits),
        uv_lock=project.uv_lock,
        lock_names=project.lock_names,
    )


def _sorted(pip: PipInput) -> PipInput:
    return replace(pip, requirements=sort_lines(pip.requirements), constraints=sort_lines(pip.constraints))


def _join_lines(lines: Sequence[str]) -> str:
    if not isinstance(lines, Sequence) or not all(isinstance(line, str) for line in lines):
        raise SettingsError("requirements must be a list of strings, such as ['pandas==2.2.3'], or a path.")
    if sum(map(len, lines)) > MAX_TEXT_BYTES:
        raise SettingsError(f"The requirements are over {MAX_TEXT_BYTES:,} characters. Name fewer packages.")
    return "\n".join(lines)


def sort_lines(lines: Iterable[PipLine]) -> list[PipLine]:
    """Order sways a resolver, so one fixed order lets reordered files share a key and a result."""
    return sorted(set(lines), key=lambda line: without_credentials(line.identity()))


def _choose_python(given: str | None, in_file: Sequence[str], spark: Release) -> str:
    if given is None or given == "":
        ours = sys.version_info.minor
        minors = [ours, *_PYTHON_MINORS]
        supported = [minor for minor in minors if supports(spark, (3, minor))]
        nearest = min(supported, key=lambda minor: abs(minor - ours), default=ours)
        runnable = [minor for minor in minors if runs_on(spark, (3, minor))]
        candidates = [f"3.{minor}" for minor in (nearest, *supported, *runnable, *minors)]
    else:
        match = re.fullmatch(r"3\.([1-9][0-9]?)(\.[0-9]{1,2})?", str(given).strip())
        if not match or int(match[1]) < _OLDEST_PYTHON:
            raise SettingsError(
                f"Cannot build Python {given!r}. Give 3.{_OLDEST_PYTHON} or later as text, "
                "such as '3.10' or '3.11.9'."
            )
        candidates = [match[0]]
    for candidate in candidates:
        if all(_allows(spec, candidate) for spec in in_file):
            return candidate
    wanted = f"Python {given}" if given else f"Python 3.{_OLDEST_PYTHON} to 3.{_NEWEST_GUESSED_PYTHON}"
    raise SettingsError(
        f"The file asks for python {' and '.join(in_file)}, which rules out {wanted}. "
        "Change that line or the Python version."
    )


def _check_spark_runs_on(python: str, spark: Release) -> None:
    if not runs_on(spark, (3, int(python.split(".")[1]))):
        choices = [f"3.{minor}" for minor in reversed(_PYTHON_MINORS) if supports(spark, (3, minor))]
        raise SettingsError(
            f"Spark {'.'.join(map(str, spark))} cannot run on Python {python}. "
            f"Build with Python {' or '.join(choices)}, or give no version."
        )


def _allows(conda_spec: str, version: str) -> bool:
    """Whether some release of `version` can fit. The solver applies the exact spec later."""
    releases = [version] if version.count(".") == 2 else [f"{version}.{patch}" for patch in range(40)]
    for choice in conda_spec.split("|"):
        if pinned := re.match(r"=*([0-9]+(?:\.[0-9]+)*)(?:\.?\*)?(?:$|[= ])", choice):
            choice = f"=={pinned[1]}.*"
        try:
            if any(SpecifierSet(choice.split()[0]).filter(releases)):
                return True
        except (InvalidSpecifier, IndexError):
            return True
    return False


def _parse_glibc(given: str | None) -> str:
    match = re.fullmatch(r"(2\.([1-9][0-9]))(\.[0-9]+)?", str(given or DEFAULT_GLIBC).strip())
    if not match or int(match[2]) < 17:
        raise SettingsError(
            f"Cannot build for glibc {given!r}. Give {DEFAULT_GLIBC} or later as text, "
            "as `ldd --version` prints it on the oldest node."
        )
    return match[1]


def _parse_architectures(given: Sequence[str]) -> tuple[str, ...]:
    names = {canonical_architecture(name) for name in ([given] if isinstance(given, str) else given)}
    if not names or names - set(CONDA_PLATFORMS):
        raise SettingsError(
            f"Cannot build for {', '.join(sorted(names - set(CONDA_PLATFORMS))) or 'no architecture'}. "
            f"Choose among {' and '.join(CONDA_PLATFORMS)}; for other CPUs, give ready archives in `envs`."
        )
    return tuple(name for name in CONDA_PLATFORMS if name in names)
