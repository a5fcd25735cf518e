import subprocess
import sys
import tarfile
from contextlib import nullcontext

from airflow_pyspark_hetero.hadoop.files import LocalFiles
from airflow_pyspark_hetero.jobs.spark_files import CompiledPySpark, upload_jars
from airflow_pyspark_hetero.store.entries import Store
from tests.archives import pack

MODULE = '''"""doc"""
from __future__ import annotations
import inspect
def where(x: Undefined = None): return inspect.currentframe().f_code.co_filename, inspect.getsource(where)
'''


def test_compiled_modules_behave_as_their_source_and_are_not_compiled_again(tmp_path, own_cache):
    source = pack(
        tmp_path / "pyspark.zip", {"pkg/__init__.py": MODULE, "pkg/old.py": "print 1", "pkg/d.json": "1"}
    )
    compiled = CompiledPySpark([source], "3.x", lambda: nullcontext(sys.executable)).compile()
    code = """
import inspect, pkgutil, sys
compiled = []
sys.addaudithook(lambda event, values: event == "compile" and compiled.append(values[1]))
import pkg
print(len(compiled), pkg.__doc__, *pkg.where(), pkgutil.get_data("pkg", "d.json"))
"""
    said = {
        path: subprocess.check_output([sys.executable, "-S", "-c", code], env={"PYTHONPATH": path}, text=True)
        for path in (source, compiled)
    }
    assert said[compiled].startswith("0 ") and not said[source].startswith("0 ")
    assert said[compiled][2:].replace(str(compiled), str(source)) == said[source][2:]


def test_jars_are_stored_by_content(tmp_path, own_cache):
    store, jars = Store(LocalFiles(), str(tmp_path / "store")), tmp_path / "jars"
    jars.mkdir()
    contents = {"a.jar": b"a" * 513, "b" * 120 + ".jar": b""}
    for name, content in contents.items():
        (jars / name).write_bytes(content)
    first = upload_jars(tmp_path, store)
    with tarfile.open(first) as archive:
        assert {member.name: archive.extractfile(member).read() for member in archive} == contents
    (jars / "a.jar").write_bytes(b"b" * 513)
    assert upload_jars(tmp_path, store) != first
