"""Any file system that Spark can use, through Hadoop's own client on Spark's class path."""

from __future__ import annotations

import os
import re
import struct
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from functools import cache, partial
from typing import IO, Any

from py4j.java_gateway import GatewayParameters, JavaGateway
from py4j.protocol import Py4JJavaError

from airflow_pyspark_hetero.cache import temporary_folder
from airflow_pyspark_hetero.hadoop.clients.serving import serve

_BUFFER_BYTES = 128 * 1024
_PATH, _PERMISSION = "org.apache.hadoop.fs.Path", "org.apache.hadoop.fs.permission.FsPermission"


class Hadoop:
    def __init__(self, url: str, conf: dict[str, str], principal: str | None, keytab: str | None) -> None:
        self._process, self._gateway = _start_gateway()
        self.java = cache(self._find_class)
        settings = self.java("org.apache.hadoop.conf.Configuration")()
        for key, value in {**conf, "fs.permissions.umask-mode": "000"}.items():
            settings.set(key, value)
        users = self.java("org.apache.hadoop.security.UserGroupInformation")
        users.setConfiguration(settings)
        if keytab:
            users.loginUserFromKeytab(principal, keytab)
            if proxy_user := os.environ.get("HADOOP_PROXY_USER"):
                users.setLoginUser(users.createProxyUser(proxy_user, users.getLoginUser()))
        self.scheme, _, self.authority = url.partition("://")
        self.files = self.path("/").getFileSystem(settings)

    def path(self, path: str) -> Any:
        return self.java(_PATH)(self.scheme, self.authority or None, path)

    def permission(self, mode: int) -> Any:
        return self.java(_PERMISSION).createImmutable(mode & 0o1777)

    def has_modes(self) -> bool:
        """A connector without them inherits a setPermission that does nothing."""
        kinds = self._gateway.new_array(self.java("java.lang.Class"), 2)
        kinds[0], kinds[1] = self.java(_PATH)._java_lang_class, self.java(_PERMISSION)._java_lang_class
        owner = self.files.getClass().getMethod("setPermission", kinds).getDeclaringClass().getName()
        return bool(owner != "org.apache.hadoop.fs.FileSystem")

    def _find_class(self, name: str) -> Any:
        return getattr(self._gateway.jvm, name)


