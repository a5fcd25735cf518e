import json

import pytest

from airflow_pyspark_hetero.envs.inspect import CONTENTS_VERSION, Contents
from airflow_pyspark_hetero.errors import ArchiveError
from tests.archives import HardLink, Symlink, elf, environment
from tests.envs.inspect.examining import examined

PLACEHOLDER = "/home/conda/feedstock_root/build_artifacts/gdal_1/_h_env_placehold_placehold_pl"
both_formats = pytest.mark.parametrize("name", ["env.zip", "env.tar.gz"])


@both_formats
@pytest.mark.parametrize(
    ("packed", "root"), [("", ""), (".", ""), ("./my env", "my env"), ("/opt/envs/é", "opt/envs/é")]
)
def test_the_environment_is_found_in_any_folder(tmp_path, name, packed, root):
    junk = {"__MACOSX/bin/python": "junk", "bin/._python": "junk"}
    nested = environment("x86_64", python="3.9", root=f"{packed}/pkgs/python")
    contents = examined(tmp_path, junk | nested | environment("aarch64", root=packed), name)
    (found,) = contents.environments
    assert (found.root, found.interpreter, found.python_version) == (root, "bin/python3", "3.11")
    assert contents.environment_for("aarch64") == found
    assert contents.environment_for("x86_64") is None


@both_formats
def test_condas_python3_1_is_not_the_version(tmp_path, name):
    files = environment("x86_64", python="3.1") | environment("x86_64", python="3.12")
    assert examined(tmp_path, files, name).environments[0].python_version == "3.12"


def test_a_stray_folder_of_another_python_is_not_the_version(tmp_path):
    files = environment(
        "x86_64", python="3.9", files={"lib/python3.12/site-packages/a-1.dist-info/RECORD": ""}
    )
    assert examined(tmp_path, files).environments[0].python_version == "3.9"


@pytest.mark.parametrize(
    ("name", "python3"),
    [("a.zip", Symlink("python")), ("a.tar", Symlink("/usr/bin/python3")), ("a.tar", Symlink("python3"))],
)
def test_the_interpreter_is_one_that_will_run(tmp_path, name, python3):
    files = environment("x86_64", files={"bin/python3": python3})
    assert examined(tmp_path, files, name).environments[0].interpreter == "bin/python"


def test_a_wrapper_script_takes_its_cpu_from_the_libraries(tmp_path):
    files = {"bin/python3": "#!/bin/sh\n", "lib/libpython3.11.so.1.0": elf("aarch64")}
    assert examined(tmp_path, environment("aarch64", files=files)).environments[0].architecture == "aarch64"


def test_a_cpu_that_we_cannot_name_needs_no_code(tmp_path):
    contents = examined(tmp_path, environment("sw_64"))
    assert contents.environment_for("sw_64")
    assert not contents.environment_for("x86_64")


def test_one_archive_for_both_with_shared_files_and_folders(tmp_path):
    site = "lib/python3.11/site-packages"
    manifest = {"format": 1, "environments": {"aarch64": {"packages": {"OpenSSL": "3.5"}}}}
    x86 = {
        "etc/conda/activate.d/a.sh": f"export A={PLACEHOLDER}/share",
        "etc/conda/env_vars.d/b": '{"B": "1"}',
        "ssl/cacert.pem": "",
    }
    arm = {
        "bin/python3": Symlink("python3.11"),
        "lib/python3.11/os.py": HardLink("x86_64/lib/python3.11/os.py"),
        f"{site}/six-1.17.dist-info": Symlink(f"../../../../x86_64/{site}/six-1.17.dist-info"),
        f"{site}/fast/a.so": elf("aarch64", glibc="2.28"),
        "etc/conda/activate.d": Symlink("../../../x86_64/etc/conda/activate.d"),
        "etc/conda/env_vars.d/b": HardLink("x86_64/etc/conda/env_vars.d/b"),
        "ssl": Symlink("../x86_64/ssl"),
        "lib/libstdc++.so.6": Symlink("libstdc++.so.6.0.34"),
        "lib/libstdc++.so.6.0.34": elf("aarch64"),
    }
    files = environment("x86_64", root="x86_64", packages={"six": "1.17"}, files=x86)
    files |= environment("aarch64", root="aarch64", files=arm) | {"pyspark-hetero.json": json.dumps(manifest)}
    contents = examined(tmp_path, files)
    first, second = contents.environment_for("x86_64"), contents.environment_for("aarch64")
    assert (first.root, first.has_libstdcxx, first.glibc) == ("x86_64", False, "2.17")
    assert (second.root, second.has_libstdcxx, second.glibc) == ("aarch64", True, "2.28")
    assert second.glibc_file == f"{site}/fast/a.so"
    assert second.packages == {"openssl": "3.5", "six": "1.17"}
    for found in (first, second):
        assert found.activation_scripts == ("etc/conda/activate.d/a.sh",)
        assert (found.build_prefixes, found.variables) == ((PLACEHOLDER,), {"B": "1"})
        assert (found.ca_bundle, found.faults, found.notes) == ("ssl/cacert.pem", (), ())
    assert Contents.from_json(contents.to_json()) == contents


