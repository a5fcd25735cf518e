"""Refusals, and the glibc. Each remedy that a test reads is then followed."""

import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_pyspark_hetero.envs.build import build, read_request
from airflow_pyspark_hetero.envs.build.agreement import GlibcError
from airflow_pyspark_hetero.envs.build.blockers import keep_solvable
from airflow_pyspark_hetero.errors import BuildError
from tests.envs.build.packages import ARM, NEW_ARM, X86, make_sdist, make_wheel, serve_index
from tests.envs.build.running import install_wheels

OLDER = sys.version_info.minor - 2


@pytest.fixture
def install(tmp_path, home):
    with serve_index(tmp_path, "me:hunter2") as index:
        yield lambda *lines, glibc=None: install_wheels(
            read_request([f"-i {index.url}/simple", *lines], glibc=glibc)
        )


def refusal(install, *lines, **options):
    with pytest.raises(BuildError) as caught:
        install(*lines, **options)
    assert "hunter2" not in str(caught.value) and not re.search(r"tmp\w+\.txt", str(caught.value))
    return str(caught.value)


@settings(derandomize=True, database=None, max_examples=60, deadline=None)
@given(st.lists(st.frozensets(st.integers(0, 9), min_size=1, max_size=3), max_size=5))
def test_what_is_kept_resolves_and_nothing_more_does(conflicts):
    def solves(lines):
        return not any(conflict <= set(lines) for conflict in conflicts)

    kept = keep_solvable(solves, [], range(10))
    assert solves(kept) and not any(solves([*kept, line]) for line in set(range(10)) - set(kept))


@pytest.mark.packages
def test_all_blockers_come_in_one_run(install, tmp_path):
    for name, version in [
        ("fine", "1"),
        ("pandas", "2"),
        ("psycopg2_binary", "2.9"),
        ("part", "1"),
        ("part", "2"),
    ]:
        make_wheel(tmp_path, name, version)
    for tag in (X86, ARM):
        make_wheel(tmp_path, "numpy", "1.21", tag.replace("py3-none", f"cp3{OLDER}-cp3{OLDER}"))
        make_wheel(tmp_path, "numpy", "1.23", tag)
        make_wheel(tmp_path, "numpy", "1.26", tag)
    make_sdist(tmp_path, "numpy", "1.21")
    make_sdist(tmp_path, "psycopg2", "2.9")
    make_wheel(tmp_path, "intel", "1", X86)
    make_wheel(tmp_path, "fussy", "1", requires=["part<2"])

    message = refusal(install, "fine", "pandsa", "numpy==1.21", "psycopg2==2.9", "intel", "fussy", "part==2")
    heading, *parts = message.split("\n\n")
    found = {part.splitlines()[0]: part for part in parts}
    assert heading.startswith("5 requirements") and len(found) == 5
    assert "No package is named pandsa" in found["pandsa"] and "Did you mean pandas?" in found["pandsa"]
    assert "(--arch x86_64)" in found["intel"] and "fussy" in found["part==2"]
    versions = re.findall(r"Use (\S+)\.$", message, re.MULTILINE)
    assert versions == ["numpy==1.23", "part==1", "psycopg2-binary==2.9"]
    install("fine", "pandas", "fussy", *versions)

    assert f"(--python 3.{OLDER})" in refusal(install, "fine", "numpy==1.21")


@pytest.mark.packages
def test_the_remedy_may_be_for_a_dependency_and_need_a_newer_glibc(install, tmp_path):
    make_wheel(tmp_path, "top", requires=["numpy==1"])
    make_sdist(tmp_path, "numpy", "1")
    for tag in (X86, NEW_ARM):
        make_wheel(tmp_path, "numpy", "2.1", tag)
    assert 'Change its need for numpy==1. Use numpy==2.1, with glibc="2.28"' in refusal(install, "top")


@pytest.mark.packages
@pytest.mark.parametrize("minor", [24, 27, 28, 30, 34])
def test_the_lowest_glibc_is_named_exactly(install, tmp_path, minor):
    for tag in (X86, f"py3-none-manylinux_2_{minor}_aarch64"):
        make_wheel(tmp_path, "fast", "1", tag)
    make_sdist(tmp_path, "fast", "1")
    with pytest.raises(GlibcError, match=rf"--glibc 2\.{minor}\)") as caught:
        install("fast==1")
    assert install("fast==1", glibc=caught.value.glibc).versions == [{"fast": "1"}] * 2
    assert "no compiler for aarch64" in refusal(install, "fast==1", glibc=f"2.{minor - 1}")


def test_a_glibc_between_uvs_gets_its_own_wheels_and_no_newer(install, tmp_path):
    for version, tags in {"1": [ARM], "2": [NEW_ARM, NEW_ARM.replace("28", "24")], "3": [NEW_ARM]}.items():
        for tag in [X86, *tags]:
            make_wheel(tmp_path, "fast", version, tag, files={"fast.py": tag})
    installed = install("fast", glibc="2.26")
    assert installed.versions == [{"fast": "2"}] * 2 and b"2_24" in installed.files["fast.py"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "remedy"), [("numpy==1.21.1", "--python 3.9"), ("lxml==4.9.3", "--glibc 2.28")]
)
def test_published_packages(tmp_path, task_log, line, remedy):
    with pytest.raises(BuildError, match=remedy):
        build(read_request([line], "3.11"), tmp_path / "a.tar.gz")
    assert not [each for each in task_log if each.startswith(("Compiling", "Building"))]
