"""`berm serve` on loopback, and the official SDK pointed at it."""

import http.client
import json
import subprocess

from world import BERM, BUILD, PATIENCE, TOP, wait_until

SDK = TOP / "build/sdk/node_modules"


class Service:
    def __init__(self, world, *flags, tier=True):
        self.world, self.port, self.process = world, 0, None
        self.flags = flags if "--tier" in flags or not tier else ("--tier", world.tier, *flags)
        self.log = world.top / "serve.log"
        world.has_lasting = True
        self.key = self.new_key("first")
        self.start()

    def new_key(self, label, *flags):
        return self.world.berm("key", "create", label, *flags).stdout.strip()

    def start(self):
        """On the same port as before, if it has run."""
        known = len(self.events("listening"))
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.world.command([BERM, "serve", "--listen", f"127.0.0.1:{self.port}",
                                    *self.flags]),
                cwd=self.world.home, env=self.world.env, stdin=subprocess.DEVNULL, stderr=log)
        wait_until(lambda: self.events("listening")[known:] or self.process.poll() is not None,
                   "the server")
        assert self.process.poll() is None, self.log.read_text()
        self.port = self.events("listening")[-1]["port"]
        self.url = f"http://127.0.0.1:{self.port}"

    def events(self, kind):
        lines = self.log.read_text().split("\n")[:-1] if self.log.exists() else []
        events = [json.loads(line) for line in lines if line.startswith("{")]
        return [event for event in events if event["event"] == kind]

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
