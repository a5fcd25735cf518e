"""A real Airflow, 2.11 or 3, on loopback: scheduler, API server and triggerer over SQLite."""

from __future__ import annotations

import json
import os
import re
import secrets
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil
import requests

T = TypeVar("T")

DAG_FOLDERS = (Path(__file__).with_name("dags"), Path(__file__).parents[1] / "dags/examples")
PATIENCE_SECONDS = 300
_QUICK_AND_CHEAP = {
    "CORE__LOAD_EXAMPLES": "false",
    "CORE__PARALLELISM": "4",
    "CORE__DAGBAG_IMPORT_TIMEOUT": "200",
    "CORE__TEST_CONNECTION": "Enabled",
    "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "1",
}
_AIRFLOW_2 = {
    "API__AUTH_BACKENDS": "airflow.api.auth.backend.session",
    "SCHEDULER__MIN_FILE_PROCESS_INTERVAL": "3600",
    "SCHEDULER__ZOMBIE_DETECTION_INTERVAL": "2",
    "SCHEDULER__JOB_HEARTBEAT_SEC": "2",
    "WEBSERVER__WORKER_REFRESH_BATCH_SIZE": "0",
}
_AIRFLOW_3 = {
    "CORE__EXECUTOR": "LocalExecutor",
    "CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "true",
    "WORKERS__MIN_HEARTBEAT_INTERVAL": "2",
    "WORKERS__EXECUTION_API_TIMEOUT": "30",
}


def wait_for(what: str, look: Callable[[], T | None], seconds: float = PATIENCE_SECONDS) -> T:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}")
        time.sleep(0.5)
    return found


class Airflow:
    def __init__(self, home: Path, variables: Mapping[str, str], python: Path) -> None:
        self.home, self._python = home, python
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        ask = "import importlib.metadata as m; print(m.version('apache-airflow'))"
        self.version = subprocess.check_output([python, "-c", ask], text=True).strip()
        self.is_2 = self.version.startswith("2.")
        self._password = secrets.token_hex()
        settings = {
            **_QUICK_AND_CHEAP,
            **(_AIRFLOW_2 if self.is_2 else _AIRFLOW_3),
            "CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "API__BASE_URL": self.url,
            "API_AUTH__JWT_SECRET": secrets.token_hex(),
        }
        dropped = ("AIRFLOW", "PYTHONDONTWRITEBYTECODE")  # without bytecode, each task compiles Airflow anew
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        self._environment = {
            **inherited,
            **{f"AIRFLOW__{name}": value for name, value in settings.items()},
            **variables,
            "AIRFLOW_HOME": str(home),
        }
        self._environment["PATH"] = f"{python.parent}{os.pathsep}{self._environment['PATH']}"
        self._services: list[psutil.Popen] = []
        self._headers: dict[str, str] = {}

    @classmethod
    @contextmanager
    def running(
        cls, home: Path, variables: Mapping[str, str], python: Path = Path(sys.executable)
    ) -> Iterator[Airflow]:
        airflow = cls(home, variables, python)
        try:
            airflow._start()
            yield airflow
        finally:
            airflow._stop()

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """Returns None for what does not exist."""
        url = f"{self.url}/api/{'v1' if self.is_2 else 'v2'}/{path}"
        for _ in range(5):  # SQLite refuses a writer now and then
            response = requests.request(
                method, url, json=body, params=query, headers=self._headers, timeout=60
            )
            if response.status_code < 500:
                break
            time.sleep(1)
        if response.status_code == 404 and method == "GET":
            return None
        if not response.ok:
            raise RuntimeError(f"{method} {path}: {response.status_code} {response.text}")
        return response.json()

    def page(self, path: str) -> str:
        """What the web UI is given."""
        response = requests.get(f"{self.url}/{path}", headers=self._headers, timeout=60)
        response.raise_for_status()
        return response.text

    def reserialize(self) -> None:
        self._run("dags", "reserialize")

    def unpause(self, dag_id: str) -> None:
        self.call("PATCH", f"dags/{dag_id}", {"is_paused": False})

    def trigger(self, dag_id: str, run_id: str, conf: Mapping[str, Any]) -> None:
        self.unpause(dag_id)
        undated = {} if self.is_2 else {"logical_date": None}
        self.call("POST", f"dags/{dag_id}/dagRuns", {"dag_run_id": run_id, "conf": conf, **undated})

    def processes(self) -> set[psutil.Process]:
        """Everything that this Airflow started, including what has lost its parent."""
        found = {process for process in psutil.process_iter() if self.variable_of(process, "AIRFLOW_HOME")}
        for service in self._services:
            with suppress(psutil.Error):
                found |= {service, *service.children(recursive=True)}
        return found

    def process(self, pid: int | None) -> psutil.Process | None:
        """None unless it is alive, and runs under one of this Airflow's services."""
        with suppress(psutil.Error):
            if pid and {each.pid for each in psutil.Process(pid).parents()} & {
                it.pid for it in self._services
            }:
                return psutil.Process(pid)
        return None

    def variable_of(self, process: psutil.Process, name: str) -> str | None:
        """None for a process that is not this Airflow's."""
        with suppress(psutil.Error):
            variables = process.environ()
            return variables.get(name) if variables.get("AIRFLOW_HOME") == str(self.home) else None
        return None

    def _start(self) -> None:
        for folder in DAG_FOLDERS:
            shutil.copytree(folder, self.home / "dags", dirs_exist_ok=True)
        self._run("db", "migrate")
        with closing(sqlite3.connect(self.home / "airflow.db")) as database:
            database.execute("PRAGMA journal_mode=WAL")
        if self.is_2:
            person = ("-u", "admin", "-f", "-", "-l", "-", "-e", "admin@example.com", "-r", "Admin")
            self._run("users", "create", *person, "-p", self._password)
        server = "webserver" if self.is_2 else "api-server"
        self._services.append(self._spawn(server, "-H", "127.0.0.1", "-p", str(self._port), "-w", "1"))
        self.reserialize()
        self._services += [self._spawn(name, "--skip-serve-logs") for name in ("scheduler", "triggerer")]
        wait_for(f"Airflow to start; see {self.home}", self._is_up)

    def _is_up(self) -> bool:
        if any(service.poll() is not None for service in self._services):
            raise RuntimeError(f"A part of Airflow has exited; see {self.home}")
        with suppress(requests.ConnectionError):
            self._headers = self._headers or self._log_in()
            health = self.call("GET", "health" if self.is_2 else "monitor/health")
            return all(health[part]["status"] == "healthy" for part in ("scheduler", "triggerer"))
        return False

    def _log_in(self) -> dict[str, str]:
        with requests.Session() as browser:
            if not self.is_2:
                token = browser.get(f"{self.url}/auth/token", timeout=60).json()["access_token"]
                return {"Authorization": f"Bearer {token}"}
            form = browser.get(f"{self.url}/login/", timeout=60).text
            [token, *_] = re.findall(r'name="csrf_token"[^>]* value="([^"]+)"', form)
            login = {"username": "admin", "password": self._password, "csrf_token": token}
            browser.post(f"{self.url}/login/", login, timeout=60, allow_redirects=False)
            return {"Cookie": f"session={browser.cookies['session']}"}

    def _spawn(self, *arguments: str) -> psutil.Popen:
        with open(self.home / f"{arguments[0]}.log", "ab") as log:
            command = [self._python, "-m", "airflow", *arguments]
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            # Airflow signals whole process groups, so it must not share ours.
            return psutil.Popen(
                command, env=self._environment, cwd=self.home, start_new_session=True, **streams
            )

    def _run(self, *arguments: str) -> None:
        if self._spawn(*arguments).wait(PATIENCE_SECONDS):
            raise RuntimeError((self.home / f"{arguments[0]}.log").read_text())

    def _stop(self) -> None:
        processes = self.processes()
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=2)


