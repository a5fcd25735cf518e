"""The job behind `pyspark-hetero probe`. Its tasks are shell commands, so they run where Python cannot."""

from __future__ import annotations

import importlib
import sys
import time

MARK = "pyspark-hetero-probe"
_REPORT = rf"""
cat >/dev/null; sleep 1
said=$(./select_python.sh -c 'import sys; print("Python %d.%d.%d" % sys.version_info[:3])' 2>&1)
status=$?
printf '{MARK}\t%s\t%s\t%s\t%s\t%s\t%s\n' "$NM_HOST:$NM_PORT" "$(uname -m)" \
    "$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)" "$(getconf PAGESIZE)" \
    "$status" "$(echo "$said" | tail -n 1)"
"""


def main(executors: int) -> None:
    context = importlib.import_module("pyspark").SparkContext()
    deadline = time.time() + 60
    while context._jsc.sc().getExecutorMemoryStatus().size() <= executors and time.time() < deadline:
        time.sleep(0.2)
    tasks = context._jsc.parallelize(list(range(3 * executors)), 3 * executors)
    for line in sorted(set(tasks.pipe(["/bin/sh", "-c", _REPORT]).collect())):
        print(line)
    context.stop()


if __name__ == "__main__":
    main(int(sys.argv[1]))
