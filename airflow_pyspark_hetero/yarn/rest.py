"""The ResourceManager's REST API, with standby managers, TLS and Kerberos."""

from __future__ import annotations

import json
import re
import ssl
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from airflow_pyspark_hetero.errors import BadAnswerError, RefusedError, UnreachableError
from airflow_pyspark_hetero.hadoop import kerberos
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.yarn.application import Application

T = TypeVar("T")

TIMEOUT_SECONDS = (3, 20)
MAX_CONNECTIONS = 16
_MAX_MANAGERS = 10
_MAKES_QUEUES = re.compile(
    r'"autoCreateChildQueueEnabled": true|"autoCreationEligibility": "(legacy|flexible)'
)
_REFUSALS = {401, 403, 405}
_UNFINISHED_STATES = "NEW,NEW_SAVING,SUBMITTED,ACCEPTED,RUNNING"


class ResourceManager:
    shortest_poll_seconds = 0.25

    def __init__(self, urls: Sequence[str], hadoop: HadoopSettings, auth: Any = None) -> None:
        self._urls, self._hadoop, self._given_auth = list(urls), hadoop, auth
        self._is_anonymous = hadoop.is_secure and auth is None
        self._session = requests.Session()
        # Hadoop's own clients ignore HTTP_PROXY and .netrc, which are set for other hosts.
        self._session.trust_env = False
        variables = [hadoop.environment.get(name) for name in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")]
        self._session.verify = next(filter(None, [*variables, ssl.get_default_verify_paths().cafile]), True)
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=MAX_CONNECTIONS))

    def page(self, application_id: str) -> str | None:
        return (
            f"{_origin(self._urls[0], keep_path=True)}/cluster/app/{application_id}" if self._urls else None
        )

    def application(self, application_id: str) -> Application | None:
        def read(answer: Any) -> Application | None:
            return None if _exception(answer) == "NotFoundException" else _application(answer["app"])

        return self._call("GET", f"apps/{application_id}", read)

    def tagged(self, tags: Sequence[str]) -> list[Application]:
        return self._applications(applicationTags=",".join(tags))

    def unfinished(self) -> list[Application]:
        return self._applications(states=_UNFINISHED_STATES, deSelects="resourceRequests")

    def shows_own_applications(self) -> bool:
        """False too if our user has never had one."""
        return self._hadoop.is_secure or bool(self._applications(user=self._hadoop.simple_user, limit="1"))

    def queues(self) -> list[str] | None:
        """The full name of each queue that takes jobs. None if the scheduler may make more on demand."""

        def read(answer: Any) -> list[str] | None:
            root = answer["scheduler"]["schedulerInfo"]
            is_fixed = root["type"] == "capacityScheduler" and not _MAKES_QUEUES.search(json.dumps(root))
            return _leaf_queues(root, "") if is_fixed else None

        return self._call("GET", "scheduler", read)

    def master_logs_urls(self, application_id: str) -> list[str]:
        """One for each attempt."""

        def read(answer: Any) -> list[str]:
            scheme = urlsplit(self._urls[0]).scheme  # Hadoop 2 leaves it out
            links = [attempt["logsLink"] for attempt in answer["appAttempts"]["appAttempt"]]
            return [f"{scheme}:{link}" if link.startswith("//") else link for link in links]

        return self._call("GET", f"apps/{application_id}/appattempts", read)

    def nodes(self) -> dict[str, str]:
        """The host of each running node, by the address of its web services."""

        def read(answer: Any) -> dict[str, str]:
            scheme = (
                "https" if self._hadoop.conf.get("yarn.http.policy", "").upper() == "HTTPS_ONLY" else "http"
            )
            listed = (answer["nodes"] or {}).get("node", [])
            return {f"{scheme}://{node['nodeHTTPAddress']}": node["nodeHostName"] for node in listed}

        return self._call("GET", "nodes", read, params={"states": "RUNNING"})

    def node_count(self) -> int:
        return self._call("GET", "metrics", lambda answer: int(answer["clusterMetrics"]["activeNodes"]))

    def kill(self, application_id: str) -> None:
        self._request_state(application_id, "KILLED")

    def would_kill(self, application_id: str) -> bool:
        """Asks for a state that YARN never grants. Whatever would stop a kill stops that too."""
        try:
            self._request_state(application_id, "NEW")
            report = self.application(application_id)
        except UnreachableError:
            return False
        return not (report and report.is_restricted)

    def request(self, method: str, url: str, params: Any = None, **options: Any) -> requests.Response:
        """One call, as our user, to any of the cluster's web services."""
        if not self._hadoop.is_secure:
            identity = {"user.name": self._hadoop.simple_user}
        else:
            identity = {"doAs": self._hadoop.proxy_user} if self._hadoop.proxy_user else {}
        try:
            return self._session.request(
                method,
                url,
                params={**identity, **(params or {})},
                auth=self._given_auth or self._spnego(),
                allow_redirects=False,
                **{"timeout": TIMEOUT_SECONDS, **options},
            )
        except requests.exceptions.SSLError as error:
            raise UnreachableError(
                f"{_origin(url)} failed TLS verification ({_reason(error)}). "
                "Point REQUESTS_CA_BUNDLE at the cluster's CA certificate"
            ) from None
        except OSError as error:
            raise UnreachableError(f"{_origin(url)} did not answer ({_reason(error)})") from None

    def _spnego(self) -> Any:
        # The library's object holds one handshake, so threads cannot share it.
        return kerberos.spnego(self._credentials) if self._hadoop.is_secure else None

    @cached_property
    def _credentials(self) -> Any:
        hadoop = self._hadoop
        cache = f"MEMORY:{uuid.uuid4().hex}" if hadoop.keytab else hadoop.environment.get("KRB5CCNAME")
        return kerberos.credentials(hadoop.principal, hadoop.keytab, cache, hadoop.environment)

    def _request_state(self, application_id: str, state: str) -> None:
        def read(answer: Any) -> object:
            return _exception(answer) in ("NotFoundException", "BadRequestException") or answer["state"]

        self._call("PUT", f"apps/{application_id}/state", read, json={"state": state})

    def _applications(self, **query: str) -> list[Application]:
        def read(answer: Any) -> list[Application]:
            return [_application(fields) for fields in (answer["apps"] or {}).get("app", [])]

        found = self._call("GET", "apps", read, params=query)
        if self._is_anonymous:
            raise RefusedError(
                "it asks for no Kerberos login, so it may hide our jobs and will not kill them"
            )
        return found

    def _call(self, method: str, path: str, read: Callable[[Any], T], **options: Any) -> T:
        """Tries each manager until `read` makes sense of an answer, whatever its status."""
        if not self._urls:
            raise RefusedError("the Hadoop configuration names no ResourceManager")
        problems, statuses, candidates = [], set(), list(self._urls)
        # The second header passes the cross-site request filter that some clusters turn on.
        headers = {"Accept": "application/json", "X-XSRF-Header": "1"}
        for url in candidates:
            try:
                response = self.request(method, f"{url}/ws/v1/cluster/{path}", headers=headers, **options)
            except UnreachableError as error:
                problems.append(str(error))
                continue
            if "Authorization" in response.request.headers and response.status_code not in _REFUSALS:
                self._is_anonymous = False
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                answer = read(response.json())
                self._urls = [url, *(other for other in candidates if other != url)]
                return answer
            # A standby names the active manager. It may not lead us from TLS to plain text.
            active = _origin(response.headers.get("Location", ""))
            is_new = active not in candidates and len(candidates) < _MAX_MANAGERS
            if is_new and active.startswith(f"{urlsplit(url).scheme}://"):
                candidates.append(active)
            statuses.add(response.status_code)
            unlike_yarn = ", but not as YARN does" if response.status_code == 200 else ""
            problems.append(f"{_origin(url)} answered {response.status_code} {response.reason}{unlike_yarn}")
        self.__dict__.pop("_credentials", None)  # the ticket may have been replaced meanwhile
        kind = RefusedError if statuses & _REFUSALS else BadAnswerError if statuses else UnreachableError
        raise kind("; ".join(dict.fromkeys(problems)))


