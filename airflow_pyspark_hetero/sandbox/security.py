"""A private Kerberos realm and certificate authority for the secure sandbox."""

from __future__ import annotations

import secrets
from pathlib import Path

from airflow_pyspark_hetero.sandbox import processes
from airflow_pyspark_hetero.sandbox.layout import (
    HOST,
    LOOPBACK,
    REALM,
    SERVICE_PRINCIPAL,
    Layout,
    web_principal,
)
from airflow_pyspark_hetero.sandbox.prerequisites import find_tool
from airflow_pyspark_hetero.sandbox.properties import write_properties

_LIFETIME_DAYS = 30


def create_realm(layout: Layout) -> None:
    folder, user = layout.secrets, layout.kerberos
    address = f"{LOOPBACK}:{layout.ports['kdc']}"
    user.krb5_conf.write_text(f"""\
[libdefaults]
default_realm = {REALM}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
udp_preference_limit = 1
forwardable = true
[realms]
{REALM} = {{
  kdc = {address}
}}
[domain_realm]
{HOST} = {REALM}
""")
    (folder / "kdc.conf").write_text(f"""\
[realms]
{REALM} = {{
  kdc_listen = {address}
  kdc_tcp_listen = {address}
  database_name = {folder}/principals
  key_stash_file = {folder}/stash
  max_life = {_LIFETIME_DAYS}d
}}
[logging]
default = STDERR
""")
    variables = kdc_variables(layout)
    create = [_tool("kdb5_util"), "create", "-s", "-r", REALM]
    processes.run("create the Kerberos realm", create, variables, stdin=f"{secrets.token_hex()}\n" * 2)
    web_principals = map(web_principal, [HOST, *(node.host for node in layout.nodes.values())])
    keytabs = dict.fromkeys([SERVICE_PRINCIPAL, *web_principals], layout.service_keytab)
    keytabs |= {login.principal: login.keytab for login in layout.logins}
    for principal, keytab in keytabs.items():
        for request in (["addprinc", "-randkey"], ["ktadd", "-k", str(keytab)]):
            command = [_tool("kadmin.local"), "-p", "admin", *request, principal]
            processes.run(f"create the principal {principal}", command, variables)
    (folder / "cookie-secret").write_text(secrets.token_hex())


def kdc_command() -> list[str]:
    return [_tool("krb5kdc"), "-n"]


def kdc_variables(layout: Layout) -> dict[str, str]:
    return {"KRB5_CONFIG": str(layout.kerberos.krb5_conf), "KRB5_KDC_PROFILE": f"{layout.secrets}/kdc.conf"}


def log_in(layout: Layout, principal: str, keytab: Path, cache: Path) -> None:
    command = [_tool("kinit"), "-l", f"{_LIFETIME_DAYS}d", "-k", "-t", str(keytab), "-c", f"FILE:{cache}"]
    processes.run(f"log in as {principal}", [*command, principal], kdc_variables(layout))


def create_certificates(layout: Layout) -> None:
    password = secrets.token_hex()
    keys, trusted = layout.secrets / "server.p12", layout.secrets / "trusted.p12"

    def keytool(store: Path, *arguments: str | Path) -> None:
        tool = [layout.java_home / "bin" / "keytool", "-J-XX:TieredStopAtLevel=1", *arguments]
        command = [*tool, "-keystore", store, "-storepass:env", "PASSWORD"]
        processes.run("make the TLS certificates", command, {"PASSWORD": password})

    def create_key(alias: str, name: str, *details: str) -> None:
        lifetime = ("-startdate", "-1d", "-validity", "365")
        keytool(keys, "-genkeypair", "-keyalg", "EC", "-alias", alias, "-dname", name, *lifetime, *details)

    create_key("ca", "CN=pyspark-hetero sandbox", "-ext", "bc:c", "-ext", "ku:c=keyCertSign")
    addresses = ",".join(f"ip:{host}" for host in [LOOPBACK, *(node.host for node in layout.nodes.values())])
    create_key("server", f"CN={HOST}", "-signer", "ca", "-ext", f"san=dns:{HOST},{addresses}")
    keytool(keys, "-exportcert", "-rfc", "-alias", "ca", "-file", layout.ca_certificate)
    # Without its key the authority can sign nothing else, so trusting it is harmless.
    keytool(keys, "-delete", "-alias", "ca")
    keytool(trusted, "-importcert", "-noprompt", "-alias", "ca", "-file", layout.ca_certificate)
    for side, stores in {"server": {"key": keys, "trust": trusted}, "client": {"trust": trusted}}.items():
        properties = {
            f"ssl.{side}.{kind}store.{key}": value
            for kind, path in stores.items()
            for key, value in {"location": path, "password": password, "type": "pkcs12"}.items()
        }
        properties[f"ssl.{side}.keystore.keypassword"] = password  # Hadoop 2 does not default to the store's
        write_properties(layout.secrets / f"ssl-{side}.xml", properties)


def _tool(name: str) -> str:
    return find_tool(name) or name
