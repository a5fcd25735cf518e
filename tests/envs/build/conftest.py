import os

import pytest

from airflow_pyspark_hetero.cache import CACHE_VARIABLE
from airflow_pyspark_hetero.envs.build import indexes


@pytest.fixture(autouse=True)
def empty_build_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A worker with no settings for pip, uv or conda. Its home folder is returned."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "CONDA"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "home/system"))
    monkeypatch.setattr(indexes, "SYSTEM_SETTINGS", tmp_path / "home/etc")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    (tmp_path / "home").mkdir()
    return tmp_path / "home"
