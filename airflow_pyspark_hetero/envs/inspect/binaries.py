"""What a program or library needs of a node, learnt from its first bytes."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from functools import cache
from itertools import chain
from typing import Any, Literal, NamedTuple

from elftools.elf.hash import ELFHashTable
from elftools.elf.structs import ELFStructs

LINUX, SCRIPT, UNKNOWN = "Linux", "script", "unknown"
UNNAMED_CPU = "ELF machine"  # then its number
_LARGE_PAGE = 64 * 1024
_HEAD_BYTES = 4096
_ELF_START = re.compile(b"\x7fELF[\1\2][\1\2]")  # then the word size and the byte order
_ELF_IDENTITY = struct.Struct("4xBBxB10x2s")
_OTHER_SYSTEMS = {
    b"\xcf\xfa\xed\xfe": "macOS",
    b"\xce\xfa\xed\xfe": "macOS",
    b"\xca\xfe\xba\xbe": "macOS",
    b"MZ": "Windows",
    b"#!": SCRIPT,
}
_OTHER_ELF_SYSTEMS = {2: "NetBSD", 6: "Solaris", 9: "FreeBSD", 12: "OpenBSD"}
# (e_machine, word size, byte order) -> what `uname -m` prints
_MACHINES = {
    (3, 32, "little"): "i686",
    (8, 64, "little"): "mips64",
    (8, 64, "big"): "mips64",
    (21, 64, "little"): "ppc64le",
    (21, 64, "big"): "ppc64",
    (22, 64, "big"): "s390x",
    (40, 32, "little"): "armv7l",
    (62, 64, "little"): "x86_64",
    (183, 64, "little"): "aarch64",
    (243, 64, "little"): "riscv64",
    (258, 64, "little"): "loongarch64",
}
KNOWN_ARCHITECTURES = frozenset(_MACHINES.values())
_SEARCH_BYTES = 8192
_NEED_BYTES = 16
_LONGEST_NEEDS_TABLE = 256 * _NEED_BYTES

ByteOrder = Literal["little", "big"]


class Binary(NamedTuple):
    system: str
    architecture: str | None = None
    glibc: tuple[int, ...] = ()
    fits_large_pages: bool = True

    @property
    def platform(self) -> str:
        return self.architecture if self.system == LINUX and self.architecture else self.system


def describe(chunks: Iterator[bytes]) -> Binary:
    """Takes no more chunks than it needs."""
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= _HEAD_BYTES:
            break
    if not _ELF_START.match(head) or len(head) < _ELF_IDENTITY.size:
        return Binary(
            next((name for magic, name in _OTHER_SYSTEMS.items() if head.startswith(magic)), UNKNOWN)
        )
    word_size, byte_order, system, machine_bytes = _ELF_IDENTITY.unpack_from(head)
    if system in _OTHER_ELF_SYSTEMS:
        return Binary(_OTHER_ELF_SYSTEMS[system])
    bits = 32 if word_size == 1 else 64
    order: ByteOrder = "big" if byte_order == 2 else "little"
    machine = int.from_bytes(machine_bytes, order)
    architecture = _MACHINES.get((machine, bits, order), f"{UNNAMED_CPU} {machine}")
    fits = architecture != "aarch64" or _fits_large_pages(head)
    return Binary(LINUX, architecture, _needed_glibc(chain([head], chunks), order), fits)


@cache
def _aarch64_structs() -> Any:
    structs = ELFStructs(little_endian=True, elfclass=64)
    structs.create_basic_structs()
    structs.create_advanced_structs(e_machine="EM_AARCH64")
    return structs


def _fits_large_pages(head: bytes) -> bool:
    structs = _aarch64_structs()
    if len(head) < structs.Elf_Ehdr.sizeof():
        return True
    header, size = structs.Elf_Ehdr.parse(head), structs.Elf_Phdr.sizeof()
    end = min(header.e_phoff + min(header.e_phnum, 64) * size, len(head) - size + 1)
    segments = (structs.Elf_Phdr.parse(head[at : at + size]) for at in range(header.e_phoff, end, size))
    return not any(
        segment.p_align % _LARGE_PAGE or (segment.p_vaddr - segment.p_offset) % _LARGE_PAGE
        for segment in segments
        if segment.p_type == "PT_LOAD"
    )


@cache
def _glibc_hashes(order: ByteOrder) -> dict[bytes, tuple[int, ...]]:
    versions = [*((2, minor) for minor in range(100)), (2, 2, 5), (2, 3, 2), (2, 3, 3), (2, 3, 4)]
    names = {"GLIBC_" + ".".join(map(str, version)): version for version in versions}
    names["GLIBC_ABI_DT_RELR"] = (2, 36)
    return {ELFHashTable.elf_hash(name).to_bytes(4, order): version for name, version in names.items()}


@cache
def _hash_stems(order: ByteOrder) -> frozenset[bytes]:
    """The hashes share their high bytes, so a few fast searches find them all."""
    return frozenset(known[1:] if order == "little" else known[:3] for known in _glibc_hashes(order))


def _needed_glibc(chunks: Iterator[bytes], order: ByteOrder) -> tuple[int, ...]:
    """The newest glibc in the table of needed versions.

    The table is near the start, but the pointers to it are near the end, and a compressed file reads
    only forward. So its records are recognised by their shape and by the hash of the version's name.
    pyelftools needs each library whole: for numpy, pandas, pyarrow and scikit-learn, that took a check
    from 0.26 s to 1.07 s for a local zip, and from 1.6 s to 2.0 s for a .tar.gz.
    """
    window, needs, bytes_after = b"", list[tuple[int, ...]](), 0
    for piece in (
        chunk[at : at + _SEARCH_BYTES] for chunk in chunks for at in range(0, len(chunk), _SEARCH_BYTES)
    ):
        bytes_after += len(piece) if needs else 0
        window = window[-_NEED_BYTES:] + piece
        needs += _needs_in(window, order)
        if bytes_after >= _LONGEST_NEEDS_TABLE:
            break
    return max(needs, default=())


def _needs_in(data: bytes, order: ByteOrder) -> Iterator[tuple[int, ...]]:
    layout = "<4sHHII" if order == "little" else ">4sHHII"  # Elf_Vernaux
    for stem in _hash_stems(order):
        found = -1
        while (found := data.find(stem, found + 1)) >= 0:
            at = found - 1 if order == "little" else found
            if 0 <= at <= len(data) - _NEED_BYTES:
                name_hash, weak, index, _, step = struct.unpack_from(layout, data, at)
                version = _glibc_hashes(order).get(name_hash)
                if version and not weak and index > 1 and step in (0, _NEED_BYTES):
                    yield version
