import pytest

from .load import Load
from .nodes import Cluster


@pytest.fixture
def unformed_cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(unformed_cluster):
    unformed_cluster.form()
    return unformed_cluster


@pytest.fixture
def load(cluster):
    load = Load(cluster)
    load.wait_for_confirms()
    yield load
    load.is_stopping = True
