"""What the tests of every way to install berm share."""

import re

from world import TOP

# Builds take minutes on a busy machine. With CC set, Meson looks for no compiler cache.
BUILDING = {"env": {"CC": "gcc", "CFLAGS": "-O0 -g0 -w"}, "timeout": 1200}

MAIN_JOB = """
mkdir ~/job && cd ~/job
git init -q && git config user.name Test && git config user.email user@example.test
echo hello >app && git add app && git commit -qm start
berm run -- sh -c 'echo world >app && git commit -qam greet && echo new >added'
echo before: $(cat app; ls)
berm diff
berm apply
echo after: $(cat app; ls; git log --format=%s)
"""


def check_main_job(output):
    assert output.startswith("before: hello app\n")
    assert "\n-hello\n+world\n" in output
    assert output.endswith("after: world added app greet start\n")


def clone(world):
    """A checkout of the tree as it is now, by way of a git URL."""
    origin = world.top / "origin"
    origin.mkdir()
    world.host(f"git -C {TOP} -c safe.directory='*' ls-files -zco --exclude-standard"
               f" | tar -C {TOP} --ignore-failed-read --null -cT - | tar -x\n"
               "git init -q; git add -A; git commit -qm start", cwd=origin)
    world.execute(["git", "clone", "-q", origin.as_uri(), world.top / "berm"])
    return world.top / "berm"


def programs(top):
    def is_elf(path):
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"

    return sorted(path for path in top.rglob("*") if path.is_file() and is_elf(path))


def readelf(world, path, *flags):
    return world.execute(["readelf", "--wide", *flags, path]).stdout


def lacking_hardening(world, path):
    """What the file's headers show. Its symbols say nothing where the C library is linked in."""
    text = readelf(world, path, "--file-header", "--segments", "--dynamic")
    signs = {"PIE": r"Type: +DYN", "RELRO": "GNU_RELRO", "BIND_NOW": r"\(FLAGS\).*BIND_NOW",
             "a stack without code": r"GNU_STACK.* RW  "}
    return [name for name, sign in signs.items() if not re.search(sign, text)]
