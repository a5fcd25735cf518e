"""Fetches Hadoop, Spark, an older Java and the small Python environments, once each."""

from __future__ import annotations

import logging
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.cache import cache_folder
from airflow_pyspark_hetero.envs.build import Request, build, read_request
from airflow_pyspark_hetero.envs.build.agreement import UnsolvableError
from airflow_pyspark_hetero.sandbox import emulation, processes
from airflow_pyspark_hetero.sandbox.folders import locked
from airflow_pyspark_hetero.sandbox.options import NEWEST_HADOOP, OLDEST_HADOOP

log = logging.getLogger(__name__)

_HADOOP_2_MODULES = (
    "common",
    "hdfs",
    "yarn-client",
    "yarn-server-resourcemanager",
    "yarn-server-nodemanager",
)
_HADOOP_3_MODULES = (*_HADOOP_2_MODULES, "hdfs-client", "yarn-server-timelineservice")
# Left alone, Maven picks releases of these that the daemons cannot use.
_PINNED_ARTIFACTS = {
    NEWEST_HADOOP: [("com.fasterxml.jackson.core", "jackson-core", "2.12.7")],
    OLDEST_HADOOP: [("org.apache.httpcomponents", name, "4.2.5") for name in ("httpclient", "httpcore")],
}
# Apache publishes no libhadoop to Maven, but Trino's jar holds one. Without it a node forks chmod for
# each file that it unpacks, and cannot run with Kerberos at all.
_NATIVE_ARTIFACT = "io.trino.hadoop:hadoop-apache"
_NATIVE_FOLDERS = {"x86_64": "Linux-amd64", "aarch64": "Linux-aarch64"}
_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1"
_FOLDER_NAME = "sandbox-downloads"
_DOWNLOAD_SECONDS = 3600


def hadoop_jars(version: str, java_home: Path) -> Path:
    modules = _HADOOP_2_MODULES if version == OLDEST_HADOOP else _HADOOP_3_MODULES
    artifacts = _PINNED_ARTIFACTS.get(version, []) + [
        ("org.apache.hadoop", f"hadoop-{module}", version) for module in modules
    ]
    native_artifact = f"{_NATIVE_ARTIFACT}:{'3.3.5-3' if version == NEWEST_HADOOP else '3.2.0-18'}"

    def fetch(target: Path) -> None:
        dependencies = "".join(f"<dependency>{_coordinates(*each)}</dependency>" for each in artifacts)
        pom = target.with_name("pom.xml")
        pom.write_text(
            f"<project><modelVersion>4.0.0</modelVersion>{_coordinates('local', 'sandbox', '1')}"
            f"<dependencies>{dependencies}</dependencies></project>"
        )
        native = f"nativelib/{_NATIVE_FOLDERS[host_architecture()]}/libhadoop.so"
        jars = [f"{_PLUGIN}:copy-dependencies", "-DincludeScope=runtime"]
        library = [f"{_PLUGIN}:unpack", f"-Dartifact={native_artifact}", f"-Dmdep.unpack.includes={native}"]
        processes.run(
            "download Hadoop with Maven",
            ["mvn", "--batch-mode", "--quiet", "--file", pom, f"-DoutputDirectory={target}", *jars, *library],
            {**os.environ, "JAVA_HOME": str(java_home)},
            seconds=_DOWNLOAD_SECONDS,
        )
        (target / native).rename(target / "libhadoop.so")

    return _cached(f"hadoop-{version}", f"Downloading Hadoop {version}", fetch)


def spark_home(version: str) -> Path:
    def fetch(target: Path) -> None:
        install = ["pip", "install", "--no-deps", "--python", sys.executable, "--target", str(target)]
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as constraints:
            print("pypandoc<1.8", file=constraints, flush=True)  # Spark 2.4's setup.py needs its old API
            processes.run(
                f"install pyspark {version}",
                [
                    sys.executable,
                    "-m",
                    "uv",
                    *install,
                    "--build-constraints",
                    constraints.name,
                    f"pyspark=={version}",
                ],
                seconds=_DOWNLOAD_SECONDS,
            )

    return _cached(f"spark-{version}", f"Downloading Spark {version}", fetch) / "pyspark"


def java_8_home() -> Path:
    def fetch(target: Path) -> None:
        command = [sys.executable, "-m", f"{__package__}.java_8", str(target)]
        processes.run("install Java 8 from conda-forge", command, seconds=_DOWNLOAD_SECONDS)

    home = _cached("java-8", "Downloading Java 8", fetch)
    with locked(home.with_suffix(".lock")):
        emulation.exempt_in_place(home / "bin" / "java")
    return home


def environment_archive(python_version: str) -> tuple[Path, tuple[str, ...]]:
    """One archive with a bare Python, and the architectures that it serves."""
    both = read_request([], python_version)
    native = read_request([], python_version, architectures=[host_architecture()])
    if not (cache_folder(_FOLDER_NAME) / _archive_name(native)).exists():
        # A mirror of conda-forge may hold an old Python for its own CPU alone.
        with suppress(UnsolvableError):
            return _build_python(both), both.architectures
    archive = _build_python(native)
    log.warning(
        "Python %s could be had for %s only, so the other node has none.", python_version, host_architecture()
    )
    return archive, native.architectures


def _build_python(request: Request) -> Path:
    activity = f"Building Python {request.python_version} for {' and '.join(request.architectures)}"
    return _cached(_archive_name(request), activity, partial(build, request))


def _archive_name(request: Request) -> str:
    return f"python-{request.python_version}-{request.key[:16]}.tar.gz"


def _coordinates(group: str, artifact: str, version: str) -> str:
    return f"<groupId>{group}</groupId><artifactId>{artifact}</artifactId><version>{version}</version>"


def _cached(name: str, activity: str, fetch: Callable[[Path], object]) -> Path:
    """Fetches aside and then renames, so that an interrupted download is never taken for a whole one."""
    downloads = cache_folder(_FOLDER_NAME)
    target = downloads / name
    with locked(downloads / f"{name}.lock"):
        if not target.exists():
            log.info("%s (first time only)", activity)
            with tempfile.TemporaryDirectory(dir=downloads) as scratch:
                fetch(Path(scratch, name))
                Path(scratch, name).rename(target)
    return target
