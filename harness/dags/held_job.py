"""A job that runs until the trial drops a file into its folder."""

NO_EXECUTORS = {
    "spark.dynamicAllocation.enabled": "true",
    "spark.dynamicAllocation.shuffleTracking.enabled": "true",
    "spark.dynamicAllocation.initialExecutors": "0",
}


def hold(folder: str, label: str, sc) -> dict[str, str]:
    import os
    import time

    with open(f"{folder}/runs", "a+") as runs:
        runs.seek(0)
        earlier = [line.split()[0] for line in runs]
        print(os.getpid(), *(pid for pid in earlier if os.path.exists(f"/proc/{pid}/cwd")), file=runs)
    print(f"holding {label} in {sc.applicationId}", flush=True)
    while not os.path.exists(f"{folder}/release"):
        if os.path.exists(f"{folder}/fail"):
            os.remove(f"{folder}/fail")
            raise RuntimeError("told to fail")
        if not os.path.isdir(folder):
            raise RuntimeError("the trial is gone")
        time.sleep(0.2)
    return {"label": label, "ran_in": sc.applicationId}


if __name__ == "__main__":
    import sys

    from pyspark import SparkContext

    with SparkContext() as context:
        hold(sys.argv[1], "file", context)
