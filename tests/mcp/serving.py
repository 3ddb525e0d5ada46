"""`berm mcp serve` on either transport, and an OAuth issuer on loopback."""

import base64
import http.client
import http.server
import itertools
import json
import subprocess
import threading
import time
import urllib.parse

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils

from world import BERM, PATIENCE, TOP, wait_until

PACKAGES = TOP / "build/mcp"
NODE = PACKAGES / "node/bin/node"
MODERN, LEGACY = "2026-07-28", "2025-11-25"
META = {"io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": {}}
IDS = itertools.count(1)


def request(method, **params):
    return {"jsonrpc": "2.0", "id": next(IDS), "method": method, "params": params}


def cancellation(message):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled",
            "params": {"requestId": message["id"]}}


class Tools:
    def call(self, tool, **arguments):
        return self.ask(request("tools/call", name=tool, arguments=arguments))["result"]

    def do(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert not result["isError"], result
        return result["structuredContent"]

    def refusal(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert result["isError"], result
        return result["content"][0]["text"]

    def sh(self, command, **arguments):
        return self.do("run_command", command=command, **arguments)["stdout"]


class Piped(Tools):
    def __init__(self, world, *flags):
        self.process = subprocess.Popen(
            [BERM, "mcp", "serve", *flags], cwd=world.project, env=world.env, stdin=subprocess.PIPE,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        world.started.append(self.process)
        world.has_lasting = True

    def send(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def receive(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def ask(self, message):
        self.send(message)
        response = self.receive()
        assert response["id"] == message["id"], response
        return response

    def end(self):
        """Returns what berm said."""
        unread, said = self.process.communicate(timeout=PATIENCE)
        assert (self.process.returncode, unread) == (0, b""), said
        return said.decode()


class Listening:
    def __init__(self, world, *flags, context=None):
        self.log = world.top / f"mcp-{next(IDS)}.log"
        self.context = context
        with self.log.open("w") as log:
            self.process = subprocess.Popen([BERM, "mcp", "serve", "--listen", "0", *flags],
                                            cwd=world.project, env=world.env, stderr=log)
        world.started.append(self.process)
        world.has_lasting = True
        said = wait_until(lambda: (text := self.log.read_text()).endswith("\n") and text, "it")
        assert '"listening"' in said, said
        self.url, self.port = map(json.loads(said).get, ("url", "port"))

    def begin(self, message=None, token=None, headers=(), method="POST", path="/mcp"):
        kind, more = ((http.client.HTTPSConnection, {"context": self.context}) if self.context
                      else (http.client.HTTPConnection, {}))
        connection = kind("127.0.0.1", self.port, timeout=PATIENCE, **more)
        connection.request(method, path, json.dumps(message) if message else None, {
            "Content-Type": "application/json", "Accept": "application/json",
            **({"Authorization": f"Bearer {token}"} if token else {}), **dict(headers)})
        return connection

    def send(self, *args, **options):
        connection = self.begin(*args, **options)
        response = connection.getresponse()
        response.json = json.loads(response.read() or "null")
        connection.close()
        return response

    def status(self, token=None, **options):
        return self.send(request("ping"), token, **options).status

    def end(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0
        return self.log.read_text()


class Caller(Tools):
    def __init__(self, server, token=None):
        self.ask = lambda message: server.send(message, token).json


def encode(value):
    if isinstance(value, int):
        value = value.to_bytes(32 if value >> 64 and not value >> 256
                               else (value.bit_length() + 7) // 8, "big")
    if isinstance(value, dict):
        value = json.dumps(value).encode()
    return base64.urlsafe_b64encode(value).rstrip(b"=").decode()


class Key:
    def __init__(self, algorithm="ES256", bits=2048):
        self.algorithm, self.id = algorithm, f"key-{next(IDS)}"
        if algorithm == "EdDSA":
            self.key = ed25519.Ed25519PrivateKey.generate()
            raw = self.key.public_key().public_bytes(serialization.Encoding.Raw,
                                                     serialization.PublicFormat.Raw)
            public = {"kty": "OKP", "crv": "Ed25519", "x": encode(raw)}
        elif algorithm == "ES256":
            self.key = ec.generate_private_key(ec.SECP256R1())
            point = self.key.public_key().public_numbers()
            public = {"kty": "EC", "crv": "P-256", "x": encode(point.x), "y": encode(point.y)}
        else:
            self.key = rsa.generate_private_key(65537, bits)
            numbers = self.key.public_key().public_numbers()
            public = {"kty": "RSA", "n": encode(numbers.n), "e": encode(numbers.e)}
        self.public = {**public, "kid": self.id}

    def sign(self, claims, **header):
        text = f"{encode({'alg': self.algorithm, 'kid': self.id, **header})}.{encode(claims)}"
        digest = hashes.SHA256()
        signature = self.key.sign(text.encode(), *{
            "EdDSA": [], "ES256": [ec.ECDSA(digest)], "RS256": [padding.PKCS1v15(), digest],
            "PS256": [padding.PSS(padding.MGF1(digest), 32), digest]}[self.algorithm])
        if self.algorithm == "ES256":
            signature = b"".join(number.to_bytes(32, "big")
                                 for number in utils.decode_dss_signature(signature))
        return f"{text}.{encode(signature)}"


class Issuer(http.server.ThreadingHTTPServer):
    """It grants client credentials to anyone, for the resource and the scope that they ask for."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self, document):
            self.server.asked.append(self.path)
            body = json.dumps(document).encode()
            self.send_response(200 if document else 404)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            url = self.server.url
            self.answer({
                "/keys": {"keys": [key.public for key in self.server.keys]},
                self.server.metadata: {
                    "issuer": url, "jwks_uri": f"{url}/keys", "token_endpoint": f"{url}/token",
                    "authorization_endpoint": f"{url}/ask", "response_types_supported": ["code"],
                    "grant_types_supported": ["client_credentials"]}}.get(self.path))

        def do_POST(self):
            form = dict(urllib.parse.parse_qsl(
                self.rfile.read(int(self.headers["Content-Length"])).decode()))
            self.answer({"token_type": "Bearer", "expires_in": 600, "access_token":
                         self.server.token(form["resource"], scope=form.get("scope"))})

        def log_message(self, *args):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.metadata = "/.well-known/oauth-authorization-server"
        self.keys, self.asked = [Key()], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def claims(self, audience, **more):
        claims = {"iss": self.url, "aud": audience, "sub": "first", "exp": time.time() + 600,
                  **more}
        return {name: value for name, value in claims.items() if value is not None}

    def token(self, audience, **more):
        return self.keys[0].sign(self.claims(audience, **more), typ="at+jwt")


@pytest.fixture(name="issuer")
def issuer_fixture():
    with Issuer() as made:
        yield made
        made.shutdown()
