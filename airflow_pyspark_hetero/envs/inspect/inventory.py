"""Lists the native code in a shipped file or folder. That depends on its content alone, so it is cached."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, BinaryIO

from airflow_pyspark_hetero.envs.inspect.binaries import LINUX, SCRIPT, UNKNOWN, describe
from airflow_pyspark_hetero.envs.inspect.fallbacks import Sources
from airflow_pyspark_hetero.envs.inspect.formats import is_zip, read_members
from airflow_pyspark_hetero.envs.inspect.libraries import MODULE_NAME, SAMPLE_FOLDER, platform_in_name
from airflow_pyspark_hetero.envs.inspect.members import CHUNK_BYTES, SUFFIXES, Kind, Member
from airflow_pyspark_hetero.envs.inspect.tree import LIBRARY_NAME
from airflow_pyspark_hetero.envs.inspect.zips import zip_members
from airflow_pyspark_hetero.errors import ArchiveError

# Raise it whenever the same content would give another inventory.
INVENTORY_VERSION = 1
MAX_READ_BYTES = 512 * 2**20
MAX_TAR_ENTRIES = 50_000
MAX_OPENED_FILES = 2_000
MAX_OPENED_REMOTE_FILES = 200
MAX_NESTED_BYTES = 128 * 2**20
MAX_NESTING = 2
NESTED = "!/"  # between a jar and a path inside it, as Java writes it

_HEAD_BYTES = 4096
_CHUNKS_SEARCHED = 64
_BUNDLES = (".jar", ".war", ".whl", ".egg")
_LIBRARY_SUFFIXES = (".dylib", ".jnilib", ".dll", ".pyd", ".exe", ".node")
_PROGRAM_SUFFIXES = ("bin", "out", "run", "elf", "arm", "linux", "static")
_ELF_PROGRAM_OR_LIBRARY = (b"\2\0", b"\3\0", b"\0\2", b"\0\3")  # e_type; not an object file or a core dump
# These systems often leave the ELF header's field for the system at Linux's value.
_LOOKS_LIKE_LINUX = re.compile(r"android|(free|open|net|dragonfly)bsd|sunos|solaris|musl", re.I)
_WINDOWS_MODULE = re.compile(r"\w+(\.cp\d+t?-\w+)?\.pyd")


@dataclass(frozen=True)
class NativeFile:
    path: str  # empty for the shipped file itself
    platform: str  # the CPU of a file for Linux, or else the system
    is_extension: bool = False  # a Python module, where an import would look for it
    has_source: bool = False  # a .py of the same name lies beside it
    has_loader: bool = False  # that .py is an egg's stub, which unpacks and loads it
    is_optional: bool = False  # the code around it seems to carry on if the import fails


@dataclass(frozen=True)
class Inventory:
    files: tuple[NativeFile, ...] = ()
    is_zip: bool = False
    is_partial: bool = False  # a limit was reached

    def to_saved(self) -> dict[str, Any]:
        return {**vars(self), "files": [vars(file) for file in self.files]}

    @classmethod
    def from_saved(cls, saved: Any) -> Inventory:
        try:
            return cls(**{**saved, "files": tuple(NativeFile(**file) for file in saved["files"])})
        except (KeyError, TypeError) as error:
            raise ValueError(f"This is not a saved inventory: {error!r}") from None


def is_archive(name: str) -> bool:
    return name.lower().endswith((*SUFFIXES, *_BUNDLES))


def may_be_native(name: str) -> bool:
    """A name such as a.csv or A.class is taken at its word, where looking would cost a read."""
    stem, _, suffix = name.lower().rpartition(".")
    if name.startswith("."):
        return False
    return not stem or not suffix.isalpha() or suffix in _PROGRAM_SUFFIXES or _is_library_or_bundle(name)


def platform_of(chunks: Iterator[bytes], path: str) -> str | None:
    """The CPU of a program or library for Linux, the system of any other, and None for other files."""
    head = next(chunks, b"")
    binary = describe(iter([head[:_HEAD_BYTES]]))
    if binary.system in (SCRIPT, UNKNOWN) or path.endswith(".class"):  # a class starts as macOS's files do
        return None
    if binary.system == "Windows" and not path.lower().endswith(_LIBRARY_SUFFIXES):
        return None  # any text may start with MZ
    if binary.system == LINUX and head[16:18] not in _ELF_PROGRAM_OR_LIBRARY:
        return None
    # A program without glibc may be static, and run anywhere.
    if binary.system == LINUX and LIBRARY_NAME.search(path) and (other := _LOOKS_LIKE_LINUX.search(path)):
        needs_glibc = describe(chain([head], islice(chunks, _CHUNKS_SEARCHED))).glibc
        return binary.platform if needs_glibc else other[0].lower()
    return binary.platform


def chunks_from_start(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    yield file.read(_HEAD_BYTES)
    yield from iter(lambda: file.read(CHUNK_BYTES), b"")


def list_file(file: BinaryIO, name: str, *, importable: bool, remote: bool = False) -> Inventory:
    """`importable` is for what goes on Python's path. Raises ArchiveError for a damaged archive."""
    if not is_archive(name):
        if not (platform := platform_of(chunks_from_start(file), name)):
            return Inventory()
        is_extension = importable and _is_extension(name, chunks_from_start(file))
        return Inventory((NativeFile("", platform, is_extension),))
    listing = _Listing(MAX_OPENED_REMOTE_FILES if remote else MAX_OPENED_FILES)
    if name.lower().endswith(_BUNDLES) or is_zip(name):
        members = zip_members(file, name)
        found = listing.of_members(list(members), importable, is_jar=_is_jar(name))
        return Inventory(tuple(found), is_zip=True, is_partial=listing.is_partial)
    found = list(listing.of_tar(read_members(file, name)))
    return Inventory(tuple(found), is_partial=listing.is_partial)


