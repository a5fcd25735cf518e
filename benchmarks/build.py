"""Compares the builder with its peers, side by side: python -m benchmarks.build [--sets tiny] [--repeats 3]

Download caches are warm on both sides. The builder's own cache is empty for each full build.
"""

from __future__ import annotations

import argparse
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import airflow_pyspark_hetero
from airflow_pyspark_hetero.architectures import DEFAULT_ARCHITECTURES
from airflow_pyspark_hetero.cache import CACHE_VARIABLE, cache_folder
from benchmarks import peers

SETS = {
    "tiny": ["requests"],
    "ml": ["numpy", "pandas", "pyarrow", "scikit-learn"],
    "large": [
        *("boto3", "cryptography", "duckdb", "lxml", "matplotlib", "nltk", "openpyxl", "pillow"),
        *("pydantic", "requests", "sqlalchemy", "statsmodels"),
    ],
    "compiled": list(peers.COMPILED),
}
SMALL_PACKAGE = "tabulate"
PROJECT = """[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "mine"
version = "1.0"
dependencies = {packages}
"""
# Run apart, so that no cache of ours outlives it. It stops once everything is downloaded.
WARM_UP = """
import pathlib, sys
from airflow_pyspark_hetero.envs.build import build, read_request
request = read_request(sys.argv[2:], sys.argv[1])
build(request, pathlib.Path("unused"), lambda step, *_: step == "Choosing files" and sys.exit())
"""

Samples = dict[str, list[float]]


@contextmanager
def timed(samples: list[float]) -> Iterator[None]:
    os.sync()  # so that no step pays for the writes of the one before
    started = time.perf_counter()
    yield
    samples.append(time.perf_counter() - started)


def build_ours(packages: Sequence[str], folder: Path) -> tuple[Path, float]:
    """The archive, and the peak memory in MB of the largest process, uv and compilers included."""
    (requirements := folder / "requirements.txt").write_text("\n".join(packages))
    command = [Path(sys.executable).with_name("pyspark-hetero"), "build", "-r", requirements]
    command += ["--python", peers.PYTHON, "-o", folder / "store"]
    environment = {**os.environ, CACHE_VARIABLE: str(folder / "cache")}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        location = process.stdout.read().strip()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError((folder / "log").read_text())
    return Path(location.removeprefix("file://")), usage.ru_maxrss * 1024 / 1e6


def unpack(archives: Sequence[Path], folder: Path, samples: Samples, side: str) -> None:
    """As a node does, one archive after the other."""
    with timed(samples[f"{side} unpack"]):
        for archive in archives:
            (target := folder / side / archive.name).mkdir(parents=True)
            script = 'unzip -q "$0"' if archive.suffix == ".zip" else 'gzip -dc "$0" | tar -x'
            subprocess.run(["bash", "-o", "pipefail", "-c", script, archive], cwd=target, check=True)
    samples[f"{side} bytes"].append(sum(archive.stat().st_size for archive in archives) / 1e6)
    samples[f"{side} entries"].append(sum(len(a) + len(b) for _, a, b in os.walk(folder / side)))


def measure_edit(packages: Sequence[str], folder: Path, samples: Samples) -> None:
    """The project's code is a copy of this provider's."""
    shutil.copytree(Path(airflow_pyspark_hetero.__file__).parent, code := folder / "project/src/mine")
    (folder / "project/pyproject.toml").write_text(PROJECT.format(packages=list(packages)))
    build_ours(["./project"], folder)
    before = set((folder / "store").rglob("*"))
    with (code / "__init__.py").open("a") as file:
        file.write("EDITED = True\n")
    with timed(samples["edit"]):
        build_ours(["./project"], folder)
    added = set((folder / "store").rglob("*")) - before
    samples["edit bytes"].append(sum(path.stat().st_size for path in added) / 1e6)


