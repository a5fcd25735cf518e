"""`pyspark-hetero submit`, from a shell and through a real sshd."""

import getpass
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from airflow.providers.common.compat.sdk import DAG

from tests.cluster.jobs import NATIVE, NO_EXECUTORS, PRELUDE, in_background, wait_until, yarn_report
from tests.recording import context_of_try

pytestmark = pytest.mark.usefixtures("sandbox", "foreign_node_labelled")

ROOT = Path(__file__).parents[2]
COMMAND = Path(sys.executable).with_name("pyspark-hetero")
HELD = """
print("holding", sc.applicationId, flush=True)
open("{0}/id", "a").write(sc.applicationId + "\\n")
while not os.path.exists("{0}/go"): time.sleep(0.1)
print("released")
sc.stop()
"""


def start(sandbox, folder, *words, command=COMMAND, **options):
    (folder / "job.py").write_text(PRELUDE + HELD.format(folder))
    conf = [f"--conf={key}={value}" for key, value in NO_EXECUTORS.items()]
    words = [command, "submit", f"--env={NATIVE}={sandbox.envs[NATIVE]}", *conf, *words, folder / "job.py"]
    return subprocess.Popen(words, stdout=subprocess.PIPE, text=True, **options)


def test_a_second_call_adopts_and_the_output_streams(sandbox, tmp_path):
    words = ("--deploy-mode", "cluster", "--id", uuid.uuid4().hex)
    with start(sandbox, tmp_path, *words) as first:
        holding = first.stdout.readline()
        first.kill()
    with start(sandbox, tmp_path, *words) as second:
        assert second.stdout.readline() == holding and holding.startswith("holding application_")
        (tmp_path / "go").touch()
        assert (second.stdout.read(), second.wait()) == ("released\n", 0)


@pytest.mark.parametrize(
    "number, mode",
    [
        (signal.SIGINT, "cluster"),
        pytest.param(signal.SIGTERM, "client", marks=pytest.mark.slow),
        pytest.param(signal.SIGHUP, "cluster", marks=pytest.mark.slow),
    ],
)
def test_a_signal_kills_the_job(sandbox, tmp_path, number, mode):
    def listening():  # a shell starts its background jobs with Ctrl-C ignored
        signal.signal(number, signal.SIG_DFL)

    with start(sandbox, tmp_path, "--deploy-mode", mode, preexec_fn=listening) as process:
        application_id = process.stdout.readline().split()[1]
        process.send_signal(number)
        assert process.wait(120) == 128 + number
    assert yarn_report(sandbox, application_id)["state"] in ("KILLED", "FINISHED")
    assert mode == "client" or yarn_report(sandbox, application_id)["finalStatus"] == "KILLED"


@pytest.mark.slow
def test_ten_megabytes_printed_at_the_very_end_all_arrive(sandbox, tmp_path):
    (tmp_path / "job.py").write_text(PRELUDE + "sc.stop(); print(*range(1_400_000), sep='\\n')")
    words = [COMMAND, "submit", "--deploy-mode=cluster", f"--env={NATIVE}={sandbox.envs[NATIVE]}"]
    printed = subprocess.check_output([*words, tmp_path / "job.py"], text=True)
    assert printed.split() == list(map(str, range(1_400_000)))


@pytest.fixture
def edge_node(sandbox, tmp_path, monkeypatch):
    """An sshd on loopback whose sessions start in `tmp_path`, with the sandbox's variables."""
    for name in ("host_key", "key"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = {**sandbox.environment, "PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    (tmp_path / "session").write_text(f'{exports}cd {tmp_path}\neval "$SSH_ORIGINAL_COMMAND"\n')
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": tmp_path / "host_key",
        "PidFile": "none",
        "AuthorizedKeysFile": tmp_path / "key.pub",
        "StrictModes": "no",
        "PasswordAuthentication": "no",
        "UsePAM": "yes" if os.geteuid() == 0 else "no",
        "KbdInteractiveAuthentication": "no",
        "ForceCommand": f"exec sh {tmp_path}/session",
    }
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    options = [f"-o{name}={value}" for name, value in settings.items()]
    connection = {"conn_type": "ssh", "host": "127.0.0.1", "port": port, "login": getpass.getuser()}
    host_key = " ".join((tmp_path / "host_key.pub").read_text().split()[:2])
    extra = {"key_file": str(tmp_path / "key"), "host_key": host_key, "look_for_keys": False}
    monkeypatch.setenv("AIRFLOW_CONN_EDGE", json.dumps({**connection, "extra": extra}))
    with psutil.Popen(["/usr/sbin/sshd", "-De", "-f", "/dev/null", *options]) as sshd:
        wait_until(sshd.net_connections)
        yield sshd
        (tmp_path / "go").touch()
        sshd.terminate()


@pytest.mark.slow
def test_the_manuals_ssh_task_adopts_on_a_retry_and_kills_on_a_kill(sandbox, edge_node, tmp_path):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/terminal.md").read_text(), re.DOTALL)
    (tmp_path / "score.py").write_text(PRELUDE + HELD.format(tmp_path))

    def start_try(number):
        with DAG("over_ssh", schedule=None) as dag:
            exec(code, {})
        dag.tasks[0].render_template_fields(
            {**context_of_try(number), "dag": SimpleNamespace(dag_id=tmp_path.name)}
        )
        return dag.tasks[0], *in_background(dag.tasks[0])

    def remote_command():
        with suppress(psutil.Error):
            return next((each for each in edge_node.children(True) if "submit" in each.cmdline()), None)

    _, thread, errors = start_try(1)
    wait_until(lambda: (tmp_path / "id").exists() or errors)
    wait_until(remote_command).kill()
    thread.join(60)
    assert errors

    retry, thread, errors = start_try(2)
    manager_port = int(sandbox.resource_manager_urls[0].rpartition(":")[2])
    follower = wait_until(remote_command)
    wait_until(
        lambda: any(each.raddr and each.raddr.port == manager_port for each in follower.net_connections())
    )
    [application_id] = (tmp_path / "id").read_text().split()
    assert yarn_report(sandbox, application_id)["state"] == "RUNNING"
    retry.on_kill()
    follower.wait(120)
    assert yarn_report(sandbox, application_id)["state"] == "KILLED"
    assert (tmp_path / "id").read_text().split() == [application_id]


@pytest.mark.slow
def test_the_package_packs_itself_for_an_edge_node_with_no_python(sandbox, tmp_path):
    (tmp_path / "edge.txt").write_text(str(ROOT))
    build = [COMMAND, "build", "-r", "edge.txt", "--python", "3.11", "--arch", NATIVE, "-o", "edge"]
    archive = subprocess.check_output(build, cwd=tmp_path, text=True).strip()
    subprocess.run(["tar", "-xzf", archive], cwd=tmp_path, check=True)
    (tmp_path / "go").touch()
    bare = {**sandbox.environment, "PATH": f"{sandbox.spark_home}/bin:/usr/bin:/bin", "HOME": str(tmp_path)}
    command = tmp_path / NATIVE / "bin/pyspark-hetero"
    with start(sandbox, tmp_path, "--deploy-mode=cluster", command=command, env=bare) as process:
        assert process.stdout.read().endswith("released\n") and process.wait() == 0
