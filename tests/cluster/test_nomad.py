"""The cluster of `make cluster-demo`: real Nomad, real MinIO, and the official SDK."""

import json
import subprocess
import threading

import pytest

from service import Server
from world import PATIENCE, TOP, Port, wait_until

HELPERS = 'const sh = async (box, script) => (await box.commands.run(script)).stdout;\n'


class Router(Server):
    def __init__(self, world, port, key, log):
        self.world, self.port, self.key, self.log = world, port, key, log
        self.url = f"http://127.0.0.1:{port}"

    def create(self):
        """The new sandbox's id, and its worker."""
        wish = {"templateID": "base", "timeout": 600}
        made = self.request("POST", "/sandboxes", wish, status=201)
        return made.data["sandboxID"], made.getheader("Berm-Worker")

    def each(self, ids, script):
        return self.node(f"""{HELPERS} for (const id of {json.dumps(ids)})
            process.stdout.write(await sh(await Sandbox.connect(id), `{script}`));""").split()


class Demo:
    def __init__(self, world):
        self.reserved = [Port(), Port()]
        ports = [port.number for port in self.reserved]
        self.world, log = world, world.top / "demo.log"
        with log.open("w") as errors:
            self.process = subprocess.Popen([TOP / "scripts/cluster-demo", *map(str, ports)],
                                            stdout=subprocess.PIPE, stderr=errors, text=True)
        words = [word for _ in range(3) for word in self.process.stdout.readline().split()[1:]]
        assert words, log.read_text()
        self.env = dict(word.split("=") for word in words)
        self.routers = [Router(world, port, self.env["E2B_API_KEY"], log) for port in ports]

    def nomad(self, *args):
        return self.world.execute([TOP / "build/cluster/bin/nomad", *args],
                                  env={**self.env, "CHECKPOINT_DISABLE": "1"}).stdout

    def allocations(self, service):
        found = json.loads(self.nomad("operator", "api", "-X", "GET", f"/v1/service/{service}"))
        return {f"{item['Address']}:{item['Port']}": item["AllocID"] for item in found}


@pytest.fixture
def demo(world):
    made = Demo(world)
    yield made
    made.process.terminate()
    made.process.wait(PATIENCE)


class Load(threading.Thread):
    """Makes, looks at and kills sandboxes through a router, until the block ends."""

    def __init__(self, router):
        super().__init__()
        self.router, self.going, self.made, self.statuses = router, True, 0, set()

    def run(self):
        while self.going:
            made = self.router.request("POST", "/sandboxes", {"templateID": "base"}, status=None)
            self.statuses.add(made.status)
            if made.status == 201:
                self.router.request("DELETE", f"/sandboxes/{made.data['sandboxID']}", status=None)
            self.made += 1

    def __enter__(self):
        self.start()
        self.goes_on()
        return self

    def goes_on(self):
        before = self.made
        wait_until(lambda: self.made > before + 3, "more sandboxes")

    def __exit__(self, *failure):
        self.going = False
        self.join()


@pytest.mark.once
def test_a_cluster_serves_the_sdk_and_outlives_a_drain_a_worker_and_a_router(demo):
    first, second = demo.routers
    first.node(HELPERS + """
        const box = await Sandbox.create({ metadata: { a: "b" } });
        const heard = [];
        const talk = await box.commands.run("echo one; read; echo two", {
          background: true, stdin: true, onStdout: (text) => heard.push(text) });
        while (!heard.length) await new Promise((wake) => setTimeout(wake, 10));
        await box.commands.sendStdin(talk.pid, "\\n");
        await talk.wait();
        assert.deepEqual(heard, ["one\\n", "two\\n"]);
        await box.files.write("kept.txt", "kept");
        const snapshot = await box.createSnapshot();
        await box.pause();
        assert.equal(await sh(await Sandbox.connect(box.sandboxId), "cat kept.txt"), "kept");
        for (let n = 0; n < 3; n++) {
          const copy = await Sandbox.create(snapshot.snapshotId);
          assert.equal(await copy.files.read("kept.txt"), "kept");
          await copy.kill();
        }
        await box.kill();""")

    homes = dict(first.create() for _ in range(9))
    workers = demo.allocations("berm-worker")
    assert set(homes.values()) == set(workers) and len(workers) == 3
    first.each(list(homes), "echo ${id} > mark")
    listed = second.request("GET", "/v2/sandboxes").data
    assert {item["sandboxID"] for item in listed} == set(homes)
    drained, killed, _ = workers

    with Load(second) as load:
        demo.nomad("alloc", "stop", "-detach", workers[drained])
        wait_until(lambda: json.loads(demo.nomad("alloc", "status", "-json", workers[drained]))
                   ["ClientStatus"] == "complete", "the drain", 60)
        assert first.each(list(homes), "cat mark") == list(homes)

        where = {name: first.request("GET", f"/sandboxes/{name}").getheader("Berm-Worker")
                 for name in homes}
        demo.nomad("alloc", "signal", "-s", "SIGKILL", workers[killed])
        lost = [name for name in homes if where[name] == killed]
        answer = first.request("GET", f"/sandboxes/{lost[0]}", status=None)
        assert answer.status in (502, 503) and "worker" in answer.data["message"]
        rest = [name for name in homes if name not in lost]
        assert first.each(rest, "cat mark") == rest
        load.goes_on()

        demo.nomad("alloc", "signal", "-s", "SIGKILL", list(demo.allocations("berm").values())[0])
        with pytest.raises(OSError):
            first.request("GET", "/health")
        assert second.each(rest, "cat mark") == rest
        load.goes_on()
    assert load.statuses == {201}
