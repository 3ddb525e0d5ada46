"""Calls that meet a sandbox on its way between workers, and workers that differ."""

import itertools
import select
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from farming import SH, Farm, create
from lab import Authority
from servers import Server as Listener
from world import PATIENCE, wait_until

pytestmark = pytest.mark.once


@pytest.fixture
def farm(world):
    made = Farm(world)
    yield made
    made.close()


@pytest.fixture
def worker(farm, s3):
    return lambda *flags, **options: farm.worker("--store", s3.url, *flags, env=s3.env, **options)


def drain(worker):
    worker.process.terminate()
    assert worker.process.wait(PATIENCE) == 0, worker.log.read_text()


def access(router, name):
    token = router.request("GET", f"/sandboxes/{name}").data["envdAccessToken"]
    return {"E2b-Sandbox-Id": name, "X-Access-Token": token}


def put(router, fields, text):
    router.request("POST", "/files?path=mark", text, key=None,
                   headers={**fields, "Content-Type": "application/octet-stream"})


def get(router, fields):
    answer = router.request("GET", "/files?path=mark", key=None, headers=fields, status=None)
    return answer.status, answer.data


def import_image(world, *workers):
    root = world.top / "root"
    (root / "bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", root / "bin/sh")
    for each in workers:
        world.berm("image", "import", root, "small", env=each.env)


def test_calls_at_once_all_wake_a_drained_sandbox_from_a_slow_store(farm, worker, s3):
    old, *rest = worker(), worker(), worker()
    first = farm.router(old)
    fields = access(first, create(first)[0])
    put(first, fields, "kept")
    drain(old)
    router = farm.router(*rest)
    with ThreadPoolExecutor() as pool:
        s3.process.send_signal(signal.SIGSTOP)
        try:
            calls = [pool.submit(get, router, fields) for _ in range(4)]
            # Longer than a router waits for a worker that has claimed one.
            time.sleep(1.5)
        finally:
            s3.process.send_signal(signal.SIGCONT)
        assert [call.result() for call in calls] == 4 * [(200, b"kept")]


def test_a_call_whose_handshake_meets_a_drain_goes_on_elsewhere(farm, worker):
    old, new = worker(), worker()
    name, _ = create(farm.router(old))
    armed = []

    def relay(near):
        """Once armed, it starts the drain between the two flights of a router's handshake."""
        flights = 0 if armed and armed.pop() else 2
        with socket.create_connection((old.host, old.port)) as far:
            while piece := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                flights += source is near
                if source is near and flights == 2:
                    old.process.terminate()
                    wait_until(lambda: old.events("draining"), "the drain")
                    select.select([far], [], [], 0.3)
                (far if source is near else near).sendall(piece)

    between = Listener(socket.create_server(("127.0.0.1", 0)), relay)
    try:
        router = farm.router(SimpleNamespace(name=f"127.0.0.1:{between.port}"), new)
        armed.append(True)
        assert router.request("GET", f"/sandboxes/{name}").getheader("Berm-Worker") == new.name
    finally:
        between.close()


def test_a_drain_waits_for_a_store_that_restarts(farm, worker, s3):
    old, new = worker(), worker()
    first = farm.router(old)
    fields = access(first, create(first)[0])
    put(first, fields, "kept")
    s3.stop()
    try:
        old.process.terminate()
        wait_until(lambda: old.events("unstored"), "the first try")
    finally:
        s3.start()
    assert old.process.wait(PATIENCE) == 0
    assert get(farm.router(new), fields) == (200, b"kept")


@pytest.mark.slow
def test_a_drain_that_the_store_fails_leaves_the_files_for_the_next_start(farm, worker, s3):
    only = worker()
    router = farm.router(only)
    fields = access(router, create(router)[0])
    put(router, fields, "kept")
    s3.stop()
    try:
        only.process.terminate()
        assert only.process.wait(2 * PATIENCE) == 1
    finally:
        s3.start()
    assert only.events("undrained")[0]["sandbox"] == fields["E2b-Sandbox-Id"]
    only.start()
    assert get(farm.router(only), fields) == (200, b"kept")


@pytest.mark.slow
@pytest.mark.parametrize("before, after", [
    ("process", "process"), ("gvisor", "gvisor"), ("gvisor", "process"), ("process", "gvisor")])
