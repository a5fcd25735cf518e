"""Passes one job's output on, in pieces whose number and size are bounded."""

from __future__ import annotations

import os
import time
from pathlib import Path

from .folder import Folder
from .protocol import END, OUTPUT

MOST_PIECE_BYTES, MOST_BYTES = 8 * 2**20, 64 * 2**20
_SHORTEST_PAUSE, _LONGEST_PAUSE = 2, 60


class Output:
    def __init__(self, folder: Folder, job: str, path: Path) -> None:
        self._folder, self._job, self.path = folder, job, path
        self._read = self._sent = 0
        self._pending: Path | None = None
        self._has_ended = False
        self._started = self._last_piece = time.monotonic()
        path.touch()

    def tell(self, message: str) -> None:
        with self.path.open("a") as file:
            print(message, file=file)

    def send_if_due(self) -> None:
        now = time.monotonic()
        pause = min(max((now - self._started) / 50, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if now - self._last_piece < pause:
            return
        self._last_piece = now
        self._send_pending()
        if self._sent < MOST_BYTES and self.path.stat().st_size > self._read:
            self._cut_piece(f"{OUTPUT}{self._read:015}")
            self._send_pending()

    def send_end(self, outcome: str) -> None:
        if not self._has_ended:
            self._send_pending()
            self._cut_piece(END + outcome)
            self._has_ended = True
        self._send_pending()

    def _cut_piece(self, name: str) -> None:
        piece = self.path.with_name(name)
        with self.path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            start = file.seek(max(self._read, size - MOST_PIECE_BYTES))
            gap = f"\n[{start - self._read:,} bytes are left out here]\n" if start > self._read else ""
            self._sent += piece.write_bytes(gap.encode() + file.read(size - start))
        self._read, self._pending = size, piece

    def _send_pending(self) -> None:
        """After a fault the very same piece goes again, since the task may have read it already."""
        if self._pending:
            self._folder.put(f"{self._job}/{self._pending.name}", str(self._pending))
            self._pending.unlink()
            self._pending = None
