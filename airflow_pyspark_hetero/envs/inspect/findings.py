"""Holds examined archives against each other and against the cluster."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from posixpath import join

from airflow_pyspark_hetero.envs.inspect.contents import Contents, Environment
from airflow_pyspark_hetero.envs.inspect.members import shown
from airflow_pyspark_hetero.errors import SettingsError

Version = tuple[int, ...]
_MAX_LISTED = 10
# Spark release -> the oldest and newest Python that it supports
SUPPORTED_PYTHONS: dict[Version, tuple[Version, Version]] = {
    (2, 4): ((2, 7), (3, 7)),
    (3, 5): ((3, 8), (3, 11)),
    (4, 0): ((3, 9), (3, 13)),
    (4, 1): ((3, 10), (3, 14)),
    (4, 3): ((3, 11), (3, 14)),
}
# From this Spark on, PySpark cannot be imported by a Python older than that.
OLDEST_PYTHON_SINCE_SPARK: dict[Version, Version] = {(3, 1): (3, 6), (4, 0): (3, 9), (4, 1): (3, 10)}
# Before this Spark, its copy of cloudpickle cannot pickle the functions of a Python newer than that.
NEWEST_PYTHON_BEFORE_SPARK: dict[Version, Version] = {(3, 0): (3, 7), (3, 4): (3, 10)}


@dataclass(frozen=True)
class Findings:
    faults: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def judge(
    archives: Mapping[str, tuple[str, Contents]],
    *,
    glibc: str | None,
    driver_python_version: str | None,
    spark_version: str | None,
) -> Findings:
    """`archives` maps each architecture to the name and contents of its archive."""
    if glibc and not _version(glibc):
        raise SettingsError(
            f"{glibc!r} is not a glibc version. Give one such as 2.17, as `ldd --version` prints."
        )
    faults: list[str] = []
    notes: list[str] = []
    chosen: dict[str, Environment] = {}
    pythons: dict[str, list[str]] = {}
    for architecture, (name, contents) in archives.items():
        environment = contents.environment_for(architecture)
        if environment is None:
            faults.append(_why_none(architecture, archives))
            continue
        chosen[architecture] = environment
        faults += [f"In {name}, {fault}" for fault in _faults(contents, architecture, environment, glibc)]
        notes += [f"In {name}, {note}" for note in _notes(environment)]
        if environment.python_version:
            interpreter = shown(join(environment.root, environment.interpreter))
            pythons.setdefault(environment.python_version, []).append(f"{interpreter} in {name}")
    faults += _python_faults(pythons, driver_python_version)
    for python, places in pythons.items():
        spark_faults, spark_notes = _spark_findings(python, " and ".join(places), spark_version)
        faults += spark_faults
        notes += spark_notes
    notes += _package_notes(chosen, archives)
    return Findings(tuple(dict.fromkeys(faults)), tuple(dict.fromkeys(notes)))


def _why_none(architecture: str, archives: Mapping[str, tuple[str, Contents]]) -> str:
    name, contents = archives[architecture]
    reasons = [reason for root, reason in contents.unusable.items() if architecture in root.split("/")]
    if reasons or (contents.unusable and not contents.environments):
        return f"In {name}, {(reasons or list(contents.unusable.values()))[0]}"
    if not contents.environments:
        return (
            f"{name} has no interpreter: there is no bin/python3 or bin/python at its top or in any folder. "
            "Pack a whole conda environment, or use `pyspark-hetero build`."
        )
    first = contents.environments[0]
    other = archives.get(first.architecture or "")
    if (
        other
        and other[1].environment_for(architecture)
        and not other[1].environment_for(first.architecture or "")
    ):
        remedy = f"It seems swapped with {other[0]}: exchange the two."
    else:
        remedy = f"Give an archive made for {architecture}, or use `pyspark-hetero build`."
    interpreter = shown(join(first.root, first.interpreter))
    wrong = f"its {interpreter} is built for {first.architecture}"
    return f"{name} is given for {architecture}, but {wrong}. {remedy}"


def _faults(
    contents: Contents, architecture: str, environment: Environment, glibc: str | None
) -> Iterator[str]:
    candidates = contents.candidates_for(architecture)
    if len(candidates) > 1:
        roots = " and ".join(shown(candidate.root) for candidate in candidates[:2])
        yield f"{roots} are both environments for {architecture}. Pack only the one that the job should use."
    yield from environment.faults
    if glibc and environment.glibc and _version(environment.glibc) > _version(glibc):
        file = shown(join(environment.root, environment.glibc_file or ""))
        yield (
            f"{file} needs glibc {environment.glibc}, but the oldest node has {glibc}. "
            f"Use an older release of that package, or build with `pyspark-hetero build --glibc {glibc}`."
        )


def _notes(environment: Environment) -> Iterator[str]:
    yield from environment.notes
    unknown = {"CPU": environment.architecture, "Python version": environment.python_version}
    if what := " and ".join(label for label, value in unknown.items() if value is None):
        interpreter = shown(join(environment.root, environment.interpreter))
        yield f"nothing tells the {what} of {interpreter}. Run `pyspark-hetero probe` to try it on the nodes."


def _python_faults(pythons: Mapping[str, list[str]], driver: str | None) -> Iterator[str]:
    each = "; ".join(f"{python} for {' and '.join(places)}" for python, places in pythons.items())
    if len(pythons) > 1:
        yield (
            f"The architectures have different Pythons, which PySpark refuses: {each}. "
            "Build every environment with the same minor version."
        )
    elif pythons and driver and _version(driver) not in map(_version, pythons):
        yield (
            f"driver_python is Python {driver}, but the executors would run {each}, and PySpark refuses a "
            "different minor version. Remove driver_python, or point it at a matching interpreter."
        )


def _spark_findings(python: str, places: str, spark_version: str | None) -> tuple[list[str], list[str]]:
    spark, version = _version(spark_version or ""), _version(python)
    if not spark:
        return [], []
    oldest = max(
        (limit for since, limit in OLDEST_PYTHON_SINCE_SPARK.items() if spark >= since), default=version
    )
    newest = min(
        (limit for until, limit in NEWEST_PYTHON_BEFORE_SPARK.items() if spark < until), default=version
    )
    supported = SUPPORTED_PYTHONS.get(spark)
    if supported:
        advice = f"Python {_text(supported[0])} to {_text(supported[1])}"
    else:
        advice = (
            f"Python {_text(oldest)} or newer" if version < oldest else f"Python {_text(newest)} or older"
        )
    if not oldest <= version <= newest:
        return [f"Spark {spark_version} cannot run on Python {python} ({places}). Build with {advice}."], []
    if supported and not supported[0] <= version <= supported[1]:
        unsupported = f"Spark {spark_version} does not list Python {python} ({places}) as supported."
        return [], [f"{unsupported} It may work; if it does not, build with {advice}."]
    return [], []


def _package_notes(
    chosen: Mapping[str, Environment], archives: Mapping[str, tuple[str, Contents]]
) -> Iterator[str]:
    versions: dict[str, dict[str, str]] = {}
    for architecture, environment in chosen.items():
        for package, version in environment.packages.items():
            versions.setdefault(package, {})[architecture] = version
    differing = [package for package, found in versions.items() if len(set(found.values())) > 1]
    if not differing:
        return
    # Objects of Python packages cross architectures as pickles; conda's system libraries matter less.
    differing.sort(key=lambda package: (package.startswith(("lib", "_")), package))
    listed = [
        shown(f"{package} ({', '.join(f'{version} on {cpu}' for cpu, version in versions[package].items())})")
        for package in differing[:_MAX_LISTED]
    ]
    if len(differing) > _MAX_LISTED:
        listed.append(f"and {len(differing) - _MAX_LISTED:,} more")
    names = " and ".join(dict.fromkeys(archives[architecture][0] for architecture in chosen))
    yield (
        f"Package versions differ between the architectures in {names}: {', '.join(listed)}. "
        "Pickles cross architectures inside a job, so pin the same versions, or use `pyspark-hetero build`."
    )


def _version(text: str) -> Version:
    """Major and minor; empty if the text does not start with them."""
    match = re.match(r"\s*(\d+)\.(\d+)", text)
    return (int(match[1]), int(match[2])) if match else ()


def _text(version: Version) -> str:
    return ".".join(map(str, version))
