"""What is said of native code in py_files, files, archives and jars."""

import pytest

from airflow_pyspark_hetero.envs.inspect import Findings
from airflow_pyspark_hetero.envs.shipped import architecture_of_file
from tests.archives import MACH_O, WINDOWS_PROGRAM, elf, pack
from tests.envs.shipping import ARM, ARM_TAG, FILE_SYSTEMS, X86, X86_TAG, checked, write

pytestmark = pytest.mark.usefixtures("own_cache")
NOTHING = Findings()
FAST = f"_fast{X86_TAG}"
GUARDED = "try:\n    from ._fast import f\nexcept ImportError:\n    f = None\n"


def package(tmp_path, entries):
    return write(tmp_path / "pkg", {"__init__.py": "", **entries})


@pytest.mark.parametrize(
    "entries, built_for, missing",
    [
        ({FAST: X86}, "x86_64", "aarch64"),
        ({f"sub/_fast{ARM_TAG}": ARM}, "aarch64", "x86_64"),
        ({"_fast.abi3.so": X86}, "x86_64", "aarch64"),
        ({"_fast.so": X86 + b"PyInit__fast\0"}, "x86_64", "aarch64"),
        ({"_fast.abi3.so": X86, "_fast.py": ""}, "x86_64", "aarch64"),  # Python tries the .so first
        ({"_fast.cpython-311-darwin.so": MACH_O}, "macOS", "x86_64 or aarch64"),
        ({"_fast.cp311-win_amd64.pyd": WINDOWS_PROGRAM}, "Windows", "x86_64 or aarch64"),
        ({FAST: X86, f"_fast{ARM_TAG}": X86}, "x86_64", "aarch64"),
        ({FAST: X86, "_fast.cpython-39-aarch64-linux-gnu.so": ARM}, "x86_64", "aarch64"),
        ({FAST: X86, f"_other{ARM_TAG}": ARM, f"_other{X86_TAG}": X86}, "x86_64", "aarch64"),
    ],
)
def test_an_extension_that_a_cpu_cannot_import_is_refused(tmp_path, entries, built_for, missing):
    found = checked(py_files=[package(tmp_path, entries)])
    (fault,) = found.faults
    assert f"In {tmp_path}/pkg (py_files), " in fault and "_fast." in fault and "`requirements`" in fault
    assert f"for {built_for}, so it cannot be imported on {missing}." in fault and not found.notes


@pytest.mark.parametrize(
    "entries",
    [
        {FAST: X86, f"_fast{ARM_TAG}": ARM},
        {"_fast.abi3.so": X86, f"_fast{ARM_TAG}": ARM},
        {"x86_64/_fast.abi3.so": X86, "aarch64/_fast.abi3.so": ARM},
        {"_fast_amd64.abi3.so": X86, "_fast_arm64.abi3.so": ARM},
        {FAST: X86, "_fast.py": ""},
        {FAST: X86, "_fast.py": "", f"_fast__mypyc{X86_TAG}": X86},
        {f"tests/{FAST}": X86, "fixtures/tool": X86},
        {f".venv/{FAST}": X86, f"__pycache__/{FAST}": X86},
        {"_fast.abi3.so": "not native", "MZ": "MZ is a name", "A.class": b"\xca\xfe\xba\xbe" + bytes(99)},
        {
            FAST: X86,
            f"_fast{ARM_TAG}": ARM,
            "_fast.cpython-38-x86_64-linux-gnu.so": X86,
            "_fast.cpython-311-darwin.so": MACH_O,
            "_fast.cp311-win_amd64.pyd": WINDOWS_PROGRAM,
            "t64.exe": WINDOWS_PROGRAM,
        },
    ],
)
def test_a_folder_that_works_on_both_cpus_passes(tmp_path, entries):
    assert checked(py_files=[package(tmp_path, entries)]) == NOTHING


def test_a_job_for_one_cpu_needs_no_twins(tmp_path):
    shipped = {
        "py_files": [package(tmp_path, {FAST: X86})],
        "jars": [pack(tmp_path / "a.jar", {"liba.so": X86})],
    }
    assert checked(["x86_64"], **shipped) == NOTHING
    found = checked(["aarch64"], **shipped)
    assert len(found.faults) == len(found.notes) == 1


