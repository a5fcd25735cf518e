"""Tells from the Python code around an extension module whether its package can do without it."""

from __future__ import annotations

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from airflow_pyspark_hetero.envs.inspect.members import Member

MAX_SOURCE_BYTES = 2**20
MAX_ALL_SOURCE_BYTES = 64 * 2**20
MAX_PARSED_FILES = 200
_MAX_STEPS = 2  # from the guarded import, through other modules, to the extension
_IMPORT_LINE = re.compile(rb"^[^\n#]*?import(?:\s*\([^)]{0,4000}|(?:\\\r?\n|.)*)", re.M)
_NEVER_ON_IMPORT = ("TYPE_CHECKING", "__name__ == '__main__'")
_CATCHES_IT = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


class _Import(NamedTuple):
    names: frozenset[str]  # every part of every dotted name
    is_guarded: bool
    is_in_function: bool


class Sources:
    """Modules are named by their path without a suffix, and packages by their folder."""

    def __init__(self, files: Mapping[str, Member], package: str) -> None:
        self._files, self._package = files, package
        self._parsed: dict[str, list[_Import]] = {}

    def read(self, path: str) -> bytes:
        member = self._files.get(path)
        return b"".join(member.chunks()) if member and member.size <= MAX_SOURCE_BYTES else b""

    def is_optional(self, module: str) -> bool:
        return self._is_optional(f"{self._package}/{module}".lstrip("/"), _MAX_STEPS)

    def _is_optional(self, module: str, steps: int) -> bool:
        found = list(self._imports_of(module))
        failing = {importer for importer, it in found if not (it.is_guarded or it.is_in_function)}
        # If a package's __init__.py fails with it, nothing in that package can be imported.
        if packages := [importer for importer in failing if module.startswith(f"{importer}/")]:
            outermost = min(packages, key=len)
            return "/" in outermost and self._is_optional(outermost, steps)
        if any(it.is_guarded for _, it in found):
            return True
        return steps > 0 and any(
            self._is_optional(importer, steps - 1) for importer in sorted(failing) if "/" in importer
        )

    def _imports_of(self, module: str) -> Iterator[tuple[str, _Import]]:
        top, name = module.partition("/")[0], module.rpartition("/")[2]
        for path in self._mentions.get(name.encode(), ()):
            importer = f"{self._package}/{path}".lstrip("/").removesuffix(".py").removesuffix("/__init__")
            for it in self._imports_in(path) if importer != module else ():
                if name in it.names and (top in it.names or importer.partition("/")[0] == top):
                    yield importer, it

    @cached_property
    def _mentions(self) -> dict[bytes, list[str]]:
        """The files that have each word in a line with `import`. Parsing them all would take too long."""
        mentions, size = defaultdict(list), 0
        for path, member in self._files.items():
            if path.endswith(".py") and (size := size + member.size) <= MAX_ALL_SOURCE_BYTES:
                for word in set(re.findall(rb"\w+", b" ".join(_IMPORT_LINE.findall(self.read(path))))):
                    mentions[word].append(path)
        return mentions

    def _imports_in(self, path: str) -> list[_Import]:
        if path not in self._parsed and len(self._parsed) < MAX_PARSED_FILES:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # of old escapes in strings
                    self._parsed[path] = list(_imports(ast.parse(self.read(path)), False, False))
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                self._parsed[path] = []
        return self._parsed.get(path, [])


def _imports(node: ast.AST, is_guarded: bool, is_in_function: bool) -> Iterator[_Import]:
    if dotted := _imported_names(node):
        yield _Import(frozenset(".".join(dotted).split(".")), is_guarded, is_in_function)
        return
    is_in_function = is_in_function or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    guarded: list[ast.stmt] = []
    skipped: list[ast.stmt] = []
    if isinstance(node, ast.Try) and any(map(_carries_on, node.handlers)):
        guarded = node.body + node.orelse
    elif isinstance(node, ast.With) and any(_words(item) & _CATCHES_IT for item in node.items):
        guarded = node.body
    elif isinstance(node, ast.If):
        if ast.unparse(node.test).removeprefix("typing.") in _NEVER_ON_IMPORT:
            skipped = node.body
        else:
            guarded = node.body + node.orelse
    for child in ast.iter_child_nodes(node):
        if child not in skipped:
            yield from _imports(child, is_guarded or child in guarded, is_in_function)


def _imported_names(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [node.module or "", *(alias.name for alias in node.names)]
    if isinstance(node, ast.Call):
        function = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        if function in ("import_module", "__import__"):
            return [str(each.value) for each in node.args if isinstance(each, ast.Constant)]
    return []


def _carries_on(handler: ast.ExceptHandler) -> bool:
    catches = handler.type is None or bool(_words(handler.type) & _CATCHES_IT)
    return catches and not isinstance(handler.body[-1], ast.Raise)


def _words(node: ast.AST) -> set[str]:
    return {getattr(each, "id", None) or getattr(each, "attr", "") for each in ast.walk(node)}
