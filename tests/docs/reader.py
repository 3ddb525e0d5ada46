"""Someone who types a page's commands, in order, and compares what they print with the page."""

import functools
import re
import subprocess

import pages
from world import BERM

AS_ROOT = "it changes the machine, as root"
REGISTRY = "it pulls from a public registry"
BUILDING = "it builds berm; tests/packaging does that"

# The commands that no test types, by how they start. Their flags are still checked.
NOT_TYPED = {
    "berm image pull debian:12": REGISTRY,
    "berm image pull docker-daemon:": "it needs Docker's daemon",
    "berm run --tier microvm": "an emulated machine is slow to boot; tests/tiers does that",
    "berm create box --tier microvm": "the same",
    "curl -s https://get.test/x": "it is text for the scanner, and is scanned",
    "make ": BUILDING,
    "micromamba create": REGISTRY,
    "sudo ": AS_ROOT,
    "systemctl ": "it needs a user's session of systemd",
    "cp /usr/local/share/berm/": "it needs berm to be installed there",
}

# The same for whole pages, which need not exist.
NOT_FOLLOWED = {
    "CONTRIBUTING.md": "its commands build and test berm",
    "SECURITY.md": "it is about reporting a fault",
    "docs/cluster.md": "it needs several machines; tests/cluster has them on one",
    "docs/cluster-storage.md": "it needs a cluster and a bucket",
    "docs/deploying.md": "it needs Nomad or Kubernetes",
    "docs/installing.md": BUILDING,
    "docs/performance.md": "its commands are the benchmarks",
    "docs/scaling.md": "it needs a cluster",
    "docs/security.md": "its commands rebuild berm; `make soak` runs them",
}

# What a page shows as an example of something that differs from run to run.
VARYING = r"(bold-robin|keen-elk-a5d7fa|3f9a02c1|\b\d+\.\ds\b|\b592s\b)"

# Each command has a shell of its own, which hands its variables to the next.
SHELL = """. ~/../variables; exec >~/../printed 2>&1; set -eo pipefail
{}
status=$?; export -p >~/../variables; exit $status"""

FOLLOWED = set()


def assert_shows(printed, lines):
    """The lines stand together in what was printed, however they are spaced."""
    def pattern(line):
        parts = re.split(VARYING, " ".join(line.split()))
        return r"\S+".join(map(re.escape, parts[::2]))
    squeezed = "\n".join(" ".join(line.split()) for line in printed.splitlines())
    assert re.search("(?m)^" + "\n".join(map(pattern, lines)) + "$", squeezed), (
        "The page has:\n{}\nberm printed:\n{}".format("\n".join(lines), printed))


def follows(page):
    """Marks a test that sets a page's scene. What it has not typed by its end is typed then."""
    def decorate(test):
        @functools.wraps(test)
        def whole(**fixtures):
            fixtures["reader"].open(page)
            test(**fixtures)
            fixtures["reader"].type_up_to(None)
        return whole
    FOLLOWED.add(page)
    return decorate


class Reader:
    def __init__(self, world):
        self.world = world
        world.has_lasting = True
        world.write({"variables": ""}, under=world.top)
        self.bin = world.home / ".local/bin"
        self.bin.mkdir(parents=True)
        (self.bin / "berm").symlink_to(BERM)
        world.env["PATH"] = f"{self.bin}:{world.env['PATH']}"
        self.install(sudo="echo 'no example may run as root' >&2; exit 1")

    def install(self, **programs):
        """Puts shell scripts on the PATH, to stand in for other people's programs."""
        self.world.write({name: f"#!/bin/sh -e\n{script}\n" for name, script in programs.items()},
                         under=self.bin)

    def open(self, page):
        self.page = page
        self.left = [command for command in pages.commands(page)
                     if not command.text.startswith(tuple(NOT_TYPED))]

    def block(self, language, number=0):
        return pages.blocks(self.page, language)[number]

    def type_up_to(self, start):
        """Types all before the next command that starts so."""
        assert not start or any(command.text.startswith(start) for command in self.left), start
        while self.left and not (start and self.left[0].text.startswith(start)):
            self.type("")

    def take(self, start):
        """The same, and it returns that command for the test to run in its own way."""
        if start:
            self.type_up_to(start)
        return self.left.pop(0)

    def type(self, start, status=0, edit=lambda text: text, **options):
        """Types all up to that command and then that, and returns what it printed."""
        command = self.take(start)
        printed = self.world.top / "printed"
        printed.unlink(missing_ok=True)
        try:
            result = self.world.execute(["bash", "-c", SHELL.format(edit(command.text))],
                                        status=None, **options)
        finally:
            print(f"$ {command.text}\n{printed.read_text()}")
        assert result.returncode == status, command.text
        if command.output:
            assert_shows(printed.read_text(), command.output)
        return printed.read_text()

    def start(self, start):
        """Leaves a server running until the test ends. It returns a function that reads its log."""
        text = re.sub(r" &\s*(#.*)?$", "", self.take(start).text)
        log = self.world.top / "server.log"
        with log.open("w") as output:
            self.world.started.append(process := subprocess.Popen(
                self.world.command(["bash", "-c", f". ~/../variables; exec {text}"]),
                env=self.world.env, stdin=subprocess.DEVNULL, stdout=output, stderr=output))

        def read():
            assert process.poll() is None, log.read_text()
            return log.read_text()
        return read

    def close(self):
        for process in self.world.started:
            if process.poll() is None:
                process.terminate()
                process.wait()
