"""Sandboxes and snapshots that move between workers, through a real MinIO."""

import fcntl
import hashlib
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from pathlib import Path

import pytest

from s3 import S3, SECRET, USER
from service import Service
from world import BERM, PATIENCE, World, wait_until

pytestmark = pytest.mark.once

KEYS = {"first": "e2b_" + "1" * 40, "second": "e2b_" + "2" * 40}

# A router may tell of a sandbox that runs beyond its reach as of a worker that is lost.
ELSEWHERE = (409, 502, 503)
# It cannot tell whether one has ended whose id is of a worker that it does not know.
GONE = (404, 502)


class Worker(Service):
    """A worker behind a router of its own, so that a test chooses where each request goes."""

    def __init__(self, top, store):
        self.world, self.store, self.key = World(top), store, KEYS["first"]
        self.world.has_lasting = True
        self.log, self.inner_port, self.router = top / "serve.log", 0, None
        self.world.write({"cluster.key": "c" * 64, "keys.yaml": json.dumps({"keys": {
            label: {"sha256": hashlib.sha256(key.encode()).hexdigest()}
            for label, key in KEYS.items()}})}, under=top)
        self.flags = ["--cluster-key", top / "cluster.key", "--keys", top / "keys.yaml"]
        self.start()

    def serve(self, *flags, env):
        known = len(self.events("listening"))
        with self.log.open("a") as log:
            process = subprocess.Popen([BERM, "serve", *self.flags, *flags], cwd=self.world.home,
                                       env={**self.world.env, **env}, stdin=subprocess.DEVNULL,
                                       stderr=log)
        wait_until(lambda: self.events("listening")[known:] or process.poll() is not None, "it")
        assert process.poll() is None, self.log.read_text()
        return process, self.events("listening")[-1]["port"]

    def start(self):
        self.process, inner = self.serve("--listen", "127.0.0.1:0", "--tier", "process", "--pool",
                                         "0", "--store", self.store, env=S3.env)
        self.router, self.port = self.serve(
            "--listen", "127.0.0.1:0", "--router", "--workers", f"127.0.0.1:{inner}",
            env={"BERM_HOME": str(self.world.top / "router")})
        self.url = f"http://127.0.0.1:{self.port}"
        wait_until(lambda: self.request("GET", "/health", status=None).data.get("workers"), "it")

    def stop(self, signal="terminate"):
        for process in filter(None, (self.router, self.process)):
            getattr(process, signal)()
            process.wait(PATIENCE)

    def create(self, template="base", **wishes):
        body = {"templateID": template, "timeout": 600, **wishes}
        return self.request("POST", "/sandboxes", body, status=201).data["sandboxID"]

    def do(self, box, verb, status=None, key=True, **body):
        return self.request("POST", f"/sandboxes/{box}/{verb}", body, key, status)

    def sh(self, box, script):
        return self.node(f"""const box = await Sandbox.connect("{box}");
            process.stdout.write((await box.commands.run({json.dumps(script)})).stdout);""")

    def paused(self, script=None):
        box = self.create()
        if script:
            self.sh(box, script)
        self.do(box, "pause", 204)
        return box

    def listed(self, key=True):
        return {item["sandboxID"]: item["state"]
                for item in self.request("GET", "/v2/sandboxes", key=key).data}


@pytest.fixture
def prefix(tmp_path):
    return f"cluster/{hashlib.sha256(bytes(tmp_path)).hexdigest()[:8]}"


@pytest.fixture
def workers(s3, prefix, tmp_path):
    made = []

    def add():
        made.append(Worker(tmp_path / f"worker{len(made)}", f"{s3.url}/{prefix}"))
        return made[-1]

    yield add
    for worker in made:
        worker.stop()
        worker.world.close()
        assert SECRET not in worker.log.read_text() and USER not in worker.log.read_text()


MAKE = r"""set -e; mkdir tree; cd tree; mkdir -p empty a/b; echo text > a/b/plain; ln a/b/plain hard
ln -s /etc/passwd link; mkfifo fifo; echo x > .wh.name; echo y > "$(printf 'odd\377\nname')"
echo z > é; echo secret > closed; chmod 0 closed; chmod 2750 a; touch -d 2001-02-03 a/b/plain a/b
truncate -s 1G holes; echo end >> holes; truncate -s 2G holes; head -c 9M /dev/urandom > large
python3 -c 'import os; os.setxattr("hard", "user.note", b"kept")'
[ -w /etc ] || as=sudo
$as sh -c 'rm /etc/pip.conf; rm -r /etc/pam.d; mkdir /etc/pam.d; echo root > /opt/roots'
"""
SHOW = r"""cd tree; find . /opt/roots -printf '%p %y %m %U %T@ %l\n' | LC_ALL=C sort | cat -v
stat -c '%h' hard; stat -c '%s' holes; tail -c +1073741825 holes | head -c 4; sha256sum large
[ $(stat -c %b holes) -lt 1000 ] && echo sparse; ls -A /etc/pam.d; ls /etc/pip.conf 2>&1 || :
python3 -c 'import os; print(os.getxattr("hard", "user.note"))'
"""


