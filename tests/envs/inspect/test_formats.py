import bz2
import gzip
import io
import os
import random
import subprocess
import tarfile
import tracemalloc
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_pyspark_hetero.envs.inspect import SUFFIXES, archive_suffix, examine, members, zips
from airflow_pyspark_hetero.envs.inspect.formats import read_members
from airflow_pyspark_hetero.errors import ArchiveError
from tests.archives import HardLink, Symlink, elf, environment, pack
from tests.envs.inspect.examining import contents_of, examined

FORMATS = (".zip", ".tar", ".tar.gz")
NOISE = random.Random(0).randbytes(600_000)


class Watched(io.BytesIO):
    """Counts what is read, and can fail like a lost connection."""

    def __init__(self, data, fail_after=None):
        super().__init__(data)
        self.taken, self.starts, self.fail_after = 0, [], fail_after

    def read(self, size=-1):
        if self.fail_after is not None and self.taken >= self.fail_after:
            raise ConnectionResetError("lost")
        self.starts.append(self.taken)
        data = super().read(size)
        self.taken += len(data)
        return data

    def readinto(self, buffer):
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def files_in(data, name):
    return {entry.path: b"".join(entry.chunks()) for entry in read_members(io.BytesIO(data), name)}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_suffixes_are_known_in_any_case(tmp_path, suffix):
    assert archive_suffix(f"hdfs:///a.b/ENV{suffix.upper()}") == suffix
    assert examined(tmp_path, environment("x86_64"), f"ENV{suffix.upper()}").environment_for("x86_64")


@pytest.mark.parametrize("name", ["env.tar.bz2", "env.tar.zst", "env.gz", "env.pex", "env"])
def test_other_suffixes_are_refused(name):
    with pytest.raises(ArchiveError, match=f"{name} is not in a format that YARN unpacks"):
        archive_suffix(name)


@pytest.mark.parametrize(("real", "named"), [(a, b) for a in FORMATS for b in FORMATS if a != b])
def test_a_mislabelled_archive_is_told_its_name(tmp_path, real, named):
    path = pack(tmp_path / f"env{real}", environment("x86_64")).rename(tmp_path / f"env{named}")
    with pytest.raises(ArchiveError, match=rf"Rename it to end in {real}\.$"):
        contents_of(path)


def test_another_compression_is_named():
    with pytest.raises(ArchiveError, match="really a bzip2 file"):
        examine(io.BytesIO(bz2.compress(b"x")), "env.tar.gz")


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("share", [0, 0.001, 0.3, 0.9])
def test_a_truncated_archive_is_refused(tmp_path, suffix, share):
    data = pack(tmp_path / f"a{suffix}", environment("x86_64", files={"noise": NOISE})).read_bytes()
    with pytest.raises(ArchiveError, match="truncated or corrupt"):
        examine(io.BytesIO(data[: int(len(data) * share)]), f"a{suffix}")


@pytest.mark.parametrize(
    "damage",
    [
        lambda tar: tar[:1024],
        lambda tar: tar[:1024] + b"?" + tar[1025:],
        lambda tar: tar[:1024] + bytes(300_000) + tar[1024:],
    ],
)
def test_a_tar_damaged_between_entries_is_not_taken_for_a_short_one(tmp_path, damage):
    data = damage(pack(tmp_path / "a.tar", environment("x86_64")).read_bytes())
    for name, packed in (("a.tar", data), ("a.tgz", gzip.compress(data))):
        with pytest.raises(ArchiveError, match="truncated or corrupt"):
            examine(io.BytesIO(packed), name)


@pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])
def test_a_changed_byte_is_found_on_reading(tmp_path, suffix):
    data = bytearray(pack(tmp_path / f"a{suffix}", {"noise": NOISE}).read_bytes())
    data[300_000] ^= 1
    with pytest.raises(ArchiveError, match="truncated or corrupt"):
        files_in(data, f"a{suffix}")


def test_a_zip_that_lost_its_middle_is_refused(tmp_path):
    data = pack(tmp_path / "a.zip", environment("x86_64", files={"noise": NOISE})).read_bytes()
    with pytest.raises(ArchiveError, match="bytes were lost"):
        examine(io.BytesIO(data[:5000] + data[6000:]), "a.zip")


def test_zips_that_java_cannot_unpack_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "lzma.zip", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("bin/python", "x")
    with pytest.raises(ArchiveError, match="bin/python, which is compressed by method 14"):
        contents_of(tmp_path / "lzma.zip")
    data = bytearray(pack(tmp_path / "a.zip", {"bin/python": "x"}).read_bytes())
    data[data.rfind(b"PK\1\2") + 8] |= 1
    with pytest.raises(ArchiveError, match="bin/python, which is encrypted"):
        examine(io.BytesIO(data), "a.zip")


