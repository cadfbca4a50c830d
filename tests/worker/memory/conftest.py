import pytest

from tests.support.memory_hosts import memory_hosts


@pytest.fixture
def hosts(tmp_path):
    with memory_hosts(tmp_path) as hosts:
        yield hosts
