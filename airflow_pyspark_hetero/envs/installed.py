"""Words for what is installed in a job's environments."""

from __future__ import annotations

from collections.abc import Mapping

Packages = Mapping[str, Mapping[str, str]]
"""Architecture, then package name, to version."""


def describe_packages(packages: Packages) -> dict[str, str]:
    """Each name to `name version`. CPUs are named only where they differ."""
    described = {}
    for name in sorted({name for installed in packages.values() for name in installed}):
        versions = {cpu: installed[name] for cpu, installed in packages.items() if name in installed}
        if len(versions) == len(packages) and len(set(versions.values())) == 1:
            described[name] = f"{name} {next(iter(versions.values()))}"
        else:
            described[name] = f"{name} " + " and ".join(f"{it} on {cpu}" for cpu, it in versions.items())
    return described


def package_lines(packages: Packages) -> list[str]:
    return [f"  {each}" for each in describe_packages(packages).values()]
