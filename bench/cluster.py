"""A router before three workers on loopback, beside a server without one."""

import json
import os
import secrets
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import report
from contenders import BERM
from processes import Failure
from sampling import interleave
from serve import CLIENTS, SCALE, Client, await_that, reap

CALLS = max(int(2000 * SCALE), 20)
CREATIONS = max(int(150 * SCALE), 12)
WORKERS = 3


class Node:
    def __init__(self, name: str, *flags: str) -> None:
        self.log = Path.home() / f"{name}.log"
        self.env = {**os.environ, "BERM_HOME": str(Path.home() / name)}
        with self.log.open("w") as file:
            self.process = subprocess.Popen(
                [BERM, "serve", "--listen", "127.0.0.1:0", "--keys", Path.home() / "keys.yaml",
                 *flags], stdin=subprocess.DEVNULL, stderr=file, env=self.env)
        await_that(lambda: '"listening"' in self.log.read_text() or self.process.poll() is not None,
                   name)
        if self.process.poll() is not None:
            raise Failure(self.log.read_text().strip())
        self.port: int = next(json.loads(line)["port"] for line in self.log.read_text().splitlines()
                              if '"listening"' in line)

    def end(self) -> None:
        self.process.terminate()
        self.process.wait()
        subprocess.run([BERM, "kill", "--all"], env=self.env, capture_output=True, check=False)


def calls(node: Node, key: str) -> dict[str, Callable[[], float]]:
    client = Client(node.port, key)
    box = client.create()
    path = f"/sandboxes/{box['sandboxID']}"

    def anew() -> float:
        other = Client(node.port, key)
        try:
            return other.milliseconds(path) / 1000
        finally:
            other.connection.close()

    def command() -> float:
        began = time.perf_counter()
        return client.echo(box) - began

    return {"a call on a kept connection": lambda: client.milliseconds(path) / 1000,
            "a call on a new connection": anew, "a command's first output": command}


def measure_calls(alone: Node, router: Node, key: str) -> None:
    report.heading("Cluster: what a router adds", "Median ms, in interleaved rounds. The server "
                   "alone speaks no TLS. Target, on a kept connection: 1 ms.")
    direct, routed = calls(alone, key), calls(router, key)
    rows = []
    for number, name in enumerate(direct):
        found = interleave({"direct": direct[name], "routed": routed[name]},
                           CALLS // (10 if number else 1))
        near, far = found["direct"].median, found["routed"].median
        added = None if near is None or far is None else (far - near) * 1000
        rows.append([name, *map(report.milliseconds, found.values()),
                     "" if added is None else f"{added:.2f}",
                     "" if number else report.verdict(added, 1)])
    report.table(["", "a server alone", "through a router", "added", "target"], rows)


def measure_spread(routers: list[Node], key: str) -> list[dict[str, str]]:
    def make(number: int) -> list[dict[str, str]]:
        client = Client(routers[number % len(routers)].port, key)
        return [client.create() for _ in range(number, CREATIONS, CLIENTS)]

    with ThreadPoolExecutor(CLIENTS) as threads:
        boxes = [box for part in threads.map(make, range(CLIENTS)) for box in part]
    counts = [*Counter(box["sandboxID"][:6] for box in boxes).values(), *[0] * WORKERS][:WORKERS]
    off = max(abs(count / statistics.mean(counts) - 1) for count in counts) * 100
    report.heading("Cluster: spread", f"{CLIENTS} clients make {CREATIONS} sandboxes through "
                   f"{len(routers)} routers. Target: each worker within 20% of the mean.")
    report.table(["sandboxes on each worker", "furthest from the mean", "target"],
                 [[", ".join(map(str, sorted(counts))), f"{off:.0f}%", report.verdict(off, 20)]])
    return boxes


def has_workers(router: Node, count: int) -> bool:
    try:
        answer = json.load(Client(router.port, "none").request("GET", "/health"))
    except Failure:
        return False
    return bool(answer["workers"] == count)


def measure_loss(router: Node, victim: Node, boxes: list[dict[str, str]], key: str) -> None:
    tag = (Path(victim.env["BERM_HOME"]) / "served/tag").read_text().strip()
    lost = next(box["sandboxID"] for box in boxes if box["sandboxID"].startswith(tag))
    client = Client(router.port, key)

    def is_refused() -> bool:
        try:
            client.milliseconds(f"/sandboxes/{lost}")
        except Failure as failure:
            return "worker" in str(failure)
        return False

    victim.process.kill()
    victim.process.wait()
    began = time.perf_counter()
    rows = []
    for what, holds in (("a new sandbox is made elsewhere", lambda: bool(client.create())),
                        ("its own sandbox gives an error", is_refused),
                        ("the router leaves it out", lambda: has_workers(router, WORKERS - 1))):
        await_that(holds, what)
        rows.append([what, f"{(time.perf_counter() - began) * 1000:.0f}"])
    report.heading("Cluster: a lost worker", "From its SIGKILL, one step after the other. Its "
                   "machine still refuses connections; a silent one is noticed only by time-outs.")
    report.table(["until", "ms"], rows)


def measure() -> None:
    home = Path.home()
    (home / "cluster.key").write_text(secrets.token_hex(32))
    key = subprocess.run([BERM, "key", "create", "cluster", "--keys", home / "keys.yaml", "--rate",
                          "1000000", "--sandboxes", "100000"], capture_output=True, text=True,
                         check=True).stdout.strip()
    serving = ("--tier", "process", "--pool", "0")
    joined = ("--cluster-key", str(home / "cluster.key"))
    alone = Node("alone", *serving)
    workers = [Node(f"worker-{number}", *serving, *joined) for number in range(WORKERS)]
    where = ",".join(f"127.0.0.1:{worker.port}" for worker in workers)
    routers = [Node(f"router-{number}", "--router", "--workers", where, *joined)
               for number in range(2)]
    try:
        await_that(lambda: all(has_workers(router, WORKERS) for router in routers), "the workers")
        measure_calls(alone, routers[0], key)
        measure_loss(routers[0], workers[0], measure_spread(routers, key), key)
    finally:
        for node in (*routers, *workers, alone):
            node.end()
        reap()