def _leaf_queues(queue: dict[str, Any], parent: str) -> list[str]:
    path, children = parent + queue["queueName"].rpartition(".")[2], (queue.get("queues") or {}).get("queue")
    return [leaf for child in children for leaf in _leaf_queues(child, f"{path}.")] if children else [path]


def _exception(answer: Any) -> str | None:
    """The name of an error that comes from YARN itself, and not from a gateway before it."""
    name: str | None = answer.get("RemoteException", {}).get("exception")
    return name


def _application(fields: dict[str, Any]) -> Application:
    return Application(
        id=fields["id"],
        state=fields["state"],
        final_status=fields["finalStatus"],
        diagnostics=(fields.get("diagnostics") or "").strip(),
        tags=frozenset(filter(None, (fields.get("applicationTags") or "").split(","))),
        master_logs_url=fields.get("amContainerLogs") or "",
        user=fields.get("user") or "",
        age_seconds=(fields.get("elapsedTime") or 0) / 1000,
        is_restricted="user" in fields and not fields.get("startedTime"),
    )


def _origin(url: str, *, keep_path: bool = False) -> str:
    """Without any user and password."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path if keep_path else ''}"


def _reason(error: BaseException) -> str:
    while error.__cause__ or error.__context__:
        error = error.__cause__ or error.__context__ or error
    return str(error) or type(error).__name__
