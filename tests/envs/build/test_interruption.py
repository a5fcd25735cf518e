"""Airflow's timeout, like Ctrl-C, is a BaseException from a signal handler. It ends the whole build."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import psutil
import pytest

from airflow_pyspark_hetero.envs.build import build, read_request
from tests.envs.build.packages import make_project

PATIENCE = 30  # nothing that is stalled here would end by itself so soon


class TaskTimeout(BaseException):
    pass


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def have_ended(processes):
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))


@contextmanager
def timeout_when(stall):
    """Times out once `stall` returns, and checks that every process started inside has then ended."""
    earlier, started = set(psutil.Process().children(recursive=True)), []

    def watch():
        try:
            stall()
            started.extend(set(psutil.Process().children(recursive=True)) - earlier)
        finally:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)

    def time_out(*_):
        raise TaskTimeout

    previous = signal.signal(signal.SIGALRM, time_out)
    watcher = threading.Thread(target=watch)
    try:
        with pytest.raises(TaskTimeout):
            watcher.start()
            yield
    finally:
        watcher.join()
        signal.signal(signal.SIGALRM, previous)
    assert started
    wait_until(lambda: have_ended(started))


@pytest.fixture
def silent_server():
    """Its URL, and a function that waits for a client, which then gets no answer."""
    clients = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(120)
        yield f"http://127.0.0.1:{server.getsockname()[1]}", lambda: clients.append(server.accept()[0])
    for client in clients:
        client.close()


def test_while_a_conda_channel_stalls(silent_server, tmp_path, monkeypatch):
    url, wait_for_client = silent_server
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", url)
    with timeout_when(wait_for_client):
        build(read_request([]), tmp_path / "a.tar.gz")


@pytest.mark.packages
def test_while_a_download_stalls(silent_server, tmp_path):
    url, wait_for_client = silent_server
    with timeout_when(wait_for_client):
        build(read_request([f"a @ {url}/a-1-py3-none-any.whl"], "3.11"), tmp_path / "a.tar.gz")


@pytest.mark.packages
def test_while_a_source_build_stalls(silent_server, tmp_path):
    url, wait_for_client = silent_server
    stall = f"import urllib.request; urllib.request.urlopen({url!r})"
    project = make_project(tmp_path / "mine", "mine", before_build=stall)
    with timeout_when(wait_for_client):
        build(read_request([str(project)], "3.11"), tmp_path / "a.tar.gz")


@pytest.mark.packages
def test_while_packing_and_the_next_build_is_sound(tmp_path):
    packing = threading.Event()

    def progress(step, done, total):
        if step == "Compiling and compressing" and done:
            packing.set()

    with timeout_when(lambda: packing.wait(120)):
        build(read_request([], "3.11"), tmp_path / "a.tar.gz", progress)
    assert not list(tmp_path.iterdir())
    subprocess.run(["gzip", "-t", build(read_request([], "3.11"), tmp_path / "a.tar.gz").output], check=True)


def test_a_killed_caller_leaves_no_build_running(silent_server, tmp_path):
    url, wait_for_client = silent_server
    script = "from airflow_pyspark_hetero.envs.build import *; build(read_request([]), 'a.tar.gz')"
    environment = {**os.environ, "CONDA_CHANNEL_ALIAS": url}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=environment) as caller:
        try:
            wait_for_client()
            started = psutil.Process(caller.pid).children(recursive=True)
        finally:
            caller.kill()
    assert started
    wait_until(lambda: have_ended(started))
