"""Picks the cause out of a failed build's output."""

from __future__ import annotations

import re

_MAX_LINES = 6
_MAX_LINE_CHARACTERS = 240
_DECISIVE = re.compile(
    r"\berror\b ?:|Error:|\b(ERROR|CRITICAL)\b|CMake Error|cannot find -l|undefined reference|not found"
)
_WRAPPING = re.compile(
    r"Failed to (download and )?build|The build backend returned|Call to `|^hint:|collect2:"
)
_MISSING = re.compile(
    r"fatal error: (?P<header>\S+): No such file|cannot find -l(?P<library>[\w+.-]+)"
    r"|(?P<program>\w+[_-]config)\b.{0,30}(?:not found|No such file)"
)
# By the start of a header's, a library's or a configuration program's name.
_CONDA_PACKAGES = {
    r"zlib|z$": "zlib",
    r"bzlib|bz2": "bzip2",
    r"lzma": "xz",
    r"zstd": "zstd",
    r"lz4": "lz4-c",
    r"snappy": "snappy",
    r"yaml": "yaml",
    r"gmp": "gmp",
    r"ffi": "libffi",
    r"openssl|ssl$|crypto$": "openssl",
    r"sasl": "cyrus-sasl",
    r"krb5|gssapi": "krb5",
    r"lber|ldap": "openldap",
    r"libpq|pq$|pg_config": "libpq",
    r"mysql|mariadb": "mysql-devel",
    r"sql(ext)?\.h|odbc": "unixodbc",
    r"librdkafka|rdkafka": "librdkafka",
    r"libxml|xml2": "libxml2-devel",
    r"libxslt|xslt": "libxslt",
    r"geos": "geos",
    r"gdal|cpl_": "gdal",
    r"hdf5": "hdf5",
    r"curl": "libcurl",
    r"jpeg": "libjpeg-turbo",
}
_LANGUAGES = {"Rust": r"\b(cargo|rustc|Rust compiler)\b", "Fortran": r"\b(gfortran|Fortran compiler)\b"}


def decisive_lines(output: str) -> str:
    lines = [line.strip() for line in output.splitlines()]
    lines = [line for line in lines if line and not _WRAPPING.search(line)]
    chosen = list(dict.fromkeys(filter(_DECISIVE.search, lines)))[:_MAX_LINES] or lines[-_MAX_LINES:]
    return "\n".join(_without_folders(line)[:_MAX_LINE_CHARACTERS] for line in chosen)


def way_out(output: str) -> str:
    """Empty unless the output shows that a library or a compiler is missing."""
    if missing := _MISSING.search(output):
        name = missing["header"] or missing["library"] or missing["program"]
        known = [package for start, package in _CONDA_PACKAGES.items() if re.match(start, name)]
        package = f"the conda package {known[0]}" if known else "the conda package that has it"
        shown = f"lib{name}" if missing["library"] else name
        return f"It needs {shown}. List {package} in an environment.yml, with this package under `pip:`."
    for language, pattern in _LANGUAGES.items():
        if re.search(pattern, decisive_lines(output)):
            return f"It needs a {language} compiler, and only C and C++ can be compiled here."
    if "Exec format error" in output:
        return "Its build runs a program that it has compiled, so it cannot be built for another CPU."
    return ""


def _without_folders(line: str) -> str:
    return re.sub(r"(?<![\w./:])/(?:[^\s/:'\"]+/){3,}", ".../", line)
