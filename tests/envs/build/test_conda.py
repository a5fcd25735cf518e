import io
import json
import re
import tarfile
from dataclasses import replace

import pytest

from airflow_pyspark_hetero.envs.build import read_request
from airflow_pyspark_hetero.envs.build.conda import Conda, package_versions
from airflow_pyspark_hetero.envs.build.environment_file import CondaInput, CondaSpec
from airflow_pyspark_hetero.envs.build.workspace import open_workspace
from airflow_pyspark_hetero.errors import BuildError


@pytest.fixture
def resolve(tmp_path, monkeypatch):
    """Against a mirror of conda-forge in a folder. A package is "name version dependency..."."""
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", tmp_path.as_uri())

    def resolve(x86, arm, named=(), glibc=None, spark=None):
        for subdir, lines in {"linux-64": x86, "linux-aarch64": arm, "noarch": []}.items():
            packages = {
                f"{name}-{version}-0.tar.bz2": {
                    "name": name,
                    "version": version,
                    "build": "0",
                    "build_number": 0,
                }
                | {"subdir": subdir, "depends": [each.replace(":", " ") for each in depends]}
                for name, version, *depends in map(str.split, lines)
            }
            (folder := tmp_path / "conda-forge" / subdir).mkdir(parents=True, exist_ok=True)
            (folder / "repodata.json").write_text(json.dumps({"packages": packages}))
        request = replace(
            read_request([], "3.11", glibc, spark_version=spark), conda=CondaInput(specs=tuple(named))
        )
        with open_workspace() as workspace:
            return [package_versions(each) for each in Conda(request, workspace, False).resolve().values()]

    return resolve


def test_python_and_libraries_get_the_newest_common_version(resolve):
    common = ["python 3.11.5 ssl", "ssl 1"]
    found = resolve([*common, "python 3.11.9 ssl"], [*common, "python 3.11.7 ssl", "ssl 2"])
    assert found == [{"python": "3.11.5", "ssl": "1"}] * 2


def test_glibc_limits_the_choice(resolve):
    both = ["python 3.11.5", "python 3.11.9 __glibc:>=2.28"]
    assert resolve(both, both) == [{"python": "3.11.5"}] * 2
    assert resolve(both, both, glibc="2.28") == [{"python": "3.11.9"}] * 2


def test_a_c_library_may_differ_unless_it_is_named(resolve):
    x86, arm = ["python 3.11.5 ffi", "ffi 2"], ["python 3.11.5 ffi", "ffi 1"]
    assert [each["ffi"] for each in resolve(x86, arm)] == ["2", "1"]
    with pytest.raises(BuildError, match=r"ffi resolves to 2 on x86_64 and 1 on aarch64.*Build for one"):
        resolve(x86, arm, [CondaSpec("ffi", channel="conda-forge")])


def test_a_python_package_may_not_differ_even_as_a_dependency(resolve):
    common = ["python 3.11.5", "top 1 under"]
    with pytest.raises(BuildError, match="under resolves to 2 on x86_64 and 1 on aarch64"):
        resolve([*common, "under 2 python"], [*common, "under 1 python"], [CondaSpec("top")])


def test_a_package_missing_on_one_architecture(resolve):
    with pytest.raises(BuildError, match=r"(?s)for aarch64.*mkl.*--arch x86_64"):
        resolve(["python 3.11.5", "mkl 1"], ["python 3.11.5"], [CondaSpec("mkl")])


def test_a_package_that_needs_its_install_script_is_refused_until_the_file_waives_it(tmp_path, monkeypatch):
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", tmp_path.as_uri())
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(tmp_path / "rattler"))
    (folder := tmp_path / "conda-forge/noarch").mkdir(parents=True)
    packages = {}
    for name, file in {"python": "bin/python3", "words": "bin/.words-post-link.sh"}.items():
        record = {"name": name, "version": "3.11", "build": "0", "build_number": 0, "subdir": "noarch"}
        packages[f"{name}-3.11-0.tar.bz2"] = record
        with tarfile.open(folder / f"{name}-3.11-0.tar.bz2", "w:bz2") as package:
            for path, text in {"info/index.json": json.dumps(record), "info/files": file, file: ""}.items():
                (member := tarfile.TarInfo(path)).size = len(text)
                package.addfile(member, io.BytesIO(text.encode()))
    (folder / "repodata.json").write_text(json.dumps({"packages": packages}))

    def install(text):
        (tmp_path / "e.yml").write_text(text)
        with open_workspace() as workspace:
            conda = Conda(read_request(tmp_path / "e.yml", "3.11"), workspace, False)
            return conda.install(conda.resolve())

    with pytest.raises(BuildError, match=r"post-link.*skip_post_link: \[words\]"):
        install("dependencies: [words]")
    assert (install("dependencies: [words]\nskip_post_link: [words]")["aarch64"] / "bin/python3").exists()


