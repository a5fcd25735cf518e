import logging
import os
import shutil
import tempfile
import uuid
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import settings

# Airflow reads these as it is imported, so they cannot wait for a fixture.
AIRFLOW_HOME = tempfile.mkdtemp(prefix="hetero-test-airflow-")
os.environ.update(AIRFLOW_HOME=AIRFLOW_HOME, AIRFLOW__CORE__LOAD_EXAMPLES="false")

pytest_plugins = ["tests.recording"]
pytest.register_assert_rewrite("tests.cluster.groups")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_unconfigure():
    shutil.rmtree(AIRFLOW_HOME, ignore_errors=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "running_sandbox" in item.fixturenames:
            item.add_marker(pytest.mark.cluster)
        if {"install", "places", "libraries"} & set(item.fixturenames):  # these run uv
            item.add_marker(pytest.mark.packages)


@pytest.fixture(scope="session")
def running_sandbox(tmp_path_factory):
    """A sandbox without Kerberos. One that was already up is used and left up."""
    from airflow_pyspark_hetero import sandbox

    already_up = sandbox.running()
    if already_up and not already_up.options.secure:
        yield already_up
        return
    started = sandbox.up(sandbox.Options(secure=False), already_up and tmp_path_factory.mktemp("sandbox"))
    yield started
    sandbox.down(started.folder)


@pytest.fixture
def sandbox(running_sandbox, monkeypatch):
    for name, value in running_sandbox.environment.items():
        monkeypatch.setenv(name, value)
    return running_sandbox


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PYSPARK_HETERO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def task_log():
    """What the provider logs, as a list of lines."""
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logger = logging.getLogger("airflow_pyspark_hetero")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    yield lines
    logger.removeHandler(handler)


@pytest.fixture
def hdfs(sandbox):
    """A fresh folder in the user's home."""
    from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
    from airflow_pyspark_hetero.hadoop.file_systems import FileSystems

    file_systems = FileSystems(HadoopSettings.from_environment())
    files, _ = file_systems.resolve(sandbox.hdfs_url)
    folder = f"{files.home}/test-{uuid.uuid4().hex[:8]}"
    files.make_folder(folder, 0o755)
    yield SimpleNamespace(files=files, folder=folder, location=f"hdfs://{folder}")
    with suppress(PermissionError):  # some tests write there as other users
        files.delete_folder(folder)
    file_systems.close()


@pytest.fixture(autouse=True)
def restored_logger():
    """The command line points our logger at a stderr that closes with its test."""
    logger = logging.getLogger("airflow_pyspark_hetero")
    handlers, propagate = list(logger.handlers), logger.propagate
    yield
    logger.handlers, logger.propagate = handlers, propagate
