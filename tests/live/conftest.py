import pytest

from harness.airflow import Airflow
from harness.trial import variables_for


@pytest.fixture(scope="module")
def airflow(running_sandbox, tmp_path_factory):
    with Airflow.running(tmp_path_factory.mktemp("airflow"), variables_for(running_sandbox)) as running:
        yield running