def test_libraries_are_held_to_the_spark_unless_pinned(resolve):
    both = [
        "python 3.11.5",
        "top 1 pandas",
        *(f"pandas {each} python" for each in ("1.5", "2.0rc1", "2.2", "3.0")),
    ]

    def pandas(*more, spark=None):
        return {each["pandas"] for each in resolve(both, both, [CondaSpec("top"), *more], spark=spark)}

    assert pandas(spark="3.4.4") == {"1.5"}
    assert pandas() == pandas(CondaSpec("pandas", ">=2"), spark="3.4.4") == {"2.2"}
    assert pandas(CondaSpec("pandas", "=3.0"), spark="3.4.4") == {"3.0"}


def test_every_blocker_gets_a_remedy_that_resolves(resolve):
    both = [
        "python 3.11.5",
        "python 3.10.1",
        "pandas 2.1",
        "old 1 python:3.10.*",
        "old 2",
        "new 1 __glibc:>=2.26",
    ]
    with pytest.raises(BuildError) as caught:
        resolve(both, both, [CondaSpec("pandsa"), CondaSpec("old", "=1"), CondaSpec("new")])
    assert all(each in str(caught.value) for each in ("mean pandas?", "Use old==2.", "--glibc 2.26"))
    with pytest.raises(BuildError, match=r"--python 3\.10"):
        resolve(both, both, [CondaSpec("old", "=1")])


def test_the_cpus_level_is_known(resolve):
    both = ["python 3.11.5"]
    x86 = [*both, "fast 1 __archspec:1.*:x86_64", "fast 2 __archspec:1.*:x86_64_v3"]
    found = resolve(x86, [*both, "fast 1 __archspec:1.*:aarch64"], [CondaSpec("fast")])
    assert [each["fast"] for each in found] == ["1", "1"]


def test_pyspark_is_left_out_and_delta_suits_the_spark(resolve):
    both = ["python 3.11.5", "pyspark 3.5.1", "pyspark 4.0.0"]
    both += ["delta-spark 3.2 pyspark:3.5.*", "delta-spark 4.0 pyspark:4.0.*"]
    for spark, delta in {None: "4.0", "3.5": "3.2", "3.5.1": "3.2", "3.5.9": "3.2"}.items():
        found = resolve(both, both, [CondaSpec("delta-spark")], spark=spark)
        assert found == [{"python": "3.11.5", "delta-spark": delta}] * 2


def test_an_export_keeps_versions_and_drops_what_belongs_to_its_cpu(resolve, task_log):
    both = [
        "python 3.11.5 libffi",
        "python 3.11.9 libffi",
        "libffi 3.5",
        "six 1.15 python",
        "six 1.16 python",
    ]
    both += ["jq 1.6", "jq 1.7"]
    x86 = [*both, "libffi 3.4", "ld_impl_linux-64 2.38", "mkl 2023", "cpuid 1"]
    exported = "python=3.11.5=h955ad1f_0 six=1.15=pyhd3eb1b0_1 libffi=3.4=h6a678d5_0 jq=1.6=h27cfd23_1"
    exported += " ld_impl_linux-64=2.38=h1181459_1 mkl=2023=h213fc3f_4 cpuid=1=0 _libgcc_mutex=0.1=main"
    specs = [CondaSpec(*re.split("(?==)", each, maxsplit=1)) for each in exported.split()]
    assert (
        resolve(x86, both, specs) == [{"python": "3.11.5", "six": "1.15", "libffi": "3.5", "jq": "1.6"}] * 2
    )
    assert [line.rpartition(": ")[2] for line in task_log] == ["libffi", "cpuid"]
    with pytest.raises(BuildError, match=r"Use six==1\.16"):
        resolve(x86, both, [*specs[2:], CondaSpec("six", "=1.1=py_0")])


def test_a_malformed_version(resolve):
    with pytest.raises(BuildError, match="Cannot use the conda packages"):
        resolve([], [], [CondaSpec("a", ">=<1")])
