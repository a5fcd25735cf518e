"""Finds the native code that a job would load, and tells it from strays that are merely carried along."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from airflow_pyspark_hetero.envs.inspect.binaries import KNOWN_ARCHITECTURES, LINUX, SCRIPT, UNKNOWN, Binary
from airflow_pyspark_hetero.envs.inspect.tree import LIBRARY_NAME, File, Tree

MAX_REMOTE_LIBRARIES = 120
MODULE_NAME = re.compile(r"\w+(?P<tag>\.abi3|\.cpython-(?P<python>\d+)[a-z]*(-(?P<platform>[\w-]+))?)?\.so")
SAMPLE_FOLDER = re.compile(
    r"(^|/)_*(tests?|testing|test_?data|test_?files|fixtures|examples?|samples?)/", re.I
)
_DATA_FOLDER = re.compile(r"/_*(data|resources|assets|templates?|payloads?)/", re.I)
# A package that bundles files for several platforms says which is which.
_PLATFORM_WORD = re.compile(
    r"(?<![a-z0-9])(amd64|x86|x64|i[3-6]86|aarch64|arm(64|hf|el|v\d\w?)?|ppc\w*|s390x|riscv64|loongarch64"
    r"|mips\w*|darwin|mac(os)?x?|osx|win(32|64|dows)?|linux(32|64)|android|freebsd|musl)(?![a-z0-9])",
    re.I,
)


@dataclass
class Library:
    path: str  # relative to the environment
    folder: str  # the part of the path that is on sys.path; empty for the libraries in lib/
    file: File
    binary: Binary | None = None

    @property
    def inner(self) -> str:
        return self.path[len(self.folder) :].lstrip("/")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def package(self) -> str:
        return self.inner.partition("/")[0] if "/" in self.inner else self.folder

    @property
    def stem(self) -> str:
        return self.name.partition(".")[0]

    @property
    def tagged_platform(self) -> str | None:
        return platform_in_name(self.name)

    @property
    def platform(self) -> str | None:
        if self.binary and self.binary.system not in (SCRIPT, UNKNOWN):
            return self.binary.platform
        return self.tagged_platform

    @property
    def is_module(self) -> bool:
        module = MODULE_NAME.fullmatch(self.name)
        if not (self.folder and module and all(map(str.isidentifier, self.inner.split("/")[:-1]))):
            return False
        return bool(module["tag"]) or not (self.name.startswith("lib") or _DATA_FOLDER.search(self.inner))


def platform_in_name(name: str) -> str | None:
    """The platform in an extension module's name. Python ignores a module named for another."""
    module = MODULE_NAME.fullmatch(name)
    cpu = (module["platform"] or "").partition("-")[0] if module else ""
    platform = {"darwin": "macOS", "powerpc64le": "ppc64le", "i386": "i686"}.get(cpu, cpu)
    return platform if platform == "macOS" or platform in KNOWN_ARCHITECTURES else None


def find_libraries(tree: Tree, root: str, python_folder: str | None) -> list[Library]:
    libraries = [
        Library(f"lib/{name}", "", file)
        for name in tree.names(f"{root}/lib")
        if LIBRARY_NAME.search(name) and (file := tree.file(f"{root}/lib/{name}"))
    ]
    if python_folder:
        libraries += sorted(_python_libraries(tree, root, python_folder), key=lambda library: library.path)
    for library in libraries:
        library.binary = library.file.binary
    unread = [library for library in libraries if library.file.unread]
    for library in _sample(unread) if tree.remote else unread:
        library.binary = tree.binary(library.file)
    return libraries


def _python_libraries(tree: Tree, root: str, python_folder: str) -> Iterator[Library]:
    python_digits = "".join(re.findall(r"\d", python_folder.rpartition("/")[2]))
    for folder in (f"{python_folder}/lib-dynload", f"{python_folder}/site-packages"):
        for inner, file in tree.walk(f"{root}/{folder}"):
            if file.zip_symlink or not LIBRARY_NAME.search(inner) or SAMPLE_FOLDER.search(inner):
                continue
            module = MODULE_NAME.fullmatch(inner.rpartition("/")[2])
            if module and module["python"] not in (None, python_digits):
                continue
            if (module and module["tag"]) or not _PLATFORM_WORD.search(inner):
                yield Library(f"{folder}/{inner}", folder, file)


def _sample(libraries: list[Library]) -> list[Library]:
    """Each read of a remote zip is a network call: take the largest of every package in turn."""
    copies: dict[tuple[int, int | None], list[Library]] = defaultdict(list)
    for library in sorted(libraries, key=lambda library: -library.file.size):
        copies[library.file.size, library.file.unread and library.file.unread.checksum].append(library)
    packages: dict[str, list[list[Library]]] = defaultdict(list)
    for same in copies.values():
        packages[same[0].package].append(same)
    in_turn = [same for turn in zip_longest(*packages.values()) for same in turn if same]
    chosen = [library for same in in_turn[: max(MAX_REMOTE_LIBRARIES, len(packages))] for library in same]
    return sorted(chosen, key=lambda library: library.path)


def native(libraries: list[Library], architecture: str | None) -> list[tuple[str, Binary]]:
    return [
        (library.path, library.binary)
        for library in libraries
        if library.binary and library.binary.system == LINUX and library.binary.architecture == architecture
    ]


def foreign(
    tree: Tree, root: str, libraries: list[Library], architecture: str
) -> tuple[list[Library], list[Library]]:
    """Those for another platform that certainly break an import, and those that may."""
    if architecture not in KNOWN_ARCHITECTURES:
        return [], []
    fitting = [library for library in libraries if library.platform == architecture]
    fitting_modules = {(library.package, library.stem) for library in fitting}
    fitting_packages = {library.package for library in fitting if library.folder}
    certain, possible = [], []
    for library in libraries:
        if library.platform in (None, architecture) or (library.package, library.stem) in fitting_modules:
            continue
        if library.is_module:
            ignored = library.tagged_platform not in (None, architecture)
            source = f"{root}/{library.path.rpartition('/')[0]}/{library.stem}.py"
            if not (ignored and tree.file(source)):
                certain.append(library)
        elif library.path.startswith("lib/libpython"):
            certain.append(library)
        elif library.package not in fitting_packages:
            possible.append(library)
    return certain, possible
