"""A real terminal, driven through tmux."""

import itertools
import os
import tempfile
from pathlib import Path

from world import BERM, wait_until


class Screen:
    numbers = itertools.count()

    def __init__(self, world):
        self.world = world
        # A server that is told to end takes a moment, so no two have the same socket.
        self.socket = f"{tempfile.gettempdir()}/tmux.{os.getpid()}.{next(self.numbers)}"
        self.tmux("new-session", "-d", "-x", "100", "-y", "40",
                  f"PS1='host> ' PATH={Path(BERM).parent}:$PATH bash --norc")
        self.wait("host>")

    def tmux(self, *args):
        return self.world.execute(["tmux", "-S", self.socket, "-f", "/dev/null", *args],
                                  env={"SHELL": "/bin/sh"}).stdout

    def text(self):
        return self.tmux("capture-pane", "-p", "-J")

    def wait(self, text):
        try:
            wait_until(lambda: text in self.text(), repr(text))
        except AssertionError as error:
            raise AssertionError(f"{error}:\n{self.text()}") from None

    def prompt(self, name="host>"):
        wait_until(lambda: self.text().rstrip().endswith(name), f"the prompt {name}")

    def clear(self):
        """So that what a test waits for next cannot be left over from before."""
        self.type("clear")
        wait_until(lambda: self.text().split() == ["host>"], "an empty screen")

    def signal(self, number):
        """To the job in the foreground."""
        pane = self.tmux("display", "-p", "#{pane_pid}").strip()
        os.killpg(int(Path(f"/proc/{pane}/stat").read_text().rpartition(")")[2].split()[5]), number)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, line, then=None):
        self.press("-l", self.world.in_tier(line))
        self.press("Enter")
        if then:
            self.wait(then)