def test_a_command_wakes_a_drained_sandbox_in_its_new_workers_tier(farm, worker, before, after):
    old, new = worker(tier=before), worker(tier=after)
    router = farm.router(old, new)
    said = router.node(SH + f"""let box;
        do box = await Sandbox.create();
        while (!box.sandboxId.startsWith("{old.events("listening")[0]["tag"]}"));
        await sh(box, "echo kept > mark; echo root | sudo tee /opt/mark; sudo rm /etc/pip.conf");
        const snapshot = (await box.createSnapshot()).snapshotId;
        process.kill({old.process.pid}, "SIGTERM");
        while ((await fetch("{old.url}/health").catch(() => ({{}}))).ok) continue;
        for (const each of [box, await Sandbox.create(snapshot)])
          console.log(await sh(each, "cat mark /opt/mark; ! ls /etc/pip.conf"));""",
                       timeout=3 * PATIENCE)
    assert said.split() == 2 * ["kept", "root"]
    assert {box["tier"] for box in farm.world.json("ls", env=new.env)} == {after}
    assert old.process.wait(PATIENCE) == 0


@pytest.mark.slow
def test_a_template_is_placed_and_moved_only_where_its_image_is(farm, worker, world):
    old, bare, new = worker(), worker(), worker()
    import_image(world, old, new)
    first = farm.router(old, bare)
    names = [create(first, templateID="small") for _ in range(2)]
    assert {home for _, home in names} == {old.name}
    fields = access(first, names[0][0])
    put(first, fields, "kept")
    drain(old)
    status, answer = get(first, fields)
    assert status == 503 and "image small" in answer["message"]
    assert get(farm.router(bare, new), fields) == (200, b"kept")


@pytest.mark.slow
def test_huge_files_of_holes_do_not_hold_a_drain_up(farm, worker):
    old, new = worker(), worker()
    first = farm.router(old)
    name, _ = create(first)
    each = SH + f'const box = await Sandbox.connect("{name}"); '
    first.node(each + 'await sh(box, "truncate -s 9G $(seq 200) && echo end >> 1");')
    drain(old)
    assert farm.router(new).node(
        each + 'console.log(await sh(box, "stat -c %s 200; tail -c 4 1"));'
    ).split() == [str(9 << 30), "end"]


@pytest.mark.slow
def test_writes_pauses_and_kills_that_race_with_drains_all_take_effect(farm, worker):
    *leaving, last = worker(), worker(), worker()
    routers = [farm.router(*leaving, last) for _ in range(2)]
    boxes = [access(routers[0], create(routers[0])[0]) for _ in range(6)]

    def use(number):
        fields, path = boxes[number], f"/sandboxes/{boxes[number]['E2b-Sandbox-Id']}"
        for turn in itertools.count():
            is_last = leaving[-1].process.poll() is not None
            one, other = routers[turn % 2], routers[1 - turn % 2]
            put(one, fields, str(turn))
            if number % 2:
                other.request("POST", f"{path}/pause", {}, status=204)
                one.request("POST", f"{path}/connect", {"timeout": 600}, status=201)
            assert get(other, fields) == (200, str(turn).encode())
            if is_last:
                return one.request("DELETE", path, status=204)

    with ThreadPoolExecutor(len(boxes)) as pool:
        users = [pool.submit(use, number) for number in range(len(boxes))]
        try:
            for each in leaving:
                doomed, _ = create(farm.router(each))
                each.process.terminate()
                routers[0].request("DELETE", f"/sandboxes/{doomed}", status=204)
                assert each.process.wait(PATIENCE) == 0, each.log.read_text()
        finally:
            leaving[-1].process.kill()
        for user in users:
            user.result()
    assert routers[1].request("GET", "/v2/sandboxes").data == []


@pytest.mark.slow
def test_a_router_speaks_tls_to_the_sdk(farm, world):
    authority = Authority(world.top, "root")
    router = farm.router(farm.worker(), flags=("--certificate", authority.issue("127.0.0.1")))
    router.url = f"https://{router.name}"
    router.node(SH + f"""const box = await Sandbox.create(), big = "x".repeat(3e6);
        assert.equal(box.getHost(80), `80-${{box.sandboxId}}.localhost:{router.port}`);
        await box.files.write("big", big);
        assert.equal(await sh(box, "cat big"), big);
        assert.equal(await (await fetch(await box.downloadUrl("big"))).text(), big);
        assert.equal((await Sandbox.list().nextItems()).length, 1);""",
                env={"NODE_EXTRA_CA_CERTS": str(authority.file)})
