"""The archive store: files named by content, written aside, and never overwritten.

<store>/v1/<digest><suffix>        an entry
<store>/v1/used/<entry>...         marks that tell prune what to spare; see marks.py
<store>/v1/notes/built-<key>       the entry built for that request, a random word, and a layer's base
<store>/v1/notes/nodes-<key>       what a probe found on a cluster's nodes; it may be deleted
<store>/v1/notes/contents-<key>    what a check found in an archive; it may be deleted
<store>/v1/partial/<random>        uploads under way
<store>/v1/locks/<key>.<n>         builds and uploads under way
"""

from __future__ import annotations

import logging
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from airflow_pyspark_hetero.digests import DIGEST_LENGTH, digest_of_files, fingerprint
from airflow_pyspark_hetero.errors import StoreError
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from airflow_pyspark_hetero.hadoop.files import FileSystem, LocalFiles, Status, UnavailableError, chunks_of
from airflow_pyspark_hetero.store.locks import Lock, holding, tidy_briefly
from airflow_pyspark_hetero.store.marks import mark_replaceable, mark_used

log = logging.getLogger(__name__)

FORMAT = "v1"
DEFAULT_NAME = ".pyspark-hetero"
ENTRY_NAME = re.compile(rf"[0-9a-f]{{{DIGEST_LENGTH}}}\.(?:zip|jar|tar|tar\.gz|tgz)")
_ENTRY_PATH = re.compile(rf".*/{FORMAT}(?:-[^/]+)?/({ENTRY_NAME.pattern})")
_WORLD_WRITABLE, _STICKY = 0o002, 0o1000


@dataclass(frozen=True)
class _Replayable:
    """Lets a file system start an upload again after losing its connection."""

    chunks: Callable[[], Iterable[bytes]]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.chunks())


class Store:
    def __init__(self, files: FileSystem, root: str) -> None:
        """Creates what is missing, and refuses a folder that strangers could fill."""
        self.files = files
        # Locations that this object gave to its task, as against those that a user wrote down.
        self.claimed: set[str] = set()
        if isinstance(files, LocalFiles):
            root = str(Path(root).resolve())
        root_status = self._ensure(root, 0o700)
        if files.has_modes and root_status.mode & _WORLD_WRITABLE:
            self.folder, self._folder_mode = f"{root}/{FORMAT}-{files.user}", 0o700
        else:
            self.folder, self._folder_mode = f"{root}/{FORMAT}", root_status.mode & 0o2775 | 0o700
        self._file_mode = self._folder_mode & 0o644
        self._ensure(self.folder, self._folder_mode)
        if files.has_modes:
            self._refuse_if_open_to_strangers()

    @classmethod
    def at(cls, location: str, hadoop: HadoopSettings | FileSystems) -> Store:
        file_systems = hadoop if isinstance(hadoop, FileSystems) else FileSystems(hadoop)
        with explained(location):
            return cls(*file_systems.resolve(location))

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def location(self, name: str = "") -> str:
        return self.files.location(self.path(name))

    def claim(self, name: str) -> bool:
        """Whether the entry is there. Marking it first means that a prune under way spares it."""
        self.claimed.add(self.location(name))
        with explained(self.location()):
            mark_used(self.files, self.path(name))
            return self.files.status(self.path(name)) is not None

    def publish(self, name: str, chunks: Callable[[], Iterable[bytes]], description: str) -> str:
        """Returns the entry's location. `chunks` is called only if the entry is missing."""
        if not self.claim(name):
            with explained(self.location()), self.lock(name.replace(".", "_"), f"storing {description}"):
                self.subfolder("used")
                if not self.claim(name):
                    log.info("Storing %s as %s", description, self.location(name))
                    if self._write(self.path(name), _Replayable(chunks), overwrite=False):
                        mark_replaceable(self.files, self.path(name))
        return self.location(name)

    def publish_file(self, path: Path, suffix: str) -> str:
        """Returns the entry's name."""
        before = fingerprint([path])

        def chunks() -> Iterator[bytes]:
            yield from chunks_of(path.open("rb"))
            if fingerprint([path]) != before:
                raise StoreError(f"{path} changed while it was being stored. Run again once it is complete.")

        name = digest_of_files([path]) + suffix
        self.publish(name, chunks, str(path))
        return name

    def read_note(self, key: str) -> str | None:
        try:
            with self.files.open(self.path(f"notes/{key}")) as file:
                return file.read().decode()
        except FileNotFoundError:
            return None

    def write_note(self, key: str, text: str) -> None:
        self._write(f"{self.subfolder('notes')}/{key}", [text.encode()], overwrite=True)

    def lock(self, key: str, activity: str) -> AbstractContextManager[Lock]:
        return holding(Lock(self.files, self.subfolder("locks"), key, activity))

    def subfolder(self, name: str) -> str:
        self.files.make_folder(self.path(name), self._folder_mode)
        return self.path(name)

    def _write(self, target: str, chunks: Iterable[bytes], *, overwrite: bool) -> bool:
        """False if another task's file got there first."""
        if self.files.writes_whole:
            with suppress(FileExistsError):
                self.files.create(target, chunks, self._file_mode, overwrite=overwrite)
                return True
            return False
        partial = f"{self.subfolder('partial')}/{uuid.uuid4().hex}"
        try:
            self.files.create(partial, chunks, self._file_mode)
            with suppress(FileExistsError):
                self.files.rename(partial, target, overwrite=overwrite)
                return True
        except BaseException:
            tidy_briefly(lambda: self.files.delete(partial))
            raise
        self.files.delete(partial)
        return False

    def _ensure(self, folder: str, mode: int) -> Status:
        if (status := self.files.status(folder)) is None:
            self.files.make_folder(folder, mode)
            status = self.files.status(folder)
        if status is None or not status.is_folder:
            raise NotADirectoryError(f"{folder} is not a folder")
        return status

    def _refuse_if_open_to_strangers(self) -> None:
        folder = PurePosixPath(self.folder)
        chain = [(path, self._ensure(str(path), 0o700)) for path in [*reversed(folder.parents), folder]]
        administrator = chain[0][1].owner
        for index, (path, status) in enumerate(chain):
            if not status.mode & _WORLD_WRITABLE:
                continue
            # Whoever can swap the user's home can already swap Spark's own staging files.
            above_home = PurePosixPath(self.files.home).is_relative_to(path)
            if path == folder or not (status.mode & _STICKY or above_home):
                problem = f"anyone may replace what is in {path}"
            elif (owner := chain[index + 1][1].owner) not in (self.files.user, status.owner, administrator):
                problem = f"anyone may write in {path}, and {chain[index + 1][0]} belongs to {owner}"
            else:
                continue
            raise StoreError(
                f"The archive store {self.location()} is not safe to run code from: {problem}. "
                "Set archive_store to a folder that only you, or your group, can write to."
            )


def entry_name(location: str) -> str | None:
    """The name of the entry at this location or path, if it is in some store."""
    match = _ENTRY_PATH.fullmatch(location)
    return match[1] if match else None


@contextmanager
def explained(location: str) -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        raise StoreError(f"The archive store {location} cannot be reached: {error}.") from None
    except OSError as error:
        raise StoreError(
            f"The archive store {location} cannot be used: {error}. "
            "Correct that, or set archive_store to a folder that you can write to."
        ) from None
