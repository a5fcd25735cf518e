"""Files that go to the containers, in the form that Spark needs them."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.hadoop.files import local_path

# YARN writes names into a shell script between double quotes; Spark splits at commas and colons.
_UNSAFE_NAME = re.compile(r"""[$`"\\,:#\x00-\x1f]|\{\{|\}\}""")


@dataclass(frozen=True)
class Resource:
    """`field` says where the user asked for it."""

    location: str
    field: str
    alias: str = ""

    def __post_init__(self) -> None:
        if found := _UNSAFE_NAME.search(self.file_name + self.alias) or re.search(",", self.location):
            raise SettingsError(
                f"{self.field} names {self.location}, and YARN cannot ship a name with {found[0]!r} in it. "
                "Rename it."
            )

    @property
    def path(self) -> Path | None:
        return local_path(self.location)

    @property
    def file_name(self) -> str:
        return self.path.name if self.path else unquote(self.location.rstrip("/").rpartition("/")[2])

    @property
    def name(self) -> str:
        """In a container."""
        return self.alias or self.file_name

    @property
    def uri(self) -> str:
        plain = self.path.as_uri() if self.path else self.location.replace(" ", "%20")
        return f"{plain}#{quote(self.alias)}" if self.alias else plain


def find_local(name: str, field: str, folders: Sequence[Path]) -> Path:
    path = local_path(name) or Path(name)
    for folder in folders:
        if os.path.exists(folder / path):
            return Path(os.path.abspath(folder / path))
    places = "" if path.is_absolute() else f" in {' or '.join(map(str, folders))}"
    raise SettingsError(f"{field} names {name}, which does not exist{places}. Correct the path.")


def find_resources(entries: Iterable[str], field: str, folders: Sequence[Path]) -> list[Resource]:
    """Local entries must exist; their wildcards are expanded here, since Spark drops one with no match."""
    found = []
    for entry in entries:
        location, _, alias = entry.partition("#")
        path = local_path(location)
        if path is None:
            locations = [location]
        else:
            matches = (sorted(glob.glob(os.path.join(glob.escape(str(each)), path))) for each in folders)
            locations = [os.path.abspath(each) for each in next((each for each in matches if each), [])]
            locations = locations or [str(find_local(location, field, folders))]
        found += [Resource(each, field, alias.strip()) for each in locations]
    return found


def distinct(listed: Iterable[Resource]) -> list[Resource]:
    return list({resource.uri: resource for resource in listed}.values())


def refuse_clashes(listed: Iterable[Resource]) -> None:
    seen: dict[tuple[str, str], Resource] = {}
    for resource in listed:
        if re.search(r"[*?]", resource.file_name):
            continue
        names = [("file name", resource.file_name), ("name", resource.name)]
        for kind, name in names:
            other = seen.setdefault((kind, name), resource)
            if other.uri != resource.uri:
                remedy = "Rename one file" if kind == "file name" else "Give one another #alias"
                raise SettingsError(
                    f"{resource.location} ({resource.field}) and {other.location} ({other.field}) have the "
                    f"same {kind}, {name!r}, and Spark would ship only one. {remedy}, or leave it out."
                )
