"""Holds the native code that a job ships against the job's CPUs."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from airflow_pyspark_hetero.envs.inspect.binaries import KNOWN_ARCHITECTURES, UNNAMED_CPU
from airflow_pyspark_hetero.envs.inspect.findings import Findings
from airflow_pyspark_hetero.envs.inspect.inventory import NESTED, Inventory, NativeFile
from airflow_pyspark_hetero.envs.inspect.libraries import MODULE_NAME, platform_in_name
from airflow_pyspark_hetero.envs.inspect.members import shown

_MAX_LISTED = 3
_PLATFORM_IN_NAME = re.compile(
    r"x86[-_]?64|(amd|aarch|arm|loongarch|riscv|mips|sw)_?64(el)?|(ppc|powerpc)(le)?_?64(le)?|s390x?"
    r"|(?<![a-z])(linux|gnu|glibc|musl|darwin|osx|macos|win|windows|x86|x64|i[3-6]86|arm(hf|el|v\d\w?)?|ppc)"
    r"(?![a-z])"
)
_USE_REQUIREMENTS = (
    "list its project in `requirements`, which installs it for each CPU, and take it out of py_files."
)


@dataclass(frozen=True)
class Shipped:
    field: str  # py_files, files, archives or jars
    location: str
    inventory: Inventory


class _Found(NamedTuple):
    shipped: Shipped
    file: NativeFile

    @property
    def name(self) -> str:
        return (self.file.path or self.shipped.location).rpartition("/")[2]


class _Problem(NamedTuple):
    found: _Found
    text: str  # a sentence that lacks its subject
    is_fault: bool = False


def judge_shipped(
    shipped: Sequence[Shipped], architectures: Sequence[str], python_version: str | None
) -> Findings:
    found = [_Found(each, file) for each in shipped for file in each.inventory.files]
    extensions = [each for each in found if each.file.is_extension]
    libraries = [each for each in found if not each.file.is_extension]
    python = "".join(re.findall(r"\d+", python_version or "")[:2])
    faults: list[_Problem] = []
    notes: list[_Problem] = []
    for twins in _twins(extensions, _module_key):
        if problem := _extension_problem(twins, architectures, python):
            (faults if problem.is_fault else notes).append(problem)
    with_linux = {each.shipped.location for each in libraries if each.file.platform in KNOWN_ARCHITECTURES}
    for twins in _twins(libraries, lambda each: _family(each.name)):
        notes += _library_problems(twins, architectures, with_linux)
    return Findings(_sentences(faults), _sentences(notes))


def _twins(found: list[_Found], key: Callable[[_Found], Hashable]) -> list[list[_Found]]:
    """Groups the builds of one thing. Names that start alike also join if no platform has both."""
    groups = defaultdict(list)
    for each in found:
        groups[key(each)].append(each)
    alike: dict[Hashable, list[list[_Found]]] = defaultdict(list)
    for group in groups.values():
        others = alike[_zip_of(group[0]), _family(group[0].name).partition(" ")[0]]
        platforms = {each.file.platform for each in group}
        apart = (other for other in others if not any(each.file.platform in platforms for each in other))
        if partner := next(apart, None):
            partner += group
        else:
            others.append(group)
    return [group for others in alike.values() for group in others]


def _module_key(found: _Found) -> Hashable:
    parts = f"{found.shipped.location.rpartition('/')[2]}/{found.file.path}".split("/")
    return _zip_of(found), *filter(None, map(_family, parts))


def _zip_of(found: _Found) -> str:
    """A module in one egg hides its twin in the next."""
    return found.shipped.location if found.file.is_extension and found.shipped.inventory.is_zip else ""


def _extension_problem(twins: list[_Found], architectures: Sequence[str], python: str) -> _Problem | None:
    current = [each for each in twins if not python or _python_in_name(each.name) in (None, python)]
    first = _most_telling(current or twins, architectures)
    missing = [cpu for cpu in architectures if not _imports_on(cpu, twins, current)]
    if _zip_of(first) and not first.file.has_loader:
        if first.file.has_source:
            return None
        what = f"in a zip, from where Python cannot import it on {_or(architectures)}."
    elif missing and current:
        what = f"for {first.file.platform}, so it cannot be imported on {_or(missing)}."
    elif missing:
        digits = _python_in_name(first.name) or ""
        what = f"for Python {digits[:1]}.{digits[1:]}, which the job's Python cannot import."
        return _Problem(first, f"is an extension module {what} If the job needs it, {_USE_REQUIREMENTS}")
    elif _zip_of(first):
        what = "in an egg, which needs pkg_resources and a writable PYTHON_EGG_CACHE."
        return _Problem(first, f"is an extension module {what} If its import fails, {_USE_REQUIREMENTS}")
    else:
        return None
    if first.file.is_optional:
        what += " Its package seems to have a fallback. To use the module itself,"
        return _Problem(first, f"is an extension module {what} {_USE_REQUIREMENTS}")
    return _Problem(first, f"is an extension module {what} Instead, {_USE_REQUIREMENTS}", is_fault=True)


def _imports_on(cpu: str, twins: list[_Found], current: list[_Found]) -> bool:
    """Python passes over a module that is named for another platform, and tries any other before a .py."""
    tried = [
        each for each in current if platform_in_name(each.name) in (None, cpu) and each.name.endswith(".so")
    ]
    if tried:
        return any(_runs_on(each.file.platform, cpu) for each in tried)
    return any(each.file.has_source for each in twins)


def _library_problems(
    twins: list[_Found], architectures: Sequence[str], with_linux: set[str]
) -> Iterator[_Problem]:
    missing = [cpu for cpu in architectures if not any(_runs_on(each.file.platform, cpu) for each in twins)]
    by_location = defaultdict(list)
    for each in twins:
        if missing and _is_meant_for_nodes(each, with_linux):
            by_location[each.shipped.location].append(each)
    for together in by_location.values():
        first = _most_telling(together, architectures)
        what = f"is built for {first.file.platform}, with no twin for {_or(missing)}."
        yield _Problem(first, f"{what} {_advice(first)}")


def _is_meant_for_nodes(found: _Found, with_linux: set[str]) -> bool:
    """Jars carry code for other systems as a matter of course, and Python packages Windows launchers."""
    if found.file.platform in KNOWN_ARCHITECTURES:
        return True
    if not found.file.path:
        return not found.file.platform.startswith(UNNAMED_CPU)  # a GPU's code is ELF too
    return (
        found.file.platform == "macOS" and not _is_in_jar(found) and found.shipped.location not in with_linux
    )


def _advice(found: _Found) -> str:
    if _is_in_jar(found):
        remedy = "use a release of the jar that has it for each CPU"
    elif found.shipped.field == "py_files":
        remedy = "list its project in `requirements`"
    else:
        remedy = "ship one for each CPU with `files_by_architecture`"
    partial = " Only part of the archive was read." if found.shipped.inventory.is_partial else ""
    return f"If the job uses it there, {remedy}.{partial}"


def _is_in_jar(found: _Found) -> bool:
    return found.shipped.location.lower().endswith(".jar") or f".jar{NESTED}" in found.file.path.lower()


def _runs_on(platform: str, cpu: str) -> bool:
    # A CPU that we cannot name may be the one that the user named.
    return platform == cpu or (cpu not in KNOWN_ARCHITECTURES and platform.startswith(UNNAMED_CPU))


def _most_telling(twins: list[_Found], architectures: Sequence[str]) -> _Found:
    def rank(each: _Found) -> tuple[bool, ...]:
        platform = each.file.platform
        return platform not in architectures, platform != "x86_64", platform not in KNOWN_ARCHITECTURES

    return min(twins, key=rank)


def _family(name: str) -> str:
    """What is left of a name without its platform, version and suffix."""
    stem = re.sub(r"\.(so|dylib|jnilib|dll|pyd|exe|abi3|cpython-\d+|cp\d+)\w*\b.*", "", name.lower())
    words = re.findall(r"[a-z][a-z0-9]*", _PLATFORM_IN_NAME.sub(" ", stem.removeprefix("lib")))
    return " ".join(re.sub(r"(32|64)$", "", word) for word in words)


def _python_in_name(name: str) -> str | None:
    module = MODULE_NAME.fullmatch(name)
    return module["python"] if module else None


def _or(architectures: Sequence[str]) -> str:
    return " or ".join(architectures)


def _sentences(problems: list[_Problem]) -> tuple[str, ...]:
    """One for each location and problem."""
    paths = defaultdict(list)
    for found, problem, _ in problems:
        paths[found.shipped.field, found.shipped.location, problem].append(shown(found.file.path))
    sentences = []
    for (field, location, problem), (first, *others) in paths.items():
        subject = f"In {location} ({field}), {first}" if first else f"{location} ({field})"
        listed = others[:_MAX_LISTED]
        if len(others) > _MAX_LISTED:
            listed.append(f"and {len(others) - _MAX_LISTED:,} more")
        sentences.append(
            f"{subject} {problem}" + (f" The same goes for {', '.join(listed)}." if others else "")
        )
    return tuple(sentences)
