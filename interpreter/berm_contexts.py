"""A context is a language, a directory, and a kernel that starts when it is first needed."""

from __future__ import annotations

import os
import signal
import threading
import time
import uuid
from typing import Callable, Protocol

from berm_jupyter import PythonKernel
from berm_kernel import TICK, Died, Event, Kernel, Unavailable, failure
from berm_piped import BashKernel, JavaScriptKernel, TypeScriptKernel

CONTEXTS_MAX = 64
# Seconds that interrupted code has to end in, before its kernel is killed.
INTERRUPT_GRACE = 5

KERNELS: dict[str, Callable[[], Kernel]] = {
    "python": PythonKernel, "javascript": JavaScriptKernel, "typescript": TypeScriptKernel,
    "bash": BashKernel,
}
ALIASES = {"js": "javascript", "ts": "typescript"}


class Client(Protocol):
    def tell(self, event: Event) -> None: ...
    def is_gone(self) -> bool: ...


def name_language(given: str | None) -> str:
    language = (given or "python").strip().lower()
    language = ALIASES.get(language, language)
    if language not in KERNELS:
        raise Unavailable(f"there is no kernel for {language[:40]}, only for {', '.join(KERNELS)}")
    return language


class Context:
    def __init__(self, language: str, cwd: str | None) -> None:
        self.id, self.language = str(uuid.uuid4()), language
        self.cwd = os.path.join(os.path.expanduser("~"), cwd) if cwd else os.path.expanduser("~")
        self.turn = threading.Lock()
        self.kernel: Kernel | None = None
        self.count = 0
        self.removed = False

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    def drop_kernel(self) -> None:
        kernel, self.kernel, self.count = self.kernel, None, 0
        if kernel:
            kernel.close()

    def need_kernel(self) -> Kernel:
        if self.kernel and self.kernel.is_alive():
            return self.kernel
        self.drop_kernel()
        if self.removed:
            raise Unavailable(f"the context {self.id} was removed")
        try:
            kernel = self.kernel = KERNELS[self.language]()
            kernel.start(self.cwd)
        except (OSError, ValueError, Unavailable) as error:
            self.drop_kernel()
            raise Unavailable(f"cannot start {self.language}: {error}") from error
        return kernel

    def follow(self, kernel: Kernel, code: str, variables: dict[str, str], client: Client) -> None:
        interrupted, repeated = None, False
        for event in kernel.run(code, variables):
            if event:
                client.tell(event)
            if interrupted is None and client.is_gone():
                interrupted = time.monotonic()
                kernel.signal(signal.SIGINT)
            waited = 0 if interrupted is None else time.monotonic() - interrupted
            if waited > INTERRUPT_GRACE:
                kernel.signal(signal.SIGKILL)
            elif waited > INTERRUPT_GRACE / 2 and not repeated:
                # A kernel that had not yet begun the code has ignored the first.
                repeated = True
                kernel.signal(signal.SIGINT)

    def execute(self, code: str, variables: dict[str, str], client: Client) -> None:
        while not self.turn.acquire(timeout=TICK):
            if client.is_gone():
                return
        try:
            kernel = self.need_kernel()
            if client.is_gone():
                return
            self.count += 1
            client.tell({"type": "number_of_executions", "execution_count": self.count})
            self.follow(kernel, code, variables, client)
        except Died as death:
            self.drop_kernel()
            client.tell(failure("KernelDied", f"the kernel {death}, and its state is lost"))
        finally:
            self.turn.release()

    def reset(self) -> None:
        """Code that runs is not waited for."""
        while not self.turn.acquire(timeout=TICK):
            if kernel := self.kernel:
                kernel.signal(signal.SIGKILL)
        try:
            self.drop_kernel()
            if not self.removed:
                self.need_kernel()
        finally:
            self.turn.release()


class Contexts:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.by_id: dict[str, Context] = {}
        self.defaults: dict[str, Context] = {}
        for language in "python", "javascript":
            self.default(language)

    def default(self, language: str) -> Context:
        with self.lock:
            context = self.defaults.get(language)
            if not context or context.removed:
                context = self.defaults[language] = Context(language, None)
                self.by_id[context.id] = context
            return context

    def find(self, name: str) -> Context:
        context = self.default("python") if name == "default" else self.by_id.get(name)
        if not context:
            raise Unavailable(f"there is no context {name[:40]}")
        return context

    def create(self, language: str, cwd: str | None) -> Context:
        context = Context(language, cwd)
        with self.lock:
            if len(self.by_id) >= CONTEXTS_MAX:
                raise Unavailable(f"there are {CONTEXTS_MAX} contexts already")
            self.by_id[context.id] = context
        try:
            context.reset()
        except Unavailable:
            self.remove(context)
            raise
        return context

    def remove(self, context: Context) -> None:
        with self.lock:
            self.by_id.pop(context.id, None)
            context.removed = True
        context.reset()

    def describe(self) -> list[dict[str, str]]:
        with self.lock:
            return [context.describe() for context in self.by_id.values()]
