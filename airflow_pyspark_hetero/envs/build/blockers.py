"""Finds every line that stops a resolution, and for each the changes that were seen to resolve."""

from __future__ import annotations

import difflib
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from airflow_pyspark_hetero.envs.build.agreement import GlibcError, UnsolvableError
from airflow_pyspark_hetero.envs.build.request import Request

NEWEST_GLIBC = "2.40"
MAX_EXPLAINED = 20
# Only to guess what a misspelt name meant.
_WELL_KNOWN = """beautifulsoup4 boto3 delta-spark elasticsearch findspark jieba lightgbm lxml matplotlib
mlflow networkx nltk numba numpy openpyxl pandas pillow polars protobuf psycopg2-binary pyarrow pydantic
pymongo pymysql pyspark pytest python-dateutil pytz pyyaml redis requests scikit-learn scipy seaborn shapely
spacy sqlalchemy statsmodels tensorflow torch tqdm transformers xgboost"""


@dataclass(frozen=True)
class Target:
    python: str
    glibc: str
    architectures: tuple[str, ...]


@dataclass(frozen=True)
class Line:
    """One of the user's requirements or constraints, as its solver reads it."""

    name: str
    text: str
    is_constraint: bool = False


class Solver(Protocol):
    def attempt(self, lines: Sequence[Line], target: Target) -> Mapping[str, str]:
        """Each package's version. Raises UnsolvableError with the reason."""

    def is_unknown(self, line: Line, reason: str) -> bool:
        """Whether no index or channel has the name at all."""

    def dependency_at_fault(self, line: Line, reason: str) -> Line | None:
        """A release that the line needs and that cannot be had, if the reason names one."""

    def alternatives(self, line: Line, target: Target) -> Iterator[Line]:
        """What might do in the line's place, the closest first."""


def keep_solvable(
    solves: Callable[[list[Line]], bool], kept: list[Line], lines: Sequence[Line]
) -> list[Line]:
    """`kept`, and each of `lines` that resolves together with those kept before it."""
    if not lines or solves([*kept, *lines]):
        return [*kept, *lines]
    if len(lines) == 1:
        return kept
    half = len(lines) // 2
    return keep_solvable(solves, keep_solvable(solves, kept, lines[:half]), lines[half:])


def solves(solver: Solver, lines: Sequence[Line], target: Target) -> bool:
    return not _reason(solver, lines, target)


def explain(
    solver: Solver, lines: Sequence[Line], target: Target, request: Request
) -> UnsolvableError | None:
    """None if no line is to blame."""
    if not (reason := _reason(solver, lines, target)) or not solves(solver, [], target):
        return None
    glibc = _lowest_glibc(solver, lines, target)
    if glibc and not request.glibc_is_given:
        return GlibcError(
            f"The requirements need glibc {glibc}. None was given, so {target.glibc} was tried:\n"
            f"{_indent(reason)}\nIf `ldd --version` prints {glibc} or later on every node, set "
            f'glibc="{glibc}" (--glibc {glibc}). Else set the oldest node\'s, to compile what has no wheel.',
            glibc,
        )
    kept = keep_solvable(lambda some: solves(solver, some, target), [], lines)
    blockers = [line for line in lines if line not in kept]
    count = "1 requirement" if len(blockers) == 1 else f"{len(blockers)} requirements"
    python = ".".join(target.python.split(".")[:2])
    parts = [f"{count} cannot be met with Python {python} and glibc {target.glibc}."]
    for_all = [_glibc_remedy(glibc)] if glibc else []
    for_all += _python_remedies(solver, lines, target, request)
    mended = list(kept)
    for line in blockers[:MAX_EXPLAINED]:
        reason = _reason(solver, [*kept, line], target)
        remedies = for_all[:] if len(blockers) == 1 else []
        if solver.is_unknown(line, reason):
            remedies += _spelling_remedies(solver, line, target)
        else:
            if len(blockers) > 1 and (needed := _lowest_glibc(solver, [*kept, line], target)):
                remedies.append(_glibc_remedy(needed))
            remedies += _version_remedies(solver, mended, line, target, request)
            if (needed_line := solver.dependency_at_fault(line, reason)) and not remedies:
                found = _version_remedies(solver, mended, needed_line, target, request)
                remedies += [f"Change its need for {needed_line.text}. {each}" for each in found]
            remedies += _architecture_remedies(solver, [*kept, line], target)
        if not remedies and solves(solver, [line], target):
            remedies = ["Remove it, or loosen the requirement that it conflicts with."]
        remedies = remedies or ["No other version resolves either. Remove it, or provide its packages."]
        parts.append("\n".join([line.text, _indent(reason), *(f"  -> {each}" for each in remedies)]))
    if rest := blockers[MAX_EXPLAINED:]:
        parts.append(f"Also: {', '.join(line.text for line in rest)}")
    if len(blockers) > 1 and for_all:
        parts.append("\n".join(["To resolve them all at once:", *(f"  -> {each}" for each in for_all)]))
    return UnsolvableError(request.mask("\n\n".join(parts)))


