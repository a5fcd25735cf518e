"""Ways to try a sandbox without the operator, such as a bare spark-submit job."""

import json
import os
import re
import subprocess
import time
from urllib.parse import urlsplit
from xml.etree import ElementTree

import psutil
import requests

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.sandbox import downloads

NATIVE = host_architecture()
# A node with no Python for its CPU borrows the host's, which only the loader can start there.
SELECTOR = f"""#!/bin/sh
[ -d "ENV/$(uname -m)" ] && exec "ENV/$(uname -m)/bin/python3" "$@"
exec /lib*/ld-linux-{NATIVE.replace("_", "-")}.so.? "ENV/{NATIVE}/bin/python3" "$@"
"""
JOB = """
import json, os, platform, subprocess, sys, time
from pyspark import SparkConf, SparkContext

def describe(_):
    leaked = [name for name in ("SPARK_HOME", "VIRTUAL_ENV", "HADOOP_USER_NAME") if name in os.environ]
    yield platform.machine(), subprocess.getoutput("uname -m"), leaked

context = SparkContext(conf=SparkConf().set("spark.locality.wait", "0"))
folder = sys.argv[1]
open(folder + "/started", "w").close()
while os.path.exists(folder + "/hold"):
    time.sleep(0.1)
tasks = context.parallelize(range(2), 2).barrier().mapPartitions(describe).collect()
hosts = [each.host() for each in context._jsc.sc().statusTracker().getExecutorInfos()]
hosts.remove(context.getConf().get("spark.driver.host"))
result = {"driver": platform.machine(), "tasks": sorted(tasks), "user": context.sparkUser()}
with open(folder + "/result", "w") as file:
    json.dump(dict(result, hosts=sorted(hosts)), file)
context.stop()
"""
ON_BOTH_NODES = [["aarch64", "aarch64", []], ["x86_64", "x86_64", []]]


class Job:
    """With `hold`, the driver waits for `finish` before it runs its tasks."""

    def __init__(self, sandbox, folder, *arguments, mode="cluster", hold=False, variables=None):
        self.folder = folder
        (folder / "job.py").write_text(JOB)
        (folder / "python.sh").write_text(SELECTOR)
        if hold:
            (folder / "hold").touch()
        command = [
            *("spark-submit", "--master", "yarn", "--deploy-mode", mode, "--num-executors", "2"),
            *("--archives", f"{sandbox.envs[NATIVE]}#ENV", "--files", "python.sh"),
            *("--conf", "spark.pyspark.python=./python.sh"),
            *("--conf", f"spark.yarn.jars=local:{sandbox.spark_home}/jars/*"),
            *(
                ["--conf", f"spark.pyspark.driver.python={unpack_python(sandbox, folder)}"]
                if mode == "client"
                else []
            ),
            *(*arguments, "job.py", folder),
        ]
        environment = {**os.environ, **sandbox.environment, **(variables or {})}
        with (folder / "output").open("wb") as output:
            self.process = subprocess.Popen(
                command, env=environment, cwd=folder, stdout=output, stderr=output
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        (self.folder / "hold").unlink(missing_ok=True)
        self.process.kill()
        self.process.wait()

    @property
    def output(self):
        return (self.folder / "output").read_text(errors="replace")

    @property
    def application_id(self):
        return re.search(r"Submitted application (\S+)", self.output)[1]

    def wait_for_driver(self):
        wait_until(lambda: (self.folder / "started").exists() or self.process.poll() is not None)
        assert self.process.poll() is None, self.output

    def finish(self):
        (self.folder / "hold").unlink(missing_ok=True)
        assert self.process.wait(300) == 0, self.output
        return json.loads((self.folder / "result").read_text())


def unpack_python(sandbox, folder):
    archive, _ = downloads.environment_archive(sandbox.options.python_version)
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    return folder / NATIVE / "bin" / "python3"


def spnego_for(sandbox, monkeypatch):
    from requests_gssapi import HTTPSPNEGOAuth  # an extra that the fast tests do without

    for name in ("KRB5_CONFIG", "KRB5CCNAME"):
        monkeypatch.setenv(name, sandbox.environment[name])
    return HTTPSPNEGOAuth()


def hdfs_shell(sandbox, *arguments, variables=None):
    """Runs `hadoop fs` from Spark's jars."""
    environment = {**os.environ, **sandbox.environment, **(variables or {})}
    command = ["spark-class", "-XX:TieredStopAtLevel=1"]
    command += [f"-Djava.security.krb5.conf={sandbox.kerberos.krb5_conf}"] if sandbox.kerberos else []
    command += ["org.apache.hadoop.fs.FsShell", *arguments]
    return subprocess.check_output(command, env=environment, text=True, timeout=120).strip()


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def get(sandbox, url, timeout=60, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(url, verify=str(sandbox.ca_certificate or "") or True, timeout=timeout, **options)


def assert_hdfs_web_needs_a_ticket(sandbox):
    site = ElementTree.parse(sandbox.hadoop_conf_dir / "hdfs-site.xml").getroot()
    addresses = [each.findtext("value") for each in site if re.search("https.address", each.findtext("name"))]
    assert len(addresses) == len(sandbox.name_nodes) + 1
    path = urlsplit(sandbox.envs[NATIVE]).path
    name_node = sandbox.name_nodes[sandbox.active_name_node]
    query = {"op": "OPEN", "length": 1, "user.name": sandbox.user, "namenoderpcaddress": name_node}
    for address in addresses:
        assert get(sandbox, f"https://{address}/conf").status_code == 401
        assert not get(sandbox, f"https://{address}/webhdfs/v1{path}", params=query).ok


def processes_working_in(folder):
    """Found by working folder, so independently of the mark by which the sandbox finds them."""
    return [each for each in psutil.process_iter(["cwd"]) if (each.info["cwd"] or "").startswith(str(folder))]


def own_addresses(sandbox):
    addresses = {"127.0.0.1", *(node.host for node in sandbox.nodes.values())}
    assert len(addresses) == 3 and all(address.startswith("127.") for address in addresses)
    return addresses


def listening_addresses(sandbox):
    pids = {process.pid for process in processes_working_in(sandbox.folder)}
    return {each.laddr.ip for each in psutil.net_connections() if each.pid in pids and not each.raddr}
