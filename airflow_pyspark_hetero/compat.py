"""Every difference between the Airflow versions that we support."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.openlineage.utils import spark as lineage
from airflow.providers.common.compat.sdk import XCom, conf
from airflow.providers.common.compat.version_compat import AIRFLOW_V_3_0_PLUS
from airflow.triggers.base import BaseTrigger

from airflow_pyspark_hetero.jobs.adoption import TaskTry
from airflow_pyspark_hetero.provider_info import Field

if TYPE_CHECKING or AIRFLOW_V_3_0_PLUS:
    from airflow.sdk import BaseOperatorLink, get_current_context
    from airflow.sdk.log import mask_secret
else:
    from airflow.models.baseoperatorlink import BaseOperatorLink
    from airflow.operators.python import get_current_context
    from airflow.utils.log.secrets_masker import mask_secret

__all__ = ["BaseOperatorLink", "get_current_context"]


def stored_xcom(ti_key: Any, key: str) -> Any:
    return XCom.get_value(ti_key=ti_key, key=key)


def mask_secrets(secrets: Iterable[str]) -> None:
    for secret in secrets:
        mask_secret(secret)


def with_lineage(spark_conf: dict[str, Any], parent_job: bool, transport: bool) -> dict[str, Any]:
    if parent_job:
        spark_conf = lineage.inject_parent_job_information_into_spark_properties(
            spark_conf, get_current_context()
        )
    if transport:
        spark_conf = lineage.inject_transport_information_into_spark_properties(
            spark_conf, get_current_context()
        )
    return spark_conf


def current_try(context: Any, retries: int) -> TaskTry:
    ti, run, loop = context["ti"], context.get("dag_run"), context.get("loop")
    position = (ti.dag_id, ti.run_id, ti.task_id, -1 if ti.map_index is None else ti.map_index)
    started, region = getattr(run, "start_date", None), getattr(ti, "region_id", None)
    return TaskTry(
        position=(*position, loop.index) if loop else position,
        run_start=started and started.timestamp(),
        installation=_installation(ti, run),
        try_number=ti.try_number,
        max_tries=ti.max_tries,
        retries=retries,
        clears=getattr(run, "clear_number", None) or 0,
        region=str(region) if region and region.int else "",
    )


def _installation(ti: Any, run: Any) -> str:
    """Differs between Airflow installations, and outlasts the clearing of a run. Empty if there is none."""
    if AIRFLOW_V_3_0_PLUS:
        return str(getattr(ti, "dag_version_id", None) or "")
    if not getattr(run, "id", None):
        return ""
    # Only a digest of this leaves the process. Every part of one Airflow has the same random key.
    database = str(conf.get("database", "sql_alchemy_conn")).rpartition("@")[2]
    return f"{run.id} {run.creating_job_id} {database} {conf.get('core', 'fernet_key')}"


def triggers_are_told_of_kills() -> bool:
    return hasattr(BaseTrigger, "on_kill")


def task_state(ti: Any) -> str | None:
    """Asked from the triggerer. A cleared task has no state."""
    if not AIRFLOW_V_3_0_PLUS:
        found = ti.get_task_instance(ti.dag_id, ti.run_id, ti.task_id, ti.map_index)
        return str(found.state) if found and found.state else None
    states = import_module("airflow.sdk.execution_time.task_runner").RuntimeTaskInstance.get_task_states(
        dag_id=ti.dag_id, task_ids=[ti.task_id], run_ids=[ti.run_id], map_index=ti.map_index
    )
    state: str | None = next(iter(states.get(ti.run_id, {}).values()), None)
    return state


def form_widget(field: Field) -> Any:
    """Before 3.2, Airflow builds a connection's form from these. Later ones may not have the libraries."""
    widgets, forms = import_module("flask_appbuilder.fieldwidgets"), import_module("wtforms")
    if field.is_secret:
        return forms.PasswordField(
            field.label, widget=widgets.BS3PasswordFieldWidget(), description=field.help
        )
    return forms.StringField(field.label, widget=widgets.BS3TextFieldWidget(), description=field.help)
