"""The hook."""

from __future__ import annotations

import inspect
from dataclasses import replace
from functools import cached_property
from typing import Any

from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook

from airflow_pyspark_hetero import compat, jobs, provider_info
from airflow_pyspark_hetero.errors import HeteroPySparkError, JobError, SettingsError
from airflow_pyspark_hetero.plan.tags import Identity
from airflow_pyspark_hetero.settings import values
from airflow_pyspark_hetero.settings.connection import DEFAULT_CONN_ID, ConnectionSettings, load_connection
from airflow_pyspark_hetero.settings.spec import JobSpec
from airflow_pyspark_hetero.yarn.application import Outcome

_POSITIONAL_ARGUMENTS = inspect.getfullargspec(SparkSubmitHook.__init__).args[3:]
# REST is always used, only the operator adopts, and there is no Kubernetes.
WITHOUT_EFFECT = (
    "yarn_track_via_rm_api",
    "durable",
    "reconnect_on_retry",
    "kubernetes_driver_container_name",
)


class HeteroPySparkSubmitHook(SparkSubmitHook):
    """Submits a PySpark job with a Python environment for each CPU. See the operator for the arguments.

    :param search_folder: where a relative path is looked for when the working folder lacks it
    """

    default_conn_name = DEFAULT_CONN_ID
    conn_type = provider_info.CONNECTION_TYPE
    hook_name = provider_info.CONNECTION_NAME

    def __init__(
        self,
        conf: dict[str, Any] | None = None,
        conn_id: str = DEFAULT_CONN_ID,
        *args: Any,
        search_folder: str | None = None,
        track_driver_via_k8s_api: bool = False,
        openlineage_inject_parent_job_info: bool = False,
        openlineage_inject_transport_info: bool = False,
        **kwargs: Any,
    ) -> None:
        # Not upstream's: it ignores a connection that cannot be read, and leaves its keytab in /tmp.
        super(SparkSubmitHook, self).__init__()
        if track_driver_via_k8s_api:
            raise SettingsError("track_driver_via_k8s_api is set, but this runs only on YARN. Remove it.")
        given = dict(zip(_POSITIONAL_ARGUMENTS, args, strict=False))
        given |= {name: value for name, value in kwargs.items() if name not in WITHOUT_EFFECT}
        conf = compat.with_lineage(
            values.pairs(conf, "conf"), openlineage_inject_parent_job_info, openlineage_inject_transport_info
        )
        self.conn_id = conn_id
        self.spec = JobSpec.parse(search_folder, conf=conf, **given)
        self.submission: jobs.Submission | None = None

    @classmethod
    def get_ui_field_behaviour(cls) -> dict[str, Any]:
        return {
            "hidden_fields": provider_info.HIDDEN_FIELDS,
            "relabeling": provider_info.LABELS,
            "placeholders": provider_info.PLACEHOLDERS,
        }

    @classmethod
    def get_connection_form_widgets(cls) -> dict[str, Any]:
        return {name: compat.form_widget(field) for name, field in provider_info.FIELDS.items()}

    @cached_property
    def settings(self) -> ConnectionSettings:
        return load_connection(self.conn_id, self.get_connection)

    def read_config(self) -> jobs.ClusterConfig:
        return jobs.ClusterConfig.read(self.settings, self.spec)

    def test_connection(self) -> tuple[bool, str]:
        try:
            return jobs.check_connection(self.read_config())
        except HeteroPySparkError as error:
            return False, str(error)

    def submit(self, application: str = "", **kwargs: Any) -> str | None:
        """Runs the job to its end, and returns its application id. `kwargs` go to Popen."""
        spec = replace(self.spec, application=values.text(application, "application"))
        self.submission = jobs.Submission(spec, self.read_config(), Identity.unique())
        with self.submission as submission:
            submission.start(**kwargs)
            submission.wait()
        return submission.application_id

    def query_yarn_application_status(self, application_id: str) -> str:
        """YARN's state while it is unfinished, and then SUCCEEDED or FAILED."""
        with jobs.Cluster(self.read_config(), self.spec.yarn_rm_auth) as cluster:
            application = cluster.manager.application(application_id)
        if application is None:
            raise JobError(f"The ResourceManager does not know {application_id}.")
        if not application.is_finished:
            return application.state
        return "SUCCEEDED" if application.outcome is Outcome.SUCCEEDED else "FAILED"

    def on_kill(self) -> None:
        if self.submission:
            self.submission.stop()
