import pytest

from tests.support.training import Training


@pytest.fixture
def train(cluster, tmp_path):
    return Training(cluster, tmp_path)
