"""Routers and workers on loopback, without an engine."""

import hashlib
import http.client
import itertools
import json
import os
import signal
import socket
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from farming import SH, Farm, create
from lab import Authority
from s3 import S3
from servers import Server as Listener
from world import BERM, PATIENCE, TOP, descendants, wait_until


@pytest.fixture
def farm(world):
    made = Farm(world)
    yield made
    made.close()


def pages(router, query):
    found, token = [], ""
    while token is not None:
        page = router.request("GET", f"/v2/sandboxes?{query}&nextToken={token}")
        found.append([entry["sandboxID"] for entry in page.data])
        token = page.getheader("X-Next-Token")
    return found


def test_sandboxes_spread_and_any_router_reaches_and_lists_them(farm):
    workers = [farm.worker() for _ in range(3)]
    first, second = farm.router(*workers), farm.router(*workers)
    assert first.request("GET", "/health", key=None).data == {"status": "ok", "workers": 3}
    homes = dict(create(first, metadata={"odd": str(number % 2)}) for number in range(6))
    ids = list(homes)
    assert set(homes.values()) == {worker.name for worker in workers}
    for name, home in homes.items():
        shown = second.request("GET", f"/sandboxes/{name}")
        assert shown.getheader("Berm-Worker") == home
        assert shown.data["domain"] == f"localhost:{second.port}"
    assert pages(second, "order=asc&limit=4") == [ids[:4], ids[4:]]
    assert pages(second, "limit=1&metadata=odd%3D1") == [[name] for name in ids[::-2]]
    for path, field in (("/sandboxes", "sandboxID"), ("/berm/v1/sandboxes", "name")):
        assert sorted(entry[field] for entry in second.request("GET", path).data) == sorted(ids)
    for path in ("/templates", "/v2/templates"):
        assert [entry["templateID"] for entry in second.request("GET", path).data] == ["base"]
    second.request("GET", "/v2/sandboxes?limit=0", status=400)
    measured = second.request("GET", f"/sandboxes/metrics?sandbox_ids={','.join(ids)}").data
    assert set(measured["sandboxes"]) == set(ids)

    other = farm.new_key("other")
    assert pages(second, "")[0] and second.request("GET", "/sandboxes", key=other).data == []
    second.request("GET", f"/sandboxes/{ids[0]}", key=other, status=404)
    second.request("GET", "/metrics", key=other, status=403)
    assert f'berm_worker_up{{worker="{workers[0].name}"}} 1' in second.request(
        "GET", "/metrics").data.decode()
    assert b"berm_sandboxes_created_total" in second.request(
        "GET", f"/metrics?worker={workers[0].name}").data

    apart = next(name for name in ids if homes[name] != homes[ids[0]])
    second.node(SH + f"""
        const [a, b] = [await Sandbox.connect("{ids[0]}"), await Sandbox.connect("{apart}")];
        for (const [box, word] of [[a, "old"], [b, "new"]]) {{
          await box.files.write("f", word);
          await box.createSnapshot({{ name: "tools" }});
        }}
        const big = "x".repeat(3e6);
        await a.files.write("big", big);
        assert.equal(await (await fetch(await a.downloadUrl("big"))).text(), big);
        await a.kill();
        assert.equal((await Sandbox.listSnapshots().nextItems()).length, 1);
        for (let n = 0; n < 2; n++)
          assert.equal(await sh(await Sandbox.create("tools"), "cat f"), "new");
        assert.ok(await Sandbox.deleteSnapshot("tools"));
        await assert.rejects(Sandbox.create("tools"), /not found/);
        assert.equal(await a.kill(), false);""")


def test_a_snapshots_name_is_free_on_other_workers_before_its_client_hears(farm):
    workers = [farm.worker() for _ in range(2)]
    boxes = [create(farm.router(worker))[0] for worker in workers]
    router = farm.router(*workers)
    for box in boxes:
        router.request("POST", f"/sandboxes/{box}/snapshots", {"name": "tools"}, status=201)
    assert len(list(farm.world.top.glob("server-*/served/names/*"))) == 1


