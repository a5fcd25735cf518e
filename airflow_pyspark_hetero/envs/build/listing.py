"""An environment as a listing. Files stay where the installers put them, and are never changed."""

from __future__ import annotations

import csv
import hashlib
import io
import json
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import PathDistribution
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from airflow_pyspark_hetero.envs.build import elf
from airflow_pyspark_hetero.envs.build.local_sources import file_digest

_BLOCK = 1 << 20
_WORTH_STRIPPING = 1 << 16  # bytes
_INSTALLER_NOTES = ("direct_url.json", "uv_cache.json", "uv_build.json")  # they hold paths, URLs and times


@dataclass(slots=True)
class ListedFile:
    """A symbolic link if it has `link`; else a file, with the content of `data` or of `source`."""

    owner: str
    source: str = ""
    data: bytes | None = None
    link: str = ""
    executable: bool = False
    size: int = 0
    digest: str = ""
    cpu: str | None = None
    blanked: Sequence[range] = ()
    bytecode_of: str = ""
    """When set, the content is the source of this path, to be compiled as it is packed."""

    def blocks(self) -> Iterator[bytes]:
        with open(self.source, "rb") if self.data is None else io.BytesIO(self.data) as file:
            for blank in sorted(self.blanked, key=lambda each: each.start):
                while block := file.read(min(_BLOCK, max(0, blank.start - file.tell()))):
                    yield block
                while block := file.read(min(_BLOCK, max(0, blank.stop - file.tell()))):
                    yield bytes(len(block))
            yield from iter(lambda: file.read(_BLOCK), b"")

    def read(self) -> bytes:
        return b"".join(self.blocks())

    def head(self) -> bytes:
        if self.data is not None:
            return self.data[:20]
        with open(self.source, "rb", buffering=0) as file:
            return file.read(20)

    def replace(self, data: bytes) -> None:
        self.data, self.size, self.digest = data, len(data), hashlib.sha256(data).hexdigest()

    def read_digest_and_cpu(self) -> None:
        if self.link or self.digest:
            return
        self.digest = file_digest(self.source)
        self.cpu = None if self.source.endswith(".py") else elf.cpu_of(self.head())
        if self.cpu and self.size >= _WORTH_STRIPPING:
            self.blanked = elf.debug_ranges(self.source)


Listing = dict[str, ListedFile]
"""By path from the top of an environment."""


def file_holding(owner: str, data: bytes) -> ListedFile:
    return ListedFile(owner, data=data, size=len(data), digest=hashlib.sha256(data).hexdigest())


def folders_of(paths: Iterable[str]) -> set[str]:
    nearest = {posixpath.dirname(path) for path in paths}
    return {str(folder) for path in nearest for folder in PurePosixPath(path, "file").parents} - {"."}


def list_conda_prefix(prefix: Path) -> tuple[Listing, set[str]]:
    """The files, and the paths of those text files into which the installer wrote the prefix."""
    listing, with_prefix = {}, set()
    for record_file in sorted(prefix.glob("conda-meta/*.json")):
        record = json.loads(record_file.read_bytes())
        for item in record["paths_data"]["paths"]:
            path = item["_path"]
            if not path.startswith("__clobbers__/") and (entry := _list_file(record["name"], prefix, path)):
                listing[path] = entry
                if item.get("file_mode") == "text":
                    with_prefix.add(path)
    return listing, with_prefix


def list_wheel_prefix(prefix: Path, mask: Callable[[str], str]) -> tuple[Listing, dict[str, str]]:
    """The files, and each package's version."""
    listing, versions = {}, {}
    for info in sorted(prefix.glob("lib/python*/site-packages/*.dist-info")):
        package = PathDistribution(info).metadata
        name = str(canonicalize_name(package["Name"]))
        versions[name] = package["Version"]
        site = info.parent.relative_to(prefix).as_posix()
        for row in _rows((info / "RECORD").read_bytes()):
            path = posixpath.normpath(f"{site}/{row[0]}")
            if not path.startswith("../") and (entry := _list_file(name, prefix, path)):
                listing[path] = entry
        if metadata := listing.get(f"{site}/{info.name}/METADATA"):
            # A project may name a dependency by a URL with a password.
            text = metadata.read().decode(errors="surrogateescape")
            if (public := re.sub(r"(?m)^Requires-Dist:.*://.*", lambda line: mask(line[0]), text)) != text:
                metadata.replace(public.encode(errors="surrogateescape"))
    return listing, versions


def restate_records(listing: Listing) -> None:
    """Make each RECORD list what is left, with no hash for a file that was changed."""
    for path, record in listing.items():
        if path.endswith(".dist-info/RECORD") and not record.link:
            site, text = path.rsplit("/", 2)[0], io.StringIO()
            writer = csv.writer(text, lineterminator="\n")
            for row in sorted(_rows(record.read())):
                if entry := listing.get(posixpath.normpath(f"{site}/{row[0]}")):
                    writer.writerow([row[0], "", ""] if entry.blanked or entry.data is not None else row)
            record.replace(text.getvalue().encode(errors="surrogateescape"))


def _rows(record: bytes) -> list[list[str]]:
    return [row for row in csv.reader(record.decode(errors="surrogateescape").splitlines()) if row]


def _list_file(owner: str, prefix: Path, path: str) -> ListedFile | None:
    folder, _, name = path.rpartition("/")
    if folder.endswith("__pycache__") and name.endswith(".pyc"):
        return None
    if folder.endswith(".dist-info") and name in _INSTALLER_NOTES:
        return None
    source = f"{prefix}/{path}"
    try:
        status = os.lstat(source)
    except FileNotFoundError:
        return None
    if stat.S_ISLNK(status.st_mode):
        return ListedFile(owner, link=os.readlink(source))
    if stat.S_ISREG(status.st_mode):
        return ListedFile(owner, source, executable=bool(status.st_mode & 0o100), size=status.st_size)
    return None