def test_zip64_and_comments_are_read(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    data, files = io.BytesIO(), {"first": NOISE, "é/second": bytes(3_000_000), "empty": b""}
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.comment = b"packed on Monday"
        for name, content in files.items():
            archive.writestr(name, content)
    assert b"PK\6\6" in data.getvalue()
    assert files_in(data.getvalue(), "a.zip") == files


def test_sparse_files_and_long_names_from_real_tar(tmp_path):
    name = "n" * 150
    with (tmp_path / name).open("wb") as file:
        file.seek(2_000_000)
        file.write(b"end")
    (tmp_path / "after").write_text("after")
    data = subprocess.check_output(["tar", "-Sczf", "-", name, "after"], cwd=tmp_path)
    assert files_in(data, "a.tgz") == {name: bytes(2_000_000) + b"end", "after": b"after"}


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_read_error_passes_through_wherever_it_comes(tmp_path, suffix):
    data = pack(tmp_path / f"a{suffix}", environment("x86_64", files={"noise": NOISE})).read_bytes()
    examine(whole := Watched(data), f"a{suffix}")
    assert len(whole.starts) > 2
    for start in whole.starts:
        with pytest.raises(ConnectionResetError, match="lost"):
            examine(Watched(data, fail_after=start), f"a{suffix}")


def test_a_tar_is_read_once_and_a_zip_hardly(tmp_path):
    files = environment("x86_64", site={"big/core.so": elf("x86_64") + NOISE * 2, "big/data": NOISE})
    tar, zip_ = (Watched(pack(tmp_path / name, files).read_bytes()) for name in ("a.tgz", "a.zip"))
    assert examine(tar, "a.tgz") == examine(zip_, "a.zip")
    assert tar.taken <= len(tar.getvalue()) + 512
    assert zip_.taken < len(zip_.getvalue()) / 10


def test_a_zips_directory_is_refused_from_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(zips, "MAX_DIRECTORY_BYTES", 1000)
    with pytest.raises(ArchiveError, match="lists more than the limit"):
        examined(tmp_path, dict.fromkeys(map(str, range(100)), ""), "a.zip")


def test_names_from_real_zip_are_utf8(tmp_path):
    (tmp_path / "数据").write_text("x")
    subprocess.run(["zip", "-q", "a.zip", "数据"], cwd=tmp_path, env={"PATH": os.environ["PATH"]}, check=True)
    assert files_in((tmp_path / "a.zip").read_bytes(), "a.zip") == {"数据": b"x"}


@pytest.mark.parametrize(("suffix", "most_bytes"), [(".zip", 800), (".tar", 300)])
def test_ordinary_entries_cost_little_memory(tmp_path, suffix, most_bytes):
    def peak(count):
        path = pack(tmp_path / f"a{suffix}", {f"lib/module{number}.py": "" for number in range(count)})
        tracemalloc.start()
        try:
            contents_of(path)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert (peak(2400) - peak(1200)) / 1200 < most_bytes


@pytest.mark.parametrize("suffix", FORMATS)
def test_the_limit_on_entries(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(members, "MAX_ENTRIES", 4)
    assert examined(tmp_path, environment("x86_64"), f"a{suffix}").environments
    with pytest.raises(ArchiveError, match="limit of 4 entries"):
        examined(tmp_path, environment("x86_64", files={"fifth": ""}), f"a{suffix}")


@pytest.mark.parametrize(
    ("kind", "message"), [(tarfile.REGTYPE, "limit of 32 GB"), (tarfile.XHDTYPE, "truncated or corrupt")]
)
def test_a_huge_tar_entry_is_refused_from_its_header(kind, message):
    header = tarfile.TarInfo("huge")
    header.type, header.size = kind, 40 * 10**9
    file = Watched(header.tobuf(tarfile.GNU_FORMAT) + bytes(5_000_000))
    with pytest.raises(ArchiveError, match=message):
        examine(file, "a.tar")
    assert file.taken < 2_000_000


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_path_that_climbs_is_refused(tmp_path, suffix):
    with pytest.raises(ArchiveError, match="outside its folder"):
        examined(tmp_path, {"../env/bin/python": elf("x86_64")}, f"a{suffix}")


def test_a_hard_link_needs_its_file(tmp_path):
    with pytest.raises(ArchiveError, match="hard link"):
        examined(tmp_path, {"bin/python": HardLink("gone")})


def test_conda_packs_hard_link_with_data_gets_its_own_remedy(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("first"))
        link = tarfile.TarInfo("second")
        link.type, link.linkname, link.size = tarfile.LNKTYPE, "first", 4
        archive.addfile(link, io.BytesIO(b"data"))
    assert subprocess.run(["tar", "-xf", "a.tar"], cwd=tmp_path, capture_output=True).returncode != 0
    with pytest.raises(ArchiveError, match=r"hard link second is followed by data.*--link-mode copy"):
        contents_of(tmp_path / "a.tar")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    files = environment("aarch64", files={"lib/libz.so": Symlink("x" * 120), "conda-meta/state": "{}"})
    folder = tmp_path_factory.mktemp("samples")
    return {suffix: pack(folder / f"a{suffix}", files).read_bytes() for suffix in FORMATS}


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.sampled_from(FORMATS), st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255)), max_size=4))
def test_damage_gives_a_result_or_an_archive_error(samples, suffix, changes):
    data = bytearray(samples[suffix])
    for position, value in changes:
        data[position % len(data)] = value
    try:
        examine(io.BytesIO(data), f"a{suffix}")
    except ArchiveError as error:
        assert data != samples[suffix]
        assert str(error).startswith(f"a{suffix} ")
