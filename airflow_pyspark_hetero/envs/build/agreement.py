"""Brings the separate resolutions of several architectures to the same versions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from airflow_pyspark_hetero.errors import BuildError

Solution = TypeVar("Solution")
Versions = Mapping[str, Mapping[str, Any]]
"""Architecture, then package name, to a version that can be ordered."""


class UnsolvableError(BuildError):
    """No versions fit, as opposed to an index that cannot be reached."""


class GlibcError(UnsolvableError):
    """No glibc was given, and only a newer one than the default has the packages."""

    def __init__(self, message: str, glibc: str = "") -> None:
        super().__init__(message)
        self.glibc = glibc


def align_versions(
    solve: Callable[[Mapping[str, Any]], Solution], versions: Callable[[Solution], Versions], first: Solution
) -> tuple[Solution, list[str]]:
    """Cap each differing package at its lowest version and solve again, until nothing can be lowered.

    `solve` takes the caps. Returns the last solution and the packages that still differ in it.
    """
    solution = first
    caps: dict[str, Any] = {}
    while differing := _lowest_of_differing(versions(solution)):
        # A cap already in force cannot help, and leaving it out ensures that the loop ends.
        lower = {name: cap for name, cap in differing.items() if name not in caps or cap < caps[name]}
        singly = [{name: cap} for name, cap in lower.items()]
        for attempt in [lower, *singly] if len(lower) > 1 else singly:
            try:
                solution = solve(caps | attempt)
            except UnsolvableError:
                continue
            caps |= attempt
            break
        else:
            break
    return solution, list(differing)


def disagreement_error(names: list[str], versions: Versions) -> BuildError:
    found = (
        f"{name} resolves to "
        + " and ".join(
            f"{packages[name]} on {arch}" for arch, packages in versions.items() if name in packages
        )
        for name in names
    )
    return BuildError(
        f"No one version fits every architecture: {'; '.join(found)}. Build for one of them, or give each "
        "its own version of a pip package with a marker, such as `; platform_machine == 'aarch64'`."
    )


def _lowest_of_differing(versions: Versions) -> dict[str, Any]:
    found: dict[str, list[Any]] = {}
    for packages in versions.values():
        for name, version in packages.items():
            found.setdefault(name, []).append(version)
    return {name: min(each) for name, each in sorted(found.items()) if min(each) != max(each)}
