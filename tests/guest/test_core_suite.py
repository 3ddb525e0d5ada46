"""tests/integration, run inside guests by a user who has a cgroup v2 subtree."""

import re

import pytest

from machine import USER, Account, Machine
from world import TOP

pytestmark = pytest.mark.slow

# The first is about the source tree, and the second runs compilers and a browser.
LEFT_OUT = ("test_project.py", "test_tools.py")
MODULES = sorted(path.name for path in (TOP / "tests/integration").glob("test_*.py")
                 if path.name not in LEFT_OUT)
CGROUP = "/sys/fs/cgroup/suite"


@pytest.fixture(scope="module", params=["6.1", "6.12"])
def tester(request, tmp_path_factory):
    trees = {f"opt/{name}": TOP / name for name in ("tests", "presets", "schema")}
    trees.update({f"opt/berm/{name}": TOP / name for name in ("presets", "rules")})
    trees["etc/alternatives"] = "/etc/alternatives"
    with Machine(tmp_path_factory.mktemp("guest"), request.param, trees=trees,
                 patience=3600) as machine:
        tester = Account(machine)
        tester.sudo(f"""mkdir -p {CGROUP}/terminal; chown -R {USER} {CGROUP} /opt/tests
                        ip link set lo up; ln -s /proc/self/fd /dev/fd
                        echo '{(TOP / "pytest.ini").read_text()}' >/opt/pytest.ini""")
        tester.cgroups = [f"{CGROUP}/terminal"]
        assert "cgroup v2 holds memory, processes, CPU" in tester.doctor("limits")["detail"]
        yield tester


@pytest.mark.parametrize("module", MODULES)
def test_the_core_suite_passes(tester, module):
    report = tester.sh("BERM_BUILD=/opt/berm BERM_PATIENCE=600 TMPDIR=/var/tmp "
                       "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest -q --tb=short "
                       f"-m 'not slow' /opt/tests/integration/{module}", status=None).out
    print(report)
    assert re.search(r"^\d+ passed", report, flags=re.M)
