"""One architecture, with an extra file, a Python package and a templated argument."""

import platform

from airflow.providers.common.compat.sdk import DAG

from airflow_pyspark_hetero import HeteroPySparkSubmitOperator

with DAG("hetero_one_architecture", schedule=None, doc_md=__doc__):
    HeteroPySparkSubmitOperator(
        task_id="greet",
        application="jobs/greet.py",
        application_args=["{{ dag_run.start_date | ds }}"],
        files=["jobs/processors.txt#names.txt"],
        py_files=["jobs/greetings"],
        requirements=[],
        architectures=[platform.machine()],  # the worker's; the job keeps off nodes with another CPU
        deploy_mode="cluster",
    )
