"""Run PySpark from Airflow on YARN clusters that mix CPU architectures."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from airflow_pyspark_hetero.errors import HeteroPySparkError

if TYPE_CHECKING:
    from airflow_pyspark_hetero.hooks import HeteroPySparkSubmitHook
    from airflow_pyspark_hetero.operators import HeteroPySparkSubmitOperator
    from airflow_pyspark_hetero.task_groups import HeteroPySparkTaskGroup

__version__ = "0.1.0"
__all__ = [
    "HeteroPySparkError",
    "HeteroPySparkSubmitHook",
    "HeteroPySparkSubmitOperator",
    "HeteroPySparkTaskGroup",
]

# Airflow imports this package while it is itself starting, and the command line needs no Airflow.
_LAZY_MODULES = {
    "HeteroPySparkSubmitHook": "hooks",
    "HeteroPySparkSubmitOperator": "operators",
    "HeteroPySparkTaskGroup": "task_groups",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
