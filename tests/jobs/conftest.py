import pytest

from airflow_pyspark_hetero.jobs import search


@pytest.fixture
def yarn(recorder, manager, monkeypatch):
    """The recording spark-submit, with a stand-in ResourceManager that it submits to."""
    monkeypatch.setattr(search, "BAD_ANSWER_SECONDS", 1)
    monkeypatch.setenv("FAKE_MANAGER", manager.url)
    recorder.connect(yarn_resourcemanager_webapp_address=manager.url, deploy_mode="cluster")
    return manager
