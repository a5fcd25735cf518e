"""How much of a shipped file is read, how often, and what happens when it cannot be."""

import io
import os
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_pyspark_hetero.envs import shipped
from airflow_pyspark_hetero.envs.inspect import Findings, inventory
from airflow_pyspark_hetero.errors import ArchiveError
from airflow_pyspark_hetero.hadoop.files import LocalFiles, UnavailableError
from airflow_pyspark_hetero.jobs.job_files import pack_folders
from airflow_pyspark_hetero.sandbox.downloads import spark_home
from tests.archives import pack
from tests.envs.shipping import ARM, ARM_TAG, X86, X86_TAG, checked, write
from tests.store.stores import store_at

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def listed(monkeypatch):
    """The names of the files that were looked into."""
    names = []

    def list_file(file, name, **options):
        names.append(name)
        return inventory.list_file(file, name, **options)

    monkeypatch.setattr(shipped, "list_file", list_file)
    return names


def test_content_is_read_once_wherever_it_lies_and_again_when_it_changes(tmp_path, listed):
    jar = pack(tmp_path / "a.jar", {"liba.so": X86})
    (tmp_path / "copy").mkdir()
    assert checked(jars=[jar]).notes and checked(jars=[shutil.copy(jar, tmp_path / "copy")]).notes
    assert checked(["x86_64"], jars=[jar]) == Findings() and listed == ["a.jar"]
    assert "built for aarch64" in checked(jars=[pack(jar, {"liba.so": ARM})]).notes[0]


def test_another_worker_learns_from_the_store_and_damaged_memory_is_replaced(tmp_path, own_cache, listed):
    jars = [pack(tmp_path / f"{name}.jar", {f"lib{name}.so": X86}) for name in "ab"]
    store = store_at(tmp_path / "store")
    first = checked(jars=jars, store=store)
    shutil.rmtree(own_cache)
    assert checked(jars=jars, store=store) == first and len(first.notes) == len(listed) == 2
    for path in [*own_cache.glob("shipped/*"), *Path(store.path("notes")).iterdir()]:
        path.write_text("[1]")
    assert checked(jars=jars, store=store) == first and len(listed) == 4


def test_the_check_works_without_a_cache(tmp_path, own_cache):
    own_cache.write_text("a file in its place")
    assert checked(jars=[pack(tmp_path / "a.jar", {"liba.so": X86})]).notes


def test_a_folders_verdict_follows_its_sources_and_twins(tmp_path):
    folder = write(tmp_path / "pkg", {f"_a{X86_TAG}": X86, "__init__.py": ""})
    assert checked(py_files=[folder]).faults
    write(folder, {"__init__.py": "try:\n import pkg._a\nexcept ImportError:\n pass"})
    assert not checked(py_files=[folder]).faults
    assert checked(py_files=[write(folder, {f"_a{ARM_TAG}": ARM})]) == Findings()


def test_a_folder_is_checked_as_it_is_packed(tmp_path):
    hidden = {f"{name}/tool": X86 for name in shipped.LEFT_OUT_OF_FOLDERS}
    folder = write(tmp_path / "pkg", {**hidden, "sub/a.py": "", ".other/b": ""})
    (folder / "linked").symlink_to(write(tmp_path / "elsewhere", {f"_a{X86_TAG}": X86}))
    pack_folders([folder], tmp_path / "packed.tar.gz")
    with tarfile.open(tmp_path / "packed.tar.gz") as packed:
        assert {f"pkg/{name}" for name in shipped._files_in(folder)} == set(packed.getnames())
    assert f"linked/_a{X86_TAG}" in checked(py_files=[folder]).faults[0]


def test_what_cannot_be_inspected_is_skipped(tmp_path):
    write(tmp_path, {"empty.jar": "", "cut.tgz": b"\x1f\x8b\x08", "text.zip": "?"})
    os.mkfifo(tmp_path / "pipe")
    names = ("empty.jar", "cut.tgz", "text.zip", "pipe", "absent.jar", "*.jar")
    odd = [*(tmp_path / name for name in names), "local:/a.jar", "http://127.0.0.1/a.jar", "hdfs:///*.jar"]
    assert checked(**dict.fromkeys(shipped.FIELDS, odd)) == Findings()
    assert checked(jars=[*odd, pack(tmp_path / "a.jar", {"liba.so": X86})]).notes


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz"])
def test_damage_is_only_ever_an_archive_error(tmp_path, name):
    inner = pack(tmp_path / "b.jar", {"libb.so": ARM}).read_bytes()
    whole = pack(tmp_path / name, {f"_a{X86_TAG}": X86, "a.py": "import _a", "b.jar": inner}).read_bytes()

    @given(st.dictionaries(st.integers(0, min(len(whole), 4096) - 1), st.integers(0, 255), max_size=8))
    def survives(changes):
        damaged = bytes(changes.get(at, byte) for at, byte in enumerate(whole))
        try:
            found = inventory.list_file(io.BytesIO(damaged), name, importable=True)
        except ArchiveError:
            return
        assert len(found.files) <= 2 and inventory.Inventory.from_saved(found.to_saved()) == found

    survives()


