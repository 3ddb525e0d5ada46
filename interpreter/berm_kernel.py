"""A kernel is the process that keeps a context's state. This is what all languages share."""

from __future__ import annotations

import abc
import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from typing import Any, Dict, Iterator, Optional

HERE = os.path.dirname(os.path.abspath(__file__))

# How long a kernel may be silent before the caller gets to look at its client, in seconds.
TICK = 0.1

Event = Dict[str, Any]
Events = Iterator[Optional[Event]]


class Unavailable(Exception):
    """A kernel cannot be started, and the text says why."""


class Died(Exception):
    """A kernel's process has ended."""


def failure(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def find_program(name: str, package: str) -> str:
    path = shutil.which(name)
    if not path:
        raise Unavailable(f"there is no {name} in this sandbox; install the package {package}")
    return path


class Kernel(abc.ABC):
    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        # Not in the home, where it would be part of what the sandbox has changed.
        self.scratch = tempfile.mkdtemp(prefix=".berm-kernel-", dir="/tmp")

    @abc.abstractmethod
    def start(self, cwd: str) -> None:
        """Returns once it takes code."""

    @abc.abstractmethod
    def run(self, code: str, variables: dict[str, str]) -> Events:
        """Gives what the code puts out until it ends, and None for each TICK of silence."""

    def spawn(self, argv: list[str], **options: Any) -> subprocess.Popen[bytes]:
        self.process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, start_new_session=True,
                                        **options)
        return self.process

    def is_alive(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def check(self) -> None:
        if self.process and not self.is_alive():
            status = self.process.returncode
            raise Died(f"exited with status {status}" if status >= 0
                       else f"was ended by signal {-status}")

    def signal(self, number: int) -> None:
        if self.process and self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, number)

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        if self.process:
            self.process.wait()
        shutil.rmtree(self.scratch, ignore_errors=True)
