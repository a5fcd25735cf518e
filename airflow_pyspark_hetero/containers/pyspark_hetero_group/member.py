"""Runs as a job's Python starts. It makes PySpark join the group's application instead of starting one."""

from __future__ import annotations

import filecmp
import functools
import importlib
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .protocol import POOL_KEY, TASK_KEY, describe_refusal, is_application_setting

_EXPORTS_VARIABLE = "PYSPARK_HETERO_TASK_VARIABLES"
_WITHOUT_EFFECT = ("spark.master", "spark.app.name", "spark.submit.deployMode")


class Member:
    def __init__(self, settings_path: str) -> None:
        settings = json.loads(Path(settings_path).read_bytes())
        self.job: str = settings["job"]
        self._conf: dict[str, str] = {**settings["conf"], TASK_KEY: self.job}
        self._exports = os.environ.pop(_EXPORTS_VARIABLE, "")
        self._added_files = Path(".pyspark-hetero-added").absolute()
        self._session: Any = None
        self._context: Any = None
        os.chdir(settings["folder"])

    def patch(self, context_class: Any) -> None:
        member, add_file = self, context_class.addFile
        set_property, set_system_property = context_class.setLocalProperty, context_class.setSystemProperty

        def initialize_context(context: Any, conf: Any) -> Any:
            return member._join(context, conf)

        def add_file_once(context: Any, path: str, *rest: Any, **named: Any) -> None:
            add_file(context, member._as_added(context, path), *rest, **named)

        def set_any_but_pool(context: Any, key: str, value: str) -> None:
            if key != POOL_KEY:
                set_property(context, key, value)

        def set_own_property(key: str, value: str) -> None:
            if key.startswith("spark."):
                member._conf[key] = value
            else:
                set_system_property(key, value)

        context_class._initialize_context = initialize_context
        context_class.addFile = add_file_once
        context_class.setLocalProperty = set_any_but_pool
        context_class.cancelAllJobs = lambda context: context.cancelJobGroup(member.job)
        context_class.setSystemProperty = staticmethod(set_own_property)

    def attach(self, context: Any) -> None:
        """After the context is made."""
        context._conf = type(context._conf)(_jconf=context._jsc.getConf()).setAll(list(self._conf.items()))
        if self._exports:  # Spark keeps a set of workers for each set of variables
            context.environment[_EXPORTS_VARIABLE] = self._exports

    def _join(self, context: Any, conf: Any) -> Any:
        jvm, self._context = context._jvm, context
        if self._session is None:
            self._name_threads(context._gateway._gateway_client)
            self._session = jvm.SparkSession.getActiveSession().get()
            self._patch_sessions(importlib.import_module("pyspark.sql").SparkSession)
        else:  # after stop(), a job expects a fresh one
            self._session = self._session.newSession()
        self._conf.update(_own_settings(jvm, conf))
        self._refuse_application_settings(self._conf)
        joined = jvm.JavaSparkContext.fromSparkContext(self._session.sparkContext())
        joined.stop = joined.close = lambda: None
        hadoop = _read_only(joined.hadoopConfiguration())
        joined.hadoopConfiguration = lambda: hadoop
        return joined

    def _patch_sessions(self, session_class: Any) -> None:
        member, initialize, get_or_create = self, session_class.__init__, session_class.Builder.getOrCreate

        @functools.wraps(initialize)
        def initialize_own(session: Any, sparkContext: Any, jsparkSession: Any = None, **named: Any) -> None:
            initialize(session, sparkContext, member._own_session(jsparkSession), **named)

        @functools.wraps(get_or_create)
        def get_or_create_checked(builder: Any) -> Any:
            member._refuse_application_settings({key: str(it) for key, it in builder._options.items()})
            return get_or_create(builder)

        session_class.__init__ = initialize_own
        session_class.Builder.getOrCreate = get_or_create_checked

    def _own_session(self, session: Any) -> Any:
        session = self._session if session is None else session
        settings = session.sessionState().conf()
        if not settings.contains(TASK_KEY):
            for key, value in self._conf.items():
                settings.setConfString(key, value)
        session.stop = session.close = lambda: None
        return session

    def _refuse_application_settings(self, wanted: Mapping[str, str]) -> None:
        given = self._session.sparkContext().conf()
        for key, value in wanted.items():
            if key in _WITHOUT_EFFECT or key.startswith("spark.executorEnv."):  # PySpark passes these on
                continue
            is_shared = is_application_setting(key) or (key.startswith("spark.sql.") and self._is_static(key))
            if is_shared and given.get(key, "").lower() != value.lower():
                raise RuntimeError(describe_refusal(f"The job sets {key} in conf"))

    def _is_static(self, key: str) -> bool:
        settings = self._context._jvm.org.apache.spark.sql.internal.SQLConf
        if "isStaticConfigKey" in dir(settings):
            return bool(settings.isStaticConfigKey(key))
        return bool(settings.staticConfKeys().contains(key))

    def _name_threads(self, client: Any) -> None:
        """Each connection has a thread in the JVM, which the driver must find if this process dies."""
        get_connection = client._get_connection

        def get_named_connection() -> Any:
            connection = get_connection()
            if not hasattr(connection, "is_named"):
                connection.is_named = True
                answer = connection.send_command("c\nz:java.lang.Thread\ncurrentThread\ne\n")
                connection.send_command(f"c\n{answer[len('yr') :]}\nsetName\ns{TASK_KEY} {self.job}\ne\n")
            return connection

        client._get_connection = get_named_connection

    def _as_added(self, context: Any, location: str) -> str:
        """Spark keeps the first file of each name for the whole application, whatever becomes of it."""
        parts = urlsplit(location)
        kept = self._added_files / os.path.basename(parts.path.rstrip("/"))
        own = self._added_files / f"{self.job}.part"
        self._added_files.mkdir(exist_ok=True)
        if parts.scheme in ("", "file") and not os.path.isdir(parts.path):
            shutil.copy(parts.path, own)  # the job's own folder goes when it ends
            location = str(kept)
        else:
            location = location if parts.scheme else f"file://{os.path.abspath(location)}"
            own.write_text(_describe_version(context, location))
        with suppress(FileExistsError):
            os.link(own, kept)
        is_same = filecmp.cmp(own, kept, shallow=False)
        own.unlink()
        if not is_same:
            raise RuntimeError(
                f"Another task of this group has added a different {kept.name}, and Spark keeps one file of "
                "each name. Give this one another name, or move this task out of the group."
            )
        return location