@pytest.mark.parametrize("name", ["data.bin", "data.zip", "data.tar", "data.tgz"])
def test_data_is_not_read_whole(tmp_path, monkeypatch, name):
    class Counting(io.FileIO):
        count = 0

        def read(self, size=-1):
            self.count += len(data := super().read(size))
            return data

        def readinto(self, buffer):
            self.count += (size := super().readinto(buffer))
            return size

    monkeypatch.setattr(inventory, "MAX_READ_BYTES", 2**20)
    data = os.urandom(4 * 2**20)
    path = write(tmp_path, {name: data}) / name if "bin" in name else pack(tmp_path / name, {"part-0": data})
    with Counting(path) as file:
        assert not inventory.list_file(file, name, importable=False).files
        assert 0 < file.count < 2**21


def test_a_large_archive_is_remembered_without_being_hashed(tmp_path, monkeypatch, listed):
    monkeypatch.setattr(shipped, "MAX_HASHED_BYTES", 10)
    monkeypatch.delattr(shipped, "digest_of_files")
    archive = pack(tmp_path / "a.tgz", {"tool": X86})
    assert checked(archives=[archive]).notes and checked(archives=[archive]).notes and listed == ["a.tgz"]


def test_libraries_come_first_within_the_limit_and_the_warning_admits_it(tmp_path, monkeypatch):
    monkeypatch.setattr(inventory, "MAX_OPENED_FILES", 3)
    archive = pack(tmp_path / "a.zip", {**{f"part-{n}": "" for n in range(9)}, "libz.so": X86})
    assert "Only part of the archive was read" in checked(archives=[archive]).notes[0]


def test_an_absent_file_system_is_waited_for_once_and_never_for_plain_data():
    asked = []

    class Away(LocalFiles):
        def status(self, path):
            asked.append(path)
            raise UnavailableError("away")

    away = Away()
    file_systems = SimpleNamespace(resolve=lambda location: (away, location[7:]))
    found = checked(
        file_systems=file_systems, files=["hdfs:///a.csv"], jars=["hdfs:///a.jar", "hdfs:///b.jar"]
    )
    assert found == Findings() and asked == ["/a.jar"]


def test_files_on_hdfs_are_read_once(tmp_path, hdfs, listed):
    contents = {f"{n}.jar": pack(tmp_path / "a.jar", {"A.class": ""}).read_bytes() for n in range(10)}
    contents["deps.zip"] = pack(tmp_path / "deps.zip", {f"_a{X86_TAG}": X86}).read_bytes()
    for name, content in {**contents, "tool": ARM}.items():
        hdfs.files.create(f"{hdfs.folder}/{name}", [content], 0o644)
    file_systems = SimpleNamespace(resolve=lambda location: (hdfs.files, location.removeprefix("hdfs://")))
    locations = [f"{hdfs.location}/{name}" for name in (*contents, "tool", "absent.jar")]
    for _ in range(2):
        found = checked(file_systems=file_systems, py_files=locations)
        assert "deps.zip" in found.faults[0] and "tool" in found.notes[0] and len(listed) == 12
    assert shipped.architecture_of_file(f"{hdfs.location}/tool", file_systems) == "aarch64"


@pytest.fixture(scope="module")
def spark_jars():
    """Comes before `own_cache`, so that Spark is downloaded only once."""
    return sorted(spark_home("4.3.0").glob("jars/*.jar"))


@pytest.mark.packages
def test_sparks_own_jars(spark_jars):
    found = checked(jars=spark_jars)
    assert len(spark_jars) > 200 and not found.faults
    assert [note.removeprefix(f"In {spark_jars[0].parent}/").split(". If")[0] for note in found.notes] == [
        f"{jar} (jars), META-INF/native/linux64/{library} is built for x86_64, with no twin for aarch64"
        for jar, library in (
            ("jline-2.14.6.jar", "libjansi.so"),
            ("leveldbjni-all-1.8.jar", "libleveldbjni.so"),
        )
    ]
