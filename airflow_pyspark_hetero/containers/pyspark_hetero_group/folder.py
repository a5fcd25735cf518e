"""The application's private folder, through the driver's own JVM."""

from __future__ import annotations

from typing import Any

from .protocol import PARTIAL

# HDFS waits 400 ms before it asks again whether a closed file is complete.
_QUICK_CLOSE = {
    "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": "10",
    "dfs.client.block.write.locateFollowingBlock.retries": "11",
}


def describe_fault(error: Exception) -> str:
    java = getattr(error, "java_exception", None)
    return str(java or repr(error)).partition("\n")[0]


class Folder:
    """Paths are relative to it. Every method may raise py4j's errors."""

    def __init__(self, context: Any, location: str) -> None:
        jvm = context._jvm
        self._hadoop = jvm.org.apache.hadoop.conf.Configuration(context._jsc.hadoopConfiguration())
        for key, value in _QUICK_CLOSE.items():
            self._hadoop.set(key, value)
        fs = jvm.org.apache.hadoop.fs
        self._path, self._to_paths, self._uri = fs.Path, fs.FileUtil.stat2Paths, jvm.java.net.URI
        self._to_sequence, self._local_file = jvm.scala.Predef.genericWrapArray, jvm.java.io.File
        self._copy = jvm.java.nio.file.Files.copy
        self._new_array, self._copy_array = context._gateway.new_array, jvm.java.lang.System.arraycopy
        self._status_class = fs.FileStatus
        self._no_options = self._new_array(jvm.java.nio.file.CopyOption, 0)
        self._root = self._path(self._uri(location))
        # Not the cached client, which any job may close.
        self._files = fs.FileSystem.newInstance(self._root.toUri(), self._hadoop)

    def names(self, folder: str) -> list[str]:
        try:
            listed = self._files.listStatus(self._at(folder))
        except Exception as error:
            if "FileNotFoundException" not in str(getattr(error, "java_exception", "")):
                raise
            return []
        count = len(listed)
        if not count:
            return []
        # A connector's array may be of its own subclass, which py4j cannot pass on.
        statuses = self._new_array(self._status_class, count)
        self._copy_array(listed, 0, statuses, 0, count)
        paths = self._to_sequence(self._to_paths(statuses)).mkString("\n")  # one call, however many
        return [path.rpartition("/")[2] for path in paths.splitlines()]

    def fetch(self, name: str, local_path: str) -> None:
        self._download(self._files.open(self._at(name)), local_path)

    def fetch_from(self, location: str, local_path: str) -> None:
        """From any file system."""
        path = self._path(self._uri(location))
        self._download(path.getFileSystem(self._hadoop).open(path), local_path)

    def put(self, name: str, local_path: str) -> None:
        partial, whole = self._at(name + PARTIAL), self._at(name)
        stream = self._files.create(partial, True)
        try:
            self._copy(self._local_file(local_path).toPath(), stream)
        finally:
            stream.close()
        if not self._files.rename(partial, whole) and not self._files.exists(whole):
            raise OSError(f"{name} could not be renamed into place")

    def mark(self, name: str) -> None:
        self._files.create(self._at(name), True).close()

    def delete(self, name: str) -> None:
        self._files.delete(self._at(name), False)

    def _download(self, stream: Any, local_path: str) -> None:
        try:
            self._copy(stream, self._local_file(local_path).toPath(), self._no_options)
        finally:
            stream.close()

    def _at(self, name: str) -> Any:
        return self._path(self._root, name)