def test_a_full_or_dead_worker_is_passed_over_and_its_sandboxes_say_so(farm):
    small, large = farm.worker("--sandboxes", "1"), farm.worker("--sandboxes", "3")
    router = farm.router(small, large)
    homes = dict(create(router) for _ in range(4))
    assert sorted(homes.values()) == sorted([small.name] + 3 * [large.name])
    assert router.request("POST", "/sandboxes", {"templateID": "base"},
                          status=429).getheader("Retry-After")
    lost = next(name for name in homes if homes[name] == small.name)
    spare, *kept = (name for name in homes if name != lost)
    router.request("DELETE", f"/sandboxes/{spare}", status=204)
    small.process.kill()
    small.process.wait()
    made, home = create(router)
    assert home == large.name
    for asked in (router, farm.router(large, where=f"{small.name},{large.name}")):
        for path, fields in ((f"/sandboxes/{lost}", {}), ("/health", {"E2b-Sandbox-Id": lost})):
            answer = asked.request("GET", path, headers=fields, status=502)
            assert "worker" in answer.data["message"]
        asked.request("GET", f"/sandboxes/{spare}", status=404)
    listed = router.request("GET", "/v2/sandboxes")
    assert {entry["sandboxID"] for entry in listed.data} == {made, *kept}
    assert listed.getheader("Berm-Missing") == "1"
    large.process.kill()
    router.await_workers("down", small.name, large.name)
    router.request("GET", "/health", status=503)
    assert "worker" in router.request("POST", "/sandboxes", {}, status=503).data["message"]
    small.start()
    router.await_workers("ready", small.name)
    assert router.request("GET", f"/sandboxes/{lost}").data["state"] == "running"


@pytest.mark.slow
def test_a_call_to_a_worker_that_hangs_ends_with_an_error(farm):
    worker = farm.worker()
    router = farm.router(worker)
    name, _ = create(router)
    connection = http.client.HTTPConnection("127.0.0.1", router.port, timeout=PATIENCE)
    for status in (200, 502):
        connection.request("GET", f"/sandboxes/{name}", headers={"X-API-Key": farm.key})
        response = connection.getresponse()
        assert (response.status, b"worker" in response.read()) == (status, status == 502)
        for pid in [worker.process.pid, *descendants(worker.process.pid)]:
            os.kill(pid, signal.SIGSTOP if status == 200 else signal.SIGCONT)


def test_a_drain_moves_sandboxes_and_no_call_fails_meanwhile(farm, world):
    store = S3(world.top / "store")
    try:
        old = farm.worker("--store", store.url, env=store.env)
        new = farm.worker("--store", store.url, env=store.env)
        routers = [farm.router(old, new) for _ in range(2)]
        homes = dict(create(routers[0]) for _ in range(4))
        each = SH + f"for (const id of {json.dumps(list(homes))}) "
        routers[0].node(each + 'await (await Sandbox.connect(id)).files.write("mark", id);')
        assert old.name in homes.values()

        def ask(router):
            connection = http.client.HTTPConnection("127.0.0.1", router.port, timeout=PATIENCE)
            seen = set()
            while old.process.poll() is None:
                for name in homes:
                    connection.request("POST", f"/sandboxes/{name}/timeout", '{"timeout": 600}',
                                       {"X-API-Key": farm.key})
                    response = connection.getresponse()
                    seen.add((response.status, response.read()))
                time.sleep(0.02)
            return seen

        with ThreadPoolExecutor() as pool:
            askers = [pool.submit(ask, router) for router in routers]
            old.process.terminate()
            assert [asker.result() for asker in askers] == 2 * [{(204, b"")}]
        assert old.process.returncode == 0
        routers[1].await_workers("drained", old.name)
        farm.router(new).node(
            each + 'assert.equal(await sh(await Sandbox.connect(id), "cat mark"), id);')
    finally:
        store.stop()


def test_a_draining_worker_finishes_a_request_and_fails_its_health_check(farm):
    worker = farm.worker()
    router = farm.router(worker)
    box = router.request("GET", f"/sandboxes/{create(router)[0]}").data
    fields = {"E2b-Sandbox-Id": box["sandboxID"], "X-Access-Token": box["envdAccessToken"],
              "Content-Type": "application/octet-stream"}
    mark = f"{farm.world.top}/server-0/sandboxes/{box['sandboxID']}"

    def body():
        yield b"begun"
        wait_until(lambda: subprocess.run(["find", mark, "-name", "*upload*"],
                                          capture_output=True).stdout, "the upload")
        worker.process.terminate()
        router.await_workers("draining", worker.name)
        assert worker.request("GET", "/health", status=503).data == {"status": "draining"}
        router.request("POST", "/sandboxes", {"templateID": "base"}, status=503)
        yield b", and ended"

    router.request("POST", "/files?path=upload/f", body(), key=None, headers=fields)
    assert worker.process.wait(PATIENCE) == 0