def list_folder(members: list[Member], package: str) -> Inventory:
    """`package` is the folder's name if it has an __init__.py, and else empty."""
    listing = _Listing(MAX_OPENED_FILES, package)
    found = listing.of_members(members, importable=True)
    return Inventory(tuple(found), is_partial=listing.is_partial)


class _Listing:
    """Holds one shipped file's allowance of reading."""

    def __init__(self, files: int, package: str = "") -> None:
        self.is_partial = False
        self._files_left, self._bytes_left, self._package = files, MAX_READ_BYTES, package

    def of_tar(self, members: Iterable[Member]) -> Iterator[NativeFile]:
        for count, member in enumerate(members, 1):
            if member.kind is Kind.FILE and not _is_stray(member.path):
                yield from self._of_member(member, depth=0)
            # The way to the next entry is through all of this one.
            self._bytes_left -= member.size
            if self._bytes_left < 0 or count >= MAX_TAR_ENTRIES:
                self.is_partial = True
                return

    def of_members(
        self, members: list[Member], importable: bool, *, is_jar: bool = False, depth: int = 0
    ) -> list[NativeFile]:
        files = {
            member.path: member
            for member in members
            if member.kind is Kind.FILE
            and not member.path.endswith(".class")
            and (is_jar or not _is_stray(member.path))  # com/example/ is no folder of examples
        }
        candidates = [member for path, member in files.items() if may_be_native(_base(path))]
        candidates.sort(key=lambda member: not _is_library_or_bundle(member.path))
        found: list[NativeFile] = []
        for member in candidates:
            if self._files_left <= 0:
                self.is_partial = True
                break
            self._files_left -= 1
            found += self._of_member(member, depth)
        if importable:
            sources = Sources(files, self._package)
            found = [_as_module(file, files, sources) for file in found]
        return sorted(found, key=lambda file: file.path)

    def _of_member(self, member: Member, depth: int) -> Iterator[NativeFile]:
        if not member.path.lower().endswith(_BUNDLES):
            if platform := platform_of(member.chunks(), member.path):
                yield NativeFile(member.path, platform)
        elif depth >= MAX_NESTING or member.size > min(MAX_NESTED_BYTES, self._bytes_left):
            self.is_partial = True
        else:
            self._bytes_left -= member.size
            content = io.BytesIO(b"".join(member.chunks()))
            with suppress(ArchiveError):  # one bad jar says nothing of the others
                inner = list(zip_members(content, member.path))
                for file in self.of_members(inner, False, is_jar=_is_jar(member.path), depth=depth + 1):
                    yield replace(file, path=member.path + NESTED + file.path)


def _as_module(file: NativeFile, files: dict[str, Member], sources: Sources) -> NativeFile:
    *folders, name = file.path.split("/")
    if not (all(map(str.isidentifier, folders)) and _is_extension(name, files[file.path].chunks())):
        return file
    module = "/".join([*folders, name.partition(".")[0]])
    has_loader = b"def __bootstrap__" in sources.read(f"{module}.py")
    has_source = not has_loader and any(module + end in files for end in (".py", ".pyc", "/__init__.py"))
    # mypyc keeps the code of several modules in one more, which only they import.
    has_source = has_source or module.endswith("__mypyc")
    needs_no_fallback = has_source and platform_in_name(name)  # this spares parsing the package
    is_optional = not needs_no_fallback and sources.is_optional(module)
    return NativeFile(file.path, file.platform, True, has_source, has_loader, is_optional)


def _is_extension(name: str, chunks: Iterator[bytes]) -> bool:
    """A plain geo.so may as well be a library for ctypes, so its entry point decides."""
    module = MODULE_NAME.fullmatch(name)
    if not module or module["tag"]:
        return bool(module or _WINDOWS_MODULE.fullmatch(name))
    entry_point, window = f"PyInit_{name.partition('.')[0]}\0".encode(), b""
    for chunk in islice(chunks, _CHUNKS_SEARCHED):
        window = window[-len(entry_point) :] + chunk
        if entry_point in window:
            return True
    return False


def _is_library_or_bundle(path: str) -> bool:
    return bool(LIBRARY_NAME.search(path)) or path.lower().endswith((*_LIBRARY_SUFFIXES, *_BUNDLES))


def _is_jar(name: str) -> bool:
    return name.lower().endswith((".jar", ".war"))


def _is_stray(path: str) -> bool:
    return bool(SAMPLE_FOLDER.search(path)) or "__MACOSX" in path


def _base(path: str) -> str:
    return path.rpartition("/")[2]
