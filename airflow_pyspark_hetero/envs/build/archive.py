"""Writes a listing as one reproducible .tar.gz, joined from pieces that are compressed apart and cached.

No gzip library joins pieces into one member. Without them, adding one package to an environment would
take four times as long.
"""

from __future__ import annotations

import hashlib
import os
import struct
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from zlib_ng import zlib_ng

from airflow_pyspark_hetero.envs.build.bytecode import compile_sources
from airflow_pyspark_hetero.envs.build.listing import ListedFile, Listing, folders_of
from airflow_pyspark_hetero.envs.build.report import Progress
from airflow_pyspark_hetero.envs.build.workspace import Workspace
from airflow_pyspark_hetero.errors import BuildError

_MAX_THREADS = 8
_PIECE_FORMAT = 2  # raise this when the same files should give other bytes
_LEVEL = 5
_TIME = 946684800  # fixed, and late enough for a job to put the files in a zip
_PIECE_WORK = 16 << 20
_COMPILE_WORK = 12  # compiling a byte takes about as long as compressing this many
_BLOCK = 1 << 20
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\x03"
_LAST_DEFLATE_BLOCK = b"\x03\0"
_SUMMARY = struct.Struct("<IQQQ")
_CHECK = struct.Struct("<I")


@dataclass(frozen=True, slots=True)
class _Member:
    name: str
    entry: ListedFile | None = None
    """None for a folder."""
    same_as: str = ""

    def identity(self) -> tuple[object, ...]:
        entry = self.entry
        return self.name, self.same_as, entry and (entry.digest, entry.size, entry.link, entry.executable)


@dataclass
class _Piece:
    owner: str
    members: list[_Member] = field(default_factory=list)
    work: int = 0
    ends_archive: bool = False


@dataclass
class Totals:
    unpacked_bytes: int = 0
    entries: int = 0
    package_bytes: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Packer:
    workspace: Workspace
    python: Path
    python_version: str

    def write(self, listing: Listing, output: Path, progress: Progress) -> Totals:
        pieces = _plan_pieces(listing)
        step, done, work = "Compiling and compressing", 0, sum(piece.work for piece in pieces)
        progress(step, done, work)
        files = []
        with ThreadPoolExecutor(min(_MAX_THREADS, len(os.sched_getaffinity(0)))) as pool:
            for piece, file in zip(pieces, pool.map(self._compress_piece, pieces), strict=True):
                files.append((piece.owner, file))
                progress(step, done := done + piece.work, work)
        output.parent.mkdir(parents=True, exist_ok=True)
        return _join_pieces(files, output)

    def _compress_piece(self, piece: _Piece) -> Path:
        """A file of deflate blocks, then `_SUMMARY`, then a checksum of both."""
        recipe = [member.identity() for member in piece.members]
        tools = (_PIECE_FORMAT, _LEVEL, zlib_ng.ZLIBNG_VERSION, self.python_version, piece.ends_archive)
        path = self.workspace.pieces / hashlib.sha256(ascii([tools, recipe]).encode()).hexdigest()
        if _is_whole(path):
            os.utime(path)
            return path
        compressor = zlib_ng.compressobj(_LEVEL, wbits=-15)
        check = checksum = length = 0
        totals = Totals()
        with tempfile.NamedTemporaryFile(dir=self.workspace.scratch, delete=False) as file:
            for block in self._generate_tar(piece, totals):
                checksum, length = zlib_ng.crc32(block, checksum), length + len(block)
                file.write(packed := compressor.compress(block))
                check = zlib_ng.crc32(packed, check)
            # A sync flush ends on a whole byte without ending the stream, so pieces can follow each other.
            ending = compressor.flush(zlib_ng.Z_SYNC_FLUSH)
            ending += _SUMMARY.pack(checksum, length, totals.unpacked_bytes, totals.entries)
            file.write(ending + _CHECK.pack(zlib_ng.crc32(ending, check)))
        os.replace(file.name, path)
        return path

    def _generate_tar(self, piece: _Piece, totals: Totals) -> Iterator[bytes]:
        sources = {
            each.entry.digest: (each.entry.bytecode_of, each.entry.read())
            for each in piece.members
            if each.entry and each.entry.bytecode_of and not each.same_as
        }
        compiled = compile_sources(self.python, sources)
        for member in piece.members:
            entry, info = member.entry, tarfile.TarInfo(member.name)
            info.mtime, info.mode = _TIME, 0o644 if entry and not entry.executable else 0o755
            blocks: Iterator[bytes] = iter(())
            if entry is None:
                info.type = tarfile.DIRTYPE
            elif entry.bytecode_of and entry.digest not in compiled:
                continue
            elif entry.link:
                info.type, info.linkname, info.mode = tarfile.SYMTYPE, entry.link, 0o777
            elif member.same_as:
                info.type, info.linkname = tarfile.LNKTYPE, member.same_as
            elif entry.bytecode_of:
                info.size, blocks = len(compiled[entry.digest]), iter([compiled[entry.digest]])
            else:
                info.size, blocks = entry.size, entry.blocks()
            yield info.tobuf(tarfile.GNU_FORMAT, "utf-8")
            missing = info.size
            for block in blocks:
                missing -= len(block)
                yield block
            if missing:
                raise BuildError(f"{member.name} changed in a download cache during the build. Build again.")
            yield bytes(-info.size % tarfile.BLOCKSIZE)
            totals.entries += 1
            totals.unpacked_bytes += info.size
        if piece.ends_archive:
            yield bytes(2 * tarfile.BLOCKSIZE)


