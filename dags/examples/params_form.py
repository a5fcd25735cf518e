"""Runs any PySpark file from the Trigger form. Whoever may trigger it can run code as this Airflow."""

from airflow.providers.common.compat.sdk import DAG, Param

from airflow_pyspark_hetero import HeteroPySparkSubmitOperator

LINES = {"type": ["array", "null"], "items": {"type": "string"}}


def filled_lines(lines):
    """A form often ends in an Enter."""
    return [line.rstrip("\r") for line in lines or [] if line.strip()]


with DAG(
    "hetero_params_form",
    schedule=None,
    doc_md=__doc__,
    render_template_as_native_obj=True,  # lists stay lists
    user_defined_filters={"filled_lines": filled_lines},
    params={
        "application": Param(
            "jobs/where.py",
            type="string",
            title="Application",
            description="A path, relative to this DAG's folder, or an hdfs:// location.",
        ),
        "arguments": Param([], title="Arguments", description="One on each line.", **LINES),
        "deploy_mode": Param("cluster", enum=["cluster", "client"], title="Deploy mode"),
        "requirements": Param(
            [],
            title="Requirements",
            description="One on each line, such as six==1.17.0. Empty: the connection's environments.",
            **LINES,
        ),
        "executors": Param(2, type="integer", minimum=1, title="Executors"),
    },
) as dag:
    HeteroPySparkSubmitOperator(
        task_id="run",
        application="{{ params.application }}",
        application_args="{{ params.arguments | filled_lines }}",
        deploy_mode="{{ params.deploy_mode }}",
        requirements="{{ params.requirements | filled_lines or none }}",
        num_executors="{{ params.executors }}",
    )
