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


@pytest.fixture(params=["linux_6_1", "linux_6_12"])
def kernel(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def user(kernel):
    """An ordinary user, on each kernel in turn."""
    return Account(kernel)
