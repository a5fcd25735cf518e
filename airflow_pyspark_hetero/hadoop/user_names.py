"""The user that Hadoop makes of a Kerberos principal.

The store is in that user's home. Asking Hadoop's own class would take a JVM on every task, and a
machine without one would arrive at another store.
"""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings

_RULES_KEY = "hadoop.security.auth_to_local"
_RULE = re.compile(
    r"\s*(?:DEFAULT|RULE:\[(?P<components>\d+):(?P<form>[^\]]*)\](?:\((?P<filter>[^)]*)\))?"
    r"(?:s/(?P<old>[^/]*)/(?P<new>[^/]*)/(?P<everywhere>g)?)?)/?(?P<lower>L)?"
)


def find_user(hadoop: HadoopSettings) -> str:
    if hadoop.proxy_user or not hadoop.is_secure:
        return hadoop.simple_user
    principal = hadoop.principal if hadoop.keytab and hadoop.principal else _ticket_holder(hadoop.environment)
    return apply_rules(principal, hadoop.conf.get(_RULES_KEY, "DEFAULT"), _default_realm(hadoop.environment))


def apply_rules(principal: str, rules: str, default_realm: str | None) -> str:
    """The first rule that applies decides. With none, the cluster's own rules may know better."""
    name, _, realm = principal.partition("@")
    realm, components = realm or default_realm or "", name.split("/")
    position, rules = 0, rules.strip()
    while position < len(rules):
        try:
            if not (rule := _RULE.match(rules, position)):
                raise ValueError("it is not a rule")
            if rule["components"] is None and default_realm in (realm, None):
                break
            if rule["components"] and (user := _apply_rule(rule, realm, components)) is not None:
                return user
        except (ValueError, IndexError, re.error) as error:
            unread = rules[position:].split()[0]
            raise SettingsError(
                f"{_RULES_KEY} holds {unread}, which cannot be applied ({error}). "
                f"Correct it, or give a rule for {principal} in the conf entry spark.hadoop.{_RULES_KEY}."
            ) from None
        position = rule.end()
    return components[0]


def _apply_rule(rule: re.Match[str], realm: str, components: list[str]) -> str | None:
    if int(rule["components"]) != len(components):
        return None
    user = re.sub(r"\$(\d+)", lambda number: [realm, *components][int(number[1])], rule["form"])
    if rule["filter"] is not None and not re.fullmatch(rule["filter"], user):
        return None

    def replacement(match: re.Match[str]) -> str:
        """Java writes a group as $1, and takes what follows a backslash as it is."""
        return re.sub(r"\\(.)|\$(\d)", lambda part: part[1] or match[int(part[2])] or "", rule["new"])

    if rule["old"] is not None:
        user = re.sub(rule["old"], replacement, user, count=0 if rule["everywhere"] else 1)
    return user.lower() if rule["lower"] else user


def _default_realm(environment: Mapping[str, str]) -> str | None:
    for path in environment.get("KRB5_CONFIG", "/etc/krb5.conf").split(os.pathsep):
        with suppress(OSError):
            if match := re.search(
                rb"^\s*default_realm\s*=\s*([!-~]+)", Path(path).read_bytes(), re.MULTILINE
            ):
                return match[1].decode().strip('"')
    return None


def _ticket_holder(environment: Mapping[str, str]) -> str:
    """klist serves where the kerberos extra is not installed."""
    try:
        tickets = subprocess.run(
            ["klist"], capture_output=True, text=True, env={**environment, "LC_ALL": "C"}, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise OSError(f"klist cannot be run ({error}). Install it, or give a keytab") from None
    if not (match := re.search(r"[Pp]rincipal: (\S+)", tickets.stdout)):
        raise OSError("there is no Kerberos ticket. Run kinit, or give a keytab")
    return match[1]
