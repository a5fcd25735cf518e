"""A log file as a NodeManager serves it. Each function returns the file's length and its last bytes."""

from __future__ import annotations

import re
from html.entities import name2codepoint

from airflow_pyspark_hetero.errors import UnreachableError

_HEADER = re.compile(rb"^LogLength: ?(\d+)\nLog ?Contents:\n", re.MULTILINE)
_FOOTER = b"End of LogType:"


def is_framed(answer: bytes) -> bool:
    """Hadoop 2.7 sends the bare file, whatever size was asked for."""
    return answer.lstrip().startswith((b"Container: ", _FOOTER))


def unframe(answer: bytes, size: int) -> tuple[int, bytes]:
    if answer.lstrip().startswith(_FOOTER):  # from 2.10 to 3.2, an empty file has no header
        return 0, b""
    if not (header := _HEADER.search(answer)):
        raise UnreachableError("the logs hold no such file")
    length, body = int(header[1]), answer[header.end() :]
    body = body.rpartition(_FOOTER)[0] if _FOOTER in body else body
    # Some versions put a newline of their own before the footer.
    return length, body[: min(length, size)]


def read_page(page: str, start: int) -> tuple[int, bytes]:
    """From the web page that shows a file from `start`."""
    shown = re.search(r"<pre>(.*)</pre>", page, re.DOTALL)
    if not shown:
        raise UnreachableError("its node's page holds no such file")
    # Java escapes each half of a surrogate pair on its own, which html.unescape() would spoil.
    text = re.sub(r"&#(\d+);|&(\w+);", lambda it: chr(int(it[1] or name2codepoint[it[2]])), shown[1])
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    body = text.replace("\ufffd", "\udcff").encode(errors="surrogateescape")  # one byte that was not UTF-8
    return start + len(body), body