def test_a_worker_serves_only_routers_with_its_key_and_a_router_only_such_workers(farm, world):
    worker = farm.worker()
    assert worker.request("GET", "/health").data == {"status": "ok"}
    for path, fields in (("/sandboxes", {}), ("/", {"Berm-Ask": "status"})):
        assert "router" in worker.request("GET", path, headers=fields, status=403).data["message"]
    assert worker.request("GET", "/health", headers={"Berm-Ask": "status"}).data == {"status": "ok"}
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with pytest.raises(OSError), socket.create_connection(("127.0.0.1", worker.port)) as plain:
        context.wrap_socket(plain)

    heard = []
    impostor = Listener(socket.create_server(("127.0.0.1", 0)),
                        lambda connection: heard.append(connection.recv(999)),
                        Authority(world.top, "root").context("localhost"))
    world.write({"other.key": "z" * 32}, under=world.top)
    names = [worker.name, f"127.0.0.1:{impostor.port}"]
    stranger = farm.start("--router", "--workers", ",".join(names), "--cluster-key",
                          world.top / "other.key")
    stranger.await_workers("down", *names)
    impostor.close()
    assert all("cluster's key" in event["error"] for event in stranger.events("worker"))
    stranger.request("GET", "/sandboxes", status=503)
    assert not any(heard)

    world.write({"saved.key": "\ufeff " + farm.joined[1].read_text().replace("\n", "\r\n")},
                under=world.top)
    keyless = farm.start("--router", "--workers", worker.name, "--cluster-key",
                         world.top / "saved.key")
    keyless.await_workers("ready", worker.name)
    for path in ("/sandboxes", "/metrics", "/berm/v1/caller"):
        keyless.request("GET", path, key=None, headers={"Berm_Ask": "status"}, status=401)
    keyless.request("GET", "/sandboxes", headers={"Host": "rebound.test"}, status=403)


def test_no_body_passes_for_a_request_of_the_routers_own(farm):
    router = farm.router(farm.worker())
    name, _ = create(router)
    inner = "GET / HTTP/1.1\r\nHost: a\r\nBerm-Ask: status\r\n\r\n"
    sized, chunked = f"Content-Length: {len(inner)}\r\n", "Transfer-Encoding: chunked\r\n"
    chunks = f"{len(inner):x}\r\n{inner}\r\n0\r\nBerm-Ask: status\r\n\r\n"
    common = f"HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {farm.key}\r\n"
    for start, (framing, body) in itertools.product((
            f"GET /sandboxes {common}", f"GET /sandboxes/{name} {common}",
            f"GET /health {common}E2b-Sandbox-Id: {name}\r\n"), (
            (sized + "Connection: Content-Length\r\n", inner),
            ("Content_Length: 0\r\n" + sized, inner), (sized + chunked, chunks),
            (sized + "Transfer_Encoding: chunked\r\n", "0\r\n\r\n" + inner),
            (chunked + "Connection: Transfer-Encoding\r\n", chunks),
            (sized + "Connection: Upgrade\r\nUpgrade: a\r\n", inner),
            ("Connection: Upgrade\r\nUpgrade: a\r\n", inner))):
        with socket.create_connection(("127.0.0.1", router.port), PATIENCE) as connection:
            connection.sendall(f"{start}{framing}\r\n{body}GET /berm/v1/caller {common}"
                               "Connection: close\r\n\r\n".encode())
            said = connection.makefile("rb").read()
        assert said.startswith(b"HTTP/1.1 ") and b'"tag"' not in said and b" 502 " not in said


def test_a_sandbox_cannot_speak_for_its_worker_or_read_the_clusters_key(farm):
    worker = farm.worker()
    router = farm.router(worker)
    name, _ = create(router)
    farm.world.write({"app.py": """
import http.server
class App(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\nBerm-Refusal: elsewhere\\r\\n"
                         b"Berm-Worker: me\\r\\n\\r\\n" + str(self.headers).encode())
http.server.HTTPServer(("", 3000), App).serve_forever()
"""})
    router.node(SH + f"""const box = await Sandbox.connect("{name}");
        await sh(box, "! cat {farm.joined[1]}");
        await box.files.write("app.py", require("fs").readFileSync("app.py", "utf8"));
        await box.commands.run("python3 app.py", {{ background: true }});""")
    host = {"Host": f"3000-{name}.localhost"}
    wait_until(lambda: router.request("GET", "/", headers=host, status=None).status == 200, "it")
    answer = router.request("GET", "/", headers=host)
    assert answer.getheader("Berm-Worker") == worker.name
    assert b"Berm" not in answer.data and b"X-Forwarded-Proto: http\n" in answer.data