def test_a_cpu_that_we_cannot_name_takes_a_file_that_we_cannot_name(tmp_path):
    folder = package(tmp_path, {"a/_fast.abi3.so": X86, "b/_fast.abi3.so": elf("sw_64")})
    assert checked(["x86_64", "sw_64"], py_files=[folder]) == NOTHING


@pytest.mark.parametrize(
    "entries, said",
    [
        ({"geo.so": X86}, "no twin for aarch64"),
        ({f"build/lib.linux-x86_64/{FAST}": X86}, "no twin for aarch64"),
        ({"_old.cpython-36m-x86_64-linux-gnu.so": X86}, "for Python 3.6"),
    ],
)
def test_what_python_would_not_import_is_only_a_warning(tmp_path, entries, said):
    found = checked(py_files=[package(tmp_path, entries)])
    assert not found.faults and said in found.notes[0]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "sources, is_optional",
    [
        ({"__init__.py": GUARDED}, True),
        ({"__init__.py": "\ufeff" + GUARDED.replace("\n", "\r\n")}, True),
        ({"a.py": "with suppress(ImportError):\n    import pkg._fast"}, True),
        ({"a.py": "if machine() == 'x86_64':\n    from . import (\n  b,\n  _fast)"}, True),
        ({"a.py": "try:\n    m = importlib.import_module('pkg._fast')\nexcept:\n    m = None"}, True),
        ({"__init__.py": GUARDED.replace("_fast", "c"), "c.py": "from pkg._fast import f"}, True),
        ({"__init__.py": "from ._fast import f", "a.py": GUARDED}, False),
        ({"__init__.py": GUARDED.replace("f = None", "raise ImportError('Build it')")}, False),
        ({"__init__.py": GUARDED.replace("ImportError", "KeyError")}, False),
        ({"__init__.py": GUARDED.replace("_fast", "_faster")}, False),
        ({"a.py": "def f():\n    from . import _fast"}, False),
        ({"a.py": "if TYPE_CHECKING:\n    from . import _fast"}, False),
        ({"a.py": "import _fast, ("}, False),
    ],
)
def test_an_extension_with_a_fallback_is_a_warning(tmp_path, sources, is_optional, zipped):
    entries = {FAST: X86, **sources}
    inside = {f"pkg/{path}": content for path, content in entries.items()}
    found = checked(py_files=[pack(tmp_path / "a.zip", inside) if zipped else package(tmp_path, entries)])
    assert (len(found.faults), len(found.notes)) == ((0, 1) if is_optional else (1, 0))


def test_one_packages_fallback_does_not_excuse_another(tmp_path):
    entries = {f"a/{FAST}": X86, "a/__init__.py": GUARDED, f"b/{FAST}": X86}
    found = checked(py_files=[pack(tmp_path / "deps.zip", entries)])
    assert f"b/{FAST}" in found.faults[0] and f"a/{FAST}" in found.notes[0]


@pytest.mark.parametrize("name", ["a.zip", "A.ZIP", "a-1-cp311-cp311-linux_x86_64.whl", "a.egg", "a.jar"])
def test_any_extension_in_a_zip_is_refused(tmp_path, name):
    zipped = pack(tmp_path / "packed.zip", {f"pkg/{FAST}": X86}).rename(tmp_path / name)
    (fault,) = checked(["x86_64"], py_files=[zipped]).faults
    assert f"pkg/{FAST} is an extension module in a zip" in fault and "on x86_64" in fault


def test_a_zip_falls_back_on_the_source_whatever_the_extension_is_named(tmp_path):
    assert checked(py_files=[pack(tmp_path / "a.zip", {"m.abi3.so": X86, "m.py": ""})]) == NOTHING


def test_an_eggs_stub_loads_its_extension_and_is_no_fallback(tmp_path):
    entries = {f"pkg/{FAST}": X86, "pkg/_fast.py": "def __bootstrap__():\n    pass"}
    egg = pack(tmp_path / "a.zip", entries).rename(tmp_path / "a.egg")
    assert "cannot be imported on aarch64" in checked(py_files=[egg]).faults[0]
    found = checked(["x86_64"], py_files=[egg])
    assert not found.faults and "PYTHON_EGG_CACHE" in found.notes[0]


