"""E2B's control routes, through the official SDK where that has a call."""

import contextlib
import fcntl
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from service import SDK, Service
from world import TOP, child_named, wait_until

HELPERS = """
const sh = async (box, script) => (await box.commands.run(script)).stdout;
const ids = async (pages) => (await pages.nextItems()).map((info) => info.sandboxId);
const until = async (check) => {
  while (!(await check())) await new Promise((wake) => setTimeout(wake, 20));
};
"""


def serving(world, *flags):
    return contextlib.closing(Service(world, *flags))


def create(service, key=True, status=201, **body):
    return service.request("POST", "/v2/sandboxes", {"templateID": "base", **body}, key=key,
                           status=status)


def stored(world):
    return {path.name for path in world.state.glob("sandboxes/*")}


def warm(world):
    return {path.name for path in world.state.glob("served/ledgers/*/[!.]*")
            if not path.parent.name.endswith((".running", ".stored"))}


def key_with(service, policy, *flags):
    service.world.write({"key.yaml": policy}, under=service.world.top)
    return service.new_key("other", "--policy", service.world.top / "key.yaml", *flags)


def test_the_sdk_creates_lists_pauses_and_kills(world):
    with serving(world, "--pool", "0") as service:
        service.node(HELPERS + """
const a = await Sandbox.create({ metadata: { "a b": "x=%&1" }, envs: { COLOUR: "red" } });
const b = await Sandbox.create({ timeoutMs: 60_000, network: { allowPublicTraffic: false } });
const [A, B] = [a.sandboxId, b.sandboxId];
let info = await a.getInfo();
assert.deepEqual([info.state, info.templateId, info.cpuCount, info.memoryMB, info.metadata,
                  info.endAt - info.startedAt, info.lifecycle],
  ["running", "base", 2, 512, { "a b": "x=%&1" }, 3e5, { onTimeout: "kill", autoResume: false }]);
assert.ok(b.trafficAccessToken && !a.trafficAccessToken);
assert.equal(await sh(a, "echo $COLOUR $HOME"), "red /home/user\\n");

const pages = Sandbox.list({ limit: 1 });
assert.deepEqual([await ids(pages), await ids(pages), pages.hasNext], [[B], [A], false]);
assert.deepEqual(await ids(Sandbox.list({ order: "asc" })), [A, B]);
assert.deepEqual(await ids(Sandbox.list({ query: { metadata: info.metadata } })), [A]);
const startedAfter = (await b.getInfo()).startedAt;
assert.deepEqual(await ids(Sandbox.list({ query: { startedAfter, template: "base" } })), [B]);

await Sandbox.connect(A, { timeoutMs: 1000 });
assert.deepEqual((await a.getInfo()).endAt, info.endAt);
await a.setTimeout(100_000);
assert.ok((await a.getInfo()).endAt < info.endAt);
const [metric] = await a.getMetrics();
assert.ok(metric.memUsed > 0 && metric.memTotal == 512 << 20 && metric.cpuCount == 2);

const { pid } = await a.commands.run("echo kept > ~/f; exec sleep 999", { background: true });
await until(() => a.files.exists("f"));
assert.deepEqual([await a.pause(), await a.pause()], [true, false]);
assert.deepEqual(await ids(Sandbox.list({ query: { state: ["paused"] } })), [A]);
assert.equal(await a.isRunning(), false);
await assert.rejects(a.setTimeout(5000), e2b.SandboxNotFoundError);
await a.connect();
assert.ok((await a.commands.list()).some((process) => process.pid == pid));
await a.pause({ keepMemory: false });
await a.connect();
assert.deepEqual([await a.commands.list(), await sh(a, "cat f")], [[], "kept\\n"]);

const logs = async (path) => (await fetch(process.env.E2B_API_URL + path,
  { headers: { "X-API-Key": process.env.E2B_API_KEY } })).json();
assert.deepEqual((await logs(`/sandboxes/${A}/logs?limit=1`)).logs.map((l) => l.line), ["start"]);
const found = await logs(`/v2/sandboxes/${A}/logs?direction=backward&search=COLOUR`);
assert.match(found.logs[0].message, /^command .*echo/);

const c = await Sandbox.create({ lifecycle: { onTimeout: "pause", autoResume: true } });
await Promise.all([b.setTimeout(0), c.setTimeout(0)]);
await until(async () => (await c.getInfo()).state == "paused");
assert.equal(await sh(c, "echo awake"), "awake\\n");
await until(async () => !(await ids(Sandbox.list())).includes(B));
assert.deepEqual([await a.kill(), await b.kill(), await c.kill()], [true, false, true]);
await assert.rejects(Sandbox.connect(A), e2b.SandboxNotFoundError);
await assert.rejects(Sandbox.create("nothing"), /404.*template 'nothing' not found/);
await assert.rejects(e2b.Volume.create("data"), /berm has no volumes/);
await assert.rejects(e2b.Template.build(e2b.Template().fromBaseImage(), "t"), /does not build/);
""")
        wait_until(lambda: not stored(world) and not any(world.state.glob("trash/*")), "all to go")
        for body in ({"timeout": -1}, {"timeout": 90000}, {"metadata": {"a": 1}}, {"templateID": 1},
                     {"envVars": {"A=B": ""}}, {"network": {"denyOut": ["a.test"]}},
                     {"network": {"allowOut": ["a.test"]}}, {"network": {"allowOut": ["a b"]}}):
            create(service, status=400, **body)
        create(service, status=501, volumeMounts=[{"name": "a", "path": "/a"}])
        for query in ("limit=0", "limit=101", "nextToken=x", "state=gone", "metadata=a"):
            service.request("GET", f"/v2/sandboxes?{query}", status=400)


