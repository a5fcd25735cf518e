"""A local project as a layer over its dependencies, from real builds, run through the selector."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from uv import find_uv_bin

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.cache import CACHE_VARIABLE
from airflow_pyspark_hetero.cli import main
from airflow_pyspark_hetero.envs.build import read_request
from airflow_pyspark_hetero.envs.manifest import read_manifest
from airflow_pyspark_hetero.envs.resolve import inspect_archives, unpack_here
from airflow_pyspark_hetero.envs.stored_builds import build_or_reuse
from airflow_pyspark_hetero.errors import ArchiveError, BuildError
from airflow_pyspark_hetero.plan.selector import Choice, selector_text
from airflow_pyspark_hetero.store.prune import list_entries, prune
from tests.envs.build import native_projects
from tests.envs.build.packages import make_wheel, serve_index, write_own_project
from tests.store.stores import age, file_systems, store_at

pytestmark = pytest.mark.packages

HOST = host_architecture()
VALUES = "import dep, mine; print(mine.VALUE, dep.VERSION)"


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def site(tmp_path, cache, monkeypatch):
    """A project, an index whose pages are always stale, and a store."""
    monkeypatch.setenv(CACHE_VARIABLE, str(cache))
    (files := tmp_path / "files").mkdir()
    for name in ("dep", "tool"):
        make_wheel(files, name, "1")
    with serve_index(files, max_age=0) as index:
        project, store = write_own_project(tmp_path / "my project"), store_at(tmp_path / "store")

        def request(*more):
            lines = [f"-i {index.url}/simple", str(project), *more]
            return read_request(lines, "3.11", None, [HOST], raise_glibc=True)

        def build(*more, **options):
            index.requests.clear()
            return build_or_reuse(request(*more), store, **options).location

        yield SimpleNamespace(**locals())


def manifest_of(site, location):
    return read_manifest(site.store.files, location)


def run(location, code):
    """As a client-mode driver would."""
    [archive] = inspect_archives({HOST: location}, file_systems(), None).values()
    with (
        unpack_here(archive, file_systems()) as base,
        unpack_here(archive.layer or archive, file_systems()) as layer,
    ):
        choice = Choice(str(base), archive.environment_for(HOST), str(layer) if archive.layer else "")
        command = ["sh", "-c", selector_text({HOST: choice}), "selector", "-I", "-c", code]
        return subprocess.check_output(command, text=True).strip()


def test_an_edit_asks_no_index_and_keeps_the_base(site):
    first = site.build()
    make_wheel(site.files, "dep", "2")
    write_own_project(site.project, value=2, version="1.1", files={"added.py": ""})
    second = site.build()
    assert site.index.requests == [] and Path(second).stat().st_size < 10_000
    assert manifest_of(site, first).base == manifest_of(site, second).base != ""
    assert (run(first, VALUES), run(second, f"import added; {VALUES}")) == ("1 1", "2 1")

    (site.project / "README.md").write_text("Words")
    assert site.build() == second and site.index.requests == []
    moved = shutil.copytree(site.project, site.tmp_path / "another checkout")
    write_own_project(moved, value=3)
    request = read_request([f"-i {site.index.url}/simple", str(moved)], "3.11", None, [HOST])
    assert run(build_or_reuse(request, site.store).location, VALUES) == "3 1"

    write_own_project(site.project, requires=["dep>=1"])
    assert run(site.build(), VALUES) == "1 2"
    make_wheel(site.files, "dep", "3")
    assert run(site.build(refresh=True), VALUES) == "1 3"


def test_the_project_works_as_if_installed(site):
    code = """
