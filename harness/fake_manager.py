"""A stand-in ResourceManager on loopback, for loads and faults that the sandbox cannot give."""

from __future__ import annotations

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from airflow_pyspark_hetero.settings.connection import DEFAULT_CONN_ID
from airflow_pyspark_hetero.triggers import YarnApplicationTrigger

CONNECTION = {f"AIRFLOW_CONN_{DEFAULT_CONN_ID.upper()}": '{"conn_type": "spark_hetero", "host": "yarn"}'}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def handle_call(self):
        server, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        server.was_asked.set()
        server.may_answer.wait(60)
        code, content = server.fault(self.command, url.path) or server.answer(self.command, url, body)
        text = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_PUT = do_POST = handle_call

    def log_message(self, *arguments):
        pass


class FakeManager(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.applications: dict[str, dict] = {}
        self.new_state = ("RUNNING", "UNDEFINED")
        self.fault = lambda method, path: None
        """May return a status and a body to send instead."""
        self.was_asked, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()

    def add(self, tags: str = "") -> str:
        name = f"application_1_{len(self.applications) + 1:04}"
        self.applications[name] = {"id": name, "applicationTags": tags}
        self.set_state(name, *self.new_state)
        return name

    def set_state(self, name: str, state: str, final_status: str) -> None:
        self.applications[name].update(state=state, finalStatus=final_status)

    def states(self) -> list[str]:
        return [each["state"] for each in self.applications.values()]

    def answer(self, method, url, body):
        if method == "POST":
            return 200, self.add(body["tags"])
        if url.path.endswith("/metrics"):
            return 200, {"clusterMetrics": {"activeNodes": 2}}
        if url.path.endswith("/apps"):
            if "user" in (query := parse_qs(url.query)):
                return 200, {"apps": {"app": list(self.applications.values())}}
            wanted = set(query["applicationTags"][0].split(","))
            found = [
                it for it in self.applications.values() if wanted & set(it["applicationTags"].split(","))
            ]
            return 200, {"apps": {"app": found} if found else None}
        if not (application := self.applications.get([*url.path.split("/"), ""][5])):
            return 404, {"RemoteException": {"exception": "NotFoundException"}}
        if method == "GET":
            return 200, {"app": application}
        if body["state"] != "KILLED":
            return 400, {"RemoteException": {"exception": "BadRequestException"}}
        if application["finalStatus"] == "UNDEFINED":
            self.set_state(application["id"], "KILLED", "KILLED")
        return 200, {"state": application["state"]}

    def trigger(self, application_id: str) -> YarnApplicationTrigger:
        """With the arguments that version 0.1.0 stored."""
        directions = {
            "urls": [self.url],
            "conf": {},
            "variables": {"HADOOP_USER_NAME": "etl"},
            **dict.fromkeys(("proxy_user", "principal", "keytab_path")),
        }
        return YarnApplicationTrigger(
            conn_id=DEFAULT_CONN_ID,
            application_id=application_id,
            directions=directions,
            shortest_poll_seconds=0,
        )


async def event_of(trigger: YarnApplicationTrigger) -> dict[str, str]:
    [event] = [each async for each in trigger.run()]
    return event.payload
