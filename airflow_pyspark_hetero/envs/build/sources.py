"""Builds packages from source: once for all architectures if no compiler is called, else once for each."""

from __future__ import annotations

import enum
import logging
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from airflow_pyspark_hetero.digests import digest_of_text
from airflow_pyspark_hetero.envs.build import elf
from airflow_pyspark_hetero.envs.build.build_log import decisive_lines, way_out
from airflow_pyspark_hetero.envs.build.local_sources import copy_project, describe_commit, source_digest
from airflow_pyspark_hetero.envs.build.pins import Pin
from airflow_pyspark_hetero.envs.build.requirements_file import local_path
from airflow_pyspark_hetero.envs.build.toolchain import ERRORS, Toolchain, prepare_without_compilers
from airflow_pyspark_hetero.envs.build.trimming import NAMES_A_CPU
from airflow_pyspark_hetero.envs.build.uv import Uv, UvError
from airflow_pyspark_hetero.envs.inspect.binaries import describe
from airflow_pyspark_hetero.errors import BuildError

log = logging.getLogger(__name__)

_FORMAT = 1  # raise this when the same source should give other files
# glibc's own, and the compiler's, which the archive gets when they are needed.
_ALWAYS_THERE = re.compile(r"(lib(c|m|mvec|dl|rt|pthread|util|resolv|anl|stdc\+\+|gcc_s)|ld-linux[\w-]*)\.so")


class SourceError(BuildError):
    """One package does not build. The others may."""


class Compiler(enum.Enum):
    UNUSED = "unused"
    OPTIONAL = "optional"
    NEEDED = "needed"


@dataclass(frozen=True)
class Built:
    prefix: Path
    """Laid out like the top of an environment."""

    @property
    def native_files(self) -> list[Path]:
        return [path for path in sorted(self.prefix.rglob("*")) if elf.is_elf(path)]

    @property
    def compiler_errors(self) -> str:
        path = self.prefix / ERRORS
        return path.read_text(errors="replace") if path.exists() else ""


