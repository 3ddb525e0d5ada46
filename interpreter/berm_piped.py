"""Kernels that take code on one pipe, and answer in JSON lines on another: node and bash."""

from __future__ import annotations

import abc
import codecs
import contextlib
import json
import os
import queue
import select
import shlex
import threading

from berm_kernel import HERE, TICK, Event, Events, Kernel, find_program

# No pipe holds more, unless it was told to.
READ_SIZE = 1 << 16
QUEUED_MAX = 64


class PipedKernel(Kernel):
    def __init__(self) -> None:
        super().__init__()
        self.requests = -1
        self.listening = False
        self.events: queue.Queue[Event] = queue.Queue(QUEUED_MAX)

    @abc.abstractmethod
    def command(self) -> list[str]:
        """It gets the descriptors for requests and for answers as two more arguments."""

    @abc.abstractmethod
    def encode(self, code: str, variables: dict[str, str]) -> bytes:
        """The request."""

    def start(self, cwd: str) -> None:
        argv = self.command()
        requests, self.requests = os.pipe()
        ours, theirs = zip(*(os.pipe() for _ in range(3)))
        threading.Thread(target=self.pump, args=ours, daemon=True).start()
        try:
            self.spawn([*argv, str(requests), str(theirs[0])], cwd=cwd, stdout=theirs[1],
                       stderr=theirs[2], pass_fds=(requests, theirs[0]))
        finally:
            for fd in requests, *theirs:
                os.close(fd)

    def offer(self, event: Event) -> None:
        """What comes between calls is dropped, so that nothing in the background is held up."""
        while self.listening:
            with contextlib.suppress(queue.Full):
                return self.events.put(event, timeout=TICK)

    def pump(self, answers: int, stdout: int, stderr: int) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")
        streams = {stdout: ("stdout", decoder("replace")), stderr: ("stderr", decoder("replace"))}
        unended, pending = [stdout, stderr, answers], b""
        while unended:
            ready = select.select(unended, [], [])[0]
            # What was written before an answer is in its pipe by now, and goes first.
            for fd in select.select(unended, [], [], 0)[0]:
                if fd == answers and fd not in ready:
                    continue
                data = os.read(fd, READ_SIZE)
                if not data:
                    unended.remove(fd)
                    os.close(fd)
                elif fd == answers:
                    *lines, pending = (pending + data).split(b"\n")
                    for line in lines:
                        with contextlib.suppress(ValueError):
                            self.offer(dict(json.loads(line)))
                elif text := streams[fd][1].decode(data):
                    self.offer({"type": streams[fd][0], "text": text})

    def run(self, code: str, variables: dict[str, str]) -> Events:
        self.events = queue.Queue(QUEUED_MAX)
        self.listening = True
        try:
            with contextlib.suppress(BrokenPipeError), open(self.requests, "wb",
                                                            closefd=False) as pipe:
                pipe.write(self.encode(code, variables))
            while True:
                try:
                    event = self.events.get(timeout=TICK)
                except queue.Empty:
                    self.check()
                    yield None
                    continue
                if event.get("type") == "done":
                    return
                yield event
        finally:
            self.listening = False

    def close(self) -> None:
        super().close()
        if self.requests >= 0:
            os.close(self.requests)


class JavaScriptKernel(PipedKernel):
    typed = False

    def command(self) -> list[str]:
        return [find_program("node", "nodejs"), f"{HERE}/kernel.cjs"]

    def encode(self, code: str, variables: dict[str, str]) -> bytes:
        request = {"code": code, "variables": variables, "typed": self.typed}
        return json.dumps(request).encode() + b"\n"


class TypeScriptKernel(JavaScriptKernel):
    typed = True


class BashKernel(PipedKernel):
    def command(self) -> list[str]:
        return [find_program("bash", "bash"), f"{HERE}/kernel.sh"]

    def encode(self, code: str, variables: dict[str, str]) -> bytes:
        with open(f"{self.scratch}/cell", "w", encoding="utf-8", errors="replace") as cell:
            cell.write(code)
        words = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        return " ".join([*words, "source", cell.name]).encode(errors="replace") + b"\0"
