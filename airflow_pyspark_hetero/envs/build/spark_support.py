"""The Pythons and the data libraries that each Spark works with."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from packaging.version import Version

from airflow_pyspark_hetero.envs.build.agreement import UnsolvableError
from airflow_pyspark_hetero.envs.inspect.findings import (
    NEWEST_PYTHON_BEFORE_SPARK,
    OLDEST_PYTHON_SINCE_SPARK,
    SUPPORTED_PYTHONS,
)
from airflow_pyspark_hetero.errors import SettingsError

log = logging.getLogger(__name__)

Solution = TypeVar("Solution")
Release = tuple[int, ...]
Bounds = Mapping[str, str]
"""Each library's first version that is too new."""

# With pandas 3, createDataFrame turns a missing string into the text "nan", unless Arrow is on. No
# Spark yet escapes that, so this row is in no key: to change it, add a row to the table below.
EVERY_SPARKS_BOUNDS: Bounds = {"pandas": "3"}
# For Sparks before each release. tests/envs/build/test_real_sparks.py runs every row.
# pandas 1 needs numpy 1, and pyarrow 26 needs numpy 2, though their metadata does not say so.
_BOUNDS_BEFORE: dict[Release, Bounds] = {
    (3, 4): {"pandas": "2", "numpy": "1.24", "pyarrow": "26"},  # these use iteritems() and numpy.bool
    (3, 5): {"pandas": "2", "numpy": "2", "pyarrow": "26"},  # this casts to a datetime64 with no unit
}
BOUNDED_NAMES = {name for bounds in (*_BOUNDS_BEFORE.values(), EVERY_SPARKS_BOUNDS) for name in bounds}


def parse_spark_version(text: str | None) -> Release:
    """Major and minor, also of a vendor's 3.1.1-h0.cbu. Empty when the Spark is not known."""
    if match := re.match(r"\s*([0-9]{1,3})\.([0-9]{1,3})", str(text)):
        return int(match[1]), int(match[2])
    if text:
        raise SettingsError(f"{text!r} is not a Spark version. Give one such as 3.1.3.")
    return ()


def runs_on(spark: Release, python: Release) -> bool:
    too_old = any(spark >= since and python < limit for since, limit in OLDEST_PYTHON_SINCE_SPARK.items())
    too_new = any(spark < until and python > limit for until, limit in NEWEST_PYTHON_BEFORE_SPARK.items())
    return not spark or not (too_old or too_new)


def supports(spark: Release, python: Release) -> bool:
    """A Spark that is not listed is taken to lie between the listed ones around it."""
    too_old = any(spark >= listed and python < oldest for listed, (oldest, _) in SUPPORTED_PYTHONS.items())
    too_new = any(spark <= listed and python > newest for listed, (_, newest) in SUPPORTED_PYTHONS.items())
    return not spark or (runs_on(spark, python) and not (too_old or too_new))


def bounds_for(spark: Release) -> list[Bounds]:
    """This Spark's bounds, then ever looser ones."""
    rows = [bounds for until, bounds in _BOUNDS_BEFORE.items() if spark and spark < until]
    return [*rows, EVERY_SPARKS_BOUNDS, {}]


def variables_for(spark: Release) -> dict[str, str]:
    """Spark 2 reads only Arrow's old format. No pyarrow that writes it unasked has wheels for aarch64."""
    return {"ARROW_PRE_0_15_IPC_FORMAT": "1"} if spark and spark < (3, 0) else {}


def solve_within_bounds(solve: Callable[[Bounds], Solution], spark: Release, is_pinned: bool) -> Solution:
    """The bounds give way only if the user chose a version of a library that they name."""
    *tighter, last = bounds_for(spark) if is_pinned else bounds_for(spark)[:1]
    for bounds in tighter:
        try:
            return solve(bounds)
        except UnsolvableError:
            continue
    return solve(last)


def describe_bounds(bounds: Bounds, reason: str) -> str:
    """Empty unless a solver's `reason` for failing quotes one of the bounds."""
    held = [f"{name}<{limit}" for name, limit in bounds.items() if re.search(rf"{name}.*< ?{limit}", reason)]
    return f"Spark needs {' and '.join(held)}. To overrule that, give a version of your own." if held else ""


def warn_of_newer(packages: Mapping[str, str], spark: Release) -> None:
    for name, limit in bounds_for(spark)[0].items():
        if name in packages and Version(packages[name]).release >= Version(limit).release:
            log.warning(
                "Your versions give %s %s, but Spark needs %s<%s. Moving data between Spark and pandas may "
                "fail, or change values.",
                *(name, packages[name], name, limit),
            )
