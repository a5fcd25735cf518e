"""Reads a native file's CPU, and finds its debugging data without a toolchain for that CPU.

That data is blanked, so no offset moves. Leaving it in makes a small environment's download 60% larger.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.common.utils import struct_parse
from elftools.elf.constants import SH_FLAGS
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import StringTableSection

_MAGIC = b"\x7fELF"
_MACHINES = {b"\x3e\0": "x86_64", b"\xb7\0": "aarch64"}
_DEBUG_SECTION = re.compile(r"\.(z?debug_|rela\.debug_|gnu\.(debug)?lto_|symtab$|strtab$)")
_SELF_CHECKING = re.compile(r"fips|freebl|softokn|nssdbm")  # these verify their own bytes when loaded


def is_elf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == _MAGIC


def cpu_of(head: bytes) -> str | None:
    """None for all else, such as code for a GPU."""
    return _MACHINES.get(head[18:20]) if head.startswith(_MAGIC) else None


def needed_libraries(path: str | Path) -> list[str]:
    with open(path, "rb") as file:
        try:
            segments = [each for each in ELFFile(file).iter_segments() if isinstance(each, DynamicSegment)]
            return [tag.needed for each in segments for tag in each.iter_tags("DT_NEEDED")]  # type: ignore[attr-defined]
        except ELFError:
            return []


def debug_ranges(path: str) -> list[range]:
    """The bytes that `strip` would remove, with their section headers. Nothing in an unusual file."""
    with open(path, "rb") as file:
        try:
            elf = ELFFile(file)
            sections = _headers(elf, elf.structs.Elf_Shdr, "e_shoff", "e_shentsize", elf.num_sections())
            segments = _headers(elf, elf.structs.Elf_Phdr, "e_phoff", "e_phentsize", elf.num_segments())
            strings = elf.get_section(elf.get_shstrndx()) if sections else None
            if not isinstance(strings, StringTableSection):
                return []
            names = [strings.get_string(each["sh_name"]) for each in sections]
        except ELFError:
            return []
        loaded = [_range(each["p_offset"], each["p_filesz"]) for each in segments]
        # Without dynamic symbols, the symbol table is the only one.
        if _SELF_CHECKING.search(os.path.basename(path)) or ".dynsym" not in names:
            return []
        debug, end = [], elf["e_shoff"] + len(sections) * elf["e_shentsize"]
        for index, section in enumerate(sections):
            content = _range(section["sh_offset"], section["sh_size"] * (section["sh_type"] != "SHT_NOBITS"))
            end = max(end, content.stop)
            is_needed = section["sh_flags"] & SH_FLAGS.SHF_ALLOC or index == elf["e_shstrndx"]
            is_loaded = any(each.start < content.stop and content.start < each.stop for each in loaded)
            if _DEBUG_SECTION.match(names[index]) and not is_needed and not is_loaded:
                debug += [content, _range(elf["e_shoff"] + index * elf["e_shentsize"], elf["e_shentsize"])]
        file.seek(end)
        is_signed = file.read(1 << 20).strip(b"\0")
    return [] if is_signed else debug


def _headers(elf: ELFFile, form: Any, start: str, size: str, count: int) -> list[Any]:
    """ELFFile's own iterators also parse hash tables, which takes seconds over an environment."""
    return [struct_parse(form, elf.stream, elf[start] + index * elf[size]) for index in range(count)]


def _range(offset: int, size: int) -> range:
    return range(offset, offset + size)
