"""Logs in to Kerberos, and prints the principal's name or, given a host, a SPNEGO token for it."""

from __future__ import annotations

import base64
import json
import sys

import gssapi

_SPNEGO = gssapi.OID.from_int_seq("1.3.6.1.5.5.2")


def log_in(principal: str | None, keytab: str | None, cache: str | None) -> gssapi.Credentials:
    """With a keytab, the library gets tickets into `cache`, unless it holds good ones."""
    store: dict[bytes | str, bytes | str] = {"ccache": cache} if cache else {}
    name = None
    if keytab:
        store["client_keytab"] = keytab
        name = gssapi.Name(principal, gssapi.NameType.kerberos_principal)
    credentials = gssapi.Credentials(name=name, usage="initiate", store=store or None)
    credentials.inquire()  # tickets are fetched lazily
    return credentials


def make_token(credentials: gssapi.Credentials, host: str) -> str:
    service = gssapi.Name(f"HTTP@{host}", gssapi.NameType.hostbased_service)
    context = gssapi.SecurityContext(name=service, creds=credentials, usage="initiate", mech=_SPNEGO)
    return base64.b64encode(context.step() or b"").decode()


if __name__ == "__main__":
    *login, host = json.load(sys.stdin)
    try:
        found = log_in(*login)
        print(make_token(found, host) if host else found.name)
    except gssapi.raw.misc.GSSError as error:
        sys.exit(str(error))