import importlib.metadata as metadata, importlib.resources, mine, os, subprocess, sys, sysconfig
assert all(file.locate().exists() for file in metadata.files("mine"))
assert sys.path.index(sysconfig.get_path("stdlib")) < sys.path.index(os.path.dirname(mine.__path__[0]))
print(metadata.version("mine"), importlib.resources.files("mine").joinpath("data.txt").read_text())
print(metadata.entry_points(group="console_scripts")["my-command"].value)
print(subprocess.check_output("my-command", text=True))
"""
    printed = run(site.build("--no-binary mine"), code).split()
    assert printed == ["1.0", "data", "mine:main", HOST, "1"]


def test_an_edit_during_a_build_is_not_taken_for_the_earlier_files(site):
    request = site.request()
    write_own_project(site.project, value=2)
    build_or_reuse(request, site.store)
    write_own_project(site.project, value=1)
    assert run(site.build(), VALUES) == "1 1"


def test_a_whole_archive_of_the_same_files_is_still_found(site):
    """That is what 0.1.0 stored, under the key of a request whose glibc is never raised."""
    stored = replace(site.request(), may_raise_glibc=False)
    whole = build_or_reuse(stored, site.store, self_contained=True).location
    assert site.store.read_note(f"built-{stored.key}") and not manifest_of(site, whole).base
    assert site.build() == whole and run(whole, VALUES) == "1 1"


@pytest.mark.parametrize(
    ("files", "check", "reason"),
    [
        ({"dep/plugin.py": ""}, "import dep.plugin", "a dependency also has a top-level dep"),
        (
            {"mine-1.0.data/data/share/mine.txt": ""},
            "import sys; open(sys.prefix + '/share/mine.txt')",
            "it installs share/mine.txt",
        ),
    ],
)
def test_what_a_layer_would_break_goes_in_one_archive(site, task_log, files, check, reason):
    make_wheel(site.files, "dep", "1", files={"dep/__init__.py": "VERSION = 1"})
    write_own_project(site.project, files=files)
    assert run(site.build(), f"{check}; {VALUES}") == "1 1" and reason in "".join(task_log)


def test_a_version_that_a_dependency_rules_out_is_refused(site):
    make_wheel(site.files, "plugin", requires=["mine<2"])
    assert manifest_of(site, site.build("plugin")).base
    write_own_project(site.project, version="2.0")
    with pytest.raises(BuildError, match="mine<2"):
        site.build("plugin")


def test_a_refusal_names_the_folder(site):
    write_own_project(site.project, requires=["absent"])
    with pytest.raises(BuildError, match=r"(?s)/my project\n.*absent"):
        site.build()


def test_a_locked_project_over_a_raised_glibc(site, monkeypatch):
    make_wheel(site.files, "dep", "1", f"py3-none-manylinux_2_26_{HOST}")
    (site.files / "dep-1-py3-none-any.whl").unlink()
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{site.index.url}/simple")
    with (site.project / "pyproject.toml").open("a") as file:
        file.write('[project]\nname = "mine"\nversion = "1.0"\ndependencies = ["dep"]\n')
    subprocess.run([find_uv_bin(), "lock", "-q", "--no-cache"], cwd=site.project, check=True)
    for value in (1, 2):
        site.index.requests.clear()
        (site.project / "src/mine/__init__.py").write_text(f"VALUE = {value}")
        request = read_request(site.project / "uv.lock", "3.11", None, [HOST], raise_glibc=True)
        built = build_or_reuse(request, site.store)
        assert built.raised_glibc == "2.26" and run(built.location, VALUES) == f"{value} 1"
    assert site.index.requests == [] and manifest_of(site, built.location).named == ["dep", "mine"]


def test_the_store_keeps_a_layer_and_its_base_together(site, monkeypatch, capsys):
    old = Path(site.build()).name
    write_own_project(site.project, value=2)
    layer = Path(site.build())
    base = manifest_of(site, str(layer)).base
    age(site.store, 31)
    site.build()
    assert [each.name for each in prune(site.store, 30, lambda name: False, delete=True)] == [old]

    assert main(["store", "list", "--store", str(site.tmp_path / "store")]) == 0
    [line] = [line for line in capsys.readouterr().out.splitlines() if line.startswith(layer.name)]
    assert "dep 1, mine 1.0, python 3.11." in line and line.endswith(f"a layer over {base}")

    extra = {"archive_store": str(site.tmp_path / "store"), f"env_{HOST}": str(layer)}
    connection = {"conn_type": "spark_hetero", "host": "yarn", "extra": extra}
    monkeypatch.setenv("AIRFLOW_CONN_SPARK_HETERO_DEFAULT", json.dumps(connection))
    age(site.store, 31)
    assert main(["store", "prune", "--delete", "--include-kept"]) == 0
    assert {each.name for each in list_entries(site.store)} == {layer.name, base}

    layer.with_name(base).unlink()
    with pytest.raises(ArchiveError, match=f"needs {base} beside it"):
        run(str(layer), VALUES)
    assert run(site.build(keep=True), VALUES) == "2 1"
    assert [each.kept for each in list_entries(site.store)] == [True, True]


@pytest.mark.slow
def test_an_extension_stays_in_the_base_and_is_never_stale(site):
    extension = native_projects.with_setuptools(site.tmp_path, "in_c")

    def build():
        lines = [f"--extra-index-url {site.index.url}/simple", str(site.project), str(extension)]
        location = build_or_reuse(read_request(lines, "3.11", None, [HOST]), site.store).location
        return manifest_of(site, location).base, run(
            location, "import in_c, mine; print(in_c.answer(), mine.VALUE)"
        )

    base, printed = build()
    assert printed == "42 1"
    write_own_project(site.project, value=2)
    assert build() == (base, "42 2")
    (source := extension / "module.c").write_text(source.read_text().replace("42", "43"))
    assert build()[1] == "43 2"
