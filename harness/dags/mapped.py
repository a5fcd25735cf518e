"""Twenty short mapped tasks, four at a time, with and without a group. benchmarks/group.py times them."""

from contextlib import nullcontext

from airflow.providers.common.compat.sdk import DAG, task

from airflow_pyspark_hetero import HeteroPySparkTaskGroup

ONE_EXECUTOR = {
    "deploy_mode": "cluster",
    "num_executors": 1,
    "driver_memory": "512m",
    "executor_memory": "512m",
}


@task.hetero_pyspark(max_active_tis_per_dagrun=4)
def negate(number: int, sc) -> int:
    return sc.parallelize([number], 1).map(lambda each: -each).first()


for kind in ("alone", "grouped"):
    with (
        DAG(f"mapped_{kind}", schedule=None, default_args=ONE_EXECUTOR),
        HeteroPySparkTaskGroup("group", prefix_group_id=False) if kind == "grouped" else nullcontext(),
    ):
        negate.expand(number=list(range(20)))
