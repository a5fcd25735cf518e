"""A layer: local projects' own files, shipped apart from the base that has Python and their dependencies.

An edit then changes only the small archive. The base's Python finds the layer through a variable.
"""

from __future__ import annotations

import gzip
import io
import re
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from airflow_pyspark_hetero.envs.inspect.conda import MANIFEST
from airflow_pyspark_hetero.envs.manifest import Manifest

LAYER_VARIABLE = "PYSPARK_HETERO_LAYER"  # select_python.sh sets it
_TOP_MODULE = re.compile(r"lib/python[\d.]+/site-packages/(?!__pycache__/)(\w+)(/|\.py$|[^/]*\.so$)")


@dataclass(frozen=True)
class OwnFiles:
    """A layer that is not yet tied to a base."""

    archive: Path
    versions: Mapping[str, str]
    required: Sequence[str]
    modules: Sequence[str]

    def misfit_with(self, base: Manifest) -> str | None:
        """Why they would not work over that base as they do when installed into it."""
        if shared := sorted({*self.modules} & {*base.modules}):
            return f"a dependency also has a top-level {shared[0]}"
        if broken := sorted({*base.limits} - {*limits_met(self.versions, base.limits)}):
            return f"the dependencies were chosen for {broken[0]}"
        return None

    def write_layer(self, base_name: str, base: Manifest, output: Path) -> None:
        packages = {
            cpu: dict(sorted({**each, **self.versions}.items())) for cpu, each in base.packages.items()
        }
        named = sorted({*base.named, *self.versions, *self.required} & set().union(*packages.values()))
        manifest = replace(base, packages=packages, named=named, modules=(), limits=(), base=base_name)
        header = tarfile.TarInfo(MANIFEST)
        header.size = len(text := manifest.to_bytes())
        with (
            tarfile.open(self.archive) as own,
            output.open("wb") as file,
            gzip.GzipFile("", "wb", 6, file, mtime=0) as packed,
            tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as layer,
        ):
            layer.addfile(header, io.BytesIO(text))
            for member in own:
                layer.addfile(member, own.extractfile(member) if member.isfile() else None)


def finder_of_layer(site_packages: str) -> tuple[str, bytes]:
    """The path and text of a file for the base. It is named to run after the dependencies' own."""
    folder = f"os.environ[{LAYER_VARIABLE!r}] + '/{site_packages}'"
    line = f"import os, site; {LAYER_VARIABLE!r} in os.environ and site.addsitedir({folder})\n"
    return f"{site_packages}/zzz-pyspark-hetero-layer.pth", line.encode()


def top_modules(paths: Iterable[str]) -> list[str]:
    return sorted({match[1] for path in paths if (match := _TOP_MODULE.match(path))})


def limits_met(versions: Mapping[str, str], requirements: Iterable[str]) -> list[str]:
    """Those requirements that limit one of these packages, and allow its version."""
    met = set()
    for text in requirements:
        with suppress(InvalidRequirement):
            name, allowed = canonicalize_name((wanted := Requirement(text)).name), wanted.specifier
            if name in versions and allowed and allowed.contains(versions[name], prereleases=True):
                met.add(f"{name}{allowed}")
    return sorted(met)
