"""Each guest boots when a test first needs it, and is shared by the rest."""

import pytest

from machine import USER, Account, Machine


@pytest.fixture(scope="session")
def linux_6_1(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("guest"), "6.1", cgroups="v1") as machine:
        yield machine


@pytest.fixture(scope="session")
def linux_6_12(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("guest"), "6.12", cgroups="v2") as machine:
        yield machine


@pytest.fixture(scope="session")
def systemd(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("guest"), "6.12", cgroups="systemd") as machine:
        machine.sh(f"systemctl start dbus user@{USER}; test -S /run/user/{USER}/bus")
        yield machine


def pytest_collection_modifyitems(items):
    """Only what differs between kernels is run on the older one each time."""
    for item in items:
        if "linux_6_1" in getattr(getattr(item, "callspec", None), "params", {}).values() \
                and item.path.name not in ("test_kernels.py", "test_cgroups.py"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(params=["linux_6_1", "linux_6_12"])
def kernel(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def user(kernel):
    """An ordinary user, on each kernel in turn."""
    return Account(kernel)
