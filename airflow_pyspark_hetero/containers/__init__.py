"""What runs on a node. It may use only the standard library of Python 3.7, and PySpark."""
