"""Reads pip's requirements format into one flat, normal form."""

from __future__ import annotations

import json
import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from airflow_pyspark_hetero.envs.build.local_sources import (
    PACKAGE_SUFFIXES,
    source_digest,
    wheel_folder_digest,
)
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.secrets import Masker, secrets_in

MAX_TEXT_BYTES = 5_000_000
MAX_FILES = 100
MAX_LINES = 5_000

_SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
_FLAGS = {"--no-index", "--pre", "--prefer-binary", "--require-hashes"}
_VALUE_OPTIONS = {
    *_SHORT_OPTIONS.values(),
    *("--extra-index-url", "--trusted-host", "--no-binary", "--only-binary"),
}
_COMMENT = re.compile(r"(?:^|\s)#.*")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_HASH = re.compile(r"(?<=\s)--hash(?:=|\s+)(\w+:[0-9a-fA-F]+)(?=\s|$)")
_URL = re.compile(r"[a-z][a-z0-9+]*://|file:", re.IGNORECASE)
_CONDA_BUILD_FOLDER = re.compile(r"/work(/|$)|/(conda-bld|croot|feedstock_root)/")
_NAMED = re.compile(r"([\w.-]+)\s*(\[[^\]]*\])?\s*@\s*(.+)")


@dataclass(frozen=True)
class PipLine:
    """A requirement or an option. It reads `before`, then the local path if it has one, then `after`."""

    before: str
    path: Path | None = None
    after: str = ""
    content: str = ""
    """A digest that stands for `path` in keys."""
    name: str = ""
    hashes: tuple[str, ...] = ()

    @property
    def chooses_version(self) -> bool:
        return bool(self.path or re.search(r"[=<>@]", self.before.partition(";")[0]))

    def text(self, path: Path | None = None) -> str:
        path = path or self.path
        return f"{self.before}{path.as_uri() if path else ''}{self.after}"

    def identity(self) -> str:
        return " ".join([self.before, self.content, self.after, *self.hashes])


@dataclass
class PipInput:
    requirements: list[PipLine] = field(default_factory=list)
    constraints: list[PipLine] = field(default_factory=list)
    options: list[PipLine] = field(default_factory=list)
    url_variables: dict[str, str] = field(default_factory=dict)
    """The variables that were filled into URLs."""

    def mask(self, text: str) -> str:
        return Masker(secrets_in(self.url_variables))(text)


def read_text(path: Path) -> str:
    try:
        if not path.is_file():
            raise SettingsError(
                f"{Masker()(str(path))} is not a file. Give the path of a requirements.txt, "
                "environment.yml or project, or give packages as a list."
            )
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise SettingsError(f"{path} is over {MAX_TEXT_BYTES:,} bytes. Is it a requirements file?")
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))  # UTF-8, or the UTF-16 that PowerShell writes
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise SettingsError(f"Cannot read {Masker()(str(path))}: {error.strerror}.") from None


class RequirementsReader:
    """Gathers lines and files into `found`."""

    def __init__(self) -> None:
        self.found = PipInput()
        self._open_files: list[Path] = []
        self._files = 0
        self._lines = 0

    def add_file(self, path: Path, *, constraints: bool = False) -> None:
        text = read_text(path)
        self._files += 1
        if path.resolve() in self._open_files:
            raise SettingsError(f"{path} includes itself. Remove the -r or -c line that leads back to it.")
        if self._files > MAX_FILES:
            raise SettingsError(f"The requirements include over {MAX_FILES} files. Merge some of them.")
        self._open_files.append(path.resolve())
        self.add_text(text, path, constraints=constraints)
        self._open_files.pop()

    def add_text(
        self, text: str, file: Path | None, *, constraints: bool = False, numbered: bool = True
    ) -> None:
        """Text from no `file` may be a form's, so it can read neither variables nor other files' lines."""
        parts: list[str] = []
        for number, physical in enumerate([*text.splitlines(), ""], start=1):
            physical = _COMMENT.sub("", physical.replace("\xa0", " ")).rstrip()
            parts.append(physical.removesuffix("\\"))
            if physical.endswith("\\"):
                continue
            line, first, parts = "".join(parts).strip(), number - len(parts) + 1, []
            try:
                if line:
                    self._add_line(line, file, constraints)
            except (ValueError, OSError, RecursionError) as error:
                place = f"{file}, line {first}" if file and numbered else file or "requirements"
                message = f"{place}: cannot use {self.found.mask(line)[:200]!r}. {error}"
                raise SettingsError(self.found.mask(message)) from None

    def expand(self, text: str) -> str:
        """Fill in `${NAME}` from the process environment, as pip does."""
        return _VARIABLE.sub(lambda match: self._variable(match[1], in_url="://" in text), text)

    def _variable(self, name: str, in_url: bool) -> str:
        value = os.environ.get(name)
        if not value or not value.isprintable():
            raise ValueError(f"Set the variable {name} to one line of text.")
        if in_url:
            self.found.url_variables[name] = value
        return value

    def _add_line(self, line: str, file: Path | None, constraints: bool) -> None:
        self._lines += 1
        if self._lines > MAX_LINES:
            raise SettingsError(f"The requirements have over {MAX_LINES:,} lines. Name fewer packages.")
        line = self.expand(line) if file else line
        if "${" in line:
            raise ValueError("Variables are filled in only in a requirements file, and only as ${NAME}.")
        folder = file.absolute().parent if file else Path.cwd()
        wanted = self.found.constraints if constraints else self.found.requirements
        if not line.startswith("-"):
            wanted.append(_parse_requirement(line, folder))
            return
        for option, value in _parse_options(line):
            if option == "--editable":
                wanted.append(_parse_requirement(value, folder, editable=True))
            elif option not in ("--requirement", "--constraint"):
                self.found.options.append(_index_option(option, value, folder))
            elif file is None:
                raise ValueError("A list cannot include files. Give the file's path in place of the list.")
            elif included := local_path(value, folder):
                self.add_file(included, constraints=option == "--constraint")
            else:
                raise ValueError("A file at a URL can change unseen. Save it beside this one.")


