"""The hook. Upstream's private members are touched only here and in operators.py."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook

from airflow_pyspark_hetero import provider_info
from airflow_pyspark_hetero.errors import HeteroPySparkError, SettingsError, UnreachableError
from airflow_pyspark_hetero.provider_info import DEFAULT_CONN_ID

# The rest is imported where it is used, so that parsing a DAG does not pay for it.
if TYPE_CHECKING:
    from airflow_pyspark_hetero.secrets import Masker
    from airflow_pyspark_hetero.submit.cluster import Cluster
    from airflow_pyspark_hetero.submit.connection import ConnectionSettings
    from airflow_pyspark_hetero.submit.identity import Identity
    from airflow_pyspark_hetero.submit.plan import Plan
    from airflow_pyspark_hetero.submit.run import Run

UPSTREAM_ARGUMENTS = tuple(inspect.signature(SparkSubmitHook.__init__).parameters)[1:]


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
        envs: Mapping[str, str] | None = None,
        requirements: Sequence[str] | str | None = None,
        python_version: str | None = None,
        architectures: Sequence[str] | None = None,
        refresh_requirements: bool | str = False,
        driver_python: str | None = None,
        node_label: str | None = None,
        search_folder: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(conf, conn_id, *args, **kwargs)
        self._task: dict[str, Any] = {
            **dict(zip(UPSTREAM_ARGUMENTS, (conf, conn_id, *args), strict=False)),
            **kwargs,
            "principal": self._principal,
            "envs": envs,
            "requirements": requirements,
            "python_version": python_version,
            "architectures": architectures,
            "refresh_requirements": refresh_requirements,
            "driver_python": driver_python,
            "node_label": node_label,
        }
        self._folders = list(dict.fromkeys([Path.cwd(), Path(search_folder or ".").absolute()]))
        self._run: Run | None = None

    @classmethod
    def get_ui_field_behaviour(cls) -> dict[str, Any]:
        return {
            "hidden_fields": provider_info.HIDDEN_FIELDS,
            "relabeling": provider_info.LABELS,
            "placeholders": provider_info.PLACEHOLDERS,
        }

    @classmethod
    def get_connection_form_widgets(cls) -> dict[str, Any]:
        from airflow_pyspark_hetero.compat import form_widget

        return {name: form_widget(field) for name, field in provider_info.FIELDS.items()}

    @cached_property
    def settings(self) -> ConnectionSettings:
        from airflow_pyspark_hetero.submit.connection import read_connection

        try:
            connection = self.get_connection(self._conn_id)
        except Exception as error:
            raise SettingsError(
                f"The connection {self._conn_id!r} cannot be read ({error}). "
                "Create it, with the type spark_hetero and the host yarn, or correct conn_id."
            ) from None
        return read_connection(self._conn_id, connection.conn_type, connection.host, connection.extra)

    def open_cluster(self) -> Cluster:
        from airflow_pyspark_hetero.submit.cluster import Cluster
        from airflow_pyspark_hetero.submit.settings import read_access

        access = read_access(self._task, self._folders)
        return Cluster(self.settings, access, self._task.get("yarn_rm_auth"))

    def test_connection(self) -> tuple[bool, str]:
        from airflow_pyspark_hetero.submit.checkup import check_connection

        try:
            with self.open_cluster() as cluster:
                return check_connection(cluster)
        except HeteroPySparkError as error:
            return False, str(error)

    def submit(self, application: str = "", **kwargs: Any) -> str | None:
        """Runs the job to its end, and returns its application id. `kwargs` go to Popen."""
        from airflow_pyspark_hetero.submit.identity import Identity

        with self.running(Identity.unique()) as run:
            self.start(run, {"application": application}, **kwargs)
            self.wait(run)
        return run.application_id

    @contextmanager
    def running(
        self, identity: Identity, on_known: Callable[[str, str | None], None] = lambda *known: None
    ) -> Iterator[Run]:
        """Whatever interrupts the block also ends the application, unless YARN itself is away."""
        from airflow_pyspark_hetero import compat
        from airflow_pyspark_hetero.submit.run import Run

        def remember(application_id: str, page: str | None) -> None:
            self._yarn_application_id = application_id
            on_known(application_id, page)

        with self.open_cluster() as cluster:
            run = self._run = Run(cluster, identity, self._masker, remember)
            try:
                yield run
            except BaseException as error:
                if run.has_started and not run.is_over and not isinstance(error, UnreachableError):
                    self.on_kill()
                if isinstance(error, HeteroPySparkError):
                    error.args = (self._masker(str(error)),)
                raise
            finally:
                self._run = None
                if run.is_over:
                    compat.run_post_submit_commands(self)

    def runs_in_cluster(self, cluster: Cluster) -> bool:
        from airflow_pyspark_hetero.submit.settings import runs_in_cluster

        return runs_in_cluster(self._task, self.settings, cluster.access, cluster.spark.defaults)

    def start(self, run: Run, arguments: Mapping[str, Any], **popen_options: Any) -> None:
        """`arguments` hold the application, and replace any others that the hook was made with."""
        from airflow_pyspark_hetero.submit.settings import read_job

        cluster, task = run.cluster, {**self._task, **arguments}
        job = read_job(task, self.settings, cluster.access, cluster.spark.defaults, self._folders)
        run.start(job, lambda plan: self._command(plan, cluster), **popen_options)

    def wait(self, run: Run) -> None:
        run.wait(self.shortest_poll_seconds)

    @property
    def shortest_poll_seconds(self) -> float:
        # Upstream's default of 1 was not chosen by the user, and would delay short jobs.
        return self._status_poll_interval if self._status_poll_interval > 1 else 0

    def on_kill(self) -> None:
        if (run := self._run) is None:
            return
        try:
            run.kill()
        except UnreachableError as error:
            self.log.error("The job could not be ended: %s", self._masker(str(error)))
        run.is_over = True

    def _resolve_connection(self) -> dict[str, Any]:
        """Upstream reads the connection here, ignoring failures. We read it in `settings`."""
        unused = ("queue", "deploy_mode", "namespace", "principal", "keytab", "rest_endpoint")
        return {
            "master": "yarn",
            "spark_binary": self.spark_binary or "spark-submit",
            **dict.fromkeys(unused),
        }

    def _command(self, plan: Plan, cluster: Cluster) -> list[str]:
        """Upstream builds the command, so that its arguments, present and future, keep their meaning."""
        planned = copy.copy(self)
        planned._connection = {
            **self._connection,
            "spark_binary": cluster.spark.binary,
            "queue": plan.queue,
            "deploy_mode": plan.deploy_mode,
            "principal": plan.principal,
            "keytab": plan.keytab,
        }
        planned._conf, planned._application_args = dict(plan.conf), list(plan.arguments)
        planned._properties_file = plan.properties_file
        planned._env_vars, planned._yarn_track_via_rm_api = None, False
        for name, value in plan.options.items():
            setattr(planned, f"_{name}", value)
        return planned._build_spark_submit_command(plan.application)

    def _mask_cmd(self, connection_cmd: str | list[str]) -> str:
        return " ".join(
            self._masker.words([connection_cmd] if isinstance(connection_cmd, str) else connection_cmd)
        )

    @cached_property
    def _masker(self) -> Masker:
        from airflow_pyspark_hetero.secrets import Masker, secrets_in
        from airflow_pyspark_hetero.submit import values

        named = [values.pairs(self._task.get(name), name) for name in ("conf", "env_vars")]
        arguments = values.arguments(self._task.get("application_args"), "application_args")
        return Masker(secrets_in([*named, arguments]))