@dataclass(frozen=True)
class Task:
    """One task instance, as a user sees and handles it."""

    airflow: Airflow
    dag_id: str
    run_id: str
    task_id: str = "job"
    map_index: int = -1

    def report(self) -> dict[str, Any]:
        index = f"/{self.map_index}" if self.map_index >= 0 else ""
        return self.airflow.call("GET", self._path + index) or {"state": None, "try_number": 0}

    def wait_until(self, *states: str, try_number: int = 1) -> dict[str, Any]:
        def look() -> dict[str, Any] | None:
            report = self.report()
            if report["try_number"] < try_number:
                return None
            if report["state"] not in states and report["state"] in ("success", "failed", "upstream_failed"):
                raise RuntimeError(f"{self.run_id} ended as {report['state']}:\n{self.log()[-6000:]}")
            return report if report["state"] in states else None

        return wait_for(f"try {try_number} of {self.run_id} to be {' or '.join(states)}", look)

    def xcom(self, key: str = "return_value") -> Any:
        native = {"stringify": "false"}
        found = self.airflow.call(
            "GET", f"{self._path}/xcomEntries/{key}", map_index=self.map_index, **native
        )
        return found and found["value"]

    def links(self) -> dict[str, str | None]:
        if self.airflow.is_2:
            return dict(self.airflow.call("GET", f"{self._path}/links"))
        return dict(self.airflow.call("GET", f"{self._path}/links", map_index=self.map_index)["extra_links"])

    def log(self, try_number: int | str = "*") -> str:
        folder = self.airflow.home / f"logs/dag_id={self.dag_id}/run_id={self.run_id}/task_id={self.task_id}"
        folder /= f"map_index={self.map_index}" if self.map_index >= 0 else ""
        texts = [path.read_text() for path in sorted(folder.glob(f"attempt={try_number}.log"))]
        return "\n".join(_message(line) for text in texts for line in text.splitlines())

    def clear(self, **more: bool) -> None:
        options = {"only_failed": False, "reset_dag_runs": True, "dry_run": False, **more}
        body = {"dag_run_id": self.run_id, "task_ids": [self.task_id], **options}
        self.airflow.call("POST", f"dags/{self.dag_id}/clearTaskInstances", body)

    def mark_failed(self) -> None:
        for_real = {"dry_run": False} if self.airflow.is_2 else {}
        index = f"/{self.map_index}" if self.map_index >= 0 else ""
        self.airflow.call("PATCH", self._path + index, {"new_state": "failed", **for_real})

    def worker(self, try_number: int = 1) -> psutil.Process:
        """The process that runs the operator."""

        def look() -> psutil.Process | None:
            return self.airflow.process(self.wait_until("running", try_number=try_number)["pid"])

        return wait_for(f"the process of {self.run_id}", look)

    def local_processes(self) -> list[psutil.Process]:
        """What the operator has started on this machine."""
        key = "AIRFLOW_CTX_DAG_RUN_ID"
        return [each for each in psutil.process_iter() if self.airflow.variable_of(each, key) == self.run_id]

    @property
    def _path(self) -> str:
        return f"dags/{self.dag_id}/dagRuns/{self.run_id}/taskInstances/{self.task_id}"


def _message(line: str) -> str:
    """Airflow 3 writes JSON lines."""
    with suppress(ValueError, KeyError, TypeError):
        record = json.loads(line)
        errors = [f"{each['exc_type']}: {each['exc_value']}" for each in record.get("error_detail") or []]
        return "\n".join([record["event"], *errors])
    return line
