"""Starts, times and outlives commands, with whatever they leave running in the background."""

import ctypes
import fcntl
import os
import select
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1

TIME_LIMIT = 120.0
# The kernel goes on dismantling namespaces after their last process has gone.
PAUSE = 0.03

Command = Sequence[str | Path]
libc = ctypes.CDLL(None, use_errno=True)
# Children that outlast the commands being measured, and do not count among the descendants.
in_background: set[int] = set()


class Failure(Exception):
    """A command did not do its job, so its time means nothing."""


@dataclass(frozen=True)
class Result:
    seconds: float
    output: str


def adopt_orphans() -> None:
    """Keeps detached helpers among our descendants, where they can be counted and awaited."""
    if libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0:
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def leave_network() -> bool:
    """Moves into a network of only a loopback, as the same user. False if that is forbidden."""
    uid, gid = os.getuid(), os.getgid()

    def move() -> None:
        if libc.unshare(CLONE_NEWUSER | CLONE_NEWNET) < 0:
            raise OSError(ctypes.get_errno(), "cannot make namespaces")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
        with socket.socket() as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))

    # AppArmor lets the first step through and refuses a later one, with no way back. So rehearse.
    child = os.fork()
    if child == 0:
        with suppress(OSError):
            move()
            os._exit(0)
        os._exit(1)
    if os.waitpid(child, 0)[1] != 0:
        return False
    move()
    return True


def descendants(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            children += map(int, (task / "children").read_text().split())
    children = [child for child in children if child not in in_background]
    return children + [below for child in children for below in descendants(child)]


def kill_descendants() -> None:
    for pid in descendants(os.getpid()):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def settle() -> None:
    """Waits for all background work, so that the next contender does not pay for it."""
    deadline = time.monotonic() + TIME_LIMIT
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                if in_background and not descendants(os.getpid()):
                    break
                if time.monotonic() > deadline:
                    kill_descendants()
                time.sleep(0.002)
    time.sleep(PAUSE)


@contextmanager
def background(command: Command) -> Iterator[subprocess.Popen[bytes]]:
    """Keeps a server of one process running, which `settle` does not wait for."""
    try:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    except OSError as error:
        raise Failure(f"{Path(command[0]).name}: {error.strerror}") from None
    in_background.add(server.pid)
    try:
        yield server
    finally:
        server.kill()
        server.wait()
        in_background.remove(server.pid)


class Process:
    """A running command, with no input and with both outputs in one pipe."""

    def __init__(self, command: Command, cwd: Path) -> None:
        self.name = Path(command[0]).name
        self.pipe, writer = os.pipe()
        streams = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                   (os.POSIX_SPAWN_DUP2, writer, 1), (os.POSIX_SPAWN_DUP2, writer, 2)]
        try:
            with chdir(cwd):
                self.started = time.perf_counter()
                self.pid = os.posix_spawnp(command[0], tuple(command), os.environ,
                                           file_actions=streams, setsigdef=[signal.SIGPIPE])
        except OSError as error:
            os.close(self.pipe)
            raise Failure(f"{self.name}: {error.strerror}") from None
        finally:
            os.close(writer)
        self.pidfd = os.pidfd_open(self.pid)

    def has_ended(self) -> bool:
        return bool(select.select([self.pidfd], [], [], 0)[0])

    def await_output(self, text: bytes) -> float:
        """Returns how long after its start it had printed that, which `finish` then leaves out."""
        output = b""
        while text not in output:
            ready = select.select([self.pidfd, self.pipe], [], [], TIME_LIMIT)[0]
            if self.pipe not in ready or not (chunk := os.read(self.pipe, 1 << 16)):
                kill_descendants()
                self.finish(check=False)
                said = " ".join(output.decode(errors="replace").split())
                raise Failure(f"{self.name} did not print {text.decode()}: {said[-300:]}")
            output += chunk
        return time.perf_counter() - self.started

    def finish(self, check: bool = True, settles: bool = True) -> Result:
        """Stops the clock when the command itself exits, as a shell would, and then settles."""
        output = bytearray()
        watched = [self.pidfd, self.pipe]
        while self.pidfd not in (ready := select.select(watched, [], [], TIME_LIMIT)[0]):
            if not ready:
                kill_descendants()
            elif chunk := os.read(self.pipe, 1 << 16):
                output += chunk
            else:
                watched.remove(self.pipe)
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        seconds = time.perf_counter() - self.started
        if settles:
            settle()
        os.close(self.pidfd)
        with open(self.pipe, "rb") as rest:
            text = (output + rest.read()).decode(errors="replace")
        if check and status != 0:
            raise Failure(f"{self.name} exited with {status}: {' '.join(text.split())[-300:]}")
        return Result(seconds, text)


def run(command: Command, cwd: Path) -> Result:
    return Process(command, cwd).finish()
