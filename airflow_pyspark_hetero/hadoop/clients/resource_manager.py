"""The ResourceManager's own protocol, through Hadoop's client on Spark's class path."""

from __future__ import annotations

from functools import partial
from typing import Any

from py4j.protocol import Py4JJavaError

from airflow_pyspark_hetero.hadoop.clients.java import Hadoop, describe_error
from airflow_pyspark_hetero.hadoop.clients.serving import serve

_YARN = "org.apache.hadoop.yarn"


class Session:
    def __init__(self, hadoop: Hadoop, manager: Any) -> None:
        self._java, self._manager = hadoop.java, manager

    def application(self, application_id: str) -> tuple[Any, ...] | None:
        answer = self._ask_about(application_id, "getApplicationReport", "GetApplicationReportRequest")
        return _fields(answer.getApplicationReport()) if answer else None

    def tagged(self, tags: list[str]) -> list[tuple[Any, ...]]:
        wanted = self._java("java.util.HashSet")()
        for tag in tags:
            wanted.add(tag)
        request = self._request("GetApplicationsRequest").newInstance()
        request.setApplicationTags(wanted)
        return list(map(_fields, self._manager.getApplications(request).getApplicationList()))

    def kill(self, application_id: str) -> None:
        self._ask_about(application_id, "forceKillApplication", "KillApplicationRequest")

    def end(self) -> None:
        """Nothing stays open."""

    def _ask_about(self, application_id: str, method: str, request: str) -> Any:
        name = self._java(f"{_YARN}.util.ConverterUtils").toApplicationId(application_id)
        try:
            return getattr(self._manager, method)(self._request(request).newInstance(name))
        except Py4JJavaError as error:
            if error.java_exception.getClass().getSimpleName() != "ApplicationNotFoundException":
                raise
            return None

    def _request(self, name: str) -> Any:
        return self._java(f"{_YARN}.api.protocolrecords.{name}")


def _fields(report: Any) -> tuple[Any, ...]:
    names = report.getApplicationId(), report.getYarnApplicationState(), report.getFinalApplicationStatus()
    return (
        *(each.toString() for each in names),
        report.getDiagnostics(),
        frozenset(report.getApplicationTags()),
    )


def _start(conf: dict[str, str], principal: str | None, keytab: str | None) -> partial[Session]:
    hadoop = Hadoop("file://", conf, principal, keytab)
    settings = hadoop.java(f"{_YARN}.conf.YarnConfiguration")(hadoop.files.getConf())
    protocol = hadoop.java(f"{_YARN}.api.ApplicationClientProtocol")._java_lang_class
    return partial(
        Session, hadoop, hadoop.java(f"{_YARN}.client.ClientRMProxy").createRMProxy(settings, protocol)
    )


if __name__ == "__main__":
    serve(_start, describe_error)
