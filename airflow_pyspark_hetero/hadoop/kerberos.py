"""Kerberos credentials for our own calls, kept apart from the process's."""

from __future__ import annotations

import re
import subprocess
from importlib import import_module
from typing import TYPE_CHECKING, Any

from airflow_pyspark_hetero.errors import UnreachableError

if TYPE_CHECKING:
    from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings


def credentials(principal: str | None, keytab: str | None, cache: str | None) -> Any:
    """With a keytab, the library gets tickets into `cache` and renews them as they run out."""
    gssapi = _library("gssapi")
    store = {"ccache": cache} if cache else {}
    try:
        name = None
        if keytab:
            store["client_keytab"] = keytab
            name = gssapi.Name(principal, gssapi.NameType.kerberos_principal)
        found = gssapi.Credentials(name=name, usage="initiate", store=store or None)
        found.inquire()  # tickets are fetched lazily
    except gssapi.exceptions.GSSError as error:
        remedy = "Check the principal and the keytab" if keytab else "Run kinit, or give a keytab"
        raise UnreachableError(f"Kerberos login failed: {error}. {remedy}.") from None
    return found


def spnego(login: Any) -> Any:
    return _library("requests_gssapi").HTTPSPNEGOAuth(creds=login)


def short_name(hadoop: HadoopSettings) -> str:
    """The user that Hadoop's default rule makes of our principal."""
    principal = hadoop.principal if hadoop.keytab else None
    if not principal:
        environment = {**hadoop.environment, "LC_ALL": "C"}
        tickets = subprocess.run(["klist"], capture_output=True, text=True, env=environment, timeout=30)
        if not (match := re.search(r"[Pp]rincipal: (\S+)", tickets.stdout)):
            raise PermissionError("there is no Kerberos ticket; run kinit, or give a keytab")
        principal = match[1]
    return re.split(r"[/@]", principal)[0]


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise UnreachableError(
            "This cluster uses Kerberos, which needs an extra: pip install 'airflow-pyspark-hetero[kerberos]'"
        ) from None
