import subprocess
import venv

import pytest

from airflow_pyspark_hetero.envs.inspect import Findings, judge
from airflow_pyspark_hetero.errors import SettingsError
from tests.archives import MACH_O, WINDOWS_PROGRAM, Symlink, elf, environment
from tests.envs.inspect.examining import contents_of, judged

X86, ARM = environment("x86_64"), environment("aarch64")


def test_a_sound_pair_has_no_findings(tmp_path):
    assert (
        judged(tmp_path, glibc="2.17", driver="3.11.9", spark="4.0.1", x86_64=X86, aarch64=ARM) == Findings()
    )


def test_swapped_archives(tmp_path):
    first, second = judged(tmp_path, x86_64=ARM, aarch64=X86).faults
    assert first == (
        "x86_64.tar.gz is given for x86_64, but its bin/python3 is built for aarch64. "
        "It seems swapped with aarch64.tar.gz: exchange the two."
    )
    assert "swapped with x86_64.tar.gz" in second


def test_two_archives_for_the_same_cpu(tmp_path):
    (fault,) = judged(tmp_path, x86_64=X86, aarch64=X86).faults
    assert "is built for x86_64. Give an archive made for aarch64" in fault


@pytest.mark.parametrize(
    ("suffix", "files", "message"),
    [
        (".zip", {"lib/python3.11/os.py": ""}, "has no interpreter"),
        (".zip", {"env/bin/python": MACH_O}, "env/bin/python is a macOS program"),
        (".zip", {"python.exe": WINDOWS_PROGRAM, "Lib/a-1.dist-info/RECORD": ""}, "a Windows program"),
        (".zip", {"bin/python": "python3.11"}, "bin/python is not a program"),
        (".zip", X86 | dict.fromkeys(["bin/python", "bin/python3"], Symlink("python3.11")), "a text file"),
        (".zip", X86 | {"lib/libz.so.1": Symlink("libz.so.1.3")}, "lib/libz.so.1 is stored as a symlink"),
        (".tar", {"bin/python": Symlink("/usr/bin/python3")}, "links to /usr/bin/python3, outside"),
        (".tar", {"v/bin/python": Symlink("../../../python")}, "links to ../../../python, outside"),
        (".tar", {"bin/python": Symlink("python3.11")}, "leads to no file"),
        (".tar", {"bin/python": elf("x86_64"), "pyvenv.cfg": ""}, "pyvenv.cfg marks a venv"),
        (".tar", environment("x86_64", root="a") | environment("x86_64", root="b"), "a and b are both"),
    ],
)
def test_faults_name_the_archive_and_the_cause(tmp_path, suffix, files, message):
    (fault,) = judged(tmp_path, suffix, x86_64=files).faults
    assert message in fault
    assert f"x86_64{suffix}" in fault


@pytest.mark.parametrize("symlinks", [True, False])
def test_a_real_venv_is_refused(tmp_path, symlinks):
    venv.create(tmp_path / "venv", symlinks=symlinks)
    subprocess.run(["tar", "-cf", "venv.tar", "venv"], cwd=tmp_path, check=True)
    archives = {"x86_64": ("venv.tar", contents_of(tmp_path / "venv.tar"))}
    (fault,) = judge(archives, glibc=None, driver_python_version=None, spark_version=None).faults
    assert "outside the archive" in fault


def test_any_zip_symlink_is_a_fault_since_a_job_would_read_its_text(tmp_path):
    (fault,) = judged(tmp_path, ".zip", x86_64=X86 | {"share/rates.csv": Symlink("rates-2024.csv")}).faults
    assert "share/rates.csv is stored as a symlink" in fault


def test_an_interpreter_that_tells_nothing_is_a_note(tmp_path):
    findings = judged(tmp_path, driver="3.11", x86_64={"bin/python": "#!/bin/sh\n"})
    assert findings.faults == ()
    assert "nothing tells the CPU and Python version of bin/python" in findings.notes[0]


def test_pythons_must_match(tmp_path):
    (fault,) = judged(tmp_path, x86_64=X86, aarch64=environment("aarch64", python="3.10")).faults
    assert "3.11 for bin/python3 in x86_64.tar.gz; 3.10 for bin/python3 in aarch64.tar.gz" in fault
    (fault,) = judged(tmp_path, driver="3.1", x86_64=X86, aarch64=ARM).faults
    assert fault.startswith("driver_python is Python 3.1, but")


@pytest.mark.parametrize(
    ("spark", "python", "faults", "notes"),
    [
        ("2.4.8", "3.7", 0, 0),
        ("2.4.0-cdh6.3.2", "3.8", 1, 0),
        ("3.3.4", "3.10", 0, 0),
        ("3.3.4", "3.11", 1, 0),
        ("3.4.1", "3.11", 0, 0),
        ("3.5.6", "3.8", 0, 0),
        ("3.5.6", "3.12", 0, 1),
        ("4.0.1", "3.8", 1, 0),
        ("4.0.1", "3.14", 0, 1),
        ("3.5.6", "3.7", 0, 1),
        ("4.1.0", "3.9", 1, 0),
        ("4.3.0", "3.10", 0, 1),
        ("9.0.0", "3.20", 0, 0),
        ("unknown", "3.6", 0, 0),
    ],
)
def test_python_for_spark(tmp_path, spark, python, faults, notes):
    findings = judged(tmp_path, spark=spark, x86_64=environment("x86_64", python=python))
    assert (len(findings.faults), len(findings.notes)) == (faults, notes)
    assert all(f"Python {python} (bin/python3 in x86_64" in line for line in findings.faults + findings.notes)


def test_differing_packages_are_one_short_note(tmp_path):
    def packages(version):
        return {"same": "1", "numpy": version} | {f"other{number}": version for number in range(300)}

    x86, arm = (
        environment("x86_64", packages=packages("2.2")),
        environment("aarch64", packages=packages("2.1")),
    )
    findings = judged(tmp_path, x86_64=x86, aarch64=arm)
    (note,) = findings.notes
    assert findings.faults == ()
    assert "numpy (2.2 on x86_64, 2.1 on aarch64)" in note
    assert "and 291 more" in note
    assert len(note) < 1000


def test_a_file_name_cannot_break_the_line(tmp_path):
    (fault,) = judged(tmp_path, x86_64={f"{'a' * 900}\n\x1b[2J/bin/python": MACH_O}).faults
    assert fault.isprintable()
    assert len(fault) < 500


def test_a_glibc_that_is_no_version_is_refused(tmp_path):
    with pytest.raises(SettingsError, match="'new' is not a glibc version"):
        judged(tmp_path, glibc="new", x86_64=X86)