def test_a_paused_sandbox_goes_on_elsewhere_with_every_file(workers, s3, prefix):
    a, b = workers(), workers()
    box = a.create(envVars={"COLOUR": "green"})
    before = a.sh(box, MAKE + "cd; " + SHOW)
    assert "sparse" in before and "kept" in before
    a.do(box, "pause", 204)
    assert len(s3.names(f"{prefix}/files/")) == 2
    assert b.listed() == {box: "paused"}
    assert b.sh(box, SHOW + "rm large; echo $COLOUR | tee mark") == before + "green\n"
    b.do(box, "pause", 204)
    assert len(s3.names(f"{prefix}/files/")) == 1
    assert a.sh(box, "cat tree/mark; ls tree/large 2>/dev/null; true") == "green\n"
    a.request("DELETE", f"/sandboxes/{box}", status=204)
    assert s3.names(prefix) == [f"{prefix}/identity"]
    assert b.do(box, "connect").status in GONE


def test_processes_outlast_a_pause_but_not_a_move_and_none_has_the_credentials(workers):
    a, b = workers(), workers()
    look = "grep -lx sleep /proc/*/comm | wc -l; cat /proc/*/environ 2>&1 | grep -ac store-; :"
    box = a.paused("sleep 600 >/dev/null 2>&1 &")
    assert a.sh(box, look).split() == ["1", "0"]
    a.do(box, "pause", 204)
    assert b.sh(box, look).split() == ["0", "0"]


def test_two_workers_never_both_run_a_sandbox(workers):
    three = [workers(), workers(), workers()]
    box = three[0].paused()
    for racers in (three[1:], three, three):
        with ThreadPoolExecutor() as pool:
            statuses = list(pool.map(lambda worker: worker.do(box, "resume").status, racers))
        assert statuses.count(201) == 1 and set(statuses) <= {201, *ELSEWHERE}
        winner = racers[statuses.index(201)]
        for loser in set(three) - {winner}:
            assert loser.do(box, "connect").status in ELSEWHERE
        winner.do(box, "pause", 204)
    three[0].do("a" * 20, "connect", 404)


@pytest.mark.parametrize("for_port", [False, True])
def test_a_call_follows_a_sandbox_that_leaves_just_as_it_arrives(workers, for_port):
    a, b = workers(), workers()
    box = a.create(autoPause=True, autoResume={"enabled": True})
    fields = {"E2b-Sandbox-Id": box,
              "X-Access-Token": a.request("GET", f"/sandboxes/{box}").data["envdAccessToken"]}
    a.do(box, "pause", 204)
    with ThreadPoolExecutor() as pool, open(a.world.state / "served/locks", "w") as locks:
        fcntl.lockf(locks, fcntl.LOCK_EX)
        call = (pool.submit(a.request, "GET", "/envs", headers=fields) if for_port
                else pool.submit(a.do, box, "resume", 201))
        inode = f":{os.fstat(locks.fileno()).st_ino} "
        wait_until(lambda: any("->" in line and inode in line
                               for line in Path("/proc/locks").read_text().splitlines()),
                   "the call to wait for the lock")
        b.do(box, "resume", 201)
        b.do(box, "pause", 204)
    call.result()


def test_another_key_gets_nothing_from_the_store(workers):
    a, b = workers(), workers()
    box, other = a.create(), KEYS["second"]
    snapshot = a.do(box, "snapshots", 201).data["snapshotID"]
    a.do(box, "pause", 204)
    assert b.listed(other) == {} and b.request("GET", "/snapshots", key=other).data == []
    b.do(box, "connect", 404, key=other)
    b.request("DELETE", f"/sandboxes/{box}", key=other, status=404)
    b.request("POST", "/sandboxes", {"templateID": snapshot}, key=other, status=404)
    b.request("DELETE", f"/templates/{snapshot}", key=other, status=404)
    b.do(box, "connect", 201)


def test_a_snapshot_starts_on_any_worker_and_is_replaced_and_deleted_on_all(workers, s3, prefix):
    a, b = workers(), workers()
    box = a.create()
    for word in ("one", "two"):
        a.sh(box, f"echo {word} > mark")
        a.do(box, "snapshots", 201, name="mine")
        assert b.sh(b.create("mine"), "cat mark") == f"{word}\n"
    assert [item["snapshotID"] for item in b.request("GET", "/snapshots").data] == ["mine:default"]
    assert "mine:default" in {item["templateID"] for item in b.request("GET", "/templates").data}
    a.do(box, "snapshots", 409, name="base")
    b.request("DELETE", "/templates/mine", status=204)
    for worker in (a, b):
        worker.request("POST", "/sandboxes", {"templateID": "mine"}, status=404)
        assert worker.request("GET", "/snapshots").data == []
    assert s3.names(f"{prefix}/files/") == []


