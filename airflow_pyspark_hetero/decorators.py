"""`@task.hetero_pyspark`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from airflow.providers.common.compat.sdk import DecoratedOperator, task_decorator_factory

from airflow_pyspark_hetero import jobs
from airflow_pyspark_hetero.containers.function_driver import INJECTED
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.operators import HeteroPySparkSubmitOperator
from airflow_pyspark_hetero.secrets import secrets_in
from airflow_pyspark_hetero.settings.function import FunctionCall

# What **kwargs receives. The rest of the context is live objects, which cannot leave the worker.
_PLAIN_CONTEXT = (
    *("ds", "ds_nodash", "ts", "ts_nodash", "ts_nodash_with_tz", "run_id", "params"),
    *("logical_date", "data_interval_start", "data_interval_end"),
)


class HeteroPySparkDecoratedOperator(DecoratedOperator, HeteroPySparkSubmitOperator):
    custom_operator_name = "@task.hetero_pyspark"
    template_fields: Sequence[str] = (
        *DecoratedOperator.template_fields,
        *HeteroPySparkSubmitOperator.template_fields,
    )

    def __init__(self, *, python_callable: Callable[..., Any], **kwargs: Any) -> None:
        if kwargs.get("application"):
            raise SettingsError("@task.hetero_pyspark runs the function. Remove application.")
        signature = inspect.signature(python_callable)
        for_callers = [each for each in signature.parameters.values() if each.name not in INJECTED]
        python_callable.__signature__ = signature.replace(parameters=for_callers)  # type: ignore[attr-defined]
        super().__init__(python_callable=python_callable, **kwargs)

    def _call(self, context: Any) -> FunctionCall:
        return FunctionCall(self.python_callable, self._bound_arguments(context), self.do_xcom_push)

    def _secrets_in(self, field: str, value: Any) -> set[str]:
        if field == "op_args":  # only their parameters' names tell
            parameters = inspect.signature(self.python_callable).parameters
            return secrets_in(value) | secrets_in(dict(zip(parameters, value, strict=False)))
        return secrets_in(value)

    def _result(self, submission: jobs.Submission) -> Any:
        if not self.do_xcom_push:
            return None

        def remove_result(context: Any) -> None:
            with jobs.Cluster(submission.cluster.config) as cluster:
                submission.result_file(cluster).delete()

        if submission.in_cluster:
            # Until Airflow has recorded the success, a retry may still need the file.
            theirs: Any = self.on_success_callback or []
            self.on_success_callback = [remove_result, *(theirs if isinstance(theirs, list) else [theirs])]
        return submission.result_file().read()

    def _bound_arguments(self, context: Any) -> dict[str, Any]:
        signature = inspect.signature(self.python_callable)
        given = signature.bind_partial(*self.op_args, **self.op_kwargs).arguments
        wanted = [*signature.parameters]
        if any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()):
            wanted += _PLAIN_CONTEXT
        from_context = {key: context[key] for key in wanted if key in context and key not in given}
        call = signature.bind_partial(*self.op_args, **{**from_context, **self.op_kwargs})
        call.apply_defaults()
        # A run with no logical date has no `ds` either.
        return {**dict.fromkeys(signature.parameters), **call.arguments}


def hetero_pyspark_task(
    python_callable: Callable[..., Any] | None = None, multiple_outputs: bool | None = None, **kwargs: Any
) -> Any:
    """Runs the function as a Spark driver. Takes HeteroPySparkSubmitOperator's arguments."""
    return task_decorator_factory(
        python_callable=python_callable,
        multiple_outputs=multiple_outputs,
        decorated_operator_class=HeteroPySparkDecoratedOperator,
        **kwargs,
    )
