"""Python, on Jupyter's own kernel."""

from __future__ import annotations

import importlib
import os
import re
import sys
import time
from typing import Any

from berm_kernel import HERE, TICK, Died, Event, Events, Kernel, Unavailable, failure

START_PATIENCE = 120
COLOURS = re.compile(r"\x1b\[[0-9;]*m")
FORMATS = {
    "text/plain": "text", "text/html": "html", "text/markdown": "markdown", "text/latex": "latex",
    "image/svg+xml": "svg", "image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf",
    "application/json": "json", "application/javascript": "javascript",
    "application/vnd.berm.data+json": "data", "application/vnd.berm.chart+json": "chart",
}


def load(name: str) -> Any:
    """Late, since the other languages must work where these are missing."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Unavailable(f"Python needs a Jupyter kernel ({error}); install the package "
                          "python3-ipykernel, or `pip install ipykernel`") from error


def translate(kind: str, content: dict[str, Any]) -> Event | None:
    if kind == "stream":
        return {"type": content["name"], "text": content["text"]}
    if kind == "error":
        return failure(content["ename"], content["evalue"],
                       COLOURS.sub("", "\n".join(content["traceback"])))
    if kind in ("execute_result", "display_data"):
        result = {FORMATS.get(name, name): value for name, value in content["data"].items()}
        return {**result, "type": "result", "is_main_result": kind == "execute_result"}
    return None


class PythonKernel(Kernel):
    """It uses bare sockets: jupyter_client's own client is tied to one thread's event loop."""

    def __init__(self) -> None:
        super().__init__()
        self.sockets: Any = None

    def start(self, cwd: str) -> None:
        importlib.invalidate_caches()
        zmq = load("zmq")
        base, key = f"{self.scratch}/socket", os.urandom(16).hex().encode()
        file, ports = load("jupyter_client.connect").write_connection_file(
            f"{self.scratch}/connection.json", transport="ipc", ip=base, key=key)
        self.session = load("jupyter_client.session").Session(key=key)
        env = {"IPYTHONDIR": self.scratch, "MPLCONFIGDIR": f"/tmp/.berm-matplotlib-{os.getuid()}",
               **os.environ, "JPY_PARENT_PID": str(os.getpid())}
        with open(f"{self.scratch}/log", "wb") as log:
            self.spawn([sys.executable, f"{HERE}/berm_ipython.py", "-f", file,
                        "--HistoryManager.enabled=False"], cwd=cwd, env=env, stderr=log)
        self.sockets = zmq.Context()
        self.shell, self.output = self.sockets.socket(zmq.DEALER), self.sockets.socket(zmq.SUB)
        self.output.subscribe(b"")
        self.shell.reconnect_ivl = self.output.reconnect_ivl = 10
        self.shell.connect(f"ipc://{base}-{ports['shell_port']}")
        self.output.connect(f"ipc://{base}-{ports['iopub_port']}")
        self.await_start()

    def await_start(self) -> None:
        """What is published before the subscription has arrived is lost, so it asks until then."""
        deadline = time.monotonic() + START_PATIENCE
        try:
            while time.monotonic() < deadline:
                self.session.send(self.shell, "kernel_info_request", {})
                if self.receive():
                    return
        except Died as death:
            with open(f"{self.scratch}/log", errors="replace") as log:
                raise Unavailable(f"the Jupyter kernel (package python3-ipykernel) {death}: "
                                  f"{log.read()[-500:].strip()}") from death
        raise Unavailable(f"the Jupyter kernel has not started in {START_PATIENCE} seconds")

    def receive(self) -> Any:
        while self.shell.poll(0):
            self.shell.recv_multipart()
        if self.output.poll(TICK * 1000):
            return self.session.recv(self.output)[1]
        self.check()
        return None

    def ask(self, code: str, silent: bool) -> Any:
        request = {"code": code, "silent": silent, "store_history": not silent,
                   "allow_stdin": False, "stop_on_error": False}
        return self.session.send(self.shell, "execute_request", request)["header"]["msg_id"]

    def run(self, code: str, variables: dict[str, str]) -> Events:
        lend = "__import__('IPython').get_ipython().lend_variables({!r})".format
        if variables:
            self.ask(lend(variables), silent=True)
        asked = self.ask(code, silent=False)
        if variables:
            self.ask(lend({}), silent=True)
        while True:
            message = self.receive()
            if not message or message["parent_header"].get("msg_id") != asked:
                yield None
            elif message["content"].get("execution_state") == "idle":
                return
            else:
                yield translate(message["msg_type"], message["content"])

    def close(self) -> None:
        super().close()
        if self.sockets:
            self.sockets.destroy(linger=0)