def _parse_options(line: str) -> list[tuple[str, str]]:
    if editable := re.fullmatch(r"(?:-e\s*|--editable[=\s]\s*)(.+)", line):
        return [("--editable", editable[1])]
    words = iter(shlex.split(line.replace("\\", "/")))
    options = []
    for word in words:
        option, value = (word[:2], word[2:]) if word[:2] in _SHORT_OPTIONS else word.partition("=")[::2]
        option = _SHORT_OPTIONS.get(option, option)
        if option in _VALUE_OPTIONS:
            value = value or next(words, "")
            if not value:
                raise ValueError(f"{option} needs a value.")
        elif option not in _FLAGS or value:
            raise ValueError(f"The options are {', '.join(sorted(_VALUE_OPTIONS | _FLAGS))}.")
        options.append((option, value))
    return options


def _index_option(option: str, value: str, folder: Path) -> PipLine:
    if option == "--find-links" and (path := local_path(value, folder)):
        return PipLine(f"{option} ", path, content=wheel_folder_digest(path), name=option)
    if re.search(r"\s", value):
        raise ValueError(f"The value of {option} cannot hold a space.")
    return PipLine(f"{option} {value}".strip(), name=option)


def local_path(location: str, folder: Path) -> Path | None:
    if location.lower().startswith("file:"):
        location = unquote(urlsplit(location).path)
    elif _URL.match(location):
        return None
    return Path(os.path.abspath(folder / os.path.expanduser(location.replace("\\", "/"))))


def _parse_requirement(line: str, folder: Path, *, editable: bool = False) -> PipLine:
    hashes = tuple(sorted({digest.lower() for digest in _HASH.findall(line)}))
    line = _HASH.sub("", line).strip()
    # A URL may hold a semicolon, so there a marker needs a space beside its own.
    target, *markers = re.split(r"\s;|;\s" if "://" in line else ";", line, maxsplit=1)
    target = target.strip()
    try:
        marker = f" ; {Marker(markers[0].strip())}" if markers else ""
        if named := _NAMED.fullmatch(target):
            name, extras, location = canonicalize_name(named[1]), named[2] or "", named[3]
            return _requirement_at(location, folder, f"{name}{extras} @ ", marker, name, hashes)
        location, extras = re.fullmatch(r"(.*?)(\[[^\[\]]*\])?", target).groups("")  # type: ignore[union-attr]
        if editable or "/" in location or location.startswith(".") or location.endswith(PACKAGE_SUFFIXES):
            return _requirement_at(location.strip("\"'"), folder, "", extras + marker, "", hashes)
        if location.lower().endswith((".txt", ".yml", ".yaml")):  # else an index is asked for that name
            raise ValueError("This names a file. Give its path in place of a list, or include it with -r.")
        requirement = Requirement(target)
    except (InvalidRequirement, InvalidMarker) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"{reason}. Write one requirement a line, such as pandas==2.2.3.") from None
    requirement.name = canonicalize_name(requirement.name)
    requirement.extras = {canonicalize_name(extra) for extra in requirement.extras}
    return PipLine(f"{requirement}{marker}", name=requirement.name, hashes=hashes)


def _requirement_at(
    location: str, folder: Path, before: str, after: str, name: str, hashes: tuple[str, ...]
) -> PipLine:
    path = local_path(location, folder)
    if path is None:
        if re.search(r"\s", location):
            raise ValueError("Write a space in a URL as %20.")
        return PipLine(f"{before}{location}{after}", name=name, hashes=hashes)
    if name and not path.exists() and _CONDA_BUILD_FOLDER.search(location):
        raise ValueError(
            "`pip freeze` wrote the folder where conda built this package. "
            "Write the file with `pip list --format=freeze`, or use `conda env export`."
        )
    if path.suffix == ".whl":
        name = name or canonicalize_name(path.name.partition("-")[0])
    return PipLine(before, path, after, source_digest(path), name, hashes)
