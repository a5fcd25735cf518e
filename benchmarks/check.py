"""Times the check of a pair of archives on HDFS: python -m benchmarks.check. It needs the sandbox up."""

import gzip
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import uuid
import zipfile
from functools import partial
from pathlib import Path

from airflow_pyspark_hetero import sandbox as sandboxes
from airflow_pyspark_hetero.architectures import DEFAULT_ARCHITECTURES, host_architecture
from benchmarks import peers
from benchmarks.build import SETS

# A new process with an empty cache folder, as on a new worker. The time includes opening the store.
CHECK = """
import json, resource, sys, time
from airflow_pyspark_hetero.jobs.checks import check_environments
from airflow_pyspark_hetero.jobs.cluster import Cluster
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.connection import ConnectionSettings
started = time.perf_counter()
connection = ConnectionSettings(envs=json.loads(sys.argv[1]), archive_store=sys.argv[2])
with Cluster(ClusterConfig.read(connection)) as cluster:
    archives, findings = check_environments(cluster)
assert all(each.contents for each in archives.values()) and not findings.faults, findings
seconds = time.perf_counter() - started
ours = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(seconds, (ours + resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1000)
"""


def enlarged(source, target, size):
    """The same environment, with data files added until it has this many bytes."""
    block = os.urandom(16_384)
    names = [
        f"share/data/{number // 100}/{number}" for number in range((size - source.stat().st_size) // 16_384)
    ]
    if target.suffix == ".zip":
        target.write_bytes(source.read_bytes())
        with zipfile.ZipFile(target, "a") as archive:
            for name in names:
                archive.writestr(name, block)
        return target
    # Concatenated gzip streams are one stream, so the added files can simply go first.
    with gzip.open(target, "wb", compresslevel=0) as stream:
        for name in names:
            (member := tarfile.TarInfo(name)).size = len(block)
            stream.write(member.tobuf() + block)
    with target.open("ab") as file:
        file.write(source.read_bytes())
    return target


def row(label, envs, sizes):
    store = f"hdfs:///tmp/benchmark-{uuid.uuid4().hex}"
    figures = []
    for _ in ("first", "repeat"):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", CHECK, json.dumps(envs), store]
            said = subprocess.check_output(command, env={**os.environ, "PYSPARK_HETERO_CACHE": cache})
        figures.append([float(word) for word in said.split()])
    (first, memory), (repeat, _) = figures
    shown = " + ".join(f"{size / 1e6:,.0f}" for size in sizes)
    print(f"| {label}, {shown} MB | {first:.1f} s | {repeat:.2f} s | {memory:.0f} MB |", flush=True)


def main():
    sandbox = sandboxes.running() or sys.exit("Run `pyspark-hetero sandbox up` first.")
    os.environ.update(sandbox.environment)
    from benchmarks.contenders import on_hdfs

    print("| Archives | First check | Repeat | Peak memory |\n|---|---|---|---|")
    for packer, suffix in peers.SUFFIXES.items():
        local = {cpu: peers.peer_archive(SETS["ml"], cpu, packer) for cpu in DEFAULT_ARCHITECTURES}
        envs = {cpu: on_hdfs(path.name, lambda path=path: path) for cpu, path in local.items()}
        row(packer, envs, [path.stat().st_size for path in local.values()])
        with tempfile.TemporaryDirectory() as folder:
            cpu, size = host_architecture(), 2_500_000_000
            large = partial(enlarged, local[cpu], Path(folder, f"large{suffix}"), size)
            row(f"{packer}, enlarged", {cpu: on_hdfs(f"large{suffix}", large)}, [size])


if __name__ == "__main__":
    main()
