"""Empty wheels that tell uv about packages which come from elsewhere: from conda, or with Spark."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN, Version

from airflow_pyspark_hetero.envs.build.request import Request

_VERSION = re.compile(VERSION_PATTERN, re.VERBOSE | re.IGNORECASE)
_SPARK_MINORS = {2: 5, 3: 6, 4: 6}
_SPARK_PATCHES = 11
_FRAMES = ("numpy", "pandas", "pyarrow")
_PYSPARK_EXTRAS = {
    "ml": ("numpy",),
    "mllib": ("numpy",),
    "sql": _FRAMES,
    "pandas-on-spark": _FRAMES,
    "connect": (*_FRAMES, "grpcio", "grpcio-status", "googleapis-common-protos"),
}


def write_conda_stand_ins(site_packages: Path, folder: Path) -> dict[str, str]:
    """A constraint for each name."""
    constraints = {}
    for installed in distributions(path=[str(site_packages)]):
        if installed.metadata.get_all("Name") and _VERSION.fullmatch(installed.version or ""):
            name = str(canonicalize_name(installed.name))
            extras = installed.metadata.get_all("Provides-Extra", [])
            # conda has already met the plain dependencies, sometimes under other names.
            requires = [each for each in installed.requires or [] if "extra ==" in each]
            wheel = _write_wheel(folder, name, installed.version, extras, requires)
            constraints[name] = f"{name} @ {wheel.as_uri()}"
    return constraints


def write_pyspark_stand_ins(request: Request, folder: Path) -> None:
    """One for every release, so that a pin still steers the packages that depend on pyspark.

    The real one is a source release of 300 MB, which uv would download just for its metadata.
    """
    versions = {
        f"{major}.{minor}.{patch}"
        for major, minors in _SPARK_MINORS.items()
        for minor in range(minors)
        for patch in range(_SPARK_PATCHES)
    }
    pins = [line.before for line in (*request.pip.requirements, *request.pip.constraints)]
    for pin in [*pins, f"pyspark=={request.spark_release}"]:
        if (exact := re.match(r"pyspark(?:\[.*\])?===?([^\s,;]+)", pin)) and _VERSION.fullmatch(exact[1]):
            versions.add(exact[1])
    requires = [f"{name}; extra == '{extra}'" for extra, names in _PYSPARK_EXTRAS.items() for name in names]
    folder.mkdir(exist_ok=True)
    for version in versions:
        _write_wheel(folder, "pyspark", version, _PYSPARK_EXTRAS, requires)


def _write_wheel(folder: Path, name: str, version: str, extras: Iterable[str], requires: list[str]) -> Path:
    stem = f"{name.replace('-', '_')}-{Version(version)}"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Provides-Extra: {extra}" for extra in extras]
    fields += [f"Requires-Dist: {each}" for each in requires]
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(fields))
    return path
