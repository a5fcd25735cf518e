"""The nodes' namespaces, without Hadoop."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.sandbox import emulation, prerequisites
from tests.sandbox.test_configuration import make_layout

NATIVE, FOREIGN = host_architecture(), emulation.foreign_cpu().architecture
pytestmark = pytest.mark.skipif(not emulation.has_private_binfmt(), reason="needs a private binfmt_misc")


@pytest.fixture
def run_on(tmp_path):
    layout = replace(make_layout(tmp_path), java_home=prerequisites.find_java())

    def run(architecture, *command):
        layout.home(architecture).mkdir(parents=True, exist_ok=True)
        namespace = emulation.prepare_namespace(layout, architecture)
        return subprocess.run([*namespace, *command], capture_output=True, text=True, timeout=60)

    return run


@pytest.mark.parametrize("node", [NATIVE, FOREIGN])
@pytest.mark.parametrize("built_for", [NATIVE, FOREIGN])
def test_a_shipped_program_runs_only_on_the_node_with_its_cpu(run_on, tmp_path, node, built_for):
    cpu = emulation.foreign_cpu()
    if built_for == NATIVE:
        command = [shutil.copy("/bin/true", tmp_path)]
    else:
        command = [shutil.copy(cpu.libraries / "lib" / cpu.loader.split("/")[-1], tmp_path), "--version"]
    result = run_on(node, "bash", "-c", 'exec "$@"', "bash", *command)
    expected = (0, False) if node == built_for else (126, True)
    assert (result.returncode, "Exec format error" in result.stderr) == expected


def test_the_systems_tools_and_java_work_on_the_foreign_node(run_on):
    script = '/bin/uname -m; /sbin/ldconfig -p >/dev/null; "$0" -version; printf "%s|" "$@" | cat'
    result = run_on(FOREIGN, "bash", "-ec", script, prerequisites.find_java() / "bin" / "java", "a b", "")
    assert result.stdout == f"{FOREIGN}\na b||", result.stderr