class Sources:
    def __init__(self, uv: Uv, toolchain_for: Callable[[str], Toolchain]) -> None:
        self._uv = uv
        self._workspace = uv.workspace
        self._toolchain_for = toolchain_for
        self.plain: dict[Pin, Path] = {}
        """The builds that suit every architecture."""

    def try_without_compilers(self, pin: Pin) -> Compiler:
        verdict = self._cached(pin, "needs a compiler")
        if verdict and verdict.exists():
            return Compiler.NEEDED
        try:
            built = self._build(pin, None, [])
        except _NoCompilerError:
            if verdict:
                verdict.touch()
            return Compiler.NEEDED
        except SourceError:
            if self._uv.request.conda.specs:  # it may have looked for one of their libraries
                return Compiler.NEEDED
            raise
        if built.native_files:
            return Compiler.NEEDED
        if built.compiler_errors:
            return Compiler.OPTIONAL
        self.plain[pin] = built.prefix
        return Compiler.UNUSED

    def compile(self, pin: Pin, architecture: str, constraints: Sequence[str]) -> Built:
        toolchain = self._toolchain_for(architecture)
        built = self._build(pin, toolchain, constraints)
        if fault := next(_faults(built, toolchain, self._uv.request.glibc), None):
            raise SourceError(f"{pin.release} was built for {architecture}, but {fault}")
        if built.compiler_errors and not built.native_files:
            log.warning(
                "%s was built for %s without its optional extension. %s\n%s",
                *(pin.release, architecture, way_out(built.compiler_errors)),
                decisive_lines(built.compiler_errors),
            )
        return built

    def _cached(self, pin: Pin, *recipe: object) -> Path | None:
        folder = _project_folder(pin)
        if not (content := source_digest(folder) + describe_commit(folder) if folder else pin.source_digest):
            return None
        request = self._uv.request
        parts = [_FORMAT, pin.release, content, self._uv.python_version, self._uv.hashes(pin), *recipe]
        return self._workspace.source_builds / digest_of_text(repr([*parts, request.indexes.identity]))

    def _build(self, pin: Pin, toolchain: Toolchain | None, constraints: Sequence[str]) -> Built:
        # Both folders are named for their packages.
        tools = toolchain and (toolchain.compilers.name, toolchain.environment.name)
        cached = self._cached(pin, tools, constraints)
        if cached and cached.exists():
            return Built(cached)
        architecture = toolchain.architecture if toolchain else None
        log.info(
            "%s", f"Compiling {pin.release} for {architecture}" if toolchain else f"Building {pin.release}"
        )
        # Nothing is shared with another build, whose objects would pass for this one's.
        work = Path(tempfile.mkdtemp(dir=self._workspace.scratch))
        if folder := _project_folder(pin):
            copy_project(folder, work / "source" / folder.name)
            pin = replace(pin, location=(work / "source" / folder.name).as_uri())
        if toolchain:
            variables = toolchain.prepare(work / "tools", self._uv.python)
        else:
            variables = prepare_without_compilers(work / "tools")
        errors = work / "tools" / ERRORS
        try:
            self._uv.install_source(pin, work, architecture, variables, constraints)
        except UvError as error:
            if (
                not re.search(r"Failed to (download and )?build", error.output)
                or "Hash mismatch" in error.output
            ):
                raise BuildError(f"Cannot install {pin.name}:\n{error}") from None
            if not toolchain and errors.exists():
                raise _NoCompilerError from None
            raise self._explain(pin, architecture, error.output) from None
        prefix = work / "prefix"
        if errors.exists():
            errors.rename(prefix / ERRORS)
        if cached:
            with suppress(OSError):  # another build got there first, and may be reading it
                return Built(prefix.rename(cached))
        return Built(prefix)

    def _explain(self, pin: Pin, architecture: str | None, output: str) -> SourceError:
        path = self._workspace.source_builds / f"{pin.name}-{architecture or 'any'}.log"
        path.write_text(output, encoding="utf-8")
        problem = f"does not compile for {architecture}" if architecture else "does not build"
        lines = [*decisive_lines(output).splitlines(), f"The whole output is in {path}."]
        if remedy := way_out(output):
            lines.append(f"-> {remedy}")
        return SourceError("\n  ".join([f"{pin.release} {problem}:", *lines]))


class _NoCompilerError(Exception):
    """A build failed after it called a compiler that was not there."""


def _project_folder(pin: Pin) -> Path | None:
    path = local_path(pin.location, Path()) if pin.is_tree else None
    return path if path and path.is_dir() else None


def _faults(built: Built, toolchain: Toolchain, glibc: str) -> Iterator[str]:
    binaries = {path: describe(iter([path.read_bytes()])) for path in built.native_files}
    ours = [path for path, binary in binaries.items() if binary.architecture == toolchain.architecture]
    available = {path.name for path in (*ours, *toolchain.environment.glob("lib/*.so*"))}
    for path, binary in binaries.items():
        if path not in ours:
            # Helpers for other CPUs are dropped later, as is a twin that an earlier build left.
            is_module = ".cpython-" in path.name or ".abi3." in path.name
            has_twin = any(_module_of(each) == _module_of(path) for each in ours)
            if not has_twin and (is_module or not NAMES_A_CPU.search(str(path.relative_to(built.prefix)))):
                yield f"{path.name} is {binary.architecture} code. Provide a wheel through --find-links."
        elif binary.glibc[:2] > tuple(map(int, glibc.split("."))):
            needed = ".".join(map(str, binary.glibc[:2]))
            yield f"{path.name} needs glibc {needed}. Set that glibc if every node has it."
        elif not binary.fits_large_pages:
            yield f"{path.name} cannot load on nodes with 64 KiB pages. Link it with -z max-page-size=65536."
        else:
            for library in elf.needed_libraries(path):
                if library not in available and not _ALWAYS_THERE.match(library):
                    yield (
                        f"{path.name} needs {library}, which the archive lacks. "
                        "List the conda package that has it in an environment.yml."
                    )


def _module_of(path: Path) -> Path:
    return path.with_name(path.name.partition(".")[0])
