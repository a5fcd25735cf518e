"""Hadoop's properties, and the XML files that hold them."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from airflow_pyspark_hetero.sandbox.layout import (
    SERVICE_PRINCIPAL,
    Layout,
)
from airflow_pyspark_hetero.sandbox.options import property_text

Properties = dict[str, object]


def write_properties(path: Path, properties: Mapping[str, object]) -> None:
    root = ElementTree.Element("configuration")
    for name, value in properties.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = property_text(value)
    ElementTree.indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def with_prefix(prefix: str, properties: Mapping[str, object]) -> Properties:
    return {f"{prefix}.{name}": value for name, value in properties.items()}


def service_login(layout: Layout, prefix: str, principal_key: str, keytab_key: str) -> Properties:
    return with_prefix(prefix, {principal_key: SERVICE_PRINCIPAL, keytab_key: layout.service_keytab})
