"""A chosen release, as read from the pylock.toml that uv writes."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airflow_pyspark_hetero.envs.build.local_sources import file_digest

_GLIBC_TAG = re.compile(r"manylinux(?:_2_([0-9]+)|[0-9]+)_")


@dataclass(frozen=True)
class Pin:
    name: str
    version: str
    location: str = ""
    """Set when the package comes from a URL or a path, not an index."""
    has_wheel: bool = True
    has_source: bool = field(default=False, compare=False)
    is_tree: bool = field(default=False, compare=False)
    """A folder or a commit, which no hash can cover."""
    source_digest: str = field(default="", compare=False)
    """Empty if the source's content is not known before it is fetched."""
    wheel: str = field(default="", compare=False)
    """Set when uv, left to itself, might take a wheel for a newer glibc."""

    def __str__(self) -> str:
        location = self.wheel or self.location
        return f"{self.name} @ {location}" if location else f"{self.name}=={self.version}"

    @property
    def release(self) -> str:
        return f"{self.name} {self.version}".strip()


def read_pin(package: dict[str, Any], folder: Path, glibc: str) -> Pin:
    """Paths in `package` start at `folder`."""

    def url_of(file: dict[str, Any]) -> str:
        return str(file.get("url") or (folder / file["path"]).resolve().as_uri())

    def digest_of(file: dict[str, Any]) -> str:
        if "path" in file and (folder / file["path"]).is_file():
            return file_digest(folder / file["path"])
        return str(file.get("commit-id") or file.get("hashes", {}).get("sha256", ""))

    def fits(wheel: str) -> bool:
        return _glibc_minor(wheel) <= int(glibc.split(".")[1])

    name, version = package["name"], package.get("version", "")
    if direct := package.get("archive") or package.get("directory") or package.get("vcs"):
        location = url_of(direct)
        if location.partition("?")[0].partition("#")[0].endswith(".whl"):
            return Pin(name, version, location, has_wheel=fits(location))
        if "vcs" in package:
            location = f"git+{location}@{direct['commit-id']}"
        if "subdirectory" in direct:
            location += f"#subdirectory={direct['subdirectory']}"
        digest = digest_of(direct)
        digest = digest and digest + direct.get("subdirectory", "")
        return Pin(name, version, location, False, True, "archive" not in package, digest)
    wheels = [url_of(wheel) for wheel in package.get("wheels", [])]
    if fitting := list(filter(fits, wheels)):
        return Pin(name, version, wheel="" if fitting == wheels else max(fitting, key=_glibc_minor))
    source = package.get("sdist", {})
    return Pin(name, version, has_wheel=False, has_source=bool(source), source_digest=digest_of(source))


def _glibc_minor(wheel: str) -> int:
    name = wheel.partition("?")[0].rpartition("/")[2]
    return min((int(minor or 17) for minor in _GLIBC_TAG.findall(name)), default=0)
