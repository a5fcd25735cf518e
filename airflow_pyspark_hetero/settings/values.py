"""Cleans the values that come from DAGs, templates and forms. `field` is the name that errors use."""

from __future__ import annotations

import ast
import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from airflow_pyspark_hetero.architectures import canonical_architecture
from airflow_pyspark_hetero.errors import SettingsError


def text(value: Any, field: str) -> str | None:
    """Blank means unset, as forms and templates cannot say None."""
    if value is None:
        return None
    if not isinstance(value, str | int | float | os.PathLike):
        raise SettingsError(f"{field} must be text, not a {type(value).__name__}.")
    return exact_text(value, field).strip() or None


def exact_text(value: Any, field: str) -> str:
    if "\0" in (result := os.fspath(value) if isinstance(value, os.PathLike) else str(value)):
        raise SettingsError(f"{field} holds a NUL character, which no command can carry. Remove it.")
    return str(result)


def flag(value: Any, field: str) -> bool:
    word = (text(value, field) or "false").lower()
    if word not in ("true", "false", "1", "0", "none"):
        raise SettingsError(f"{field} must be true or false, not {value!r}.")
    return word in ("true", "1")


def version(value: Any, field: str) -> str | None:
    cleaned = text(value, field)
    if isinstance(value, float) and cleaned and cleaned[-2] == ".":
        raise SettingsError(f"{field} is the number {value}, which loses a final zero. Put it in quotes.")
    example = "2.17" if "glibc" in field else "3.11"
    return _matching(value, field, r"\d+\.\d+(\.\d+)?", f"a version such as {example!r}")


def count(value: Any, field: str) -> str | None:
    """Upstream leaves out a zero."""
    cleaned = _matching(value, field, r"\d+", "a whole number")
    return None if cleaned == "0" else cleaned


def memory(value: Any, field: str) -> str | None:
    cleaned = _matching(value, field, r"\d+([kmgtp]b?|b)?", "a size such as '2g'")
    return None if cleaned == "0" else cleaned


def seconds(value: Any, field: str) -> float:
    return float(_matching(value, field, r"\d+(\.\d+)?", "a number of seconds") or 0)


def deploy_mode(value: Any, field: str) -> str | None:
    cleaned = _matching(value, field, "client|cluster", "'client' or 'cluster'")
    return cleaned and cleaned.lower()


def unchanged(value: Any, field: str) -> Any:
    return value


def structured(value: Any, opening: str = "[") -> Any:
    """A template that gives a list or a dict is rendered as its text, in JSON's spelling or Python's."""
    if isinstance(value, str) and value.strip().startswith(opening):
        with suppress(ValueError, RecursionError):
            parsed = json.loads(value)
            if isinstance(parsed, list):
                return list(map(_as_written_in_json, parsed))
            return {key: _as_written_in_json(entry) for key, entry in parsed.items()}
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return ast.literal_eval(value.strip())
    return value


def items(value: Any, field: str) -> tuple[str, ...]:
    """A list, or text with commas as spark-submit takes it."""
    value = structured(value)
    parts = value if isinstance(value, list | tuple) else [value]
    pieces = [piece.strip() for part in parts for piece in (text(part, field) or "").split(",")]
    return tuple(filter(None, pieces))


def arguments(value: Any, field: str) -> tuple[str, ...]:
    """Text is split into words as a shell would, with nothing expanded."""
    if isinstance(value := structured(value), str):
        if re.fullmatch(r"\[.*[,'\"].*\]", value.strip(), re.DOTALL):
            raise SettingsError(
                f"{field} looks like a list, but is neither JSON nor Python's plain values. "
                "In a template, end the expression with `| tojson`."
            )
        try:
            value = shlex.split(value)
        except ValueError as error:
            raise SettingsError(f"{field} cannot be split into words: {error}. Pass a list.") from None
    words = [] if value is None else value if isinstance(value, list | tuple) else [value]
    if any(word is None for word in words):
        raise SettingsError(f"{field} holds None. Leave that argument out, or pass an empty string.")
    return tuple(exact_text(word, field) for word in words)


def pairs(value: Any, field: str) -> dict[str, str]:
    """Entries whose value is None are left out."""
    if not isinstance((value := structured(value, "{")) or {}, Mapping):
        raise SettingsError(f"{field} must be a dict, not a {type(value).__name__}.")
    return {
        exact_text(key, field).strip(): exact_text(entry, f"{field}[{key!r}]")
        for key, entry in (value or {}).items()
        if entry is not None
    }


def variables(value: Any, field: str) -> dict[str, str]:
    found = pairs(value, field)
    for name in found:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise SettingsError(f"{field} has the name {name!r}. Use only letters, digits and underscores.")
    return found


def commands(value: Any, field: str) -> tuple[str, ...]:
    value = structured(value)
    listed = value if isinstance(value, list | tuple) else [value]
    return tuple(filter(None, (text(command, field) for command in listed)))


def requirements(value: Any, field: str) -> tuple[str, ...] | str | None:
    """Lines, or a file's path. An empty list means plain Python, but blank lines are a form left empty."""
    if not isinstance(value := structured(value), list | tuple):
        return text(value, field)
    lines = tuple(exact_text(line, field) for line in value)
    return None if lines and not "".join(lines).strip() else lines


def environments(value: Any, field: str) -> dict[str, str] | None:
    if (value := structured(value, "{")) is not None and not isinstance(value, Mapping):
        raise SettingsError(f'{field} must be a dict such as {{"x86_64": "env.zip"}}, not {value!r}.')
    return None if value is None else locations_by_architecture(value, field)


def items_by_architecture(value: Any, field: str) -> dict[str, tuple[str, ...]]:
    if not isinstance((value := structured(value, "{")) or {}, Mapping):
        raise SettingsError(f'{field} must be a dict such as {{"x86_64": ["x86/libgeo.so"]}}, not {value!r}.')
    joined = {name: ",".join(items(listed, field)) for name, listed in (value or {}).items()}
    return {name: items(each, field) for name, each in locations_by_architecture(joined, field).items()}


def locations_by_architecture(named: Mapping[str, Any], field: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, value in named.items():
        try:
            architecture = canonical_architecture(name)
        except SettingsError as error:
            raise SettingsError(f"In {field}: {error}") from None
        if not (location := text(value, f"{field}[{name!r}]")):
            raise SettingsError(f"In {field}, {name} has no location. Give one, or leave {name} out.")
        if found.setdefault(architecture, location) != location:
            raise SettingsError(f"In {field}, {architecture} has two different archives. Keep one.")
    return found


def locations_from_words(words: Sequence[str], field: str) -> dict[str, str]:
    """From a command's ARCH=LOCATION words."""
    named: dict[str, str] = {}
    for word in words:
        architecture, equals, location = word.partition("=")
        if not equals:
            raise SettingsError(f"{word!r} does not say which CPU it is for. Write x86_64={word}.")
        if named.setdefault(architecture, location) != location:
            raise SettingsError(f"{architecture} has two different archives. Keep one.")
    return locations_by_architecture(named, field)


def _matching(value: Any, field: str, pattern: str, expected: str) -> str | None:
    cleaned = text(value, field)
    if cleaned and not re.fullmatch(pattern, cleaned, re.IGNORECASE):
        raise SettingsError(f"{field} must be {expected}, not {value!r}.")
    return cleaned


def _as_written_in_json(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
