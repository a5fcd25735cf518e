"""Usage: python compile_pyspark.py OUTPUT.zip INPUT.zip...

Merges Spark's own Python archives and adds bytecode for the interpreter that runs this script.
That is the job's interpreter, so this file must run on Python 3.7.
"""

from __future__ import annotations

import importlib.util
import marshal
import sys
import warnings
import zipfile

# zipimport keeps the file name that code was compiled under. PySpark tells its own frames from the
# job's by that name, so each module first takes the name of the place it was really loaded from.
_RELOCATE = """exec((lambda code: __import__("_imp")._fix_co_filename(code, __file__[:-1]) or code)(
    __import__("marshal").loads({!r})))"""
_UNCHECKED_HASH = (1).to_bytes(4, "little")


def bytecode(source: bytes, name: str) -> bytes:
    code = marshal.dumps(compile(source, name, "exec", dont_inherit=True, optimize=0))
    loader = compile(_RELOCATE.format(code), "<frozen importlib._bootstrap>", "exec", dont_inherit=True)
    header = importlib.util.MAGIC_NUMBER + _UNCHECKED_HASH + importlib.util.source_hash(source)
    return header + marshal.dumps(loader)


def merge(output: str, inputs: list[str]) -> None:
    # Stored, not deflated: inflating would cost every worker more than the bytes cost each node once.
    with zipfile.ZipFile(output, "w") as merged:
        for path in inputs:
            with zipfile.ZipFile(path) as original:
                for name in dict.fromkeys(original.namelist()):
                    if name.endswith(".pyc"):
                        continue
                    content = original.read(name)
                    merged.writestr(zipfile.ZipInfo(name), content)
                    if name.endswith(".py") and "/tests/" not in name:
                        try:
                            merged.writestr(zipfile.ZipInfo(f"{name}c"), bytecode(content, name))
                        except SyntaxError:
                            continue  # it fails the same way if a job imports it


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    merge(sys.argv[1], sys.argv[2:])
