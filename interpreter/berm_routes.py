"""The HTTP routes of E2B's code interpreter. Only /execute is behind the access token."""

from __future__ import annotations

import json
import re
import select
import socket
import threading
from http.server import BaseHTTPRequestHandler
from typing import Any

from berm_contexts import Contexts, name_language
from berm_kernel import Event, Unavailable, failure

BODY_MAX = 16 << 20
# Seconds for which a client may neither send its request nor take the answer.
PATIENCE = 60

contexts = Contexts()


class Malformed(Exception):
    """A request that cannot be understood."""


def text_field(body: dict[str, Any], name: str) -> str | None:
    value = body.get(name)
    if value is not None and not isinstance(value, str):
        raise Malformed(f"{name} must be a string")
    return value


def read_variables(body: dict[str, Any]) -> dict[str, str]:
    variables = body.get("env_vars") or {}
    if not isinstance(variables, dict) or not all(
            re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and isinstance(value, str)
            and "\0" not in value for name, value in variables.items()):
        raise Malformed("env_vars must map names of variables to strings")
    return variables


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = PATIENCE
    disable_nagle_algorithm = True
    gone = False

    def read_body(self) -> dict[str, Any]:
        length = self.headers.get("Content-Length", "0")
        if ("Transfer-Encoding" in self.headers or not re.fullmatch("[0-9]{1,9}", length)
                or int(length) > BODY_MAX):
            raise Malformed(f"a body needs a Content-Length of at most {BODY_MAX}")
        try:
            body = json.loads(self.rfile.read(int(length)) or b"{}")
        except (ValueError, RecursionError) as error:
            raise Malformed(f"the body is not JSON: {error}") from error
        if not isinstance(body, dict):
            raise Malformed("the body must be an object")
        return body

    def begin(self, status: int, kind: str, framing: tuple[str, str]) -> None:
        self.send_response(status)
        for name, value in ("Content-Type", kind), framing, ("Connection", "close"):
            self.send_header(name, value)
        self.end_headers()

    def reply(self, status: int, value: object) -> None:
        data = (json.dumps(value) if status == 200 else str(value)).encode(errors="replace")
        self.begin(status, "application/json" if status == 200 else "text/plain; charset=utf-8",
                   ("Content-Length", str(len(data))))
        self.wfile.write(data)

    def send_chunk(self, data: bytes) -> None:
        try:
            if not self.gone:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        except OSError:
            self.gone = True

    def tell(self, event: Event) -> None:
        """In ASCII, since the SDK decodes each piece of the stream by itself."""
        self.send_chunk(json.dumps(event).encode() + b"\n")

    def is_gone(self) -> bool:
        """The request has been read, so all that can still arrive is the connection's end."""
        watch = select.poll()
        watch.register(self.connection, select.POLLIN)
        self.gone = self.gone or bool(watch.poll(0))
        return self.gone

    def execute(self, body: dict[str, Any]) -> None:
        code, name = text_field(body, "code"), text_field(body, "context_id")
        language, variables = text_field(body, "language"), read_variables(body)
        if code is None or (name and language):
            raise Malformed("give code, and at most one of context_id and language")
        named = contexts.find(name) if name else None
        self.begin(200, "application/x-ndjson", ("Transfer-Encoding", "chunked"))
        try:
            (named or contexts.default(name_language(language))).execute(code, variables, self)
        except Unavailable as error:
            self.tell(failure("KernelUnavailable", str(error)))
        self.tell({"type": "end_of_execution"})
        self.send_chunk(b"")

    def answer(self, route: list[str], body: dict[str, Any]) -> object:
        if route == ["GET", "health"]:
            return "OK"
        if route == ["GET", "contexts"]:
            return contexts.describe()
        if route == ["POST", "contexts"]:
            return contexts.create(name_language(text_field(body, "language")),
                                   text_field(body, "cwd")).describe()
        if route[:2] == ["DELETE", "contexts"] and len(route) == 3:
            contexts.remove(contexts.find(route[2]))
        elif route[:2] == ["POST", "contexts"] and route[3:] == ["restart"]:
            contexts.find(route[2]).reset()
        else:
            raise Unavailable("the code interpreter has no such route")
        return None

    def dispatch(self) -> None:
        route = [self.command, *self.path.partition("?")[0].strip("/").split("/")]
        try:
            body = self.read_body()
            if route == ["POST", "execute"]:
                self.execute(body)
            else:
                self.reply(200, self.answer(route, body))
        except Malformed as error:
            self.reply(400, error)
        except Unavailable as error:
            # The SDK shows the text of hardly any other status.
            self.reply(404, error)

    do_GET = do_POST = do_DELETE = dispatch


def converse(connection: socket.socket, address: tuple[str, int]) -> None:
    no_server: Any = None
    with connection:
        Handler(connection, address, no_server)


def serve(listener: socket.socket) -> None:
    while True:
        threading.Thread(target=converse, args=listener.accept(), daemon=True).start()