def _plan_pieces(listing: Listing) -> list[_Piece]:
    """Top-level files and folders, then each package with its architectures side by side, then links."""
    start = [_Member(name, entry) for name, entry in listing.items() if "/" not in name]
    pieces = [_Piece("", start + [_Member(folder) for folder in sorted(folders_of(listing))], work=1)]
    files = sorted(
        (entry.owner, bool(entry.bytecode_of), name.partition("/")[2], name)
        for name, entry in listing.items()
        if "/" in name and not entry.link
    )
    first_copies: dict[tuple[str, str, str, bool], str] = {}
    previous = None
    for owner, _, path, name in files:
        entry = listing[name]
        # Copies of one path stay in one piece, which alone learns whether that source compiles.
        if owner != pieces[-1].owner or (pieces[-1].work > _PIECE_WORK and path != previous):
            pieces.append(_Piece(owner))
        first = first_copies.setdefault((owner, path, entry.digest, entry.executable), name)
        pieces[-1].members.append(_Member(name, entry, "" if first == name else first))
        pieces[-1].work += 1 + (first == name) * entry.size * (_COMPILE_WORK if entry.bytecode_of else 1)
        previous = path
    links = [_Member(name, entry) for name, entry in sorted(listing.items()) if entry.link]
    return [*pieces, _Piece("", links, work=1, ends_archive=True)]


def _is_whole(path: Path) -> bool:
    check = 0
    try:
        with path.open("rb") as file:
            while block := file.read(_BLOCK):
                check = zlib_ng.crc32(block, check)
    except FileNotFoundError:
        return False
    return check == zlib_ng.crc32(_CHECK.pack(0))  # any data followed by its own CRC gives this one value


def _join_pieces(pieces: list[tuple[str, Path]], output: Path) -> Totals:
    """One gzip member, since some readers stop after the first."""
    totals, checksum, length = Totals(), 0, 0
    with output.open("xb") as archive:
        archive.write(_GZIP_HEADER)
        for owner, path in pieces:
            size = path.stat().st_size - _SUMMARY.size - _CHECK.size
            with path.open("rb") as piece:
                for done in range(0, size, _BLOCK):
                    archive.write(piece.read(min(_BLOCK, size - done)))
                its_checksum, its_length, unpacked, entries = _SUMMARY.unpack(piece.read(_SUMMARY.size))
            checksum, length = zlib_ng.crc32_combine(checksum, its_checksum, its_length), length + its_length
            totals.unpacked_bytes += unpacked
            totals.entries += entries
            if owner:
                totals.package_bytes[owner] += size
        archive.write(_LAST_DEFLATE_BLOCK + struct.pack("<II", checksum, length % 2**32))
    return totals
