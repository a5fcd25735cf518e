"""Picks the reader by the archive's name, as YARN does."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

from airflow_pyspark_hetero.envs.inspect.members import Member, archive_suffix, damaged
from airflow_pyspark_hetero.envs.inspect.tars import tar_members
from airflow_pyspark_hetero.envs.inspect.zips import zip_members
from airflow_pyspark_hetero.errors import ArchiveError

_SAME_FORMAT = {".jar": ".zip", ".tgz": ".tar.gz"}
_SIGNATURES = (
    (257, b"ustar", ".tar"),
    (0, b"PK\3\4", ".zip"),
    (0, b"\x1f\x8b", ".tar.gz"),
    (0, b"BZh", "bzip2"),
    (0, b"\xfd7zXZ", "xz"),
    (0, b"\x28\xb5\x2f\xfd", "zstd"),
    (0, b"7z\xbc\xaf", "7z"),
    (0, b"Rar!", "rar"),
    (0, b"hsqs", "squashfs"),
)


def is_zip(name: str) -> bool:
    return _format(name) == ".zip"


def read_members(file: BinaryIO, name: str) -> Iterator[Member]:
    """Every file, folder and link, within the limits. Devices and pipes are left out."""
    named = _format(name)
    file.seek(0)
    head = file.read(512)
    if not head:
        raise damaged(name, "it is empty")
    found = next((label for at, signature, label in _SIGNATURES if head.startswith(signature, at)), named)
    if found != named:
        remedy = f"Rename it to end in {found}" if found.startswith(".") else "Pack it again as .tar.gz"
        raise ArchiveError(f"{name} is really a {found} file, and YARN unpacks by the name. {remedy}.")
    if named == ".zip":
        return zip_members(file, name)
    file.seek(0)
    return tar_members(file, name, compressed=named == ".tar.gz")


def _format(name: str) -> str:
    suffix = archive_suffix(name)
    return _SAME_FORMAT.get(suffix, suffix)
