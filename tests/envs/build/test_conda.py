import io
import json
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
    with pytest.raises(BuildError, match=r"ffi resolves to 2 on x86_64 and 1 on aarch64.*higher `glibc`"):
        resolve(x86, arm, [CondaSpec("ffi", channel="conda-forge")])


def test_a_python_package_may_not_differ_even_as_a_dependency(resolve):
    common = ["python 3.11.5", "top 1 under"]
    with pytest.raises(BuildError, match="under resolves to 2 on x86_64 and 1 on aarch64"):
        resolve([*common, "under 2 python"], [*common, "under 1 python"], [CondaSpec("top")])


def test_a_package_missing_on_one_architecture(resolve):
    with pytest.raises(BuildError, match=r"(?s)for aarch64.*mkl.*fewer architectures"):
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


def test_a_malformed_version(resolve):
    with pytest.raises(BuildError, match="Cannot use the conda packages"):
        resolve([], [], [CondaSpec("a", ">=<1")])
