import pytest


@pytest.fixture(params=["local", pytest.param("hdfs", marks=pytest.mark.cluster)])
def location(request, tmp_path):
    parent = request.getfixturevalue("hdfs").location if request.param == "hdfs" else tmp_path
    return f"{parent}/my store"
