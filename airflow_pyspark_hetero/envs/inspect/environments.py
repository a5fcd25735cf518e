"""Finds the environments in an archive and describes each."""

from __future__ import annotations

import io
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from posixpath import join
from typing import BinaryIO

from airflow_pyspark_hetero.envs.inspect import conda
from airflow_pyspark_hetero.envs.inspect.binaries import LINUX, SCRIPT, UNKNOWN, Binary
from airflow_pyspark_hetero.envs.inspect.contents import Contents, Environment
from airflow_pyspark_hetero.envs.inspect.formats import is_zip, read_members
from airflow_pyspark_hetero.envs.inspect.libraries import Library, find_libraries, foreign, native
from airflow_pyspark_hetero.envs.inspect.members import shown
from airflow_pyspark_hetero.envs.inspect.tree import File, Folder, OutsideError, Tree
from airflow_pyspark_hetero.errors import ArchiveError

MAX_ENVIRONMENTS = 16
_INTERPRETERS = ("bin/python3", "bin/python")
_CA_BUNDLES = ("ssl/cacert.pem", "ssl/cert.pem")
_VERSIONED = re.compile(r"(?:python|pypy)(\d)\.(\d+)[dmt]?")
_REBUILD = "Pack a conda environment made for Linux, or use `pyspark-hetero build`."
_REZIP = "Pack the environment as .tar.gz, or with `zip -r` and no -y."


class _UnusableError(Exception):
    """Why an interpreter would not run."""


def examine(file: BinaryIO, name: str) -> Contents:
    """Raises ArchiveError if YARN could not unpack the archive. What is wrong inside it is for judge()."""
    tree = Tree(read_members(file, name), name, read_later=is_zip(name), remote=not _is_local(file))
    environments, unusable = [], {}
    for count, root in enumerate(_roots(tree), 1):
        if count > MAX_ENVIRONMENTS:
            raise ArchiveError(
                f"{name} holds more than the limit of {MAX_ENVIRONMENTS} Python environments. "
                "Pack one for each architecture."
            )
        try:
            environments.append(_environment(tree, root))
        except _UnusableError as error:
            unusable[root] = str(error)
    return Contents(tuple(environments), unusable)


def _is_local(file: BinaryIO) -> bool:
    try:
        return file.fileno() >= 0
    except (io.UnsupportedOperation, AttributeError):
        return False


def _roots(tree: Tree) -> Iterator[str]:
    """Folders with an interpreter, shallowest first. Whatever is inside one belongs to it."""
    pending = deque([("", tree.top)])
    while pending:
        path, folder = pending.popleft()
        programs = tree.names(join(path, "bin")) if "bin" in folder.children else []
        is_windows = "python.exe" in folder.children and ("Lib" in folder.children or "Scripts" in path)
        if "python3" in programs or "python" in programs or is_windows:
            yield path
        else:
            children = sorted(folder.children.items(), key=lambda item: item[0])
            pending += [(join(path, name), child) for name, child in children if isinstance(child, Folder)]


def _environment(tree: Tree, root: str) -> Environment:
    interpreter, real_path, program = _interpreter(tree, root)
    version, python_folder = _python(tree, root, real_path)
    if tree.file(f"{root}/pyvenv.cfg") and not (
        python_folder and _has_standard_library(tree, root, python_folder)
    ):
        raise _UnusableError(
            f"{shown(join(root, 'pyvenv.cfg'))} marks a venv, whose standard library is outside the archive. "
            + _REBUILD
        )
    libraries = find_libraries(tree, root, python_folder)
    platforms = Counter(library.binary.architecture for library in libraries if library.binary)
    architecture = program.architecture or next((name for name, _ in platforms.most_common() if name), None)
    loaded = [(interpreter, program), *native(libraries, architecture)]
    neediest_path, neediest = max(loaded, key=lambda item: item[1].glibc)
    scripts, variables = conda.activation_scripts(tree, root), conda.variables(tree, root)
    texts = [*(tree.text(f"{root}/{script}") for script in scripts), *variables.values()]
    faults, notes = _problems(tree, root, architecture, libraries, loaded)
    return Environment(
        root=root,
        interpreter=interpreter,
        python_version=version,
        architecture=architecture,
        packages=conda.packages(tree, root, python_folder, architecture),
        glibc=".".join(map(str, neediest.glibc)) or None,
        glibc_file=neediest_path if neediest.glibc else None,
        activation_scripts=scripts,
        build_prefixes=conda.build_prefixes(tree, root, texts),
        variables=variables,
        has_libstdcxx=tree.file(f"{root}/lib/libstdc++.so.6") is not None,
        ca_bundle=next((path for path in _CA_BUNDLES if tree.file(f"{root}/{path}")), None),
        faults=tuple(faults),
        notes=tuple(notes),
    )


