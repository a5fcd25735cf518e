"""Times one job, run in each way, on the sandbox: python -m benchmarks.cluster [--rounds 5]

Runs are interleaved and saved as they finish, so a stopped benchmark goes on where it was.
It rewrites the table in docs/performance.md, and the chart.
"""

import argparse
import json
import logging
import os
import re
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import requests

from airflow_pyspark_hetero import sandbox as sandboxes
from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.cache import cache_folder
from benchmarks.build import SETS

DOCS = Path(__file__).parents[1] / "docs"
COLUMNS = {
    "pandas_udf cold": "pandas UDF, caches empty",
    "pandas_udf warm": "pandas UDF, warm",
    "trivial warm": "Trivial, warm",
    "first row": "Worker start to first row",
}
NAMES = {"A": "A, hand recipe", "B": "B, expert"}


def bytes_written(sandbox, offsets):
    """By file name, as HDFS itself logged them."""
    names, blocks = (
        (sandbox.folder / f"logs/{log}.log").read_bytes()[offsets[log] :].decode() for log in offsets
    )
    paths = dict(re.findall(r"allocate (blk_\d+)_.* for (\S+)", names))
    written = defaultdict(int)
    for size, block in re.findall(r"bytes: (\d+), op: HDFS_WRITE.*?(blk_\d+)_", blocks):
        written[paths.get(block, "").rpartition("/")[2]] += int(size)
    return written


def measure(sandbox, contenders, name, state):
    start = contenders.all()[name]()
    deadline = time.monotonic() + 60
    while "container" in sandboxes.processes.find(sandbox.folder).values() and time.monotonic() < deadline:
        time.sleep(0.1)
    if state == "cold":
        sandbox.clear_node_caches()
    os.sync()
    offsets = {log: (sandbox.folder / f"logs/{log}.log").stat().st_size for log in ("namenode", "datanode")}
    contenders.timing_file.unlink(missing_ok=True)
    started = time.perf_counter()
    start()
    sample = {f"{contenders.job} {state}": time.perf_counter() - started}
    if name == "operator, cluster":
        ended = time.time()
        listed = requests.get(f"{sandbox.resource_manager_urls[0]}/ws/v1/cluster/apps", timeout=30).json()
        sample["lag"] = ended - max(each["finishedTime"] for each in listed["apps"]["app"]) / 1000
    if contenders.timing_file.exists():
        sample["first row"] = float(contenders.timing_file.read_text())
    own = ("workloads.py", "hetero_task.py", "__spark_conf__.zip")
    uploaded = sum(size for file, size in bytes_written(sandbox, offsets).items() if file not in own)
    return {**sample, f"uploaded {state}": uploaded}


def run(sandbox, options, saved):
    from benchmarks.contenders import Contenders

    logging.disable(logging.WARNING)
    foreign = next(cpu for cpu in sandbox.nodes if cpu != host_architecture())
    with tempfile.TemporaryDirectory() as folder, sandbox.labelled(foreign):
        for job in options.jobs:
            packages, states = ([], ["warm"]) if job == "trivial" else (SETS["ml"], ["cold", "warm"])
            contenders = Contenders(sandbox.spark_home, Path(folder), job, packages)
            names = list(contenders.all())
            # Untimed: they fill the store and, where no cold run does it, the node's cache.
            for name in ["A", "B", "operator, client"] if job == "trivial" else ["operator, client"]:
                measure(sandbox, contenders, name, "warm")
            for number, name in ((number, name) for number in range(options.rounds) for name in names):
                if len(samples(saved)[name][f"{job} warm"]) <= number:
                    measured = [{"name": name, **measure(sandbox, contenders, name, each)} for each in states]
                    print(*measured, sep="\n", flush=True)
                    with saved.open("a") as file:
                        file.writelines(json.dumps(each) + "\n" for each in measured)


def samples(saved):
    found = defaultdict(lambda: defaultdict(list))
    for sample in map(json.loads, saved.read_text().splitlines() if saved.exists() else []):
        name = sample.pop("name")
        for key, value in sample.items():
            found[name][key].append(value)
    return found


def table(found):
    def cell(name, key):
        if not (values := found[name][key]):
            return "not run"
        middle = statistics.median(values)
        text = f"{middle:.{2 if key == 'first row' else 1}f} s ({min(values):.1f} to {max(values):.1f})"
        if name[0].islower():
            text += "; " + ", ".join(f"{statistics.median(found[it][key]) / middle:.2f}x {it}" for it in "AB")
        return text

    headings = [
        f"{title} ({min(len(each[key]) for each in found.values())} runs)" for key, title in COLUMNS.items()
    ]
    rows = [["", *headings, "Uploaded by a repeat run"], ["---"] * (len(COLUMNS) + 2)]
    for name in found:
        uploaded = f"{statistics.median(found[name]['uploaded warm']) / 1000:,.0f} KB"
        rows.append([NAMES.get(name, name), *(cell(name, key) for key in COLUMNS), uploaded])
    lag = max(found["operator, cluster"]["lag"])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, "", f"In cluster mode the operator ended at most {lag:.2f} s after its job."])


def chart(found, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 2.8), layout="constrained")
    colours = ["#1f6feb" if name[0].islower() else "#9aa4af" for name in found]
    for axes, key in zip(figure.subplots(1, 3, sharey=True), COLUMNS, strict=False):
        seconds = [statistics.median(each[key] or [0]) for each in found.values()]
        bars = axes.barh([NAMES.get(name, name) for name in found], seconds, color=colours)
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.set(title=COLUMNS[key], xlabel="seconds", xmargin=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="0 only writes up what was saved")
    parser.add_argument(
        "--jobs", nargs="+", choices=["trivial", "pandas_udf"], default=["trivial", "pandas_udf"]
    )
    parser.add_argument("--afresh", action="store_true", help="forget the saved runs")
    options = parser.parse_args()
    saved = cache_folder("benchmarks") / "cluster.jsonl"
    if options.afresh:
        saved.unlink(missing_ok=True)
    if options.rounds:
        already_up = sandboxes.running()
        sandbox = already_up or sandboxes.up(sandboxes.Options(secure=False))
        try:
            os.environ.update(
                sandbox.environment, AIRFLOW_CONN_STOCK='{"conn_type": "spark", "host": "yarn"}'
            )
            run(sandbox, options, saved)
        finally:
            if not already_up:
                sandboxes.down()
    found = samples(saved)
    print(text := table(found))
    page = DOCS / "performance.md"
    page.write_text(re.sub(r"(?s)(<!-- table -->\n).*(\n<!-- end -->)", rf"\g<1>{text}\2", page.read_text()))
    chart(found, DOCS / "images/task-time.png")


if __name__ == "__main__":
    main()
