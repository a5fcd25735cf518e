"""Turns Poetry's tables into pip's lines."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

_EXPORT = "Run `poetry export -o requirements.txt`, and name that file."
_CLAUSE = re.compile(r"(\^|~=|~|[=!<>]=|[=<>])?\s*([0-9][\w.*+!-]*)")


def read_python(settings: dict[str, Any]) -> str:
    choices = re.split(r"\|+", settings.get("dependencies", {}).get("python", ""))
    return "|".join(map(_specifier, choices))


def read_dependencies(settings: dict[str, Any]) -> list[str]:
    """The main group, without the optional ones."""
    lines = []
    for name, value in settings.get("dependencies", {}).items():
        for entry in value if isinstance(value, list) else [value]:
            entry = {"version": entry} if isinstance(entry, str) else entry
            if name != "python" and not entry.get("optional"):
                lines.append(_line(name, entry))
    return lines


def read_indexes(settings: dict[str, Any]) -> Iterator[str]:
    return (f"--extra-index-url {source['url']}" for source in settings.get("source", []) if "url" in source)


def read_lock(lock: dict[str, Any], requirements: list[str]) -> Iterator[str]:
    """Constraints, so that only what the main group needs is installed."""
    versions: dict[str, list[Version]] = {}
    for package in lock["package"]:
        if package.get("source", {}).get("type", "legacy") != "legacy":
            raise ValueError(f"{package['name']} is not locked to an index. {_EXPORT}")
        versions.setdefault(canonicalize_name(package["name"]), []).append(Version(package["version"]))
    for wanted in map(Requirement, requirements):
        locked = versions.get(canonicalize_name(wanted.name), [])
        if not wanted.marker and not any(wanted.specifier.filter(locked, prereleases=True)):
            raise ValueError(
                f"poetry.lock was made before pyproject.toml asked for {wanted}. Run `poetry lock`."
            )
    for name, locked in versions.items():
        if len(locked) == 1:
            yield f"{name}=={locked[0]}"
    for package in lock["package"]:
        if len(versions[canonicalize_name(package["name"])]) > 1:
            marker = package.get("markers")
            if not (
                marker := marker.get("main", "python_version < '0'") if isinstance(marker, dict) else marker
            ):
                raise ValueError(f"{package['name']} is locked to several versions. {_EXPORT}")
            yield f"{package['name']}=={package['version']} ; {marker}"


def _line(name: str, entry: dict[str, Any]) -> str:
    if "version" not in entry or "|" in entry["version"] + entry.get("python", ""):
        raise ValueError(f"the entry for {name} has no equal in pip's format. {_EXPORT}")
    markers = [f"({entry['markers']})"] if "markers" in entry else []
    for clause in SpecifierSet(_specifier(entry.get("python", ""))):
        is_minor = clause.version.count(".") < 2
        markers.append(f"python{'' if is_minor else '_full'}_version {clause.operator} '{clause.version}'")
    if "platform" in entry:
        markers.append(f"sys_platform == '{entry['platform']}'")
    extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
    marker = f" ; {' and '.join(sorted(markers))}" if markers else ""
    return f"{name}{extras}{_specifier(entry['version'])}{marker}"


def _specifier(constraint: str) -> str:
    if _CLAUSE.sub("", constraint).strip(" ,*"):
        raise ValueError(f"{constraint!r} is not a version constraint.")
    clauses = []
    for operator, version in _CLAUSE.findall(constraint):
        if operator in ("^", "~"):
            release = Version(version).release
            nonzero = [place for place, number in enumerate(release) if number]
            place = min(nonzero, default=len(release) - 1) if operator == "^" else min(1, len(release) - 1)
            limit = ".".join(map(str, [*release[:place], release[place] + 1]))
            clauses += [f">={version}", f"<{limit}"]
        else:
            clauses.append(f"{'==' if operator in ('', '=') else operator}{version}")
    return ",".join(clauses)