def test_workers_are_found_by_dns_and_send_their_logs_to_one_sink(world, servers, lab, farm):
    sink = servers.web()
    world.write({"policy.yaml": "audit: {sinks: ['https://api.test']}\n"})
    key = farm.new_key("audited", "--policy", "policy.yaml")
    workers = [farm.worker(host=host, port=7878) for host in ("127.0.0.2", "127.0.0.3")]
    lab.records["workers.test"] = [workers[0].host]
    router = farm.router(workers[0], where="dns:workers.test.:7878")
    lab.records["workers.test"] = [worker.host for worker in workers]
    router.await_workers("ready", workers[1].name)
    ids = router.node("""for (let n = 0; n < 2; n++) {
        const box = await Sandbox.create();
        await box.commands.run("/bin/echo " + box.sandboxId);
        console.log(box.sandboxId); }""", key).split()
    assert {name[:6] for name in ids} == {each.events("listening")[0]["tag"] for each in workers}
    wait_until(lambda: all(any(f"echo {name}".encode() in request.body for request in sink.requests)
                           for name in ids), "both logs")
    lab.records["workers.test"] = []
    wait_until(lambda: router.events("discovery"), "the failure")
    router.node(f'await Sandbox.connect("{ids[0]}"); await Sandbox.create();', key)


def test_workers_are_found_in_nomad_and_one_that_it_drops_keeps_its_sandboxes(world, servers, farm):
    workers = [farm.worker() for _ in range(2)]
    listed = list(workers)
    nomad = servers.web({"/v1/service/pool": lambda request: request.answer(json.dumps(
        [{"Address": each.host, "Port": each.port} for each in listed]).encode())})
    router = farm.router(*workers, where="nomad:pool", env={
        "NOMAD_ADDR": "https://api.test/", "NOMAD_TOKEN": "secret", "NOMAD_NAMESPACE": "a b",
        "NOMAD_CACERT": world.env["SSL_CERT_FILE"]})
    assert nomad.requests[0].headers["X-Nomad-Token"] == "secret"
    assert nomad.requests[0].path == "/v1/service/pool?namespace=a%20b"
    name = router.node("console.log((await Sandbox.create()).sandboxId)").strip()
    listed[:] = [each for each in workers if each.events("listening")[0]["tag"] != name[:6]]
    wait_until(lambda: '"workers":1' in world.host(f"curl -s {router.url}/health"), "one worker")
    router.node(f"""await Sandbox.connect("{name}");
        for (let n = 0; n < 2; n++)
          assert.ok(!(await Sandbox.create()).sandboxId.startsWith("{name[:6]}"));""")


def test_keys_follow_their_file_and_a_broken_one_admits_nobody_and_ends_nothing(farm, world):
    def publish(text):
        """As Kubernetes does."""
        new = world.top / f"..{len(list(world.top.glob('..*')))}"
        new.write_bytes(text.encode())
        new.chmod(0o440)
        (world.top / "link").symlink_to(new)
        (world.top / "link").replace(farm.keys)

    world.write({"policy.yaml": "limits: {memory: 256M}\nenv: {set: {WORD: é😀}}\n"})
    key = farm.new_key("small", "--policy", "policy.yaml", "--sandboxes", "1", "--lifetime", "90m")
    good = farm.keys.read_text()
    assert key not in good and hashlib.sha256(key.encode()).hexdigest() in good
    assert "already" in world.berm("key", "create", "small", "--keys", farm.keys, status=1).stderr
    publish("\ufeff" + good.replace("\n", "\r\n"))
    worker = farm.worker()
    router = farm.router(worker)
    name, _ = create(router, key)
    assert router.request("GET", f"/sandboxes/{name}", key=key).data["memoryMB"] == 256
    router.request("POST", "/sandboxes", {"templateID": "base"}, key=key, status=429)
    assert "--keys" in world.berm("key", "revoke", "small", env=worker.env, status=1).stderr

    for text, line in (("", 1), (good + "  third: [\n", 5)):
        publish(text)
        router.request("GET", "/sandboxes", key=key, status=503)
        assert f"keys.yaml:{line}" in router.events("keys")[-1]["error"]
        wait_until(lambda: f"keys.yaml:{line}" in worker.events("keys")[-1].get("error", ""),
                   "the worker's complaint")
    publish(good)
    router.request("GET", f"/sandboxes/{name}", key=key)
    publish(good[:good.index("  small")])
    router.request("GET", f"/sandboxes/{name}", key=key, status=401)
    wait_until(lambda: worker.events("revoked"), "its sandbox to end")
    router.request("GET", "/sandboxes")


