"""The archive as YARN would unpack it, holding only the few files that the checks look at."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from airflow_pyspark_hetero.envs.inspect.binaries import Binary, describe
from airflow_pyspark_hetero.envs.inspect.members import Kind, Member, damaged, shown
from airflow_pyspark_hetero.errors import ArchiveError

LIBRARY_NAME = re.compile(r"\.so(\.\d[\w.]*)?$")
# An activation script may be a link to any other shell script.
_TEXT = re.compile(
    r"/([^/]+\.sh|etc/conda/env_vars\.d/[^/]+|conda-meta/(state|history)|pyspark-hetero\.json"
    r"|lib/pkgconfig/python-[\d.]+\.pc|bin/(pip|pydoc)[\d.]*)$"
)
_NAME_ONLY = re.compile(r"/(conda-meta/[^/]+\.json|python[^/]*/os\.pyc?|[^/]+\.egg-info)$")
_PACKAGE_FOLDER = re.compile(r"\.(dist|egg)-info(?=/)|/lib(64)?/python\d\.\d+t?(?=/site-packages$)")
_PROGRAM = re.compile(r"(python|pypy)[\d.]*[dmt]?(\.exe)?$")
_MAX_TEXT_BYTES = 256 * 1024
_MAX_KEPT_BYTES = 96 * 2**20
_NODE_BYTES = 300
_MAX_LINK_HOPS = 40
_ZIP_CHUNKS_PER_BINARY = 48


@dataclass(eq=False, slots=True)
class File:
    size: int = 0
    zip_symlink: bool = False
    unread: Member | None = None  # a zip's members are read only when asked for
    text: bytes | None = None
    binary: Binary | None = None


@dataclass(eq=False, slots=True)
class Folder:
    children: dict[str, Folder | File | str] = field(default_factory=dict)  # str: a symlink's target


class OutsideError(Exception):
    """A symlink leaves the archive. The argument is its target."""


class Tree:
    def __init__(self, members: Iterable[Member], name: str, *, read_later: bool, remote: bool) -> None:
        self.top = Folder()
        self.remote = remote
        self.zip_symlinks: list[str] = []
        self._name, self._read_later = name, read_later
        self._file_hashes: set[int] = set()  # far smaller than the paths
        self._zip_binaries: dict[tuple[int, int | None], Binary] = {}
        self._kept_bytes = 0
        for member in members:
            self._add(member)

    def follow(self, path: str) -> tuple[str, Folder | File | None]:
        """The path without symlinks, and what is there. Raises OutsideError."""
        pending, names, hops, target = path.split("/")[::-1], list[str](), 0, path
        nodes: list[Folder | File | None] = [self.top]
        while pending:
            part = pending.pop()
            if part == ".." and names:
                del names[-1], nodes[-1]
            elif part == "..":
                raise OutsideError(target)
            elif part not in ("", "."):
                child = nodes[-1].children.get(part) if isinstance(nodes[-1], Folder) else None
                if not isinstance(child, str):
                    names.append(part)
                    nodes.append(child)
                    continue
                target, hops = child, hops + 1
                if target.startswith("/"):
                    raise OutsideError(target)
                if hops > _MAX_LINK_HOPS:
                    return path, None
                pending += target.split("/")[::-1]
        real = "/".join(names)
        return real, nodes[-1] or (File() if hash(real) in self._file_hashes else None)

    def find(self, path: str) -> Folder | File | None:
        try:
            return self.follow(path)[1]
        except OutsideError:
            return None

    def file(self, path: str) -> File | None:
        found = self.find(path)
        return found if isinstance(found, File) and not found.zip_symlink else None

    def names(self, path: str) -> list[str]:
        found = self.find(path)
        return sorted(found.children) if isinstance(found, Folder) else []

    def walk(self, path: str) -> Iterator[tuple[str, File]]:
        """The kept files below a folder, relative to it. Each folder is visited once."""
        pending, seen = [("", self.find(path))], set[Folder]()
        while pending:
            inner, node = pending.pop()
            if isinstance(node, File):
                yield inner[1:], node
            elif node and node not in seen:
                seen.add(node)
                for name, child in node.children.items():
                    below = f"{inner}/{name}"
                    pending.append((below, self.find(path + below) if isinstance(child, str) else child))

    def text(self, path: str) -> str:
        """The start of a text file; empty if there is none."""
        found = self.find(path)
        if not isinstance(found, File):
            return ""
        if found.text is None and found.unread:
            found.text = self._read_text(found.unread)
        return (found.text or b"").decode("utf-8-sig", errors="replace")

    def binary(self, file: File) -> Binary | None:
        if file.binary is None and file.unread:
            # `zip -r` stores a library again under each of its links.
            key = (file.size, file.unread.checksum)
            if key not in self._zip_binaries:
                self._zip_binaries[key] = describe(islice(file.unread.chunks(), _ZIP_CHUNKS_PER_BINARY))
            file.binary = self._zip_binaries[key]
        return file.binary

    def _add(self, member: Member) -> None:
        path, kind = member.path, member.kind
        base = path.rpartition("/")[2]
        if kind is Kind.HARD_LINK and hash(member.target) not in self._file_hashes:
            raise damaged(self._name, f"{shown(path)} is a hard link to a file that does not come before it")
        if kind is not Kind.FOLDER:
            self._file_hashes.add(hash(path))
        if base.startswith("._") or "__MACOSX" in path:
            return
        if ("-info/" in path or base == "site-packages") and (package := _PACKAGE_FOLDER.search(f"/{path}")):
            self._folder(path[: package.end() - 1])
        if kind is Kind.FOLDER:
            return
        if kind is Kind.SYMLINK:
            self._keep(len(member.target))
            self._place(path, member.target)
        elif kind is Kind.ZIP_SYMLINK:
            self._keep(len(path))
            self.zip_symlinks.append(path)
            self._place(path, File(member.size, zip_symlink=True, unread=member))
        elif not base.endswith((".py", ".pyc", ".h")) or base.startswith("os."):
            self._add_file(member, base)

    def _add_file(self, member: Member, base: str) -> None:
        is_binary = LIBRARY_NAME.search(base) or _PROGRAM.match(base)
        is_text = not is_binary and _TEXT.search(f"/{member.path}")
        if not (is_binary or is_text or _NAME_ONLY.search(f"/{member.path}")):
            return
        node: Folder | File | str
        if member.kind is Kind.HARD_LINK:
            parent, _, name = member.target.rpartition("/")
            node = self._folder(parent).children.get(name) or File()
        elif self._read_later:
            self._keep(2 * _NODE_BYTES + len(member.path))
            node = File(member.size, unread=member)
        elif is_binary:
            node = File(member.size, binary=describe(member.chunks()))
        else:
            node = File(member.size, text=self._read_text(member) if is_text else None)
        self._place(member.path, node)

    def _read_text(self, member: Member) -> bytes:
        text = b""
        for chunk in member.chunks():
            text += chunk
            if len(text) >= _MAX_TEXT_BYTES:
                break
        self._keep(len(text))
        return text

    def _place(self, path: str, node: Folder | File | str) -> None:
        parent, _, name = path.rpartition("/")
        self._keep(_NODE_BYTES + len(name))
        self._folder(parent).children[name] = node

    def _folder(self, path: str) -> Folder:
        folder = self.top
        for name in path.split("/") if path else ():
            child = folder.children.get(name)
            if not isinstance(child, Folder):
                self._keep(_NODE_BYTES + len(name))
                child = folder.children[name] = Folder()
            folder = child
        return folder

    def _keep(self, size: int) -> None:
        self._kept_bytes += size
        if self._kept_bytes > _MAX_KEPT_BYTES:
            raise ArchiveError(
                f"{self._name} holds so many links, libraries and activation scripts that listing them "
                f"passes the limit of {_MAX_KEPT_BYTES >> 20} MiB. Leave package caches out of it."
            )
