import platform
import sysconfig
from pathlib import Path

import isal
import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_pyspark_hetero.envs.inspect.binaries import LINUX, UNKNOWN, describe
from tests.archives import elf


def in_chunks(data, size):
    return (data[at : at + size] for at in range(0, len(data), size))


def needed_glibc_by_sections(path):
    with path.open("rb") as file:
        tables = ELFFile(file).iter_sections("SHT_GNU_verneed")
        needs = [need for table in tables for _, needs in table.iter_versions() for need in needs]
        names = [need.name.replace("ABI_DT_RELR", "2.36") for need in needs if not need["vna_flags"]]
    return max((tuple(map(int, n[6:].split("."))) for n in names if n.startswith("GLIBC_2")), default=())


def test_real_binaries_agree_with_a_full_parse():
    modules = sorted(Path(sysconfig.get_config_var("DESTSHARED")).glob("*.so"))[:15]
    paths = [Path("/bin/sh"), *Path(isal.__file__).parent.glob("*.so"), *modules]
    for path in paths:
        binary = describe(in_chunks(path.read_bytes(), 1000))
        assert binary[:3] == (LINUX, platform.machine(), needed_glibc_by_sections(path)), path


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(3900, 9000), st.integers(1, 5000), st.integers(3, 45))
def test_the_need_is_found_wherever_chunks_end(padding, size, minor):
    data = elf("x86_64", glibc=f"2.{minor}", padding=padding)
    assert describe(in_chunks(data, size)).glibc == (2, minor)


def test_a_version_that_is_only_mentioned_is_not_a_need():
    assert describe(iter([elf("x86_64") + b"\0GLIBC_2.38\0"])).glibc == (2, 17)


@pytest.mark.parametrize(("page", "fits"), [(4096, False), (16384, False), (65536, True), (2**21, True)])
def test_page_alignment(page, fits):
    assert describe(iter([elf("aarch64", page=page)])).fits_large_pages is fits


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(20, 300), st.binary(max_size=200))
def test_a_broken_header_is_still_described(kept, rest):
    assert describe(iter([elf("aarch64")[:kept] + rest])).architecture == "aarch64"


def test_an_impossible_byte_order_is_no_program():
    data = elf("aarch64")
    assert describe(iter([data[:5] + b"9" + data[6:]])).system == UNKNOWN