def test_snapshots_and_forks_have_the_files_and_belong_to_one_key(world):
    with serving(world, "--pool", "0") as service:
        box, snapshot = json.loads(service.node(HELPERS + """
const a = await Sandbox.create({ envs: { COLOUR: "red" } });
await sh(a, "echo 1 > f");
const unnamed = await a.createSnapshot();
assert.deepEqual(await a.createSnapshot({ name: "tools" }),
                 { snapshotId: "tools:default", names: ["tools:default"] });
await sh(a, "echo 2 > f");
await a.createSnapshot({ name: "tools" });
const pages = Sandbox.listSnapshots({ sandboxId: a.sandboxId, limit: 1 });
assert.equal((await pages.nextItems())[0].snapshotId, "tools:default");
assert.deepEqual([await pages.nextItems(), pages.hasNext], [[unnamed], false]);
const [b, c] = await a.fork({ count: 2 });
await sh(b, "echo 3 > f");
assert.equal(await sh(c, "cat f; echo $COLOUR"), "2\\nred\\n");
await Promise.all([a.kill(), b.kill(), c.kill()]);
const d = await Sandbox.create(unnamed.snapshotId), e = await Sandbox.create("tools");
assert.deepEqual([await Sandbox.deleteSnapshot("tools"), await Sandbox.deleteSnapshot("tools")],
                 [true, false]);
assert.equal(await sh(d, "cat f; echo $COLOUR") + await sh(e, "cat f"), "1\\nred\\n2\\n");
assert.ok(await e2b.Template.exists("base") && !(await e2b.Template.exists("x")));
console.log(JSON.stringify([d.sandboxId, unnamed.snapshotId]));
"""))
        listed = service.request("GET", "/templates").data
        assert [entry["templateID"] for entry in listed] == ["base", snapshot]
        service.request("DELETE", "/templates/base", status=403)
        other = service.new_key("other")
        world.create("a" * 20)
        for name, key in ((box, other), ("a" * 20, True), (snapshot.split(":")[0], True)):
            for method, path in [("GET", ""), ("DELETE", ""), ("GET", "/logs"), ("GET", "/metrics"),
                                 ("PUT", "/network"), *(("POST", f"/{verb}") for verb in (
                                     "timeout", "refreshes", "pause", "resume", "connect", "fork",
                                     "snapshots"))]:
                service.request(method, f"/sandboxes/{name}{path}", key=key, status=404)
        for path in ("/contexts/../execute", "/contexts/..%2fexecute", "/contexts/%2e%2e"):
            service.request("POST", path, key=None, status=401,
                            headers={"E2b-Sandbox-Id": box, "E2b-Sandbox-Port": "49999"})
        for path in ("/sandboxes", "/v2/sandboxes", "/snapshots"):
            assert service.request("GET", path, key=other).data == []
        measured = f"/sandboxes/metrics?sandbox_ids={box}"
        assert service.request("GET", measured, key=other).data == {"sandboxes": {}}
        assert list(service.request("GET", measured).data["sandboxes"]) == [box]
        service.request("DELETE", f"/templates/{snapshot}", key=other, status=404)
        create(service, other, 404, templateID=snapshot)


