"""Wheels take libstdc++ from the system, where a site's LD_LIBRARY_PATH may put an old one first."""

import asyncio

import pytest
import rattler

from airflow_pyspark_hetero.envs.build import build, read_request
from tests.envs.build.running import run_python, unpack

pytestmark = pytest.mark.packages

LOADED = "import numpy; print(*{line.split()[-1] for line in open('/proc/self/maps')}, sep='\\n')"


async def install_gcc_4_8(prefix):
    """The runtime of CentOS 7's compiler."""
    records = await rattler.solve(["conda-forge"], ["libgcc ==4.8.5"], platforms=["linux-64"])
    await rattler.install(records, prefix, execute_link_scripts=False, show_progress=False)


def test_numpy_imports_beside_an_old_libstdcxx(tmp_path):
    asyncio.run(install_gcc_4_8(tmp_path / "old"))
    request = read_request(["numpy==2.3.5"], "3.11", "2.28", ["x86_64"])
    report = build(request, tmp_path / "a.tar.gz")
    prefix = unpack(report.output, tmp_path / "top") / "x86_64"
    site = {"LD_LIBRARY_PATH": str(tmp_path / "old/lib")}
    loaded = run_python(prefix, "x86_64", "-c", LOADED, **site)
    assert f"{prefix}/lib/libstdc++.so.6" in loaded and f"{prefix}/lib/libgcc_s.so.1" in loaded
    assert "libstdcxx" in report.packages["x86_64"]

    (prefix / "lib/libstdc++.so.6").unlink()
    with pytest.raises(AssertionError, match=r"old/lib/libstdc\+\+.so.6: version .* not found"):
        run_python(prefix, "x86_64", "-c", LOADED, **site)
