import io
import os
import py_compile
import subprocess
import sys
import tarfile

import pytest

from airflow_pyspark_hetero.envs.extract import extract
from airflow_pyspark_hetero.envs.inspect import members
from airflow_pyspark_hetero.errors import ArchiveError
from tests.archives import MODIFIED, HardLink, Symlink, pack


def extracted(archive):
    with archive.open("rb") as file:
        extract(file, archive.name, archive.parent / "out")
    return archive.parent / "out"


def test_files_are_executable_and_links_work(tmp_path):
    files = {
        "./a/bin/run": "#!/bin/sh\necho ran",
        "b/hard": HardLink("./a/bin/run"),
        "b/bin": Symlink("../a/bin"),
        "b/same": HardLink("b/bin"),
    }
    out = extracted(pack(tmp_path / "a.tgz", files))
    assert subprocess.check_output(out / "b/same/run") == b"ran\n"
    assert (out / "b/hard").samefile(out / "a/bin/run")
    assert (out / "b/hard").stat().st_mtime == MODIFIED
    assert (out / "b/hard").stat().st_mode & 0o222 == 0


def test_a_zip_symlink_becomes_text_as_under_yarn(tmp_path):
    assert (extracted(pack(tmp_path / "a.zip", {"link": Symlink("target")})) / "link").read_text() == "target"


@pytest.mark.parametrize(
    "command",
    [
        ["tar", "-czf", "../a.tgz", "."],
        ["tar", "--format=pax", "-cf", "../a.tar", "."],
        ["zip", "-qr", "../a.zip", "."],
    ],
)
def test_bytecode_stays_valid(tmp_path, command):
    source = tmp_path / "source/module.py"
    source.parent.mkdir()
    source.write_text("print('compiled')")
    os.utime(source, (MODIFIED + 1.5,) * 2)
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    source.write_text("print('reparsed')")
    os.utime(source, (MODIFIED + 1.5,) * 2)
    subprocess.run(command, cwd=source.parent, check=True)
    out = extracted(next(tmp_path.glob("a.*")))
    assert subprocess.check_output([sys.executable, "-Sc", "import module"], cwd=out) == b"compiled\n"


def test_a_later_entry_replaces_an_earlier_one_but_not_its_hard_links(tmp_path):
    out = extracted(pack(tmp_path / "a.tar", {"a": "old", "b": HardLink("a"), "./a": "new"}))
    assert ((out / "a").read_text(), (out / "b").read_text()) == ("new", "old")


@pytest.mark.parametrize(
    "files",
    [
        {"../outside/kept": "changed"},
        {"door": Symlink("../outside"), "door/kept": "changed"},
        {"door": Symlink("../outside"), "door/new": Symlink("anywhere")},
        {"door": Symlink("../outside"), "copy": HardLink("door/kept")},
        {"copy": HardLink("../outside/kept")},
        {"file": "", "file/below": ""},
        {"n" * 300: ""},
    ],
)
def test_nothing_is_written_outside(tmp_path, files):
    kept = tmp_path / "outside/kept"
    kept.parent.mkdir()
    kept.write_text("kept")
    with pytest.raises(ArchiveError, match=r"^a\.tar "):
        extracted(pack(tmp_path / "a.tar", files))
    assert list(kept.parent.iterdir()) == [kept]
    assert (kept.read_text(), kept.stat().st_nlink) == ("kept", 1)


def test_absolute_paths_and_overwritten_links_land_inside(tmp_path):
    outside = tmp_path / "outside"
    out = extracted(pack(tmp_path / "a.tar", {str(outside): "1", "a": Symlink(str(outside)), "./a": "2"}))
    assert not outside.exists()
    assert ((out / str(outside)[1:]).read_text(), (out / "a").read_text()) == ("1", "2")


def test_devices_and_setuid_bits_are_left_out(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name, kind in {
            "device": tarfile.CHRTYPE,
            "pipe": tarfile.FIFOTYPE,
            "file": tarfile.REGTYPE,
        }.items():
            info = tarfile.TarInfo(name)
            info.type, info.mode = kind, 0o6777
            archive.addfile(info, io.BytesIO())
    (only,) = extracted(tmp_path / "a.tar").iterdir()
    assert (only.name, only.stat().st_mode & 0o6000) == ("file", 0)


def test_a_zip_past_the_limit_is_refused_before_any_writing(tmp_path, monkeypatch):
    monkeypatch.setattr(members, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ArchiveError, match="unpacks to more than the limit"):
        extracted(pack(tmp_path / "a.zip", {"a": bytes(600), "b": bytes(600)}))
    assert not (tmp_path / "out").exists()


def test_a_zip_member_cannot_outgrow_its_stated_size(tmp_path):
    archive = pack(tmp_path / "a.zip", {"a": bytes(5_000_000)})
    data = bytearray(archive.read_bytes())
    size_at = data.rfind(b"PK\1\2") + 24
    data[size_at : size_at + 4] = (10).to_bytes(4, "little")
    archive.write_bytes(data)
    with pytest.raises(ArchiveError, match="truncated or corrupt"):
        extracted(archive)
    assert (tmp_path / "out/a").stat().st_size <= 10
