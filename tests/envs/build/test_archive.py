import os
import platform
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from airflow_pyspark_hetero.cache import cache_folder
from airflow_pyspark_hetero.envs.build import archive
from airflow_pyspark_hetero.envs.build.bytecode import add_bytecode
from airflow_pyspark_hetero.envs.build.workspace import open_workspace
from tests.envs.build.packages import listing_of
from tests.envs.build.running import unpack

MINOR = f"3.{sys.version_info.minor}"
SITE = f"lib/python{MINOR}/site-packages"
LONG_NAME = f"{SITE}/native/{'é' * 120}"


def write(output, added=None):
    listings = {}
    for arch in ("x86_64", "aarch64"):
        files = {f"{SITE}/native/__init__.py": "VALUE = 1", f"{SITE}/native/template.py": "{% if %}"}
        listings[arch] = listing_of(files | {f"{SITE}/native/cpu.py": f"NAME = {arch!r}", LONG_NAME: "data"})
        listings[arch] |= listing_of(added or {}, "added")
        add_bytecode(listings[arch], MINOR)
    merged = {f"{arch}/{path}": file for arch, files in listings.items() for path, file in files.items()}
    with open_workspace() as workspace:
        packer = archive.Packer(workspace, Path(sys.executable), platform.python_version())
        return packer.write(merged, output, lambda *_: None)


def pieces():
    return {path: path.stat().st_ino for path in (cache_folder("build") / "pieces").iterdir()}


@pytest.mark.parametrize("piece_work", [1, 1 << 20])
def test_tar_unpacks_it_with_copies_linked_and_bytecode_in_force(tmp_path, monkeypatch, piece_work):
    monkeypatch.setattr(archive, "_PIECE_WORK", piece_work)
    totals = write(tmp_path / "a.tar.gz")
    top = unpack(tmp_path / "a.tar.gz", tmp_path / "top")
    assert totals.entries == sum(len(folders + files) for _, folders, files in os.walk(top))
    assert (top / "x86_64" / LONG_NAME).samefile(top / "aarch64" / LONG_NAME)
    (top / "aarch64" / SITE / "native/__init__.py").write_text("VALUE = 'the source was read'")
    command = [sys.executable, "-c", "import native.cpu; print(native.VALUE, native.cpu.NAME)"]
    assert subprocess.check_output(command, cwd=top / "aarch64" / SITE) == b"1 aarch64\n"


def test_it_is_one_gzip_member(tmp_path):
    write(tmp_path / "a.tar.gz")
    reader = zlib.decompressobj(31)
    assert reader.decompress((tmp_path / "a.tar.gz").read_bytes()).endswith(bytes(1024))
    assert reader.eof and not reader.unused_data


def test_an_added_package_redoes_no_other_package(tmp_path):
    write(tmp_path / "a.tar.gz")
    before = pieces()
    write(tmp_path / "b.tar.gz", {f"{SITE}/added.txt": "data"})
    assert before.items() < pieces().items()
    assert len(pieces()) == len(before) + 1


def test_concurrent_builds_and_damaged_pieces_give_the_same_bytes(tmp_path):
    outputs = [tmp_path / f"{number}.tar.gz" for number in range(4)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(write, outputs[1:]))
    for number, piece in enumerate(pieces()):
        piece.write_bytes(piece.read_bytes()[: number * 10])
    write(outputs[0])
    assert len({output.read_bytes() for output in outputs}) == 1
    assert sorted(tmp_path.iterdir()) == outputs
