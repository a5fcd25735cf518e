"""Whatever imports in a plain installation also imports in the trimmed archive."""

import json
import subprocess

import pytest
from uv import find_uv_bin

from airflow_pyspark_hetero.architectures import DEFAULT_ARCHITECTURES, host_architecture
from airflow_pyspark_hetero.envs.build import build, read_request
from airflow_pyspark_hetero.envs.build.conda import Conda, package_versions
from airflow_pyspark_hetero.envs.build.workspace import open_workspace
from tests.envs.build.running import run_python, unpack

pytestmark = pytest.mark.slow

POPULAR = [
    *("dask", "distributed", "fastparquet", "geopandas", "h5py", "imbalanced-learn", "joblib", "matplotlib"),
    *("networkx", "numba", "numpy", "pandas", "pyarrow", "scikit-image", "scikit-learn", "scipy", "shapely"),
    *("statsmodels", "sympy", "xarray"),
    *("boto3", "cffi", "cryptography", "cython", "jinja2", "lxml", "pillow", "protobuf", "pydantic"),
    *("pytest", "pyyaml", "requests", "setuptools", "sqlalchemy"),
]
# Each package is walked in a child of its own, so that one crash or side effect hides nothing else.
IMPORT_ALL = """
import importlib, os, pkgutil, sys, sysconfig, warnings
warnings.simplefilter("ignore")
SKIPPED = {"tests", "test", "conftest", "__main__", "setup", "antigravity", "idlelib", "turtledemo"}
results = open(sys.argv[1], "w", buffering=1)

def walk(name):
    try:
        module = importlib.import_module(name)
    except BaseException:
        return
    print(name, file=results)
    for child in pkgutil.iter_modules(vars(module).get("__path__") or []):
        if child.name not in SKIPPED:
            walk(f"{name}.{child.name}")

names = {each.name for each in pkgutil.iter_modules([sysconfig.get_path("purelib")])}
for name in sorted((names | sys.stdlib_module_names | {"google.protobuf"}) - SKIPPED):
    if os.fork() == 0:
        sys.argv[1:] = []
        walk(name)
        os._exit(0)
    os.wait()
"""
USES = """
import io, os, numba, numpy, numpy.testing, pandas, pyarrow, sklearn.datasets, sklearn.svm
import pandas.tests.extension.date.array
from matplotlib.figure import Figure
assert os.path.exists(numpy.get_include() + "/numpy/arrayobject.h")
assert os.path.exists(numpy.get_include() + "/../lib/libnpymath.a")
assert os.path.exists(pyarrow.get_include() + "/arrow/api.h")
rows, labels = sklearn.datasets.load_iris(return_X_y=True, as_frame=True)
pandas.testing.assert_frame_equal(pandas.read_parquet(io.BytesIO(rows.to_parquet())), rows)
Figure().add_subplot().figure.savefig(io.BytesIO())
print(numba.njit(lambda x: x + 1)(1), round(sklearn.svm.SVC().fit(rows, labels).score(rows, labels), 1))
"""


@pytest.fixture(scope="module")
def request_():
    return read_request(POPULAR, "3.11", "2.28")


@pytest.fixture(scope="module")
def top(request_, tmp_path_factory):
    folder = tmp_path_factory.mktemp("popular")
    return unpack(build(request_, folder / "a.tar.gz").output, folder / "top")


def imports_in(prefix, results):
    run_python(prefix, host_architecture(), "-c", IMPORT_ALL, results)
    return set(results.read_text().split())


def test_every_import_survives_trimming(request_, top, tmp_path):
    host = host_architecture()
    packages = json.loads((top / "pyspark-hetero.json").read_text())["environments"][host]["packages"]
    with open_workspace() as workspace:
        conda = Conda(request_, workspace, False)
        records = conda.resolve()[host]
        plain = conda.install({host: records})[host].rename(tmp_path / "plain")
    del packages["libstdcxx"]  # added for the wheels, which a plain installation leaves to the system
    pins = [f"{name}=={version}" for name, version in packages.items() - package_versions(records).items()]
    command = [find_uv_bin(), "pip", "install", "-q", "--python", plain / "bin/python3", "--compile-bytecode"]
    subprocess.run([*command, "--python-platform", f"{host}-manylinux_2_28", *pins], check=True)

    untrimmed = imports_in(plain, tmp_path / "untrimmed")
    assert len(POPULAR) >= 25 and len(untrimmed) > 5000
    assert untrimmed - imports_in(top / host, tmp_path / "trimmed") == set()


@pytest.mark.parametrize("architecture", DEFAULT_ARCHITECTURES)
def test_data_headers_and_native_code_survive(top, architecture):
    assert run_python(top / architecture, architecture, "-c", USES) == "2 1.0"
