"""Makes one node run another CPU's programs and refuse the host's, without changing the system."""

from __future__ import annotations

import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.errors import SandboxError
from airflow_pyspark_hetero.sandbox import processes
from airflow_pyspark_hetero.sandbox.layout import Layout

BINFMT = Path("/proc/sys/fs/binfmt_misc")
_UNSHARE = ("unshare", "--user", "--map-root-user", "--mount", "sh", "-ec")
_MOUNT = f"mount -t binfmt_misc none {BINFMT}"
# The last byte of an ELF file's identification is padding. The kernel ignores it, and our rules match
# only a zero there, so a copy with that byte set is exempt from them.
_PADDING_OFFSET = 15
_LDCONFIG = ("/sbin/ldconfig", "/sbin/ldconfig.real")
# Gets each of the host's programs that is started on the foreign node. The system's own stand in for
# the node's. They are run through the loader, since starting them directly would lead back here.
_GATEKEEPER = """\
#!/bin/sh
case $({loader} /bin/readlink -f -- "$1") in
    /usr/* | /bin/* | /sbin/* | /lib/* | {java_home}/*) {loader} --verify "$1" && exec {loader} "$@" ;;
esac
echo "$1: cannot execute binary file: Exec format error" >&2
exit 126
"""


@dataclass(frozen=True)
class Cpu:
    architecture: str
    debian_name: str
    elf_machine: int
    loader: str

    @property
    def libraries(self) -> Path:
        return Path(f"/usr/{self.architecture}-linux-gnu")

    @property
    def qemu(self) -> str | None:
        return shutil.which(f"qemu-{self.architecture}-static") or shutil.which(f"qemu-{self.architecture}")

    def register_command(self, interpreter: Path | str) -> str:
        """Hands over this CPU's 64-bit little-endian ELF executables, position-independent or not."""
        magic = b"\x7fELF\x02\x01\x01" + bytes(9) + bytes([2, 0, self.elf_machine, 0])
        mask = b"\xff" * 7 + bytes(8) + b"\xff\xfe\xff\xff\xff"
        escaped = ["".join(f"\\x{byte:02x}" for byte in part) for part in (magic, mask)]
        rule = f":{self.architecture}:M::{escaped[0]}:{escaped[1]}:{interpreter}:"
        return f"printf %s {shlex.quote(rule)} > {BINFMT}/register"


_CPUS = {
    "x86_64": Cpu("x86_64", "amd64", 62, "/lib64/ld-linux-x86-64.so.2"),
    "aarch64": Cpu("aarch64", "arm64", 183, "/lib/ld-linux-aarch64.so.1"),
}


def foreign_cpu() -> Cpu:
    if host_architecture() not in _CPUS:
        raise SandboxError(f"The sandbox needs an x86_64 or aarch64 machine, not {host_architecture()}.")
    return next(cpu for name, cpu in _CPUS.items() if name != host_architecture())


def has_private_binfmt() -> bool:
    try:
        processes.run("mount a private binfmt_misc", [*_namespace_command([]), "true"])
    except SandboxError:
        return False
    return True


def is_registered_with_system(cpu: Cpu) -> bool:
    rule = BINFMT / f"qemu-{cpu.architecture}"
    return rule.exists() and rule.read_text().startswith("enabled")


def prepare_namespace(layout: Layout, daemon: str) -> list[str]:
    """Returns the start of a command that gets its own /etc/hosts and table of executable formats.

    The native node's table stays empty, so it refuses foreign programs even where the system has QEMU.
    """
    # YARN asks for the name of each node's address. Without an answer here, it would wait for DNS.
    hosts = layout.home(daemon) / "hosts"
    entries = "".join(f"{node.host} {node.host}\n" for node in layout.nodes.values())
    hosts.write_bytes(entries.encode() + Path("/etc/hosts").read_bytes())
    steps = [_replace_command("/etc/hosts", hosts)]
    if daemon == foreign_cpu().architecture:
        steps += _prepare_foreign_node(layout.home(daemon), layout.java_home)
    return _namespace_command(steps)


def write_uname(folder: Path) -> Path:
    """The foreign node's shell tools stay native, so `uname` has to be told the node's CPU."""
    real_uname = _write_exempt_copy("/bin/uname", folder / "native" / "uname")
    script = (
        f'#!/bin/sh\nanswer=$({real_uname} "$@") || exit\n'
        f'echo "$answer" | sed s/{host_architecture()}/{foreign_cpu().architecture}/g\n'
    )
    return _write_executable(folder / "bin" / "uname", script.encode())


def exempt_in_place(program: Path) -> None:
    """Lets a program of our own run on the foreign node. Hard links to it stay as they are."""
    if not program.read_bytes()[_PADDING_OFFSET]:
        _write_exempt_copy(program, program.resolve().with_suffix(".exempt")).replace(program.resolve())


def _prepare_foreign_node(folder: Path, java_home: Path) -> list[str]:
    native, foreign = _CPUS[host_architecture()], foreign_cpu()
    script = _GATEKEEPER.format(loader=native.loader, java_home=shlex.quote(str(java_home.resolve())))
    steps = [_replace_command("/bin/uname", write_uname(folder))]
    # The gatekeeper itself needs the first two, and the loader cannot run the others.
    for program in ("/bin/sh", native.loader, str(foreign.qemu), f"{java_home}/bin/java", *_LDCONFIG):
        if Path(program).exists():
            copy = _write_exempt_copy(program, folder / "native" / Path(program).name)
            steps.append(_replace_command(program, copy))
    gatekeeper = _write_executable(folder / "gatekeeper", script.encode())
    return [*steps, foreign.register_command(str(foreign.qemu)), native.register_command(gatekeeper)]


def _namespace_command(steps: list[str]) -> list[str]:
    # Mounting took being root in the namespace. A nested one gives the user's own name back.
    as_user = f'exec unshare --map-user={os.getuid()} --map-group={os.getgid()} "$@"'
    return [*_UNSHARE, "; ".join([_MOUNT, *steps, as_user]), "sh"]


def _replace_command(path: str, replacement: Path) -> str:
    return shlex.join(["mount", "--bind", str(replacement), path])


def _write_exempt_copy(program: Path | str, copy: Path) -> Path:
    content = bytearray(Path(program).read_bytes())
    if content.startswith(b"\x7fELF"):
        content[_PADDING_OFFSET] = 1
    return _write_executable(copy, bytes(content))


def _write_executable(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755)
    return path
