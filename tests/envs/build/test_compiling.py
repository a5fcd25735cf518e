"""Real compilers, for both CPUs. tests/cluster/test_compiled.py runs published packages on the nodes."""

import re
from pathlib import Path

import pytest

from airflow_pyspark_hetero.architectures import DEFAULT_ARCHITECTURES, host_architecture
from airflow_pyspark_hetero.cache import CACHE_VARIABLE
from airflow_pyspark_hetero.envs.build import build, read_request
from airflow_pyspark_hetero.envs.inspect import examine
from airflow_pyspark_hetero.errors import BuildError
from tests.envs.build import native_projects as projects
from tests.envs.build.packages import elf_header, make_project
from tests.envs.build.running import run_python, unpack

pytestmark = pytest.mark.packages


@pytest.fixture(autouse=True)
def shared_compilers(empty_build_cache, tmp_path_factory, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path_factory.getbasetemp() / "compilers"))


def build_environment(folder, pip, conda=(), output="a.tar.gz"):
    (folder / "e.yml").write_text(f"dependencies: {['python=3.11', *conda, {'pip': list(map(str, pip))}]}")
    return build(read_request(folder / "e.yml"), folder / output).output


def answers(archive, modules):
    top = unpack(archive, archive.parent / "top")
    script = f"print(*[__import__(name).answer() for name in {modules}])"
    return [run_python(top / arch, arch, "-c", script) for arch in DEFAULT_ARCHITECTURES]


def test_c_cxx_and_a_conda_library_are_compiled_once(tmp_path, task_log):
    folders = [projects.in_c(tmp_path), projects.in_cxx(tmp_path), projects.with_libyaml(tmp_path)]
    archive = build_environment(tmp_path, folders, ["yaml"])
    assert answers(archive, [folder.name for folder in folders]) == ["42 42 42"] * 2
    with archive.open("rb") as file:
        for environment in examine(file, archive.name).environments:
            assert (environment.faults, environment.notes, environment.glibc) == ((), (), "2.17")
            assert environment.has_libstdcxx

    task_log.clear()
    source = folders[0] / "module.c"
    source.write_text(source.read_text() + "\n")
    build_environment(tmp_path, folders, ["yaml"], "b.tar.gz")
    compiled = sorted(line for line in task_log if re.match(r"Compiling \S+ for", line))
    assert compiled == ["Compiling in-c for aarch64", "Compiling in-c for x86_64"]


def test_every_failure_is_reported_with_its_way_out(tmp_path):
    header = elf_header("x86_64")
    stray = make_project(tmp_path / "stray", "stray", before_build=f"files['x.so'] = {header}")
    unshipped = "import os; os.system('cc -shared -fPIC -xc /dev/null -o libgone.so')"
    options = "extra_link_args=['-L.', '-Wl,--no-as-needed', '-lgone']"
    folders = [
        projects.with_libyaml(tmp_path),
        projects.with_setuptools(tmp_path, "lacking", options=options, before=unshipped),
        projects.with_setuptools(tmp_path, "rusty", before="import os; assert not os.system('cargo build')"),
        stray,
    ]
    with pytest.raises(BuildError) as caught:
        build_environment(tmp_path, folders)
    message = str(caught.value)
    assert "fatal error: yaml.h: No such file" in message and "List the conda package yaml" in message
    assert "needs libgone.so, which the archive lacks" in message
    assert "It needs a Rust compiler" in message
    assert "built for aarch64, but x.so is x86_64 code" in message
    assert len(message.splitlines()) < 25
    assert (
        "running build_ext"
        in Path(re.search(r"output is in (\S+with-libyaml\S+)\.\n", message)[1]).read_text()
    )


@pytest.mark.slow
def test_cmake_and_meson(tmp_path):
    archive = build_environment(tmp_path, [projects.with_cmake(tmp_path), projects.with_meson(tmp_path)])
    assert answers(archive, ["with_cmake", "with_meson"]) == ["42 42"] * 2


@pytest.mark.slow
def test_an_optional_extension_is_not_lost_in_silence(tmp_path, task_log):
    works = projects.with_setuptools(tmp_path, "works", options="optional=True")
    broken = projects.with_setuptools(tmp_path, "broken", "#include <sasl/sasl.h>", options="optional=True")
    assert answers(build_environment(tmp_path, [works, broken]), ["works"]) == ["42"] * 2
    warnings = [line for line in task_log if "without its optional extension" in line]
    assert len(warnings) == 2 and all("broken" in line and "cyrus-sasl" in line for line in warnings)


@pytest.mark.slow
def test_a_bundled_program_must_suit_the_glibc(tmp_path):
    project = make_project(tmp_path / "a", "a", before_build="files['tool'] = open('/bin/ls', 'rb').read()")
    with pytest.raises(BuildError, match=r"but tool needs glibc 2\.\d+"):
        build(read_request([str(project)], "3.11", "2.17", [host_architecture()]), tmp_path / "a.tar.gz")
