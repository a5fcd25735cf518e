"""What a key leaves out of a URL. This is a stored format: a change loses users their stored builds.

It is no detector of secrets. Whatever might also choose the content stays in, at the cost of a new
build when it changes.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

_URL = re.compile(r"(?P<site>://[^/?#\s]*)(?P<path>[^?#\s]*)(?P<rest>\S*)")
# The second form is a password whose slash was not escaped. Before `/~`, the user chooses the folder.
_LOGIN = re.compile(r"(?<=://)(?:[^/?#\s]*@|[\w.%-]+:(?![0-9]+[/?#])\S{1,500}?@)(?![^/\s]*/~)")
_CONDA_TOKEN = re.compile(r"(://[^/\s]+)/t/[\w-]+(?=/[^/\s])")
_QUERY_FIELD = re.compile(r"(?<=[?&])([\w.-]+)=([^&#]*)")
_CREDENTIAL = re.compile(
    r"(token|passw(or)?d|secret|credentials?|signature|(api|access|secret|license)[_-]?key([_-]?id)?"
    r"|(?<![a-z])(pass|pwd|auth|sig|pat))$",
    re.IGNORECASE,
)
_PACKAGE_FILE = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".zip")


def without_credentials(line: str, variables: Mapping[str, str] | None = None) -> str:
    """`variables` are those that were filled into URLs."""
    tokens = {value for name, value in (variables or {}).items() if _CREDENTIAL.search(name)}

    def without_value(field: re.Match[str]) -> str:
        return f"{field[1]}=***" if _CREDENTIAL.search(field[1]) or field[2] in tokens else field[0]

    def without_tokens(url: re.Match[str]) -> str:
        path = "/".join("***" if part in tokens else part for part in url["path"].split("/"))
        # Elsewhere a token may be all that names the content, as in a link for sharing.
        if path.endswith(_PACKAGE_FILE) or line.startswith(("--index-url", "--extra-index-url")):
            return url["site"] + path + _QUERY_FIELD.sub(without_value, url["rest"])
        return url["site"] + path + url["rest"]

    return _URL.sub(without_tokens, _LOGIN.sub("", line, count=1))


def channel_without_credentials(channel: str, variables: Mapping[str, str]) -> str:
    return _CONDA_TOKEN.sub(r"\1", without_credentials(channel, variables).replace("/t/***/", "/"), count=1)
