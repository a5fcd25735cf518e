"""A nightly pipeline on one Spark application. It frees its worker during long jobs, and runs none twice."""

from datetime import datetime, timedelta

from airflow.providers.common.compat.sdk import DAG, task

from airflow_pyspark_hetero import HeteroPySparkTaskGroup


@task.hetero_pyspark
def extract(day: str, spark) -> str:
    path = f"hetero-example/day={day}"
    spark.range(1000).selectExpr("id", "id % 7 AS shop").write.mode("overwrite").parquet(path)
    return path


@task.hetero_pyspark
def count_shops(path: str, spark) -> int:
    return spark.read.parquet(path).select("shop").distinct().count()


@task.hetero_pyspark
def count_sales(path: str, shop: int, spark) -> int:
    return spark.read.parquet(path).where(f"shop = {shop}").count()


with (
    DAG(
        "hetero_daily_pipeline",
        schedule="0 2 * * *",
        start_date=datetime(2026, 1, 1),
        catchup=False,
        max_active_runs=1,
        doc_md=__doc__,
        default_args={"deferrable": True, "retries": 2, "execution_timeout": timedelta(hours=2)},
    ),
    HeteroPySparkTaskGroup("nightly", num_executors=2),
):
    path = extract("{{ dag_run.data_interval_end | default(dag_run.start_date, true) | ds }}")
    count_shops(path)
    count_sales.partial(path=path).expand(shop=[0, 6])
