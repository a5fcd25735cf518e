"""Turns a function and its arguments into the text of a job."""

from __future__ import annotations

import ast
import builtins
import inspect
import symtable
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from airflow_pyspark_hetero.containers import function_driver
from airflow_pyspark_hetero.errors import SettingsError

MAX_ARGUMENT_BYTES = 32 * 1024 * 1024


@dataclass(frozen=True, repr=False)
class FunctionCall:
    function: Callable[..., Any]
    arguments: Mapping[str, Any]
    returns_value: bool = True

    def job_script(self) -> str:
        name, source = _source(self.function)
        if outside := _names_from_outside(self.function, source, name):
            raise SettingsError(
                f"{name}() uses {', '.join(outside)} from outside itself, and only the function goes to the "
                "cluster. Move imports and definitions into it, or pass values as arguments."
            )
        call = (self.function.__code__.co_filename, source, name, _encoded(name, self.arguments))
        # A traceback quotes the line of each call, so the arguments get a line of their own.
        return f"{Path(function_driver.__file__).read_text()}\n\nCALL = {call!a}\nmain(*CALL)\n"


def _can_travel(value: Any) -> bool:
    try:
        function_driver.encode(value)
    except (TypeError, RecursionError):
        return False
    return True


def _encoded(name: str, arguments: Mapping[str, Any]) -> str:
    try:
        encoded = function_driver.encode(arguments)
    except (TypeError, RecursionError) as error:
        culprit = next(key for key, value in arguments.items() if not _can_travel(value))
        raise SettingsError(
            f"The argument {culprit!r} of {name}() holds a {error}, which cannot go to the cluster. "
            "Pass text, numbers, dates, or lists and dicts of them."
        ) from None
    if len(encoded) > MAX_ARGUMENT_BYTES:
        raise SettingsError(
            f"The arguments of {name}() take {len(encoded):,} bytes; the limit is {MAX_ARGUMENT_BYTES:,}. "
            "Put the data in storage and pass its path."
        )
    return encoded


def _source(function: Callable[..., Any]) -> tuple[str, str]:
    """The definition alone, on the lines that it has in its file."""
    remedy = "Use a plain `def` in a file, with no other decorator below the task's."
    if (
        hasattr(function, "__wrapped__")
        or not inspect.isfunction(function)
        or function.__name__ == "<lambda>"
    ):
        raise SettingsError(f"{function!r} cannot be a Spark job. {remedy}")
    try:
        lines, first = inspect.getsourcelines(function)
    except OSError as error:
        raise SettingsError(
            f"The source of {function.__name__}() cannot be read: {error}. {remedy}"
        ) from None
    # Dedenting would change multi-line strings, so an indented function gets a block to stand in.
    opening = "if 1:" if lines[0][0] in " \t" else ""
    tree = ast.parse("".join([opening, "\n", *lines]))
    node = next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    if isinstance(node, ast.AsyncFunctionDef) or inspect.isgeneratorfunction(function):
        raise SettingsError(f"{node.name}() is async or a generator, so it cannot be a Spark job. {remedy}")
    decorator_lines = node.lineno - 2
    return node.name, "".join([opening, "\n" * (first - 1 + decorator_lines), *lines[decorator_lines:]])


def _names_from_outside(function: Callable[..., Any], source: str, name: str) -> list[str]:
    table = symtable.symtable(ast.unparse(function_driver.bare_definition(source)), name, "exec")
    symbols = [symbol for symbol in _symbols(table) if symbol.is_global()]
    defined = {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
    used = {symbol.get_name() for symbol in symbols if symbol.is_referenced()}
    # The DAG file may have given a built-in name, such as sum, another meaning.
    visible = {**vars(builtins), **function.__globals__, **dict.fromkeys(function.__code__.co_freevars)}
    built_in = {key for key, value in vars(builtins).items() if visible[key] is value or key.startswith("__")}
    return sorted(used - defined - built_in - {name})


def _symbols(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from table.get_symbols()
    for child in table.get_children():
        yield from _symbols(child)
