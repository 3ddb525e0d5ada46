import os

import pytest

from world import World


def pytest_configure(config):
    if os.geteuid() == 0:
        raise pytest.UsageError("the tests run as an ordinary user; use `make test`")
    os.umask(0o022)


@pytest.fixture
def world(tmp_path):
    made = World(tmp_path)
    yield made
    made.close()
