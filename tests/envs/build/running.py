"""Installs wheels, unpacks an archive as a node does, and runs its interpreters."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.envs.build.listing import list_wheel_prefix
from airflow_pyspark_hetero.envs.build.uv import Uv, with_locked_requirements
from airflow_pyspark_hetero.envs.build.wheels import Wheels
from airflow_pyspark_hetero.envs.build.workspace import open_workspace
from airflow_pyspark_hetero.errors import BuildError


def no_toolchain(architecture):
    raise BuildError(f"This test has no compiler for {architecture}.")


def install_wheels(request, conda_prefix=Path("/nonexistent"), refresh=False):
    """With this Python for conda's. Gives each architecture's `versions`, and the last one's `files`."""
    request, result = with_locked_requirements(request), SimpleNamespace(versions=[])
    with open_workspace() as workspace:
        uv = Uv(request, workspace, Path(sys.executable), platform.python_version())
        wheels = Wheels(uv, dict.fromkeys(request.architectures, conda_prefix), no_toolchain, refresh)
        for arch, pins in wheels.resolve().items():
            listed = [list_wheel_prefix(prefix, request.mask) for prefix in wheels.install(arch, pins)]
            result.versions.append({name: version for _, each in listed for name, version in each.items()})
            result.files = {
                path.split("packages/")[-1]: file.read() for each, _ in listed for path, file in each.items()
            }
    return result


def unpack(archive, folder):
    folder.mkdir(parents=True)
    script = 'gzip -dc "$0" | tar -x'
    subprocess.run(["bash", "-o", "pipefail", "-c", script, archive], cwd=folder, check=True)
    return folder


def run_python(prefix, architecture, *arguments, **variables):
    command, environment = [prefix / "bin/python3", "-B", *arguments], {"PATH": os.defpath, **variables}
    if architecture != host_architecture():
        emulator = shutil.which(f"qemu-{architecture}-static")
        environment["QEMU_LD_PREFIX"] = libraries = f"/usr/{architecture}-linux-gnu"
        if not emulator or not os.path.isdir(libraries):
            pytest.skip(f"needs qemu-user-static and the C library for {architecture}")
        command.insert(0, emulator)
    result = subprocess.run(command, env=environment, cwd=prefix.parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout.strip()