def _reason(solver: Solver, lines: Sequence[Line], target: Target) -> str:
    try:
        solver.attempt(lines, target)
    except UnsolvableError as error:
        return str(error)
    return ""


def _lowest_glibc(solver: Solver, lines: Sequence[Line], target: Target) -> str | None:
    """Above the target's."""
    oldest, newest = (int(glibc.split(".")[1]) for glibc in (target.glibc, NEWEST_GLIBC))
    choices = [f"2.{minor}" for minor in range(oldest + 1, newest + 1)]

    def works(glibc: str) -> bool:
        return solves(solver, lines, replace(target, glibc=glibc))

    return choices[bisect_left(choices, True, key=works)] if choices and works(NEWEST_GLIBC) else None


def _glibc_remedy(glibc: str) -> str:
    return f'If every node has glibc {glibc} or later, set glibc="{glibc}" (--glibc {glibc}).'


def _python_remedies(solver: Solver, lines: Sequence[Line], target: Target, request: Request) -> list[str]:
    for python in request.other_pythons:
        other = replace(target, python=python)
        remedy = f'Set python_version="{python}" (--python {python})'
        if not request.allows_python(python):
            remedy += ", and allow it in the file"
        if not request.glibc_is_given and not solves(solver, lines, replace(other, glibc=NEWEST_GLIBC)):
            continue
        if solves(solver, lines, other):
            return [f"{remedy}."]
        if not request.glibc_is_given and (glibc := _lowest_glibc(solver, lines, other)):
            return [f"{remedy}, {_with_glibc(glibc)}."]
    return []


def _spelling_remedies(solver: Solver, line: Line, target: Target) -> list[str]:
    remedy = f"No package is named {line.name}. Check the spelling, and that its index or channel is given."
    for name in difflib.get_close_matches(line.name, _WELL_KNOWN.split(), cutoff=0.75):
        if solves(solver, [Line(name, name)], target):
            return [f"{remedy} Did you mean {name}?"]
    return [remedy]


def _version_remedies(
    solver: Solver, mended: list[Line], line: Line, target: Target, request: Request
) -> list[str]:
    """Adds what it finds to `mended`, so that all the versions it names go together."""
    if pinned := _other_version(solver, mended, line, target):
        mended.append(pinned)
        return [f"Use {pinned.text}."]
    newest = replace(target, glibc=NEWEST_GLIBC)
    if not request.glibc_is_given and (pinned := _other_version(solver, mended, line, newest)):
        glibc = _lowest_glibc(solver, [*mended, pinned], target)
        return [f"Use {pinned.text}, {_with_glibc(glibc)}."] if glibc else []
    return []


def _other_version(solver: Solver, beside: list[Line], line: Line, target: Target) -> Line | None:
    for other in solver.alternatives(line, target):
        with suppress(UnsolvableError):
            if version := solver.attempt([*beside, other], target).get(other.name):
                return Line(other.name, f"{other.name}=={version}")
    return None


def _with_glibc(glibc: str) -> str:
    return f'with glibc="{glibc}" (--glibc {glibc}) if every node has that'


def _architecture_remedies(solver: Solver, lines: Sequence[Line], target: Target) -> list[str]:
    return [
        f'Build for {arch} alone: architectures=["{arch}"] (--arch {arch}).'
        for arch in target.architectures
        if len(target.architectures) > 1 and solves(solver, lines, replace(target, architectures=(arch,)))
    ]


def _indent(text: str) -> str:
    return "\n".join(f"  {line}" for line in text.splitlines() if line.strip())
