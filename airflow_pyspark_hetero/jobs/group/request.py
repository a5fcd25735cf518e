"""What the group's driver is told about one job."""

from __future__ import annotations

import base64
from typing import Any

from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.jobs.staging import FUNCTION_FILE
from airflow_pyspark_hetero.plan.selector import task_variables_text
from airflow_pyspark_hetero.settings.group import own_entries
from airflow_pyspark_hetero.settings.job import MAX_VALUE_BYTES, Job
from airflow_pyspark_hetero.settings.spec import JobSpec

MAX_SCRIPT_BYTES = 64 * 2**20


def make_request(job: Job, shared: JobSpec) -> dict[str, Any]:
    """`shared` is the application's own spec, whose conf and variables every job already has."""
    variables = own_entries(job.variables, shared.env_vars)
    if len(exports := task_variables_text(variables)) > MAX_VALUE_BYTES:
        raise SettingsError(
            f"In a group, a task's own env_vars may take {MAX_VALUE_BYTES:,} bytes in all, and a fifth "
            "of that outside ASCII. Give them to the group, or pass large data as a file."
        )
    return {
        "title": job.spec.name or "",
        "arguments": job.spec.application_args,
        "conf": own_entries(job.spec.conf, shared.conf),
        "exports": exports,
        **_job_file(job),
    }


def _job_file(job: Job) -> dict[str, str]:
    if job.application is None:
        return {"file_name": FUNCTION_FILE, "script": base64.b64encode(str(job.script).encode()).decode()}
    name, path = job.application.file_name, job.application.path
    if not name.endswith(".py"):
        raise SettingsError(
            f"A group runs Python files, and {name} is none. Move this task out of the group."
        )
    if path is None:
        return {"file_name": name, "location": job.application.uri.replace("local:", "file:", 1)}
    if path.stat().st_size > MAX_SCRIPT_BYTES:
        raise SettingsError(
            f"{path} has over {MAX_SCRIPT_BYTES:,} bytes. Move its data into a file of its own."
        )
    return {"file_name": name, "script": base64.b64encode(path.read_bytes()).decode()}
