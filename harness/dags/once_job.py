"""A job that succeeds the first time, and fails ever after."""

if __name__ == "__main__":
    import os
    import sys

    from pyspark import SparkContext

    with SparkContext():
        os.mkdir(f"{sys.argv[1]}/has-run")
