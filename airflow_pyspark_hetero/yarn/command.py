"""YARN without its web services: Hadoop's own command-line classes, run from Spark's jars."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from airflow_pyspark_hetero.errors import RefusedError, UnreachableError
from airflow_pyspark_hetero.yarn.application import Application

TIMEOUT_SECONDS = 90
_APPLICATION_CLI = "org.apache.hadoop.yarn.client.cli.ApplicationCLI"


@dataclass(frozen=True)
class YarnCommand:
    spark_home: Path | None
    environment: Mapping[str, str]
    # Each call starts a JVM.
    shortest_poll_seconds: float = 10

    def application(self, application_id: str) -> Application | None:
        report = self._run("application", "-status", application_id, tolerate="doesn't exist")
        fields = dict(re.findall(r"^\t([\w -]+) : (.*)$", report, re.MULTILINE))
        if "State" not in fields:
            return None
        return Application(application_id, fields["State"], fields["Final-State"], fields["Diagnostics"])

    def tagged(self, tags: Sequence[str]) -> list[Application]:
        """The listing shows no tags, so each is asked for on its own."""
        found: dict[str, Application] = {}
        for tag in tags:
            table = self._run("application", "-list", "-appStates", "ALL", "-appTags", tag)
            for name, *cells in ([cell.strip() for cell in line.split("\t")] for line in table.splitlines()):
                if re.fullmatch(r"application_\d+_\d+", name):
                    known = found[name].tags if name in found else frozenset()
                    found[name] = Application(name, cells[-4], cells[-3], tags=known | {tag})
        return list(found.values())

    def kill(self, application_id: str) -> None:
        self._run("application", "-kill", application_id, tolerate="doesn't exist")

    def aggregated_log(self, application: Application, container: str, name: str, size: int) -> bytes:
        """For formats and file systems that only the vendor's own `yarn` reads. Spark's jars cannot."""
        return self._run(
            *("logs", "-applicationId", application.id, "-appOwner", application.user),
            *("-containerId", container, "-log_files", name, "-size", str(-size)),
        ).encode(errors="surrogateescape")

    def _run(self, *arguments: str, tolerate: str | None = None) -> str:
        command, tool = ["yarn"], f"`yarn {arguments[0]}`"
        if self.spark_home and arguments[0] == "application":
            command = [str(self.spark_home / "bin/spark-class"), _APPLICATION_CLI]
        try:
            result = subprocess.run(
                [*command, *arguments],
                env={**self.environment, "JAVA_TOOL_OPTIONS": self._java_options},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TIMEOUT_SECONDS,
            )
        except FileNotFoundError:
            raise RefusedError(f"{tool} cannot be run, as {command[0]} is missing") from None
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UnreachableError(f"{tool} gave no answer: {error}") from None
        output = result.stdout.decode(errors="surrogateescape")
        if result.returncode and not (tolerate and tolerate in output):
            lines = (output + result.stderr.decode(errors="replace")).splitlines()
            reason = next((line for line in reversed(lines) if not line.startswith("\t")), "")
            raise UnreachableError(f"{tool} failed: {reason}")
        return output

    @property
    def _java_options(self) -> str:
        return f"{self.environment.get('JAVA_TOOL_OPTIONS', '')} -XX:TieredStopAtLevel=1"
