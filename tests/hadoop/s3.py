"""An S3-compatible server on loopback, and Hadoop's connector for it."""

import asyncio
import json
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import rattler
import requests

from airflow_pyspark_hetero.cache import cache_folder

BUCKET, KEY, SECRET = "jobs", "dummy-key", "dummy-secret"
_LISTENERS = [
    f"{server}.port{kind}" for server in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]


def connector_jars(hadoop_version):
    def fetch(target):
        (pom := target.with_name("pom.xml")).write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>local</groupId><artifactId>s3</artifactId>"
            "<version>1</version><dependencies><dependency><groupId>org.apache.hadoop</groupId>"
            f"<artifactId>hadoop-aws</artifactId><version>{hadoop_version}</version></dependency>"
            "</dependencies></project>"
        )
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
        subprocess.run(["mvn", "-B", "-q", "-f", pom, f"-DoutputDirectory={target}", goal], check=True)

    return _fetched(f"hadoop-aws-{hadoop_version}", fetch)


@contextmanager
def serving(folder):
    """Gives Hadoop's settings for it. With these, no client looks for a cloud's credentials or region."""

    async def install(target):
        records = await rattler.solve(
            ["conda-forge"], ["seaweedfs 4.*"], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, target, show_progress=False)

    weed = _fetched("seaweedfs", lambda target: asyncio.run(install(target))) / "bin/weed"
    with ExitStack() as held:
        ports = {
            name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for name in _LISTENERS
        }
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = {
        **ports,
        "ip": "127.0.0.1",
        "dir": folder,
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "volume.max": 100,
        "master.volumeSizeLimitMB": 256,
    }
    command = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            _make_bucket(server, ports)
            yield {
                "fs.s3a.endpoint": f"http://127.0.0.1:{ports['s3.port']}",
                "fs.s3a.endpoint.region": "us-east-1",
                "fs.s3a.path.style.access": "true",
                "fs.s3a.connection.ssl.enabled": "false",
                "fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
                "fs.s3a.access.key": KEY,
                "fs.s3a.secret.key": SECRET,
            }
        finally:
            server.kill()


def _make_bucket(server, ports):
    deadline = time.monotonic() + 90
    while server.poll() is None and time.monotonic() < deadline:
        try:
            requests.get(f"http://127.0.0.1:{ports['s3.port']}/", timeout=5)
            requests.post(
                f"http://127.0.0.1:{ports['filer.port']}/buckets/{BUCKET}/", timeout=5
            ).raise_for_status()
            return
        except requests.ConnectionError:
            time.sleep(0.2)
    raise AssertionError("SeaweedFS did not start")


def _fetched(name, fetch):
    target = cache_folder("test-downloads") / name
    if not target.exists():
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            fetch(Path(scratch, name))
            Path(scratch, name).rename(target)
    return target