def test_quotas_hold_at_once_and_a_revoked_key_loses_all(world):
    with serving(world, "--pool", "1") as service:
        key = service.new_key("small", "--sandboxes", "2", "--stored", "1")
        with ThreadPoolExecutor(6) as pool:
            answers = list(pool.map(lambda _: create(service, key, None), range(6)))
        assert sorted(answer.status for answer in answers) == [201, 201, 429, 429, 429, 429]
        assert all(answer.getheader("Retry-After") for answer in answers if answer.status == 429)
        a, b = (f"/sandboxes/{each.data['sandboxID']}" for each in answers if each.status == 201)
        service.request("POST", f"{a}/resume", key=key, status=409)
        service.request("POST", f"{a}/refreshes", {"duration": 30}, key=key, status=204)
        service.request("POST", f"{a}/pause", key=key, status=204)
        service.request("POST", f"{b}/pause", key=key, status=429)
        service.request("POST", f"{b}/snapshots", key=key, status=429)
        ready = wait_until(lambda: warm(world), "a warm sandbox")
        # Its maker puts it in the pool, and only then lets go of it.
        with open(world.state / "served/locks", "w") as locks:
            fcntl.lockf(locks, fcntl.LOCK_EX)
        assert {create(service, key).data["sandboxID"]} == ready
        service.request("POST", f"{a}/resume", key=key, status=429)
        forks = service.request("POST", f"{b}/fork", key=key, status=201).data
        assert forks[0]["error"]["code"] == 429
        world.berm("key", "revoke", "small")
        wait_until(lambda: not stored(world), "the key's sandboxes to go")
        key = key_with(service, "limits: {time: 1s}\n")
        brief = f"/sandboxes/{create(service, key).data['sandboxID']}"
        wait_until(lambda: service.request("GET", brief, key=key, status=None).status == 404,
                   "the limit")
        logs = json.dumps(service.request("GET", f"{brief}/logs", key=key).data)
        assert "limits.time" in logs and str(world.top) not in logs