class Session:
    def __init__(self, hadoop: Hadoop) -> None:
        self._hadoop, self._files, self._path = hadoop, hadoop.files, hadoop.path
        self._reader: Any = None

    def has_modes(self) -> bool:
        return self._hadoop.has_modes()

    def status(self, path: str) -> tuple[Any, ...]:
        return _fields(self._files.getFileStatus(self._path(path)))

    def children(self, path: str) -> list[tuple[Any, ...]]:
        return [_fields(status) for status in self._files.listStatus(self._path(path))]

    def open(self, path: str) -> tuple[Any, ...]:
        self._reader = self._files.open(self._path(path))
        return self.status(path)

    def read(self, offset: int, length: int) -> bytes:
        self._reader.seek(offset)
        with tempfile.TemporaryFile() as scratch, self._open_in_java("FileOutputStream", scratch) as target:
            source = self._hadoop.java("java.nio.channels.Channels").newChannel(self._reader)
            if not target.getChannel().transferFrom(source, 0, length):
                raise OSError("the file is shorter than its status says")
            return scratch.read()

    def create(self, path: str, mode: int, overwrite: bool, create_parent: bool) -> None:
        target = self._path(path)
        if not create_parent:  # Hadoop always would
            self._files.getFileStatus(target.getParent())
        defaults = self._files.getDefaultReplication(target), self._files.getDefaultBlockSize(target)
        permission = self._hadoop.permission(mode)
        self._writer = self._files.create(target, permission, overwrite, _BUFFER_BYTES, *defaults, None)

    def write(self, chunk: bytes) -> None:
        with tempfile.TemporaryFile() as scratch:
            scratch.write(chunk)
            scratch.flush()
            with self._open_in_java("FileInputStream", scratch) as source:
                self._hadoop.java("org.apache.hadoop.io.IOUtils").copyBytes(
                    source, self._writer, _BUFFER_BYTES
                )

    def finish(self, readable_size: int | None) -> None:
        self._writer.close()

    def make_folder(self, path: str, mode: int) -> None:
        if not self._files.mkdirs(self._path(path), self._hadoop.permission(mode)):
            raise OSError(f"{path} cannot be made")

    def rename(self, source: str, target: str, overwrite: bool) -> None:
        """Hadoop says only whether it worked, and connectors differ on a target that exists."""
        self.status(source)
        if overwrite:
            self.delete(target, False)
        if not self._files.exists(self._path(target)) and self._files.rename(
            self._path(source), self._path(target)
        ):
            return
        if self._files.exists(self._path(target)):
            raise FileExistsError(target)
        raise OSError(f"{source} cannot be renamed to {target}")

    def delete(self, path: str, recursive: bool) -> None:
        target = self._path(path)
        self._files.delete(target, recursive)
        # Older S3A takes a folder that has a marker object for empty, and deletes only the marker.
        if recursive and self._files.exists(target):
            for child in self._files.listStatus(target):
                self.delete(f"{path}/{child.getPath().getName()}", child.isDirectory())
            self._files.delete(target, True)

    def touch(self, path: str, milliseconds: int) -> None:
        self._files.setTimes(self._path(path), milliseconds, -1)

    def end(self) -> None:
        if self._reader is not None:
            self._reader.close()

    def _open_in_java(self, stream: str, scratch: IO[bytes]) -> closing[Any]:
        """Py4J would send bytes as base64 text. A nameless file leaves nothing if we are killed."""
        return closing(self._hadoop.java(f"java.io.{stream}")(f"/proc/{os.getpid()}/fd/{scratch.fileno()}"))


def _fields(status: Any) -> tuple[Any, ...]:
    name, modified = status.getPath().getName(), status.getModificationTime() / 1000
    mode = status.getPermission().toShort()
    return name, status.getLen(), modified, status.isDirectory(), mode, status.getOwner()


def _start_gateway() -> tuple[subprocess.Popen[bytes], Any]:
    """PySpark's own gateway. It listens on loopback, wants its secret, and ends when our pipe closes.

    Py4J's plain one would start sooner, but in Spark 3.0 and 3.1 it always takes the same port.
    """
    spark_class = os.path.join(os.environ["SPARK_HOME"], "bin", "spark-class")
    with temporary_folder() as folder, tempfile.TemporaryFile() as output:
        address = folder / "address"
        variables = {"_PYSPARK_DRIVER_CONN_INFO_PATH": str(address), "PYSPARK_PIN_THREAD": "false"}
        process = subprocess.Popen(
            [spark_class, "org.apache.spark.api.python.PythonGatewayServer"],
            env={**os.environ, **variables},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
        )
        while not address.exists():
            if process.poll() is not None:
                output.seek(0)
                lines = output.read().decode(errors="replace").splitlines()
                said = [line for line in lines if line and not re.match(r"(NOTE: )?Picked up|\s", line)]
                raise OSError(f"{spark_class} did not start ({' '.join(said[:3])}). Check JAVA_HOME")
            time.sleep(0.02)
        with address.open("rb") as file:
            port, length = struct.unpack(">ii", file.read(8))
            secret = file.read(length).decode()
    return process, JavaGateway(gateway_parameters=GatewayParameters(port=port, auth_token=secret))


def describe_error(error: Exception) -> str:
    if not isinstance(error, Py4JJavaError):
        return f"{type(error).__name__}: {error}"
    lines, cause = list[str](), error.java_exception
    with suppress(Exception):  # the JVM may have gone meanwhile
        while cause is not None and len(lines) < 5:
            line = cause.toString().partition("\n")[0]
            if not any(line in earlier for earlier in lines):
                lines.append(line)
            cause = cause.getCause()
    return "; ".join(lines)


if __name__ == "__main__":
    serve(lambda *settings: partial(Session, Hadoop(*settings)), describe_error)
