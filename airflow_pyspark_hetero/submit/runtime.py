"""Spark's own jars and Python code, stored once instead of uploaded with every job."""

from __future__ import annotations

import os
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from airflow_pyspark_hetero.cache import cache_folder
from airflow_pyspark_hetero.digests import digest_of_files, digest_of_text
from airflow_pyspark_hetero.hadoop.files import chunks_of
from airflow_pyspark_hetero.store.entries import Store

_COMPILER = Path(__file__).with_name("compile_pyspark.py")
_COMPILE_SECONDS = 600


def stored_jars(spark_home: Path, store: Store) -> str:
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

    def local(self) -> Path:
        path = cache_folder("pyspark") / self._name
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as folder, self._interpreter() as python:
                partial = Path(folder, path.name)
                command = [python, "-I", str(_COMPILER), str(partial), *map(str, self._archives)]
                subprocess.run(command, check=True, capture_output=True, timeout=_COMPILE_SECONDS)
                os.replace(partial, path)
        return path

    def stored(self, store: Store) -> str:
        if store.claim(self._name):
            return store.location(self._name)
        path = self.local()
        return store.publish(self._name, lambda: chunks_of(path.open("rb")), "Spark's Python code, compiled")


def python_archives(spark_home: Path) -> list[Path]:
    """Empty unless they are just what Spark itself would ship."""
    library = spark_home / "python/lib"
    archives = [library / "pyspark.zip", *library.glob("py4j-*-src.zip")]
    return archives if len(archives) == 2 and archives[0].is_file() else []