def test_a_lone_extension_is_refused_in_py_files_and_a_warning_in_files(tmp_path):
    write(tmp_path, {FAST: X86, f"_fast{ARM_TAG}": ARM})
    assert checked(py_files=[tmp_path / FAST]).faults
    assert checked(py_files=[tmp_path / FAST, tmp_path / f"_fast{ARM_TAG}"]) == NOTHING
    found = checked(files=[tmp_path / FAST])
    assert not found.faults and "files_by_architecture" in found.notes[0]


@pytest.mark.parametrize(
    "x86, arm",
    [
        ("linux/amd64/libzstd-jni-1.5.6-3.so", "linux/aarch64/libzstd-jni-1.5.6-3.so"),
        ("native/Linux/x86_64/libsnappyjava.so", "native/Linux/aarch64/libsnappyjava.so"),
        ("native/libnetty_epoll_x86_64.so", "native/libnetty_epoll_aarch_64.so"),
        ("librocksdbjni-linux64.so", "librocksdbjni-linux-aarch64.so"),
        ("com/example/linux-x86-64/libj.so", "com/example/linux-aarch_64/libj.so"),
        ("libfoo64.so", "libfooarm64.so"),
        ("libgeo-intel.so", "libgeo-kunpeng.so"),
        ("bin/protoc-3.1-linux-x86_64.exe", "bin/protoc-3.1-linux-aarch_64.exe"),
    ],
)
def test_twins_are_found_by_any_convention_in_one_jar_or_two(tmp_path, x86, arm):
    both = pack(tmp_path / "both.jar", {x86: X86, arm: ARM, "a.dylib": MACH_O, "b.dll": WINDOWS_PROGRAM})
    one, other = pack(tmp_path / "one.jar", {x86: X86}), pack(tmp_path / "other.jar", {arm: ARM})
    assert checked(jars=[both]) == checked(jars=[one, other]) == NOTHING
    (note,) = checked(jars=[one]).notes
    assert f"{x86} is built for x86_64, with no twin for aarch64" in note
    assert checked(jars=[pack(tmp_path / "mislabelled.jar", {x86: X86, arm: X86})]).notes


def test_a_fat_jars_other_twins_excuse_nothing(tmp_path):
    entries = {"x/libnetty_a.so": X86, "y/libnetty_a.so": ARM, "x/libnetty_b.so": X86}
    (note,) = checked(jars=[pack(tmp_path / "fat.jar", entries)]).notes
    assert "libnetty_b.so" in note and "libnetty_a.so" not in note


def test_a_library_for_android_is_no_twin(tmp_path):
    entries = {"Linux/libs.so": X86, "Linux-Android/libs.so": elf("aarch64", glibc="none")}
    assert "no twin for aarch64" in checked(jars=[pack(tmp_path / "a.jar", entries)]).notes[0]


@pytest.mark.parametrize("name", ["outer.jar", "outer.zip", "outer.tar", "outer.tgz"])
def test_nested_jars_and_programs_are_found_in_archives(tmp_path, name):
    inner = pack(tmp_path / "inner.jar", {"linux64/libdb.so": X86}).read_bytes()
    entries = {"lib/bad.jar": "?", "lib/inner.jar": inner, "bin/tool": ARM, "a.csv": "1"}
    found = checked(archives=[pack(tmp_path / name, entries)])
    said = " ".join(found.notes)
    assert "lib/inner.jar!/linux64/libdb.so is built for x86_64" in said and not found.faults
    assert "bin/tool is built for aarch64, with no twin for x86_64" in said


def test_single_files_are_told_by_their_header(tmp_path):
    object_file = X86[:16] + b"\1\0" + X86[18:]
    write(
        tmp_path,
        {"tool.dat": X86, "tool-arm64.dat": ARM, "mac": MACH_O, "a.o": object_file, "s": "#!/bin/sh"},
    )
    names = ["tool.dat", "tool-arm64.dat", "mac", "a.o", "s", "absent", "."]
    said = [architecture_of_file(str(tmp_path / name), FILE_SYSTEMS) for name in names]
    assert said == ["x86_64", "aarch64", "macOS", None, None, None, None]
    (note,) = checked(files=[tmp_path / name for name in names]).notes
    assert note.startswith(f"{tmp_path}/mac (files) is built for macOS")


def test_many_findings_make_one_short_message(tmp_path):
    (fault,) = checked(py_files=[package(tmp_path, {f"m{n}x{X86_TAG}": X86 for n in range(50)})]).faults
    assert fault.endswith("and 46 more.")
