"""Times everything besides whole jobs and builds: python -m benchmarks.overheads. It needs the sandbox up."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from airflow_pyspark_hetero import sandbox as sandboxes
from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.envs.resolve import inspect_archives, unpack_here
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.plan.selector import Choice, selector_text
from airflow_pyspark_hetero.store.entries import Store

COMMAND = Path(sys.executable).with_name("pyspark-hetero")
IMPORT = """
import time
import airflow.providers.apache.spark.operators.spark_submit
started = time.perf_counter()
from airflow_pyspark_hetero import HeteroPySparkSubmitOperator
print(time.perf_counter() - started)
"""


def medians(repeats, *actions):
    """Interleaved, in seconds."""
    taken = [[] for _ in actions]
    for _ in range(repeats):
        for times, action in zip(taken, actions, strict=True):
            started = time.perf_counter()
            action()
            times.append(time.perf_counter() - started)
    return [statistics.median(times) for times in taken]


def command(*words, **options):
    return lambda: subprocess.run(words, check=True, capture_output=True, **options)


def selector_row(sandbox, folder):
    file_systems, cpu = FileSystems(HadoopSettings.from_environment()), host_architecture()
    archive = inspect_archives(sandbox.envs, file_systems, None)[cpu]
    with unpack_here(archive, file_systems) as unpacked:
        environment = archive.environment_for(cpu)
        (script := folder / "select_python.sh").write_text(
            selector_text({cpu: Choice(str(unpacked), environment)})
        )
        script.chmod(0o700)
        python = unpacked / environment.root / environment.interpreter
        direct, selected = medians(300, command(python, "-s", "-c", ""), command(script, "-c", ""))
    return "Selector, over starting Python directly", f"{1000 * (selected - direct):.1f} ms"


def parsing_rows():
    from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
    from airflow.providers.common.compat.sdk import DAG

    from airflow_pyspark_hetero import HeteroPySparkSubmitOperator

    def parse(operator, count):
        with DAG("many", schedule=None):
            return [operator(task_id=f"t{number}", application="job.py") for number in range(count)]

    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT]).split()[-1]) for _ in range(5)]
    yield "Importing the operator, over the stock one", f"{1000 * statistics.median(imports):.0f} ms"
    stock, ours = medians(
        9, lambda: parse(SparkSubmitOperator, 1000), lambda: parse(HeteroPySparkSubmitOperator, 1000)
    )
    yield "Parsing 1,000 tasks", f"{ours:.2f} s, {ours / stock:.2f}x stock"


def store_rows():
    file_systems = FileSystems(HadoopSettings.from_environment())
    for count in (100, 1000):
        location = f"hdfs:///tmp/benchmark-{uuid.uuid4().hex}"
        store = Store.at(location, file_systems)
        for _ in range(count):
            store.files.create(store.path(f"{uuid.uuid4().hex}.zip"), [], 0o600)
        actions = [command(COMMAND, "store", action, "--store", location) for action in ("list", "prune")]
        yield (
            f"`store list` and `prune`, {count:,} entries",
            "{:.2f} s and {:.2f} s".format(*medians(3, *actions)),
        )
        store.files.delete_folder(file_systems.resolve(location)[1])


def decorator_rows():
    from airflow_pyspark_hetero.settings.function import FunctionCall
    from benchmarks.workloads import trivial

    for count in (100_000, 1_000_000):
        [seconds] = medians(3, FunctionCall(trivial, {"rows": list(range(count))}).job_script)
        yield f"Packing a function with {count:,} values", f"{seconds:.2f} s"


def main():
    sandbox = sandboxes.running() or sys.exit("Run `pyspark-hetero sandbox up` first.")
    with tempfile.TemporaryDirectory() as name:
        # Users' installations have bytecode, so ours must be allowed some too.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.update(sandbox.environment)
        rows = [selector_row(sandbox, Path(name)), *parsing_rows()]
        commands = {"--help": ["--help"], "sandbox env": ["sandbox", "env"]}
        commands["check --conn-id"] = ["check", "--conn-id", "spark_hetero_default"]
        for label, words in commands.items():
            rows.append((f"`pyspark-hetero {label}`", f"{medians(5, command(COMMAND, *words))[0]:.2f} s"))
        rows += [*store_rows(), *decorator_rows()]
    print(
        "| Measure | Result |\n|---|---|",
        *(f"| {measure} | {result} |" for measure, result in rows),
        sep="\n",
    )


if __name__ == "__main__":
    main()
