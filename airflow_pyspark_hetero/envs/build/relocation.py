"""Rewrites the files that name the place of installation, so that they work from any folder."""

from __future__ import annotations

import json
import posixpath
import re
import shlex
from collections.abc import Iterable

from airflow_pyspark_hetero.envs.build.environment_file import VARIABLE_NAME
from airflow_pyspark_hetero.envs.build.listing import ListedFile, Listing, file_holding

# What conda packages are told their prefix is. Only root could put files there for them to find.
PLACEHOLDER_PREFIX = "/nonexistent/pyspark-hetero"
_PLACEHOLDER = PLACEHOLDER_PREFIX.encode()
_ACTIVATION = "etc/conda/activate.d/"
_PYTHON_SHEBANG = re.compile(
    rb"#!/bin/sh\n'''exec' [^\n]*python[^\n]*\n' '''\n"  # installers' form for a long path
    rb"|#! ?/[^\n]*/bin/python[\d.]*(?P<flags> -\w+)? *\r?\n"
)
_SHELL_TOKEN = re.compile(
    rb"""(?<!\S)#[^\n]*|\\.|"(?:\\.|[^"\\])*"|'[^']*'|""" + re.escape(_PLACEHOLDER), re.DOTALL
)
_SYSCONFIG_ENDING = f"""
import os as _os, sys as _sys
build_time_vars = {{
    _name: _value.replace({PLACEHOLDER_PREFIX!r}, _os.path.abspath(_sys.base_prefix))
    if isinstance(_value, str) else _value
    for _name, _value in build_time_vars.items()
}}
""".encode()
# OpenSSL looks for its authorities at a path that is compiled in, so it would trust no server.
_SSL_ENDING = b"""

def _set_default_verify_paths(self):
    _SSLContext.set_default_verify_paths(self)
    bundle = os.path.join(sys.base_prefix, "ssl", "cacert.pem")
    if "SSL_CERT_FILE" not in os.environ and os.path.exists(bundle):
        self.load_verify_locations(bundle)

SSLContext.set_default_verify_paths = _set_default_verify_paths
"""


def relocate(listing: Listing, with_prefix: set[str], variables: Iterable[tuple[str, str]]) -> None:
    """`with_prefix` names the text files that hold the placeholder."""
    exported: dict[str, str] = {}
    for path, entry in sorted(listing.items()):
        if entry.link.startswith(f"{PLACEHOLDER_PREFIX}/"):
            entry.link = posixpath.relpath(entry.link, posixpath.dirname(f"{PLACEHOLDER_PREFIX}/{path}"))
        if entry.link:
            continue
        if path.startswith(_ACTIVATION) and path.endswith(".sh"):
            entry.replace(with_prefix_variable(entry.read()))
        elif path.startswith("etc/conda/env_vars.d/"):
            exported |= json.loads(entry.read())
        elif path in with_prefix and path.endswith(".pth"):
            top = posixpath.relpath("/", posixpath.dirname(f"/{path}")).encode()
            entry.replace(re.sub(b"(?m)^" + re.escape(_PLACEHOLDER), top, entry.read()))
        elif path in with_prefix and re.search(r"/_sysconfigdata[^/]*\.py$", path):
            # zoneinfo and compilers take their folders from here.
            entry.replace(entry.read() + _SYSCONFIG_ENDING)
        elif re.fullmatch(r"lib/python[\d.]+/ssl\.py", path):
            entry.replace(entry.read() + _SSL_ENDING)
        elif (path.startswith("bin/") or path in with_prefix) and entry.head().startswith(b"#!"):
            python = posixpath.relpath("/bin/python3", posixpath.dirname(f"/{path}"))
            _relocate_script(entry, f'$(dirname -- "$(readlink -f -- "$0")")/{python}')
    exported |= dict(variables)
    lines = [
        f"export {name}={shlex.quote(str(value))}\n"
        for name, value in exported.items()
        if VARIABLE_NAME.fullmatch(name)
    ]
    if lines:
        # Named to sort first: conda sets variables before it runs the packages' scripts.
        listing[f"{_ACTIVATION}000-variables.sh"] = file_holding(
            "python", with_prefix_variable("".join(lines).encode())
        )


def relocate_layer(listing: Listing) -> None:
    """A layer's scripts run on the Python of its base."""
    for path, entry in listing.items():
        if path.startswith("bin/") and not entry.link and entry.head().startswith(b"#!"):
            _relocate_script(entry, "$CONDA_PREFIX/bin/python3")


def with_prefix_variable(script: bytes) -> bytes:
    """Put $CONDA_PREFIX for the placeholder, in the form that the quotes around it need."""

    def replaced(token: re.Match[bytes]) -> bytes:
        forms = {b"'": b"""'"${CONDA_PREFIX}"'""", b'"': b"${CONDA_PREFIX}"}
        return token[0].replace(_PLACEHOLDER, forms.get(token[0][:1], b'"${CONDA_PREFIX}"'))

    return _SHELL_TOKEN.sub(replaced, script)


def _relocate_script(entry: ListedFile, python: str) -> None:
    """`python` is expanded by the shell."""
    script = entry.read()
    if shebang := _PYTHON_SHEBANG.match(script):
        body = script[shebang.end() :]
        # After a form feed, Python sees a comment and sh a failing command. The usual string
        # trick would break a script that has a docstring and a __future__ import.
        launch = b'\f#/ 2>/dev/null; exec "%s"%s "$0" "$@"' % (python.encode(), shebang["flags"] or b"")
        separator = b" " if body.startswith(b"#") else b"\n"  # a coding comment must stay on line 2
        entry.replace(b"#!/bin/sh\n" + launch + separator + body)
    elif script.startswith(b"#!" + _PLACEHOLDER + b"/bin/"):
        entry.replace(b"#!/usr/bin/env " + script.removeprefix(b"#!" + _PLACEHOLDER + b"/bin/"))
