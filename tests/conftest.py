import os
import signal

import pytest

import tiering
from lab import Lab
from postgres import Cluster, Shop
from s3 import S3
from screen import Screen
from servers import Servers
from service import Service
from world import World


def pytest_configure(config):
    if os.geteuid() == 0:
        raise pytest.UsageError("the tests run as an ordinary user; use `make test`")
    os.umask(0o022)
    # A shell's background job ignores these, and berm would pass that on to its commands.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("every_tier"):
        # An emulated machine can stall on an overloaded host; see docs/tiers.md.
        marks = {"process": [], "gvisor": [pytest.mark.once],
                 "microvm": [pytest.mark.once, pytest.mark.flaky(reruns=1)]}
        if metafunc.definition.path.parent.name == "incidents" or \
                metafunc.definition.get_closest_marker("slow_when_emulated"):
            marks["microvm"].append(pytest.mark.slow)
        metafunc.parametrize("tier", [
            pytest.param(name, marks=marks[name])
            for name in marker.args or tiering.TIERS])


@pytest.fixture
def tier():
    return tiering.USUAL


@pytest.fixture
def world(tmp_path, tmp_path_factory, tier):
    made = World(tmp_path)
    own = tmp_path_factory.getbasetemp()
    tiering.enter(made, tier, own.parent if "PYTEST_XDIST_WORKER" in os.environ else own)
    yield made
    made.close()


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    made = Lab(tmp_path_factory.mktemp("lab"))
    yield made
    made.close()


@pytest.fixture
def servers(lab, world):
    """Puts the world on the lab's laptop, where its user trusts the lab's root."""
    world.entrance = lab.entrance()
    world.env["SSL_CERT_FILE"] = str(lab.authority.file)
    # Nobody is there to answer, unless a test says so.
    world.write({".config/berm/policy.yaml": "approvals: {timeout: 1ms}\n"}, under=world.home)
    made = Servers(lab, world.top)
    yield made
    made.close()
    lab.reset()


@pytest.fixture
def service(world):
    made = Service(world)
    yield made
    made.close()


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    made = S3(tmp_path_factory.mktemp("s3"))
    yield made
    made.stop()


@pytest.fixture
def screen(world):
    made = Screen(world)
    yield made
    made.tmux("kill-server")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    made = Cluster(tmp_path_factory.mktemp("postgres"))
    yield made
    made.close()


@pytest.fixture
def source(cluster):
    """An empty database, which a plain role owns."""
    return cluster.make("app")


@pytest.fixture(scope="session")
def shop(cluster, tmp_path_factory):
    return Shop(cluster, World(tmp_path_factory.mktemp("shop")))


@pytest.fixture
def app(shop, world):
    """The shop's database as it was made, which the world has as `app`."""
    return shop.install(world)
