"""Kerberos for our own calls.

The library finds krb5.conf through the process environment alone, and a triggerer serves several
clusters. So each login and each token is made in a child process, which has the cluster's environment.
"""

from __future__ import annotations

import json
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

import requests

from airflow_pyspark_hetero.errors import UnreachableError
from airflow_pyspark_hetero.hadoop.client_process import client_command

_LOGIN_SECONDS = 60


@dataclass(frozen=True)
class Login:
    name: str
    keytab: str | None
    cache: str | None
    environment: Mapping[str, str] = field(repr=False)


def credentials(
    principal: str | None, keytab: str | None, cache: str | None, environment: Mapping[str, str]
) -> Login:
    """With a keytab, this puts a ticket into `cache`. Without, the ticket that is there names us."""
    if not find_spec("gssapi"):
        raise UnreachableError(
            "This cluster uses Kerberos, which needs an extra: pip install 'airflow-pyspark-hetero[kerberos]'"
        )
    login = Login(principal or "", keytab, cache, environment)
    return replace(login, name=_ask_kerberos(login, None))


def spnego(login: Login) -> requests.auth.AuthBase:
    return _Negotiate(login)


class _Negotiate(requests.auth.AuthBase):
    """Makes a token only when it is challenged. Hadoop's cookie then serves for hours."""

    def __init__(self, login: Login) -> None:
        self._login = login

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.register_hook("response", self._answer_challenge)  # type: ignore[no-untyped-call]
        return request

    def _answer_challenge(self, response: requests.Response, **options: Any) -> requests.Response:
        challenge = response.headers.get("WWW-Authenticate", "").lower()
        if response.status_code != 401 or "negotiate" not in challenge:
            return response
        response.close()
        request = response.request.copy()
        token = _ask_kerberos(self._login, urlsplit(response.url).hostname)
        request.headers["Authorization"] = f"Negotiate {token}"
        answer = response.connection.send(request, **options)
        answer.history.append(response)
        return answer


def _ask_kerberos(login: Login, host: str | None) -> str:
    command, environment = client_command("gss", login.environment)
    question = json.dumps([login.name, login.keytab, login.cache, host])
    try:
        result = subprocess.run(
            command, input=question, env=environment, capture_output=True, text=True, timeout=_LOGIN_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise UnreachableError(f"Kerberos gave no answer in {_LOGIN_SECONDS} s. Check the KDC.") from None
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2]
        remedy = "Check the principal and the keytab" if login.keytab else "Run kinit, or give a keytab"
        raise UnreachableError(f"Kerberos login{f' to {host}' if host else ''} failed: {cause}. {remedy}.")
    return result.stdout.strip()