def _interpreter(tree: Tree, root: str) -> tuple[str, str, Binary]:
    reasons = []
    for interpreter in _INTERPRETERS:
        if interpreter.removeprefix("bin/") in tree.names(f"{root}/bin"):
            try:
                return interpreter, *_program(tree, join(root, interpreter))
            except _UnusableError as reason:
                reasons.append(reason)
    windows = (
        f"{shown(join(root, 'python.exe'))} is a Windows program, which Linux nodes cannot run. {_REBUILD}"
    )
    raise reasons[0] if reasons else _UnusableError(windows)


def _program(tree: Tree, path: str) -> tuple[str, Binary]:
    try:
        real_path, file = tree.follow(path)
    except OutsideError as error:
        raise _UnusableError(
            f"{shown(path)} links to {shown(str(error))}, outside the archive, as in a packed venv. "
            + _REBUILD
        ) from None
    if not isinstance(file, File):
        raise _UnusableError(f"{shown(path)} leads to no file in the archive. Pack the whole environment.")
    if file.zip_symlink:
        raise _UnusableError(
            f"{shown(path)} is stored as a symlink, which YARN's unzip turns into a text file. "
            + (_REBUILD if tree.file(f"{path}/../../pyvenv.cfg") else _REZIP)
        )
    # A link to a file of an unusual name was not read; like a script, it tells nothing of the CPU.
    program = tree.binary(file) or Binary(SCRIPT)
    if program.system == UNKNOWN:
        raise _UnusableError(f"{shown(path)} is not a program. {_REBUILD}")
    if program.system not in (LINUX, SCRIPT):
        raise _UnusableError(
            f"{shown(path)} is a {program.system} program, which Linux nodes cannot run. {_REBUILD}"
        )
    return real_path, program


def _python(tree: Tree, root: str, real_interpreter: str) -> tuple[str | None, str | None]:
    """The version and its folder in lib/. The newest wins, since conda adds `python3.1` to 3.10 and up."""
    linked = _VERSIONED.fullmatch(real_interpreter.rpartition("/")[2])
    ranked = []
    for parent in ("lib", "lib64", "bin"):
        for match in filter(None, map(_VERSIONED.fullmatch, tree.names(f"{root}/{parent}"))):
            folder = None if parent == "bin" else f"{parent}/{match[0]}"
            is_linked = linked is not None and linked.groups() == match.groups()
            is_whole = folder is not None and _has_standard_library(tree, root, folder)
            version = (int(match[1]), int(match[2]))
            ranked.append(((is_linked, is_whole, version, parent == "lib", bool(folder)), version, folder))
    if not ranked:
        return None, None
    _, (major, minor), folder = max(ranked, key=lambda item: item[0])
    return f"{major}.{minor}", folder


def _has_standard_library(tree: Tree, root: str, python_folder: str) -> bool:
    return any(tree.file(f"{root}/{python_folder}/{name}") for name in ("os.py", "os.pyc"))


def _problems(
    tree: Tree,
    root: str,
    architecture: str | None,
    libraries: list[Library],
    loaded: list[tuple[str, Binary]],
) -> tuple[list[str], list[str]]:
    def first_of(paths: Sequence[str]) -> str:
        others = f" (and {len(paths) - 1:,} more like it)" if len(paths) > 1 else ""
        return shown(join(root, paths[0])) + others

    faults: list[str] = []
    notes: list[str] = []
    inside = join(root, "")
    if links := sorted(path.removeprefix(inside) for path in tree.zip_symlinks if path.startswith(inside)):
        faults.append(
            f"{first_of(links)} is stored as a symlink, which YARN's unzip turns into a text file. {_REZIP}"
        )
    certain, possible = foreign(tree, root, libraries, architecture) if architecture else ([], [])
    for found, sentences, effect in ((certain, faults, "cannot"), (possible, notes, "may not")):
        if found:
            sentences.append(
                f"{first_of([library.path for library in found])} is built for {found[0].platform}, but the "
                f"interpreter is for {architecture}, so its package {effect} be imported. "
                f"Install that package for Linux on {architecture}, or use `pyspark-hetero build`."
            )
    if small_pages := [path for path, binary in loaded if not binary.fits_large_pages]:
        notes.append(
            f"{first_of(small_pages)} is aligned for smaller pages and cannot load on aarch64 nodes with "
            "64 KiB pages. If `getconf PAGESIZE` prints 65536 on a node, use another release of that package."
        )
    return faults, notes
