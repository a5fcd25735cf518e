"""One job's share of the driver's JVM: a SQL session, a scheduler pool, and a gateway of its own."""

from __future__ import annotations

import secrets
from contextlib import suppress
from typing import Any

from .protocol import POOL_KEY, TASK_KEY


class Session:
    def __init__(self, spark: Any, job: str, title: str) -> None:
        self._job, self._jvm, self._context = job, spark._jvm, spark._jsc.sc()
        self._session = spark._jsparkSession.newSession()
        # Every thread of the new gateway inherits these, so all that the job does can be found and ended.
        self._jvm.SparkSession.setActiveSession(self._session)
        spark._jsc.setJobGroup(job, title)
        spark._jsc.setLocalProperty(POOL_KEY, job)
        self._gateway, secret = self._new_gateway(spark.version)
        self._gateway.start()
        self._jvm.SparkSession.setActiveSession(spark._jsparkSession)
        self.variables = {
            "PYSPARK_GATEWAY_PORT": str(self._gateway.getListeningPort()),
            "PYSPARK_GATEWAY_SECRET": secret,
        }

    def cancel_work(self, *, interrupt: bool) -> bool:
        """For a job whose process is gone. Returns whether anything of it was still at work."""
        threads = self._threads()  # first, since one may yet start a stage
        if interrupt:
            for thread in threads:
                thread.interrupt()
        streams = list(self._session.streams().active())
        for stream in streams:
            with suppress(Exception):
                stream.stop()
        store = self._context.statusStore()
        active = self._context.statusTracker().getActiveStageIds()
        stages = [each for each in active if store.lastStageAttempt(each).schedulingPool() == self._job]
        for stage in stages:
            self._context.cancelStage(stage)
        self._context.cancelJobGroup(self._job)
        return bool(threads or streams or stages)

    def close(self) -> None:
        """This also frees every object that the job held in the JVM."""
        self._gateway.shutdown()

    def _threads(self) -> list[Any]:
        """Those that serve the job's calls. member.py names them."""
        threads = self._jvm.java.lang.Thread.getAllStackTraces().keySet()
        if self._job not in threads.toString():
            return []
        return [each for each in threads if each.getName() == f"{TASK_KEY} {self._job}"]

    def _new_gateway(self, spark_version: str) -> tuple[Any, str]:
        """On loopback and with a secret, as Spark's own is."""
        if not spark_version.startswith("2."):
            gateway = self._jvm.org.apache.spark.api.python.Py4JServer(self._context.conf())
            return gateway, gateway.secret()
        secret, loopback = secrets.token_hex(32), self._jvm.java.net.InetAddress.getLoopbackAddress()
        builder = getattr(self._jvm.py4j, "GatewayServer$GatewayServerBuilder")()
        builder.authToken(secret).javaPort(0).javaAddress(loopback)
        return builder.callbackClient(
            self._jvm.py4j.GatewayServer.DEFAULT_PYTHON_PORT, loopback, secret
        ).build(), secret
