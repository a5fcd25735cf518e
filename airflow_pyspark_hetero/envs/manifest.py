"""What a built archive says about itself. It is the first member, so reading it takes only the head."""

from __future__ import annotations

import json
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from airflow_pyspark_hetero.envs.inspect.conda import MANIFEST
from airflow_pyspark_hetero.envs.installed import Packages
from airflow_pyspark_hetero.hadoop.files import FileSystem
from airflow_pyspark_hetero.store.entries import ENTRY_NAME

_WHOLE_FORMAT, _LAYER_FORMAT = 1, 2
_MAX_BYTES = 16 << 20


@dataclass(frozen=True)
class Manifest:
    python: str
    glibc: str
    packages: Packages
    named: Sequence[str] = ()
    """The packages that the requirements asked for."""
    modules: Sequence[str] = ()
    """In a layer's base: the top-level modules that are taken."""
    limits: Sequence[str] = ()
    """In a layer's base: what was required of the versions of the layer's projects."""
    base: str = ""
    """In a layer: the archive beside it that has Python and the dependencies."""

    def to_bytes(self) -> bytes:
        fields = {name: value for name, value in vars(self).items() if value and name != "packages"}
        environments = {cpu: {"packages": packages} for cpu, packages in self.packages.items()}
        form = _LAYER_FORMAT if self.base else _WHOLE_FORMAT
        return json.dumps({"format": form, **fields, "environments": environments}, indent=1).encode()


def read_manifest(files: FileSystem, path: str) -> Manifest | None:
    """None for a file that the builder did not write."""
    if not path.endswith((".tar.gz", ".tgz")):
        return None
    with (
        files.open(path) as file,
        suppress(tarfile.TarError, EOFError, ValueError, LookupError, TypeError, AttributeError),
        tarfile.open(fileobj=file, mode="r|gz") as archive,
    ):
        first = archive.next()
        if first and first.name == MANIFEST and (content := archive.extractfile(first)):
            saved = json.loads(content.read(_MAX_BYTES))
            packages = {cpu: dict(each["packages"]) for cpu, each in saved.pop("environments").items()}
            is_known = saved.pop("format") in (_WHOLE_FORMAT, _LAYER_FORMAT)
            if is_known and ("base" not in saved or ENTRY_NAME.fullmatch(saved["base"])):
                return Manifest(packages=packages, **saved)
    return None
