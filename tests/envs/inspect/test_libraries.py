import io

import pytest

from airflow_pyspark_hetero.envs.inspect import examine
from airflow_pyspark_hetero.envs.inspect.libraries import MAX_REMOTE_LIBRARIES
from tests.archives import MACH_O, WINDOWS_PROGRAM, elf, environment, pack
from tests.envs.inspect.examining import contents_of, judged

ARM, X86, NEW_ARM = elf("aarch64"), elf("x86_64"), elf("aarch64", glibc="2.34", page=4096)
ARM_TAG, X86_TAG = "cpython-311-aarch64-linux-gnu.so", "cpython-311-x86_64-linux-gnu.so"
both_formats = pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])


@both_formats
@pytest.mark.parametrize(
    ("path", "content", "platform"),
    [
        (f"numpy/core.{X86_TAG}", X86, "x86_64"),
        (f"numpy/core.{ARM_TAG}", X86, "x86_64"),
        (f"_cffi.{X86_TAG}", X86, "x86_64"),
        ("rust/_rust.abi3.so", X86, "x86_64"),
        ("flow/_wrap.so", X86, "x86_64"),
        ("numpy/core.cpython-311-darwin.so", MACH_O, "macOS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_module_is_a_fault(tmp_path, suffix, path, content, platform):
    site = {path: content, f"numpy/other.{ARM_TAG}": ARM}
    (fault,) = judged(tmp_path, suffix, aarch64=environment("aarch64", site=site)).faults
    assert f"aarch64{suffix}, lib/python3.11/site-packages/{path} is built for {platform}" in fault


@both_formats
def test_strays_raise_no_alarm(tmp_path, suffix):
    site = {
        "pip/_vendor/distlib/t64.exe": WINDOWS_PROGRAM,
        "debugpy/attach/attach_linux_amd64.so": X86,
        "debugpy/attach/attach_linux_arm64.so": NEW_ARM,
        f"debugpy/speedups.{X86_TAG}": X86,
        "debugpy/speedups.py": "",
        f"tool/tests/data/sample.{X86_TAG}": X86,
        "tool/tests/libnew.so": NEW_ARM,
        f"bundle/fast.{X86_TAG}": X86,
        f"bundle/fast.{ARM_TAG}": ARM,
        "bundle/fast.cpython-312-aarch64-linux-gnu.so": NEW_ARM,
        "bundle/intel/libhelper.so": X86,
        "split/x86_64/core.abi3.so": X86,
        "split/aarch64/core.abi3.so": ARM,
    }
    files = {
        "x86_64-conda-linux-gnu/sysroot/lib64/libc.so.6": X86,
        "aarch64-conda-linux-gnu/sysroot/lib64/libm.so.6": NEW_ARM,
        "lib/libgcc_s.so": "/* GNU ld script */",
        "bin/tool": X86,
    }
    findings = judged(tmp_path, suffix, glibc="2.17", aarch64=environment("aarch64", site=site, files=files))
    assert findings.faults + findings.notes == ()


@both_formats
def test_a_package_whose_only_library_is_foreign_is_a_note(tmp_path, suffix):
    findings = judged(tmp_path, suffix, aarch64=environment("aarch64", site={"boost/lib/libboost.so": X86}))
    assert findings.faults == ()
    assert "boost/lib/libboost.so is built for x86_64" in findings.notes[0]


@both_formats
@pytest.mark.parametrize(
    "path",
    ["lib/libz.so.1", "lib/python3.11/lib-dynload/a.so", "lib/python3.11/site-packages/a.libs/b-1f.so.5"],
)
def test_a_library_sets_the_glibc_and_page_needs(tmp_path, suffix, path):
    files = environment("aarch64", root="env", files={path: NEW_ARM})
    findings = judged(tmp_path, suffix, glibc="2.4", aarch64=files)
    assert f"env/{path} needs glibc 2.34, but the oldest node has 2.4." in findings.faults[0]
    findings = judged(tmp_path, suffix, glibc="2.34", aarch64=files)
    assert findings.faults == ()
    assert f"env/{path} is aligned for smaller pages" in findings.notes[0]


def test_small_pages_are_usual_on_x86(tmp_path):
    files = environment("x86_64", site={"a/b.so": elf("x86_64", page=4096)})
    assert judged(tmp_path, x86_64=files).notes == ()


def test_a_remote_zip_is_sampled_in_every_package_and_a_local_one_is_read_in_full(tmp_path):
    site = {f"big/m{n}.{ARM_TAG}": elf("aarch64", padding=100 + n) for n in range(2 * MAX_REMOTE_LIBRARIES)}
    site |= {f"big/{name}.{X86_TAG}": X86 for name in "xyz"} | {f"small/m.{ARM_TAG}": NEW_ARM}
    site |= {f"big/smallest.{ARM_TAG}": elf("aarch64", glibc="2.38")}
    path = pack(tmp_path / "a.zip", environment("aarch64", site=site))
    (remote,) = examine(io.BytesIO(path.read_bytes()), "a.zip").environments
    assert f"big/x.{X86_TAG} (and 2 more like it)" in remote.faults[0]
    assert remote.glibc == "2.34"
    assert contents_of(path).environments[0].glibc == "2.38"
