"""An index and a channel whose authority is only in the system's store, which is replaced in a namespace."""

import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from tests.envs.build.packages import make_wheel, serve_index

pytestmark = pytest.mark.slow

SYSTEM_STORE = "/etc/ssl/certs/ca-certificates.crt"
PIP = """
from tests.envs.build.running import install_wheels
install_wheels(read_request(["private", f"-i {sys.argv[1]}/simple"]))
"""
CONDA = """
from airflow_pyspark_hetero.envs.build.channels import Channels
from airflow_pyspark_hetero.envs.build.workspace import open_workspace
os.environ["CONDA_CHANNEL_ALIAS"] = sys.argv[1]
with open_workspace() as workspace:
    Channels(read_request([]), workspace, True).records_named("python")
"""


def make_certificate(folder, name, *options):
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
    subprocess.run(
        [*command, "-keyout", f"{name}.key", "-out", f"{name}.crt", *options], cwd=folder, check=True
    )


@pytest.mark.parametrize("script", [PIP, CONDA], ids=["pip", "conda"])
def test_the_systems_store_is_trusted(tmp_path, home, monkeypatch, script):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    make_certificate(tmp_path, "company")
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    make_certificate(tmp_path, "index", "-CA", "company.crt", "-CAkey", "company.key", *leaf)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "index.crt", tmp_path / "index.key")
    make_wheel(tmp_path, "private")
    script = f"import os, sys\nfrom airflow_pyspark_hetero.envs.build import read_request\n{script}"

    with serve_index(tmp_path, tls=context) as index:

        def run(store):
            mount = f'mount --bind "$0" {SYSTEM_STORE} && exec "$@"'
            command = ["unshare", "-rm", "sh", "-c", mount, store, sys.executable, "-c", script, index.url]
            return subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)

        assert run(SYSTEM_STORE).returncode and not index.requests
        trusting = run(tmp_path / "company.crt")
        assert trusting.returncode == 0, trusting.stderr
        assert index.requests
