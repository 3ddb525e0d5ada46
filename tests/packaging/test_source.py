"""Building from the source: out of git, as an archive, and for arm64."""

import tarfile

import pytest

from shipping import BUILDING, MAIN_JOB, check_main_job, clone, programs, readelf
from world import TOP

pytestmark = pytest.mark.once

SYSROOT = TOP / "build/packaging/arm64"
CROSS_FILE = f"""
[binaries]
c = ['aarch64-linux-gnu-gcc', '--sysroot={SYSROOT}']
ar = 'aarch64-linux-gnu-ar'
pkgconfig = 'pkg-config'
[properties]
sys_root = '{SYSROOT}'
pkg_config_libdir = ['{SYSROOT}/usr/lib/aarch64-linux-gnu/pkgconfig']
[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
"""


def test_an_install_from_a_git_url_works_when_moved_and_without_its_checkout(world):
    checkout = clone(world)
    world.host("make install PREFIX=~/prefix", cwd=checkout, **BUILDING)
    assert world.host("git status --short", cwd=checkout) == ""
    world.host(f"rm -rf {checkout}; mv ~/prefix ~/moved")

    check_main_job(world.host("PATH=~/moved/bin:$PATH" + MAIN_JOB))
    for name in ("man/man1/berm.1", "man/man5/berm.yaml.5", "bash-completion/completions/berm",
                 "zsh/site-functions/_berm", "fish/vendor_completions.d/berm.fish"):
        assert (world.home / "moved/share" / name).exists()

    world.host("mv ~/moved/libexec/berm/berm-serve ~/moved/bin")
    said = world.execute([world.home / "moved/bin/berm", "key", "ls"], status=1).stderr
    assert "berm-serve, of the package berm-server" in said


def test_the_source_archive_has_what_git_tracks_and_reproduces_itself(world):
    checkout = clone(world)
    world.write({"stray": "not tracked"}, checkout)
    path = world.host("make -s dist", cwd=checkout).strip()
    top = world.berm("--version").stdout.strip().replace(" ", "-")
    tracked = world.host("git ls-files -z", cwd=checkout).split("\0")[:-1]
    with tarfile.open(path) as archive:
        assert sorted(archive.getnames()) == sorted(f"{top}/{name}" for name in tracked)
    world.host(f"tar -xf {path}; cmp {path} $(make -sC {top} dist)", cwd=world.home)


@pytest.mark.slow
def test_everything_builds_for_arm64_and_its_launcher_decides(world):
    world.write({"arm64.ini": CROSS_FILE})
    world.host(f"meson setup build {TOP} --cross-file arm64.ini --prefix ~/arm64"
               " -Doptimization=0 -Ddebug=false -Dwerror=true >&2\n"
               "ninja -C build install >&2", timeout=BUILDING["timeout"])
    built = programs(world.home / "arm64")
    assert {"berm", "berm-init", "berm-gateway", "berm-serve"} < {path.name for path in built}
    assert [path for path in built if "AArch64" not in readelf(world, path, "--file-header")] == []

    said = world.host("qemu-aarch64 ~/arm64/bin/berm policy check --allow '*.a.test' b.a.test:443")
    assert said.startswith("allow")
