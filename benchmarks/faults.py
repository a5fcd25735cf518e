"""Counts duplicate and orphaned applications under faults, on a real Airflow and the sandbox.

python -m benchmarks.faults [--only REGEX] [--operators ours stock] [--results FILE]
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from airflow_pyspark_hetero import sandbox
from airflow_pyspark_hetero.sandbox.cluster import Sandbox
from harness import scenarios
from harness.airflow import Airflow
from harness.group_scenarios import GROUP_SCENARIOS
from harness.scenarios import Scenario
from harness.trial import Tally, variables_for

OPERATORS = ("stock", "ours")
SCENARIOS = [*scenarios.SCENARIOS, *GROUP_SCENARIOS]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the faults whose titles match")
    parser.add_argument("--operators", nargs="+", choices=OPERATORS, default=OPERATORS)
    parser.add_argument("--results", type=Path, help="keep results here, and skip those that it has")
    options = parser.parse_args()
    if not (cluster := sandbox.running()):
        parser.error("Start the cluster first: pyspark-hetero sandbox up")
    kept = options.results and options.results.exists()
    results: dict[str, Any] = json.loads(options.results.read_text()) if kept else {}
    wanted = {
        f"{operator}: {scenario.title}": (scenario, operator)
        for operator in options.operators
        for scenario in SCENARIOS
        if re.search(options.only, scenario.title) and (operator == "ours" or scenario.for_stock)
    }
    with (
        tempfile.TemporaryDirectory(prefix="faults-") as home,
        Airflow.running(Path(home), variables_for(cluster)) as airflow,
        ExitStack() as cleanup,
    ):
        pool = ThreadPoolExecutor(2)
        cleanup.callback(pool.shutdown, cancel_futures=True)
        trials = {
            pool.submit(measure, airflow, cluster, *wanted[key]): key for key in wanted if key not in results
        }
        for trial in as_completed(trials):
            print(trials[trial], trial.exception() or trial.result(), file=sys.stderr, flush=True)
            if not trial.exception():
                results[trials[trial]] = trial.result()
                if options.results:
                    options.results.write_text(json.dumps(results, indent=1))
    print(table(results))
    faulty = [key for key in results if key.startswith("ours") and Tally(**results[key]["tally"]) != Tally()]
    return 1 if faulty or wanted.keys() - results.keys() else 0


def measure(airflow: Airflow, cluster: Sandbox, scenario: Scenario, operator: str) -> dict[str, Any]:
    started = time.monotonic()
    tally = scenario.run(airflow, cluster, operator)
    return {"tally": asdict(tally), "seconds": round(time.monotonic() - started)}


def table(results: dict[str, Any]) -> str:
    def cell(result: Any) -> str:
        if result is None:
            return "not run"
        tally = Tally(**result["tally"])
        counts = f"{tally.duplicates} / {tally.orphans} / {tally.processes}"
        return counts if tally == Tally() else f"**{counts}** {tally.remark}".strip()

    rows = [["Fault", "`SparkSubmitOperator`", "`HeteroPySparkSubmitOperator`"], ["---"] * 3]
    rows += [[it.title, *(cell(results.get(f"{who}: {it.title}")) for who in OPERATORS)] for it in SCENARIOS]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    sys.exit(main())