@pytest.mark.parametrize("start", [
    "", "\ufeff", "# ours\r\n", "\ufeffversion: 1\r\nkeys:",
    f"\ufeffkeys:\r\n    old:\r\n      sha256: {'a' * 64}\r\n"])
def test_keys_are_added_at_once_to_a_file_as_an_editor_has_left_it(world, start):
    def add(label):
        return world.berm("key", "create", label, "--keys", "keys.yaml", status=None)

    world.write({"keys.yaml": start})
    with ThreadPoolExecutor() as pool:
        made = [each.stdout.strip() for each in pool.map(add, "aabb") if each.returncode == 0]
    text = (world.project / "keys.yaml").read_bytes().decode()
    assert text.startswith(start) and text.count("\r\n") in (0, text.count("\n"))
    keys = yaml.safe_load(text)["keys"]
    assert [keys[label]["sha256"] for label in "ab"] == [
        hashlib.sha256(key.encode()).hexdigest() for key in made]


def test_a_key_that_does_not_fit_leaves_the_file_as_it_was(world):
    start = f"keys:\n  old: {{sha256: {'a' * 64}}}\n"
    add = [BERM, "key", "create", "new", "--keys", "keys.yaml"]
    for text, before, why in (
            (start.ljust(4 * 2**20 - 9, "#"), [], "4M"),
            (start, ["env", "--ignore-signal=XFSZ", "prlimit", "--fsize=100"], "too large")):
        world.write({"keys.yaml": text})
        assert why in world.execute([*before, *add], status=1).stderr
        assert world.read("keys.yaml") == text


def test_bad_keys_and_flags_stop_it_with_their_cause(world):
    sha = "a" * 64
    bomb = "".join(f"    k{n}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9))
    for text, why in (
            (f"keys:\n  a:\n    sha256: {sha}\n    rat: 1\n", ':4: unknown key "rat"'),
            (f"keys:\n  a: {{sha256: {sha},\n    rate: 0}}\n", ":3: rate: it must be"),
            ("keys:\n  a: {sha256: e2b_secret}\n", ":2: sha256: it takes the key's hash"),
            ("keys:\n  a:\n", ":2: a needs"), ("key: {}\n", ':1: unknown key "key"'),
            (f"keys:\n  a: &same {{sha256: {sha}}}\n  b: *same\n", ":3: b has the same hash"),
            (f"keys:\n  a: {{sha256: {sha}}}\n  a: {{}}\n", ':3: "a" appears twice'),
            (f"keys:\n  a:\n    sha256: {sha}\n    policy: {{netwrok: {{}}}}\n", ":4: unknown key"),
            ("keys:\n\ta: b\n", ":2:1:"), ("keys: " + "[" * 9999, ":1: nested more than"),
            (f"keys:\n  a:\n    k: &a0 x\n{bomb}", "too large")):
        world.write({"keys.yaml": text})
        said = world.berm("serve", "--tier", "process", "--keys", "keys.yaml", status=1).stderr
        assert why in said and "keys.yaml:" in said and "e2b_secret" not in said
    world.write({"short.key": "password\n"})
    for flags, status, why in (
            (["--router"], 2, "needs --workers"), (["--store", "x"], 2, "needs --cluster-key"),
            (["--router", "--workers", "dns:a", "--cluster-key", "k"], 2, "dns:NAME:PORT"),
            (["--tier", "process", "--cluster-key", "short.key"], 1, "32 random characters"),
            (["--tier", "process", "--cluster-key", "/etc/passwd"], 1, "a sandbox could read")):
        assert why in world.berm("serve", *flags, status=status).stderr


@pytest.mark.once
def test_streams_uploads_and_websockets_of_the_sdk_suite_pass_through_a_router(world):
    subprocess.run(
        ["/usr/bin/python3", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp",
         world.top / "inner", "tests/serve/test_commands.py", "-k", "signed_urls or other_ports"],
        cwd=TOP, env={**os.environ, "BERM_ROUTED": "1"}, check=True, timeout=3 * PATIENCE)
