"""`berm serve` on loopback, and the official SDK pointed at it.

With BERM_ROUTED=1 each server is a cluster's worker, and its tests go through a router.
"""

import http.client
import json
import os
import subprocess

from world import BERM, BUILD, PATIENCE, TOP, Port, wait_until

SDK = TOP / "build/sdk/node_modules"


def cluster_key(world):
    world.write({"cluster.key": "0123456789abcdef" * 4 + "\n"}, under=world.top)
    return world.top / "cluster.key"


class Server:
    """One `berm serve`, with exactly these flags."""

    def __init__(self, world, name, *flags, key=None, env=None, host="127.0.0.1", port=0):
        self.world, self.flags, self.key, self.env = world, flags, key, env or {}
        self.reserved = Port()
        self.host, self.port = host, port or self.reserved.number
        self.log = world.top / f"{name}.log"
        self.start()

    def start(self):
        """On the same port as before, if it has run."""
        known = len(self.events("listening"))
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.world.command([BERM, "serve", "--listen", f"{self.host}:{self.port}",
                                    *self.flags]),
                cwd=self.world.home, env={**self.world.env, **self.env}, stdin=subprocess.DEVNULL,
                stderr=log)
        wait_until(lambda: self.events("listening")[known:] or self.process.poll() is not None,
                   "the server")
        assert self.process.poll() is None, self.log.read_text()
        self.port = self.events("listening")[-1]["port"]
        self.name = f"{self.host}:{self.port}"
        self.url = f"http://{self.name}"

    def events(self, kind):
        lines = self.log.read_text().split("\n")[:-1] if self.log.exists() else []
        events = [json.loads(line) for line in lines if line.startswith("{")]
        return [event for event in events if event["event"] == kind]

    def await_workers(self, state, *names):
        """Until a router has last said so of each."""
        wait_until(lambda: {(name, state) for name in names} <= {
            event["worker"]: event["state"] for event in self.events("worker")}.items(),
            f"{names} to be {state}")

    def request(self, method, path, body=None, key=True, status=200, headers=None):
        """Returns the response, with its body in `data`, parsed if it is JSON."""
        fields = {"X-API-Key": self.key if key is True else key} if key else {}
        if isinstance(body, (dict, list)):
            body, fields["Content-Type"] = json.dumps(body), "application/json"
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            connection.request(method, path, body, {**fields, **(headers or {})})
            response = connection.getresponse()
            response.data = response.read()
        finally:
            connection.close()
        if response.getheader("Content-Type", "").startswith("application/json") and response.data:
            response.data = json.loads(response.data)
        assert status in (None, response.status), (response.status, response.data,
                                                   self.log.read_text()[-2000:])
        return response

    def sdk_env(self, key=None):
        """All are set, so that no client calls the vendor."""
        return {"E2B_API_KEY": key or self.key, "E2B_DOMAIN": "localhost", "E2B_API_URL": self.url,
                "E2B_SANDBOX_URL": self.url, "E2B_VOLUME_API_URL": self.url, "NODE_PATH": str(SDK)}

    def node(self, script, key=None, **options):
        """Runs the body of an async function that has `assert`, `e2b` and its `Sandbox`."""
        assert SDK.exists(), f"run tests/serve/prepare for {BUILD}"
        program = ('const assert = require("node:assert/strict"), e2b = require("e2b");\n'
                   f"const {{ Sandbox }} = e2b;\n(async () => {{ {script}\n}})()"
                   ".then(() => process.exit(0), (e) => { console.error(e); process.exit(1); });")
        env = {**self.sdk_env(key), **options.pop("env", {})}
        return self.world.execute(["node", "-e", program], env=env, **options).stdout

    def close(self):
        if self.process.poll() is None:
            self.process.terminate()
            self.process.wait(PATIENCE)


class Service(Server):
    """A server with a key, on the world's own state."""

    router = None

    def __init__(self, world, *flags, tier=True, routed=bool(os.environ.get("BERM_ROUTED"))):
        flags = flags if "--tier" in flags or not tier else ("--tier", world.tier, *flags)
        self.world = world
        self.joined = ("--cluster-key", cluster_key(world)) if routed else ()
        world.has_lasting = True
        super().__init__(world, "serve", *flags, *self.joined, key=self.new_key("first"))

    def new_key(self, label, *flags):
        return self.world.berm("key", "create", label, *flags).stdout.strip()

    def start(self):
        if self.router:
            self.router.await_workers("down", self.name)
            self.port = self.events("listening")[-1]["port"]
        super().start()
        if self.joined:
            self.router = self.router or Server(self.world, "router", "--router", "--workers",
                                                self.name, *self.joined)
            self.router.await_workers("ready", self.name)
            self.port, self.url = self.router.port, self.router.url

    def close(self):
        if self.router:
            self.router.close()
        super().close()