def test_a_killed_server_loses_no_sandbox_and_leaks_none(world):
    with serving(world, "--pool", "1") as service:
        kept, paused, late, half, lost = (create(service).data["sandboxID"] for _ in range(5))
        service.node(f'await (await Sandbox.connect("{paused}")).files.write("f", "kept");'
                     f'await Sandbox.pause("{paused}");')
        os.kill(child_named(service.process.pid, "berm-warden"), signal.SIGKILL)
        service.process.kill()
        service.process.wait()
        for name, change in ((late, {"ends": 1}), (half, {"phase": "making"}),
                             (lost, {"boot": "an earlier one"})):
            lease = world.state / "served/leases" / name
            lease.write_text(json.dumps({**json.loads(lease.read_text()), **change}))
        world.berm("kill", paused, lost)
        assert "which alone can start it" in world.berm("exec", paused, "true", status=None).stderr
        assert "which alone can fork it" in world.berm("fork", kept, "mine", status=None).stderr
        service.start()
        wait_until(lambda: not {late, half} & stored(world), "the warden")
        assert service.node(
            f'await (await Sandbox.connect("{lost}")).commands.run("true");'
            f'console.log(await (await Sandbox.connect("{paused}")).files.read("f"))') == "kept\n"
        token = service.request("GET", f"/sandboxes/{lost}").data["envdAccessToken"]
        for verb, status in (("pause", 409), ("kill", 404)):
            world.berm(verb, lost)
            for route in ("pause", "resume", "fork", "snapshots"):
                service.request("POST", f"/sandboxes/{lost}/{route}", status=status)
        for fields in ({}, {"X-Access-Token": token}):
            service.request("GET", "/health", status=502,
                            headers={"E2b-Sandbox-Id": lost, **fields})
        assert lost not in json.dumps(service.request("GET", "/sandboxes").data)
        service.request("DELETE", f"/sandboxes/{lost}", status=204)
        wait_until(lambda: warm(world), "a warm sandbox")
    assert world.states() == {kept: "running", paused: "running"}


def test_only_the_keys_policy_holds_and_a_request_only_tightens_it(world, servers):
    if "cannot map your subordinate ids" in world.run("true", "--image=@host", status=None).stderr:
        pytest.skip("the lab's user namespace lacks the subordinate ids that this user has")
    web = servers.web(port=80, tls=False)
    world.env.update(TOKEN="the-real-value", PRIVATE="mine", EDITOR="ed")
    world.write({".config/berm/policy.yaml": "network: {allow: [c.api.test]}\n"
                                             "env: {pass: [PRIVATE]}\n"}, under=world.home)
    world.write({"berm.yaml": "network: {allow: [c.api.test]}\n"})
    world.berm("trust")
    with serving(world, "--pool", "1") as service:
        key = key_with(service, "network: {allow: [a.api.test, b.api.test]}\n"
                                "secrets: {TOKEN: {env: TOKEN, hosts: [a.api.test]}}\n",
                       "--workspace", world.project)
        service.node(HELPERS + """
const reached = (box) =>
  sh(box, "for h in a b c; do curl -sfo /dev/null http://$h.api.test/ && printf $h; done; true");
const only = (...allowOut) => ({ allowOut, denyOut: [e2b.ALL_TRAFFIC] });
const a = await Sandbox.create({ network: only("a.api.test") });
assert.equal(await reached(a), "a");
assert.doesNotMatch(await sh(a, 'test -n "$TOKEN" && env'), /the-real-value|PRIVATE|EDITOR|SERVED/);
await a.updateNetwork({});
assert.equal(await reached(a), "ab");
await a.updateNetwork({ denyOut: [`${process.env.ADDRESS}/32`, "2001:db8::/32"] });
assert.equal(await reached(a), "");
await a.updateNetwork(only("b.api.test"));
await assert.rejects(a.updateNetwork(only("c.api.test")), /does not allow c.api.test/);
await assert.rejects(Sandbox.create({ network: only("*.api.test") }), /does not allow/);
assert.deepEqual((await a.getInfo()).network.allowOut, ["b.api.test"]);
await a.pause({ keepMemory: false });
assert.equal(await reached(await a.connect()), "b");
assert.equal(await reached(await Sandbox.create({ allowInternetAccess: false })), "");
assert.equal(await reached(await Sandbox.create({ apiKey: process.env.PLAIN })), "");
""", key, env={"PLAIN": service.key, "ADDRESS": web.listener.getsockname()[0]})
        assert len(web.requests) == 4


def test_the_example_agent_solves_its_task(world, service):
    shutil.copy(TOP / "examples/agent-loop.mjs", world.top)
    (world.top / "node_modules").symlink_to(SDK)
    result = world.execute(["node", world.top / "agent-loop.mjs"], env=service.sdk_env())
    assert result.stdout == "5050\n"
    assert service.request("GET", "/sandboxes").data == []
