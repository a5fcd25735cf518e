"""The job file of a task group's application."""

import importlib
import sys

if __name__ == "__main__":
    if sys.hexversion < 0x03070000:
        sys.exit("A task group needs Python 3.7 or later. Give it newer environments, or use lone tasks.")
    importlib.import_module("pyspark_hetero_group.driver").main(*sys.argv[1:])