def test_a_drain_keeps_files_and_time_outs(workers, s3, prefix):
    a, b = workers(), workers()
    box, brief, pausing = a.create(), a.create(), a.create(autoPause=True)
    a.sh(box, "echo kept > mark")
    for name in (brief, pausing):
        a.do(name, "timeout", 204, timeout=3)
    ends = {name: datetime.fromisoformat(a.request("GET", f"/sandboxes/{name}").data["endAt"])
            for name in (box, pausing)}
    a.stop()
    assert not list((a.world.state / "sandboxes").iterdir())
    wait_until(lambda: datetime.now(timezone.utc) > ends[pausing], "the time-outs")
    assert b.listed() == {box: "paused", pausing: "paused"}
    assert b.do(brief, "connect").status in GONE
    b.do(pausing, "connect", 201)
    b.do(box, "refreshes", 204)
    now = b.request("GET", f"/sandboxes/{box}").data
    assert now["state"] == "running"
    assert abs(datetime.fromisoformat(now["endAt"]) - ends[box]).total_seconds() < 60
    assert b.sh(box, "cat mark") == "kept\n"
    b.do(box, "timeout", 204, timeout=1)
    wait_until(lambda: not s3.names(f"{prefix}/records/{box}"), "its end")


def test_a_worker_that_comes_back_does_not_revive_what_has_left(workers):
    a, b = workers(), workers()
    moved, killed = a.paused("echo old > mark"), a.paused()
    a.stop("kill")
    b.sh(moved, "echo new > mark")
    b.request("DELETE", f"/sandboxes/{killed}", status=204)
    a.start()
    assert a.listed() == {}
    assert a.do(moved, "connect").status in ELSEWHERE
    a.do(killed, "connect", 404)
    b.do(moved, "pause", 204)
    a.stop()
    assert b.sh(moved, "cat mark") == "new\n"


def test_damage_and_newer_formats_are_named_and_cost_nothing(workers, s3, prefix):
    a, b = workers(), workers()
    box = a.paused("echo kept > mark")
    piece, record = s3.names(f"{prefix}/files/")[0], f"{prefix}/records/{box}"
    for name, spoil, complaint in (
            (piece, lambda whole: whole[:-1], "is damaged in the store"),
            (record, lambda whole: whole.replace(b'"base"', b'"case"'), "is damaged in the store"),
            (record, lambda whole: whole.replace(b'"version":1}', b'"version":2}'), "format 2")):
        whole = s3.get(name)
        s3.put(name, spoil(whole))
        assert complaint in b.do(box, "connect", 503).data["message"]
        b.listed()
        s3.put(name, whole)
    assert b.sh(box, "cat mark") == "kept\n"


def test_a_store_that_is_down_loses_nothing(workers, s3, prefix):
    a, b = workers(), workers()
    stored, ending = a.paused(), a.paused()
    a.do(ending, "connect", 201)
    s3.stop()
    try:
        box = a.create()
        a.sh(box, "echo kept > mark")
        for answer in (a.do(box, "snapshots", 503), a.do(box, "pause", 503),
                       a.do(stored, "connect", 503), b.do(stored, "connect", 503),
                       a.request("DELETE", f"/sandboxes/{stored}", status=503)):
            assert "the store does not answer" in answer.data["message"]
        a.request("DELETE", f"/sandboxes/{ending}", status=204)
    finally:
        s3.start()
    wait_until(lambda: box in b.listed() and not s3.names(f"{prefix}/records/{ending}"), "a retry")
    assert b.sh(box, "cat mark") == "kept\n"
    b.do(stored, "connect", 201)


@pytest.mark.parametrize("url, env, complaint", [
    ("{}", {"AWS_SECRET_ACCESS_KEY": ""}, "needs AWS_ACCESS_KEY_ID"),
    ("{}", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "403 SignatureDoesNotMatch"),
    ("{}-other", {}, "404 NoSuchBucket"),
    ("{}/../x", {}, "https://HOST/BUCKET"),
    ("s3://berm", {}, "https://HOST/BUCKET"),
])
def test_a_worker_does_not_start_without_its_store(world, s3, url, env, complaint):
    world.write({"cluster.key": "c" * 64}, under=world.top)
    result = world.berm("serve", "--tier", "process", "--listen", "127.0.0.1:0", "--cluster-key",
                        world.top / "cluster.key", "--store", url.format(s3.url),
                        env={**s3.env, **env}, status=None)
    assert result.returncode != 0 and complaint in result.stderr
