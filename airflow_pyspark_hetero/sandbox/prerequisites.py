"""Names everything that this machine lacks for a sandbox, with the command that installs it."""

from __future__ import annotations

import os
import re
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from airflow_pyspark_hetero.envs.build.process import BUILD_MODULES
from airflow_pyspark_hetero.errors import SandboxError
from airflow_pyspark_hetero.sandbox import emulation
from airflow_pyspark_hetero.sandbox.options import Options

# Spark 4 needs 17, and Hadoop 3.4.1 calls an API that Java 23 turned off.
_JAVA_VERSIONS = range(17, 23)
_JVM_FOLDER = Path("/usr/lib/jvm")
_SERVER_PATH = "/usr/sbin:/sbin"
_TOOLS = {"mvn": "maven", "setsid": "util-linux", "bash": "bash"}
_KERBEROS_TOOLS = {
    "krb5kdc": "krb5-kdc",
    "kdb5_util": "krb5-kdc",
    "kadmin.local": "krb5-admin-server",
    "kinit": "krb5-user",
}


def find_tool(name: str) -> str | None:
    """Also looks in sbin, which holds the Kerberos servers and is not on an ordinary user's PATH."""
    return shutil.which(name) or shutil.which(name, path=_SERVER_PATH)


def find_java() -> Path | None:
    on_path = shutil.which("java")
    homes = [Path(os.environ["JAVA_HOME"])] if os.environ.get("JAVA_HOME") else []
    homes += [Path(on_path).resolve().parent.parent] if on_path else []
    homes += sorted(_JVM_FOLDER.glob("*"))
    return next((home.absolute() for home in homes if _java_version(home) in _JAVA_VERSIONS), None)


def check(options: Options) -> Path:
    """Returns the home of a suitable Java."""
    if sys.platform != "linux":
        raise SandboxError("The sandbox needs Linux. Run it in a Linux virtual machine.")
    cpu, java_home = emulation.foreign_cpu(), find_java()
    tools = _TOOLS | (_KERBEROS_TOOLS if options.secure else {})
    missing = {tool: package for tool, package in tools.items() if not find_tool(tool)}
    if not java_home:
        missing["Java 17 or 21"] = "default-jre-headless"
    if not cpu.qemu and not emulation.is_registered_with_system(cpu):
        missing[f"QEMU for {cpu.architecture}"] = "qemu-user-static"
    for library, package in (("libc.so.6", "libc6"), ("libstdc++.so.6", "libstdc++6")):
        if not (cpu.libraries / "lib" / library).exists():
            missing[f"{library} for {cpu.architecture}"] = f"{package}-{cpu.debian_name}-cross"
    commands = [f"sudo apt-get install {' '.join(dict.fromkeys(missing.values()))}"] if missing else []
    modules = [module for module in BUILD_MODULES if not find_spec(module)]
    commands += ["pip install 'airflow-pyspark-hetero[build]'"] if modules else []
    if commands or not java_home:
        names = ", ".join([*missing, *(f"the Python module {module}" for module in modules)])
        raise SandboxError("\n  ".join([f"The sandbox needs {names}. On Debian or Ubuntu, run:", *commands]))
    return java_home


def choose_private_binfmt() -> bool:
    """Whether the nodes get namespaces of their own, or share the QEMU that the system registered."""
    cpu = emulation.foreign_cpu()
    if cpu.qemu and emulation.has_private_binfmt():
        return True
    if emulation.is_registered_with_system(cpu):
        return False
    raise SandboxError(
        f"This machine cannot run {cpu.architecture} programs: it allows no private binfmt_misc (that takes "
        "Linux 6.7 and user namespaces), and QEMU is not registered with the system. Run:\n"
        "  sudo apt-get install qemu-user-static binfmt-support"
    )


def _java_version(home: Path) -> int | None:
    release = home / "release"
    if not release.is_file() or not (home / "bin" / "java").is_file():
        return None
    match = re.search(rb'JAVA_VERSION="(\d+)', release.read_bytes())
    return int(match[1]) if match else None
