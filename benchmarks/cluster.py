"""Times one job, run in each way, on the sandbox: python -m benchmarks.cluster [--rounds 5]

Runs are interleaved and saved as they finish, so a stopped benchmark goes on where it was.
It rewrites the tables in docs/performance.md, and the chart.
"""

import argparse
import json
import logging
import math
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
GROUPS = {"group, operator": "operator", "group, decorator": "decorator"}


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


def wait_for_quiet(sandbox):
    deadline = time.monotonic() + 60
    while "container" in sandboxes.processes.find(sandbox.folder).values() and time.monotonic() < deadline:
        time.sleep(0.1)


def measure(sandbox, contenders, name, state):
    start = contenders.all()[name]()
    wait_for_quiet(sandbox)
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


def measure_group(sandbox, contenders, interface):
    steps, seconds = contenders.group(interface), []
    wait_for_quiet(sandbox)
    for step in steps:
        started = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - started)
    return {
        f"{contenders.job} later": statistics.median(seconds[1:10]),
        f"{contenders.job} ten": sum(seconds),
    }


def run(sandbox, options, saved):
    from benchmarks import group
    from benchmarks.contenders import Contenders

    def save(name, *measured):
        print(name, *measured, flush=True)
        with saved.open("a") as file:
            file.writelines(json.dumps({"name": name, **each}) + "\n" for each in measured)

    logging.disable(logging.WARNING)
    foreign = next(cpu for cpu in sandbox.nodes if cpu != host_architecture())
    with tempfile.TemporaryDirectory() as folder, sandbox.labelled(foreign):
        for job in options.jobs:
            packages, states = ([], ["warm"]) if job == "trivial" else (SETS["ml"], ["cold", "warm"])
            contenders = Contenders(sandbox.spark_home, Path(folder), job, packages)
            # Untimed: they fill the store and, where no cold run does it, the node's cache.
            for name in ["A", "B", "decorator, client"] if job == "trivial" else ["decorator, client"]:
                measure(sandbox, contenders, name, "warm")
            for number in range(options.rounds):
                for name in contenders.all():
                    if len(samples(saved)[name][f"{job} warm"]) <= number:
                        save(name, *(measure(sandbox, contenders, name, each) for each in states))
                for name, interface in GROUPS.items():
                    if len(samples(saved)[name][f"{job} ten"]) <= number:
                        save(name, measure_group(sandbox, contenders, interface))
        if not samples(saved)["group"]["kill"]:
            save("group", group.kill_and_idle(sandbox, folder))
        if not samples(saved)["group"]["mapped alone"]:
            (home := Path(folder, "airflow")).mkdir()
            save("group", group.mapped_tasks(sandbox, home))


def samples(saved):
    found = defaultdict(lambda: defaultdict(list))
    for sample in map(json.loads, saved.read_text().splitlines() if saved.exists() else []):
        name = sample.pop("name")
        for key, value in sample.items():
            found[name][key].append(value)
    return found


def spread(values, decimals=1):
    extent = f" ({min(values):.1f} to {max(values):.1f})" if len(values) > 1 else ""
    return f"{statistics.median(values):.{decimals}f} s{extent}"


def rows_as_text(rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def lone_table(found):
    def cell(name, key):
        text = spread(found[name][key], 2 if key == "first row" else 1)
        if name not in NAMES:
            middle = statistics.median(found[name][key])
            text += "; " + ", ".join(f"{statistics.median(found[it][key]) / middle:.2f}x {it}" for it in "AB")
        return text

    headings = [f"{title} (runs: {len(found['A'][key])})" for key, title in COLUMNS.items()]
    rows = [["", *headings, "Uploaded by a repeat run"]]
    for name in lone_names(found):
        uploaded = f"{statistics.median(found[name]['uploaded warm']) / 1000:,.0f} KB"
        rows.append([NAMES.get(name, name), *(cell(name, key) for key in COLUMNS), uploaded])
    lag = max(found["operator, cluster"]["lag"])
    return f"{rows_as_text(rows)}\n\nIn cluster mode the operator ended at most {lag:.2f} s after its job."


def group_table(found):
    def cell(name, job, key, tasks):
        values = found[name][f"{job} {key}"]
        ratio = tasks * statistics.median(found["B"][f"{job} warm"]) / statistics.median(values)
        return f"{spread(values, 2 if tasks == 1 else 1)}; {ratio:.1f}x B"

    rows = [["", "A later task", "Ten in a row, with start and teardown"]]
    for job, title in (("trivial", "Trivial"), ("pandas_udf", "pandas UDF")):
        rows += [
            [f"{title}, {it}", cell(name, job, "later", 1), cell(name, job, "ten", 10)]
            for name, it in GROUPS.items()
        ]
    once = {key: values[0] for key, values in found["group"].items()}
    grouped, alone = once["mapped grouped"], once["mapped alone"]
    others = [
        ["Measure (one run each)", "Result"],
        [
            "20 mapped tasks, four at a time, under a scheduler",
            f"{grouped:.0f} s, and {alone:.0f} s without a group; {alone / grouped:.1f}x",
        ],
        ["Ending a task that has a Spark job running", f"{once['kill']:.1f} s"],
        [
            "An idle driver and executor",
            f"{once['idle cpu']:.1f}% of a core, and {once['idle calls']:.1f} NameNode calls a second",
        ],
    ]
    return f"{rows_as_text(rows)}\n\n{rows_as_text(others)}"


def lone_names(found):
    return [name for name in found if not name.startswith("group")]


def chart(found, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 2.6), layout="constrained")
    names = lone_names(found)
    labels = [*(NAMES.get(name, name) for name in names), "a later task in a group"]
    colours = [*("#9aa4af" if name in NAMES else "#1f6feb" for name in names), "#1a7f37"]
    for axes, key in zip(figure.subplots(1, 3, sharey=True), COLUMNS, strict=False):
        later = found["group, operator"][key.replace("warm", "later")]
        seconds = [
            statistics.median(each or [math.nan]) for each in [*(found[it][key] for it in names), later]
        ]
        axes.bar_label(axes.barh(labels, seconds, color=colours), fmt="%.1f", padding=3)
        axes.set(title=COLUMNS[key], xlabel="seconds", xmargin=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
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
        if already_up and already_up.options.quick_start_jvm:
            parser.error("The sandbox that is up starts JVMs faster than users' clusters do. Take it down.")
        sandbox = already_up or sandboxes.up(sandboxes.Options(secure=False, quick_start_jvm=False))
        try:
            os.environ.update(
                sandbox.environment, AIRFLOW_CONN_STOCK='{"conn_type": "spark", "host": "yarn"}'
            )
            run(sandbox, options, saved)
        finally:
            if not already_up:
                sandboxes.down()
    found = samples(saved)
    if not all(found["A"][key] for key in COLUMNS):
        return print("The page is written once both jobs have been run.")
    page = DOCS / "performance.md"
    for mark, text in (("lone", lone_table(found)), ("group", group_table(found))):
        print(text)
        page.write_text(
            re.sub(rf"(?s)(<!-- {mark} -->\n).*?(\n<!-- end -->)", rf"\g<1>{text}\2", page.read_text())
        )
    chart(found, DOCS / "images/task-time.png")


if __name__ == "__main__":
    main()
