"""Plain columns, which read as well in a log or a pipe as on a terminal."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text


def format_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    table, text = Table(*headings, box=None, pad_edge=False), io.StringIO()
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    Console(file=text, width=10_000, color_system=None).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