def _read_only(hadoop: Any) -> Any:
    """All jobs share it, so a record delimiter or a key that one sets would change what the others read."""

    def refuse_change(key: str, value: Any = None) -> None:
        if str(hadoop.get(key)).lower() != str(value).lower():
            raise RuntimeError(describe_refusal(f"The job sets spark.hadoop.{key} in conf"))

    hadoop.set = hadoop.setBoolean = hadoop.setInt = hadoop.setLong = hadoop.unset = refuse_change
    return hadoop


def _describe_version(context: Any, location: str) -> str:
    if urlsplit(location).scheme in ("http", "https", "ftp", "local"):
        return location
    path = context._jvm.org.apache.hadoop.fs.Path(location)
    status = path.getFileSystem(context._jsc.hadoopConfiguration()).getFileStatus(path)
    return f"{location} {status.getLen()} {status.getModificationTime()}"


def _own_settings(jvm: Any, conf: Any) -> dict[str, str]:
    """Compared in the JVM, since reading them all would take hundreds of calls."""
    as_sequence = jvm.scala.Predef.genericWrapArray
    own = as_sequence(conf.getAll()).diff(as_sequence(jvm.SparkConf(True).getAll()))
    return {pair._1(): pair._2() for pair in map(own.apply, range(own.size()))}
