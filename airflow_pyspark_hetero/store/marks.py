"""Empty files in a store's `used` folder, which tell `prune` what to spare.

<entry>@<user>         modified when that user last used the entry
<entry>.kept           someone holds the entry's location, so no task would make it again
<entry>.replaceable    a task put the entry there, and would do so again
"""

from __future__ import annotations

import logging
import posixpath
import time
from contextlib import suppress
from urllib.parse import quote

from airflow_pyspark_hetero.hadoop.files import FileSystem, UnavailableError

log = logging.getLogger(__name__)

KEPT, REPLACEABLE = ".kept", ".replaceable"


def mark_used(files: FileSystem, entry_path: str) -> None:
    _mark(files, entry_path, f"@{quote(files.user, safe='')}")


def mark_replaceable(files: FileSystem, entry_path: str) -> None:
    _mark(files, entry_path, REPLACEABLE)


def mark_kept(files: FileSystem, entry_path: str) -> None:
    if not _mark(files, entry_path, KEPT) and files.status(entry_path):
        log.warning(
            "%s cannot be marked as kept, so `store prune` may remove it. Ask the store's owner to run "
            "`pyspark-hetero check` on it, which marks it.",
            files.location(entry_path),
        )


def _mark(files: FileSystem, entry_path: str, ending: str) -> bool:
    folder, name = posixpath.split(entry_path)
    marker = f"{folder}/used/{name}{ending}"
    try:
        try:
            files.touch(marker, time.time())
        except FileNotFoundError:
            with suppress(FileExistsError):
                files.create(marker, [], 0o644)
    except UnavailableError:
        raise
    except OSError:  # a store that we may only read still serves
        return ending == KEPT and files.status(marker) is not None
    return True
