"""The Debian packages, in a minimal root. The user needs subordinate ids."""

import json
import shutil

import pytest

from shipping import BUILDING, MAIN_JOB, check_main_job, clone, lacking_hardening, programs, readelf
from world import TOP, World

pytestmark = pytest.mark.once

PARTS = ("berm-images", "berm-server", "berm-tiers")


class Root:
    def __init__(self, world, packages):
        self.world = world
        self.path = world.top / "root"
        self.sudo("useradd -m user; echo 'deb [trusted=yes] file:/srv/repository ./' "
                  ">/etc/apt/sources.list")
        shutil.copytree(TOP / "build/packaging/repository", self.path / "srv/repository")
        shutil.copytree(packages, self.path / "srv/berm")
        self.sudo("apt-get update")

    def enter(self, *argv, **options):
        return self.world.execute([TOP / "scripts/clean-root", self.path, *argv], timeout=600,
                                  **options)

    def sudo(self, script):
        return self.enter("env", "DEBIAN_FRONTEND=noninteractive", "sh", "-ec", script).stdout

    def install(self, *names):
        self.sudo("apt-get install -y --no-install-recommends " +
                  " ".join(f"/srv/berm/{name}_*.deb" for name in names))

    def user(self, script, **options):
        return self.enter("setpriv", "--reuid=user", "--regid=user", "--init-groups", "--reset-env",
                          "sh", "-ec", f"cd; {script}", **options)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("deb"))
    checkout = clone(world)
    world.host("make deb", cwd=checkout, env={"CC": "gcc"}, timeout=BUILDING["timeout"])
    return checkout / "build/deb"


@pytest.fixture
def root(world, packages):
    try:
        yield Root(world, packages)
    finally:
        world.execute([TOP / "scripts/clean-root", "--remove", world.top / "root"])


def test_lintian_has_no_complaint(world, packages):
    world.host("lintian --fail-on error,warning *.changes >&2", cwd=packages, timeout=600)


def test_the_packaged_programs_are_hardened(world, packages):
    world.host(f'for file in {packages}/*.deb; do dpkg-deb -x "$file" all; done')
    found = programs(world.project / "all")
    assert len(found) > 15
    assert [path for path in found if lacking_hardening(world, path)] == []
    imports = readelf(world, world.project / "all/usr/bin/berm", "--dyn-syms")
    assert "__stack_chk_fail" in imports and "printf_chk" in imports


def test_the_core_does_the_main_job_and_names_each_part_until_that_is_installed(root):
    root.install("berm")
    check_main_job(root.user(MAIN_JOB).stdout)
    assert "pypi" in root.user("cd job; berm policy show --allow @pypi").stdout
    for path in ("man/man1/berm.1.gz", "man/man5/berm.yaml.5.gz", "berm/apparmor/berm",
                 "bash-completion/completions/berm", "zsh/vendor-completions/_berm",
                 "fish/vendor_completions.d/berm.fish"):
        assert (root.path / "usr/share" / path).exists()

    needs = {"image ls": "berm-images", "key ls": "berm-server", "serve": "berm-server"}
    needs.update({f"run --tier {tier} app": "berm-tiers"
                  for tier in ("gvisor", "microvm", "wasm", "js")})
    for command, package in needs.items():
        result = root.user(f"cd job; berm {command}", status=None)
        assert result.returncode != 0 and f"of the package {package}\n" in result.stderr, command
    report = json.loads(root.user("cd job; berm doctor --json").stdout)
    assert [check["name"] for check in report["checks"] if "berm-tiers" in check["detail"]] == [
        "gvisor", "microvm", "wasm", "js"]

    root.install(*PARTS)
    assert "ci" in root.user("cd job; berm image ls; berm key create ci >&2; berm key ls").stdout
    assert "of the package" not in root.user("cd job; berm doctor").stdout
    assert (root.path / "usr/lib/systemd/user/berm-serve.service").exists()
    assert list((root.path / "etc").rglob("berm*")) == []

    assert root.sudo("apt-get purge -y berm >&2; find /usr /etc -name '*berm*'") == ""