def test_links_to_files_of_any_name(tmp_path):
    files = {
        "._empty": "",
        "share/setup.sh": f"export A={PLACEHOLDER}/share",
        "ssl/cacert.pem": HardLink("._empty"),
        "etc/conda/activate.d/a.sh": Symlink("../../../share/setup.sh"),
    }
    (found,) = examined(tmp_path, environment("x86_64", files=files)).environments
    assert (found.build_prefixes, found.ca_bundle) == ((PLACEHOLDER,), "ssl/cacert.pem")


def test_links_that_loop_end(tmp_path):
    site = {"a/up": Symlink(".."), "a/self": Symlink("self"), "a/top": Symlink("../../../..")}
    assert examined(tmp_path, environment("x86_64", site=site)).environments[0].faults == ()


@both_formats
def test_packages_come_from_conda_and_pip(tmp_path, name):
    records = {"conda-meta/ca-certificates-2025.1-h0_0.json": "", "conda-meta/numpy-1.26-py_0.json": ""}
    files = environment(
        "x86_64",
        packages={"numpy": "2.2.6", "Scikit_Learn": "1.7.0"},
        files=records,
        site={"old-0.3-py3.11.egg-info": "", "setuptools/_vendor/inner-1.0.dist-info/RECORD": ""},
    )
    expected = {"ca-certificates": "2025.1", "numpy": "2.2.6", "old": "0.3", "scikit-learn": "1.7.0"}
    assert examined(tmp_path, files, name).environments[0].packages == expected


@both_formats
@pytest.mark.parametrize(
    "record",
    [
        {"lib/pkgconfig/python-3.11.pc": "# Python\r\nprefix=/home/a/env\r\n"},
        {"bin/pip": "#!/home/a/env/bin/python3.11\n"},
        {"bin/pydoc3": "#!/bin/sh\n'''exec' \"/home/a/env/bin/python\" \"$0\"\n"},
        {"conda-meta/history": "# cmd: /opt/conda/bin/conda create -p /home/a/env/ python\n"},
    ],
)
def test_the_old_prefix_is_found(tmp_path, name, record):
    script = {
        "etc/conda/activate.d/a.sh": 'A="/home/a/env/share:/usr/share:/opt/anaconda1anaconda2anaconda3/x"'
    }
    (found,) = examined(tmp_path, environment("x86_64", files=record | script), name).environments
    assert found.build_prefixes == ("/opt/anaconda1anaconda2anaconda3", "/home/a/env")


@pytest.mark.parametrize("prefix", ["/usr", "/home/a/env", "/share", "/unmentioned"])
def test_other_paths_are_not_prefixes(tmp_path, prefix):
    files = {"bin/pip": f"#!{prefix}/bin/python\n", "etc/conda/activate.d/a.sh": "A=/usr/share:/home/a/env2"}
    assert examined(tmp_path, environment("x86_64", files=files)).environments[0].build_prefixes == ()


@both_formats
def test_activation_is_as_conda_does_it(tmp_path, name):
    state = {"env_vars": {"A": "user", "GONE": "***unset***", "no name": "x", "N": 4}}
    files = {f"etc/conda/activate.d/{script}": "" for script in ("b.sh", "a.sh", "a.csh", "._a.sh")} | {
        "etc/conda/env_vars.d/1.json": '\ufeff{"A": "package", "B": "é", "GONE": "x"}\r\n',
        "etc/conda/env_vars.d/2.json": "not json",
        "conda-meta/state": json.dumps(state),
    }
    (found,) = examined(tmp_path, environment("x86_64", files=files), name).environments
    assert found.variables == {"A": "user", "B": "é", "N": "4"}
    assert found.activation_scripts == ("etc/conda/activate.d/a.sh", "etc/conda/activate.d/b.sh")


def test_the_limit_on_environments(tmp_path):
    with pytest.raises(ArchiveError, match="limit of 16 Python environments"):
        examined(tmp_path, {f"{number}/bin/python": elf("x86_64") for number in range(17)})


@pytest.mark.parametrize(
    "text", ["", "[]", '{"version": 0}', json.dumps({"version": CONTENTS_VERSION, "environments": [{}]})]
)
def test_foreign_saved_contents_are_a_value_error(text):
    with pytest.raises(ValueError):
        Contents.from_json(text)
