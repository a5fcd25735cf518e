"""A spark-submit that only records how it was called. What Spark does with that is tested on the cluster."""

import json
import os
import sys
import threading
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from types import SimpleNamespace

import pytest

from airflow_pyspark_hetero import HeteroPySparkSubmitOperator
from harness.fake_manager import FakeManager
from tests.archives import environment, pack

SCRIPT = """#!{python} -S
import json, os, sys, urllib.parse
words = sys.argv[1:]
options = {{flag: value for flag, value in zip(words, words[1:]) if flag in ("--files", "--keytab")}}
paths = [urllib.parse.unquote(uri[7:].partition("#")[0]) for uri in options["--files"].split(",")]
keytab = options.get("--keytab")
json.dump(
    dict(
        words=words,
        environment=dict(os.environ),
        folder=os.getcwd(),
        selector=open(paths[-1]).read(),
        keytab=keytab and [os.stat(keytab).st_mode & 0o777, open(keytab, "rb").read().hex()],
    ),
    open({record!r}, "w"),
)
if "FAKE_MANAGER" in os.environ:
    import urllib.request
    [tags] = [word.partition("=")[2] for word in words if word.startswith("spark.yarn.tags=")]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler(dict()))
    direct.open(os.environ["FAKE_MANAGER"], json.dumps(dict(tags=tags)).encode())
exec(os.environ.get("THEN", ""))
"""


@dataclass
class Call:
    words: list
    environment: dict
    folder: str
    selector: str
    keytab: list | None

    def option(self, flag):
        return self.words[self.words.index(flag) + 1] if flag in self.words else None

    @property
    def conf(self):
        return dict(
            b.split("=", 1) for a, b in zip(self.words, self.words[1:], strict=False) if a == "--conf"
        )


class Recorder:
    def __init__(self, folder, monkeypatch):
        self.folder, self._monkeypatch = folder, monkeypatch
        self.record, self.conf_dir = folder / "call.json", folder / "spark/conf"
        for name in ("bin", "jars", "conf"):
            (folder / "spark" / name).mkdir(parents=True)
        (folder / "spark/jars/spark-core_2.13-4.0.1.jar").touch()
        binary = folder / "spark/bin/spark-submit"
        binary.write_text(SCRIPT.format(python=os.path.realpath(sys.executable), record=str(self.record)))
        binary.chmod(0o755)
        for name in ("SPARK_HOME", "SPARK_CONF_DIR", "HADOOP_CONF_DIR", "YARN_CONF_DIR"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("PATH", f"{binary.parent}:{os.environ['PATH']}")
        (folder / "work").mkdir()
        monkeypatch.chdir(folder / "work")
        Path("job.py").touch()
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        self.envs = {
            cpu: str(pack(folder / cpu / "env.zip", environment(cpu, python=python)))
            for cpu in ("x86_64", "aarch64")
        }
        self.connect()

    def connect(self, conn_type="spark_hetero", host="yarn", **extra):
        extra = {**{f"env_{cpu}": path for cpu, path in self.envs.items()}, **extra}
        connection = {"conn_type": conn_type, "host": host, "extra": extra}
        self._monkeypatch.setenv("AIRFLOW_CONN_SPARK_HETERO_DEFAULT", json.dumps(connection))

    def submit(self, **arguments):
        HeteroPySparkSubmitOperator(**{"task_id": "job", "application": "job.py", **arguments}).execute({})
        return self.last_call

    @property
    def last_call(self):
        return Call(**json.loads(self.record.read_text()))


def context_of_try(try_number, max_tries=2, run_id="run", **more):
    """As much of Airflow's context as the operator reads. Its XComs are in `ti.xcoms`."""
    ti = SimpleNamespace(dag_id="dag", run_id=run_id, task_id="job", map_index=-1, xcoms={})
    vars(ti).update(try_number=try_number, max_tries=max_tries, xcom_push=ti.xcoms.__setitem__, **more)
    return {"ti": ti, "dag_run": SimpleNamespace(start_date=datetime(2027, 1, 4, tzinfo=timezone.utc))}


@pytest.fixture
def manager():
    with FakeManager() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


@pytest.fixture
def recorder(tmp_path, monkeypatch, own_cache):
    return Recorder(tmp_path, monkeypatch)