def prepare(packages: Sequence[str], folder: Path, with_peers: bool) -> list[Path]:
    """Warms the download caches and returns the zip files, whose making is not measured."""
    environment = {**os.environ, CACHE_VARIABLE: str(folder / "cache")}
    command = [sys.executable, "-c", WARM_UP, peers.PYTHON, *packages, SMALL_PACKAGE]
    subprocess.run(command, env=environment, cwd=folder, check=True)
    if not with_peers:
        return []
    for arch in DEFAULT_ARCHITECTURES:
        peers.install(packages, arch, folder / arch, bytecode=False)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda arch: peers.peer_archive(packages, arch, "zip"), DEFAULT_ARCHITECTURES))


def measure(packages: Sequence[str], zips: list[Path], folder: Path, samples: Samples) -> None:
    with timed(samples["ours build"]):
        ours, memory = build_ours(packages, folder)
    samples["memory"].append(memory)
    with timed(samples["unchanged"]):
        build_ours(packages, folder)
    with timed(samples["added"]):
        build_ours([*packages, SMALL_PACKAGE], folder)
    measure_edit(packages, folder, samples)
    unpack([ours], folder, samples, "ours")
    if not zips:
        return
    packed = [peers.cached_path(packages, arch, "conda-pack") for arch in DEFAULT_ARCHITECTURES]
    with timed(samples["peer build"]):
        for arch, archive in zip(DEFAULT_ARCHITECTURES, packed, strict=True):
            peers.install(packages, arch, folder / arch)
            peers.pack(folder / arch, "conda-pack", archive)
    for side, archives in {"peer": packed, "zip": zips}.items():
        unpack(archives, folder, samples, side)


def table_rows(name: str, samples: Samples) -> Iterator[str]:
    median = {key: statistics.median(values) for key, values in samples.items()}
    for measure, key, form in (
        ("Requirements to archives", "build", "{:.1f} s"),
        ("Download", "bytes", "{:,.0f} MB"),
        ("Unpacking", "unpack", "{:.1f} s"),
        ("Files and folders", "entries", "{:,.0f}"),
    ):
        values = [median.get(f"{side} {key}") for side in ("ours", "peer", "zip")]
        cells = ["" if value is None else form.format(value) for value in values]
        yield f"| {name} | {measure} | {' | '.join(cells)} |"
    yield f"| {name} | Unchanged inputs | {median['unchanged']:.2f} s | | |"
    yield f"| {name} | One small package added | {median['added']:.1f} s | | |"
    yield f"| {name} | Own code edited | {median['edit']:.1f} s, {median['edit bytes']:.2f} MB | | |"
    yield f"| {name} | Peak memory | {max(samples['memory']):.0f} MB | | |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--repeats", type=int, default=1, help="the table gives the median")
    parser.add_argument("--no-peers", action="store_true", help="measure this builder alone")
    options = parser.parse_args()
    needed = () if options.no_peers else ("micromamba", "zip", "unzip")
    if missing := [name for name in needed if not shutil.which(name)]:
        parser.error(f"install {' and '.join(missing)} first")
    cores = len(os.sched_getaffinity(0))
    print(f"{platform.machine()}, {cores} cores, Python {peers.PYTHON}, median of {options.repeats}\n")
    print("| Set | Measure | This builder | conda-pack | zip -r |\n|---|---|---|---|---|")
    # Deleted only at the end: a file system is slow to create files just after deleting many.
    with tempfile.TemporaryDirectory(dir=cache_folder("benchmarks")) as top:
        for name in options.sets:
            samples: Samples = defaultdict(list)
            zips = prepare(SETS[name], Path(tempfile.mkdtemp(dir=top)), not options.no_peers)
            for _ in range(options.repeats):
                measure(SETS[name], zips, Path(tempfile.mkdtemp(dir=top)), samples)
            print("\n".join(table_rows(name, samples)), flush=True)


if __name__ == "__main__":
    main()
