"""Which cluster we talk to, and as whom."""

from __future__ import annotations

import getpass
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from airflow_pyspark_hetero.errors import SettingsError

_SITE_FILES = ("core-site.xml", "hdfs-site.xml", "yarn-site.xml")
_USUAL_FOLDER = "/etc/hadoop/conf"
_INCLUDE = "{http://www.w3.org/2001/XInclude}include"
_REFERENCE = re.compile(r"\$\{([^${}]+)\}")
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")
_MAX_DEPTH = 20


@dataclass(frozen=True)
class HadoopSettings:
    """`environment` is the whole process environment of anything that we start to reach the cluster."""

    environment: Mapping[str, str] = field(repr=False)
    conf: Mapping[str, str] = field(repr=False)
    proxy_user: str | None = None
    principal: str | None = None
    keytab: str | None = None
    # Where some sites keep their file systems' connectors: Spark's spark.driver.extraClassPath.
    extra_class_path: str | None = None

    @classmethod
    def from_environment(
        cls,
        environment: Mapping[str, str] | None = None,
        overrides: Mapping[str, str] | None = None,
        *,
        proxy_user: str | None = None,
        principal: str | None = None,
        keytab: str | None = None,
    ) -> HadoopSettings:
        environment = dict(os.environ if environment is None else environment)
        # Some vendors make these a class path of several folders.
        listed = os.pathsep.join(environment.get(name, "") for name in ("HADOOP_CONF_DIR", "YARN_CONF_DIR"))
        folders = list(filter(None, listed.split(os.pathsep))) or [_USUAL_FOLDER]
        conf: dict[str, str] = {}
        for name in _SITE_FILES:
            # As on Spark's class path, the first folder that holds a file supplies it.
            paths = [Path(folder, name) for folder in folders]
            for path in [path for path in paths if path.is_file()][:1]:
                conf.update(_properties(path))
        conf.update(overrides or {})
        expanded = {key: _expand(value, conf, environment) for key, value in conf.items()}
        return cls(environment, expanded, proxy_user, principal, keytab)

    @property
    def default_file_system(self) -> str:
        return (self.conf.get("fs.defaultFS") or self.conf.get("fs.default.name") or "file:///").strip()

    @property
    def is_secure(self) -> bool:
        return self.conf.get("hadoop.security.authentication", "").lower() == "kerberos"

    @property
    def simple_user(self) -> str:
        """The user that a cluster without Kerberos takes us for."""
        return self.proxy_user or self.environment.get("HADOOP_USER_NAME") or getpass.getuser()


def _properties(path: Path, depth: int = 0) -> Iterator[tuple[str, str]]:
    try:
        root = ElementTree.fromstring(_decode(path.read_bytes()))
    except (OSError, LookupError, ValueError, ElementTree.ParseError) as error:
        raise SettingsError(
            f"The Hadoop configuration {path} cannot be read: {error}. Copy it from the cluster again."
        ) from None
    for element in root.iter():
        if element.tag == _INCLUDE and depth < _MAX_DEPTH:
            included = path.parent / element.get("href", "")
            if included.is_file():
                yield from _properties(included, depth + 1)
        elif element.tag == "property":
            name = element.findtext("name") or element.get("name")
            value = element.findtext("value") or element.get("value")
            if name and value:
                yield name.strip(), value.strip()


def _decode(content: bytes) -> str | bytes:
    """Python's XML parser refuses the multi-byte encodings, such as GBK, that a file may declare."""
    declared = _DECLARED_ENCODING.match(content)
    # Java, too, lets a stray byte in a comment pass.
    return content.decode(declared[1].decode(), errors="replace") if declared else content


def _expand(value: str, conf: Mapping[str, str], environment: Mapping[str, str], depth: int = 0) -> str:
    def lookup(reference: re.Match[str]) -> str:
        name = reference[1]
        if name.startswith("env."):
            variable, _, default = name.removeprefix("env.").partition(":-")
            return environment.get(variable) or default or reference[0]
        if name not in conf or depth >= _MAX_DEPTH:
            return reference[0]
        return _expand(conf[name], conf, environment, depth + 1)

    return _REFERENCE.sub(lookup, value)
