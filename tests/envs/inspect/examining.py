"""Shortcuts from entries to what examine() and judge() make of them."""

from airflow_pyspark_hetero.envs.inspect import examine, judge
from tests.archives import pack


def contents_of(path):
    with path.open("rb") as file:
        return examine(file, path.name)


def examined(folder, entries, name="env.tar.gz"):
    return contents_of(pack(folder / name, entries))


def judged(folder, suffix=".tar.gz", *, glibc=None, driver=None, spark=None, **entries_by_architecture):
    archives = {
        architecture: (f"{architecture}{suffix}", examined(folder, entries, f"{architecture}{suffix}"))
        for architecture, entries in entries_by_architecture.items()
    }
    return judge(archives, glibc=glibc, driver_python_version=driver, spark_version=spark)
