"""Leaves out what no job can use. Whatever these rules do not know stays."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection

from airflow_pyspark_hetero.envs.build.listing import Listing, folders_of
from airflow_pyspark_hetero.errors import BuildError

_MANUALS = re.compile(r"(share/)?man/|share/(doc|info|gtk-doc)/|etc/conda/test-files/")
_LICENCE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)
_BUILD_FILES = r"include/|lib/(pkgconfig|cmake)/|lib/[^/]*\.a$"
# The interpreter's own dependencies, by conda name. Naming one in environment.yml keeps it whole.
# Without these rules a small environment's download is 22% larger, in three times as many files.
_UNUSED = {
    "python": r"lib/python3\.1$|bin/(python3\.1$|idle)|compiler_compat/|.*\.py\.orig$"
    r"|lib/python[\d.]+/(idlelib|turtledemo|(lib2to3|distutils|ctypes|unittest|tkinter|sqlite3)/tests?)/",
    "ncurses": rf"{_BUILD_FILES}|bin/|share/(terminfo|tabset)/|lib/terminfo$",
    "tk": r"(?!lib/lib(tcl|tk)[\w.]*\.so|lib/tcl[\d.]+/[^/]+$|.*license)",
    "ld_impl_linux-64": "",
    "ld_impl_linux-aarch64": "",
    "icu": rf"{_BUILD_FILES}|s?bin/|lib/icu/",
    **dict.fromkeys(("bzip2", "libffi", "libnsl", "libuuid", "openssl", "readline", "zstd"), _BUILD_FILES),
}
NAMES_A_CPU = re.compile(r"x86|amd64|x64|aarch64|arm64", re.IGNORECASE)


def trim_conda(listing: Listing, named: Collection[str]) -> None:
    rules = {
        owner: re.compile(rule) for owner, rule in _UNUSED.items() if owner == "python" or owner not in named
    }
    for path, entry in list(listing.items()):
        manual = _MANUALS.match(path) and not _LICENCE.search(path)
        if manual or (entry.owner in rules and rules[entry.owner].match(path)):
            del listing[path]


def drop_foreign_binaries(listing: Listing, architecture: str) -> None:
    """Some wheels carry helpers for several CPUs. One that has only the wrong CPU's code is an error."""
    served = {entry.owner for entry in listing.values() if entry.cpu == architecture}
    for path, entry in list(listing.items()):
        if entry.cpu in (None, architecture):
            continue
        if entry.owner not in served and (".cpython-" in path or not NAMES_A_CPU.search(path)):
            raise BuildError(
                f"{entry.owner} holds {path}, which is {entry.cpu} code, and nothing for {architecture}. "
                f"Provide a wheel built for {architecture}, limit the package with the marker "
                f"`; platform_machine == '{entry.cpu}'`, or build for fewer architectures."
            )
        del listing[path]


def drop_broken_links(listing: Listing) -> None:
    """Also those that leave the environment. YARN fails on a link that leads nowhere."""
    folders = folders_of(listing)

    def leads_somewhere(path: str) -> bool:
        reached, ahead = "", path.split("/")
        for _ in range(1000):
            if not ahead:
                return reached in listing or reached in folders
            step = posixpath.normpath(posixpath.join(reached, ahead.pop(0)))
            if (entry := listing.get(step)) and entry.link:
                if entry.link.startswith("/"):
                    return False
                ahead[:0] = entry.link.split("/")
            else:
                reached = step
        return False

    for path in [path for path, entry in listing.items() if entry.link and not leads_somewhere(path)]:
        del listing[path]
