"""Spark's own jars and Python code, stored once instead of uploaded with every job."""

from __future__ import annotations

import logging
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.cache import cache_folder
from airflow_pyspark_hetero.digests import digest_of_files, digest_of_text
from airflow_pyspark_hetero.envs.resolve import Archive, unpack_here
from airflow_pyspark_hetero.errors import HeteroPySparkError
from airflow_pyspark_hetero.hadoop.files import LocalFiles, chunks_of
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.store.entries import Store

log = logging.getLogger(__name__)

_COMPILER = Path(__file__).with_name("compile_pyspark.py")
_COMPILE_SECONDS = 600


@dataclass
class SparkFiles:
    jars: str | None = None
    pyspark: str | None = None
    local_pyspark: Path | None = None


def store_spark_files(cluster: Cluster, archives: Mapping[str, Archive], *, also_local: bool) -> SparkFiles:
    """Only ever saves time, so a failure here leaves Spark to upload its own files."""
    spark, stored = cluster.config.spark, SparkFiles()
    if spark.home is None or isinstance(cluster.store.files, LocalFiles):
        return stored
    try:
        if not any(cluster.config.spark_conf.get(key) for key in ("spark.yarn.jars", "spark.yarn.archive")):
            stored.jars = upload_jars(spark.home, cluster.store)
        sources = [] if "PYSPARK_ARCHIVES_PATH" in spark.environment else _python_archives(spark.home)
        if sources and (compiled := _compiled_for(archives, sources, cluster)):
            stored.pyspark = compiled.upload(cluster.store)
            stored.local_pyspark = compiled.compile() if also_local else None
    except (HeteroPySparkError, OSError, subprocess.SubprocessError) as error:
        log.info("Spark will upload its own files, as they could not be stored: %s", error)
    return stored


def _compiled_for(
    archives: Mapping[str, Archive], sources: list[Path], cluster: Cluster
) -> CompiledPySpark | None:
    """None unless the job's Python can hash bytecode, and runs on this machine."""
    host = host_architecture()
    environments = {name: each.environment_for(name) for name, each in archives.items()}
    version = next((each.python_version for each in environments.values() if each), None)
    if not version or tuple(map(int, version.split("."))) < (3, 7):
        return None
    if version == f"{sys.version_info.major}.{sys.version_info.minor}":
        return CompiledPySpark(sources, version, lambda: nullcontext(sys.executable))
    if not (environment := environments.get(host)):
        return None

    @contextmanager
    def interpreter() -> Iterator[str]:
        with unpack_here(archives[host], cluster.file_systems) as folder:
            yield str(folder / environment.root / environment.interpreter)

    return CompiledPySpark(sources, version, interpreter)


def upload_jars(spark_home: Path, store: Store) -> str:
    jars = sorted(path for path in (spark_home / "jars").glob("*.jar") if path.is_file())
    name = digest_of_text([(jar.name, jar.stat().st_size) for jar in jars], digest_of_files(jars))
    return store.publish(f"{name}.tar", lambda: _tar_of(jars), "Spark's jars")


def _tar_of(paths: Sequence[Path]) -> Iterator[bytes]:
    for path in paths:
        header = tarfile.TarInfo(path.name)
        header.size = path.stat().st_size
        yield header.tobuf(tarfile.GNU_FORMAT)
        yield from chunks_of(path.open("rb"))
        yield bytes(-header.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


class CompiledPySpark:
    """pyspark.zip and py4j in one zip with bytecode, so that no Python process compiles them again."""

    def __init__(
        self,
        archives: Sequence[Path],
        python_version: str,
        interpreter: Callable[[], AbstractContextManager[str]],
    ) -> None:
        self._archives, self._interpreter = archives, interpreter
        self._name = digest_of_text(digest_of_files([*archives, _COMPILER]), python_version) + ".zip"

    def compile(self) -> Path:
        path = cache_folder("pyspark") / self._name
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as folder, self._interpreter() as python:
                partial = Path(folder, path.name)
                command = [python, "-I", str(_COMPILER), str(partial), *map(str, self._archives)]
                subprocess.run(command, check=True, capture_output=True, timeout=_COMPILE_SECONDS)
                os.replace(partial, path)
        return path

    def upload(self, store: Store) -> str:
        description = "Spark's Python code, compiled"
        return store.publish(self._name, lambda: chunks_of(self.compile().open("rb")), description)


def _python_archives(spark_home: Path) -> list[Path]:
    """Empty unless they are just what Spark itself would ship."""
    library = spark_home / "python/lib"
    archives = [library / "pyspark.zip", *library.glob("py4j-*-src.zip")]
    return archives if len(archives) == 2 and archives[0].is_file() else []
