"""A real terminal, driven through tmux."""

import os
from pathlib import Path

from world import BERM, wait_until


class Screen:
    def __init__(self, world):
        self.world = world
        self.server = f"berm-test-{os.getpid()}"
        self.tmux("new-session", "-d", "-x", "100", "-y", "40",
                  f"PS1='host> ' PATH={Path(BERM).parent}:$PATH bash --norc")
        self.wait("host>")

    def tmux(self, *args):
        return self.world.execute(["tmux", "-L", self.server, "-f", "/dev/null", *args],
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

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, line, then=None):
        self.press("-l", self.world.in_tier(line))
        self.press("Enter")
        if then:
            self.wait(then)
