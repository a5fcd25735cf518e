"""One task's job, as a process beside the driver."""

from __future__ import annotations

import base64
import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from .folder import Folder, describe_fault
from .output import Output
from .protocol import INBOX, REQUEST, STARTED, STOPPED
from .session import Session

# The job has a process group of its own, which YARN would miss. So that group ends when our pipe closes.
_WITH_WATCHDOG = 'exec 3<&0 </dev/null; ( (read -r _ <&3; kill -KILL 0) & ); exec "$@" 3<&-'
_HOME = ".pyspark-hetero-jobs"
_INTERRUPT_SECONDS, _GIVE_UP_SECONDS = 2, 30


class Job:
    def __init__(self, spark: Any, folder: Folder, name: str) -> None:
        self._spark, self._folder, self._name = spark, folder, name
        self._home = Path(_HOME, name).absolute()
        self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._output = Output(folder, name, self._home / "output")
        self._process: subprocess.Popen[bytes] | None = None
        self._session: Session | None = None
        self._outcome: str | None = None
        self._ended_at = 0.0

    def start(self) -> None:
        """A fault ends this job alone."""
        try:
            self._folder.fetch(f"{INBOX}/{self._name}{REQUEST}", str(self._home / "request"))
            self._folder.mark(f"{self._name}/{STARTED}")
            self._folder.delete(f"{INBOX}/{self._name}{REQUEST}")
            self._spawn(json.loads((self._home / "request").read_bytes()))
        except Exception as error:
            self._output.tell(f"The group's driver could not start the job: {describe_fault(error)}")
            self._end("1")

    def stop(self) -> None:
        if not self.has_exited():
            self._end(STOPPED)

    def has_exited(self) -> bool:
        if self._outcome is None and self._process and self._process.poll() is not None:
            code = self._process.returncode
            self._end(str(128 - code if code < 0 else code))
        return self._outcome is not None

    def has_just_exited(self) -> bool:
        return self._outcome is None and self.has_exited()

    def advance(self) -> bool:
        """Returns True once the job is over, and its task has been told."""
        if not self.has_exited():
            self._output.send_if_due()
            return False
        if self._session:
            waited = time.monotonic() - self._ended_at
            if waited < _GIVE_UP_SECONDS and self._session.cancel_work(interrupt=waited > _INTERRUPT_SECONDS):
                return False
            session, self._session = self._session, None
            session.close()
        self._output.send_end(str(self._outcome))
        shutil.rmtree(self._home, ignore_errors=True)
        return True

    def _spawn(self, request: dict[str, Any]) -> None:
        working = self._home / "work"
        working.mkdir()
        for name in set(os.listdir()) - {_HOME, request["file_name"]}:
            (working / name).symlink_to(os.path.abspath(name))
        script = working / request["file_name"]
        if "script" in request:
            script.write_bytes(base64.b64decode(request["script"]))
        else:
            self._folder.fetch_from(request["location"], str(script))
        settings = {"job": self._name, "folder": str(working), "conf": request["conf"]}
        (self._home / "settings").write_text(json.dumps(settings))
        self._session = Session(self._spark, self._name, request["title"])
        variables = {
            **os.environ,
            **self._session.variables,
            "PYSPARK_HETERO_MEMBER": str(self._home / "settings"),
            "PYSPARK_HETERO_TASK_VARIABLES": request["exports"],
        }
        words = ["./select_python.sh", str(script), *request["arguments"]]
        command = [word.encode(errors="surrogateescape") for word in words]  # whatever the node's locale
        with self._output.path.open("ab") as output:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _WITH_WATCHDOG, "job", *command],
                env=variables,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def _end(self, outcome: str) -> None:
        self._outcome, self._ended_at = outcome, time.monotonic()
        if self._process:
            with suppress(ProcessLookupError):  # the watchdog keeps the group's id ours until now
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()
