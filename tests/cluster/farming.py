"""Routers and workers on loopback, with one file of keys."""

from service import Server, cluster_key

SH = 'const sh = async (box, script) => (await box.commands.run(script)).stdout;\n'


class Farm:
    def __init__(self, world):
        self.world, self.servers, self.keys = world, [], world.top / "keys.yaml"
        self.joined = ("--cluster-key", cluster_key(world))
        self.key = self.new_key("first", "--monitor")

    def new_key(self, label, *flags):
        return self.world.berm("key", "create", label, "--keys", self.keys, *flags).stdout.strip()

    def start(self, *flags, env=None, **options):
        name = f"server-{len(self.servers)}"
        env = {"BERM_HOME": str(self.world.top / name), **(env or {})}
        self.servers.append(Server(self.world, name, *flags, key=self.key, env=env, **options))
        return self.servers[-1]

    def worker(self, *flags, tier="process", **options):
        return self.start("--tier", tier, "--pool", "0", "--keys", self.keys, *self.joined, *flags,
                          **options)

    def router(self, *workers, where=None, flags=(), **options):
        names = [worker.name for worker in workers]
        made = self.start("--router", "--workers", where or ",".join(names), "--keys", self.keys,
                          *self.joined, *flags, **options)
        made.await_workers("ready", *names)
        return made

    def close(self):
        for server in self.servers:
            server.process.kill()
            server.process.wait()
            self.world.berm("kill", "--all", env=server.env, status=None)
        assert [server.events("crash") for server in self.servers if server.events("crash")] == []


def create(router, key=True, **body):
    """The new sandbox's id, and its worker."""
    made = router.request("POST", "/sandboxes", {"templateID": "base", "timeout": 600, **body},
                          key=key, status=201)
    return made.data["sandboxID"], made.getheader("Berm-Worker")
