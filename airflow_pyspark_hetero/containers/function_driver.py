"""The job that a decorated function becomes. Its text is shipped with a call to main() at the end."""

from __future__ import annotations

import ast
import datetime
import decimal
import importlib
import inspect
import json
import linecache
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

MAX_RESULT_BYTES = 4 * 1024 * 1024
INJECTED = ("spark", "sc")
RESULT_KEY = "spark.hetero.resultFile"
_TAG = "__hetero_type__"
_NANOSECONDS = {"Timestamp": "nanosecond", "Timedelta": "nanoseconds"}
_TOO_FINE = "time with nanoseconds (round it to microseconds)"
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "decimal": decimal.Decimal,
    "tuple": tuple,
    "set": set,
    "dict": dict,
}


def encode(value: Any) -> str:
    """Raises TypeError, with the name of the type that cannot travel."""
    return json.dumps(_plain(value))


def decode(text: str | bytes) -> Any:
    return json.loads(text, object_hook=lambda it: _DECODERS[it[_TAG]](it["value"]) if _TAG in it else it)


def _plain(value: Any, is_key: bool = False) -> Any:
    """`is_key` is set for a set's member or a dict's key, which must stay hashable."""
    kind = type(value)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if kind.__module__ == "numpy" and hasattr(value, "tolist"):
        return _plain(_from_numpy(value), is_key)
    if kind.__name__ in ("NaTType", "NAType"):
        return None
    if hasattr(value, "__fields__") and hasattr(value, "asDict") and not is_key:
        repeated = [name for name, times in Counter(value.__fields__).items() if times > 1]
        if repeated:
            raise TypeError(f"Row with two columns named {repeated[0]!r} (rename one)")
        return _plain(value.asDict())
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key != _TAG for key in value):
            return {key: _plain(value[key]) for key in value}
        return {_TAG: "dict", "value": [[_plain(key, True), _plain(value[key])] for key in value]}
    if isinstance(value, (Sequence, Set)) and not isinstance(value, (bytes, bytearray)):
        items = [_plain(item, is_key or isinstance(value, Set)) for item in value]
        tag = "tuple" if isinstance(value, tuple) else "set" if isinstance(value, Set) else None
        return {_TAG: tag, "value": items} if tag else items
    if kind.__name__ in _NANOSECONDS and getattr(value, _NANOSECONDS[kind.__name__], None):
        raise TypeError(_TOO_FINE)
    if isinstance(value, datetime.date):
        return {
            _TAG: "datetime" if isinstance(value, datetime.datetime) else "date",
            "value": value.isoformat(),
        }
    if isinstance(value, datetime.timedelta):
        plain = datetime.timedelta.__pos__(value)  # pendulum gives these fields other meanings
        return {_TAG: "timedelta", "value": [plain.days, plain.seconds, plain.microseconds]}
    if isinstance(value, decimal.Decimal):
        return {_TAG: "decimal", "value": str(value)}
    raise TypeError(kind.__name__)


def _from_numpy(value: Any) -> Any:
    if value.dtype.names:
        if value.ndim:
            return list(value)
        return tuple(value[name] for name in value.dtype.names)
    unit = {"M": "datetime64[us]", "m": "timedelta64[us]"}.get(value.dtype.kind)
    if not unit:
        return value.tolist()
    # tolist() gives a number for whatever Python's own types cannot hold.
    converted = value.astype(unit)
    if (converted.astype(value.dtype).astype("int64") != value.astype("int64")).any():
        raise TypeError(_TOO_FINE)
    if any(isinstance(item, int) for item in converted.reshape(-1).tolist()):
        raise TypeError("time outside the years 1 to 9999")
    return converted.tolist()


def bare_definition(source: str) -> ast.Module:
    """Without its annotations and defaults, which name things that exist only in the DAG file."""
    module = ast.parse(source)
    function = next(node for node in ast.walk(module) if isinstance(node, ast.FunctionDef))
    function.returns = None
    function.args.defaults, function.args.kw_defaults = [], [None] * len(function.args.kwonlyargs)
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return module


def main(file: str, source: str, name: str, arguments: str) -> None:
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    namespace: dict[str, Any] = {"__name__": "__main__"}
    exec(compile(bare_definition(source), file, "exec", dont_inherit=True), namespace)
    signature = inspect.signature(namespace[name])
    # YARN needs a context soon. A session would fix settings that the function's own builder may choose.
    context = importlib.import_module("pyspark").SparkContext.getOrCreate()
    result_location = context.getConf().get(RESULT_KEY)
    write = _writer(context, result_location) if result_location else None
    given = {**decode(arguments), "sc": context}
    if "spark" in signature.parameters:
        given["spark"] = importlib.import_module("pyspark.sql").SparkSession.builder.getOrCreate()
    call = signature.bind_partial()
    call.arguments.update((key, given[key]) for key in signature.parameters if key in given)
    try:
        result = namespace[name](*call.args, **call.kwargs)
    except Exception as error:
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        sys.exit(1)
    if write:
        write(_encoded_result(name, result))
    context.stop()


def _encoded_result(name: str, result: Any) -> bytes:
    remedy = "Write the data to storage and return its path, or return a small summary."
    try:
        encoded = encode(result).encode()
    except (TypeError, RecursionError) as error:
        sys.exit(f"{name}() returned a {error}, which cannot be an XCom. {remedy}")
    if len(encoded) > MAX_RESULT_BYTES:
        sys.exit(f"{name}() returned {len(encoded):,} bytes; the limit is {MAX_RESULT_BYTES:,}. {remedy}")
    return encoded


def _writer(context: Any, location: str) -> Callable[[bytes], None]:
    """Made before the function runs, since it may stop Spark."""
    path = context._jvm.org.apache.hadoop.fs.Path(context._jvm.java.net.URI(location))
    files = path.getFileSystem(context._jsc.hadoopConfiguration())

    def write(content: bytes) -> None:
        stream = files.create(path, True)
        stream.write(bytearray(content))
        stream.close()

    return write
