"""`berm serve` under a load generator on loopback.

BERM_BENCH_SCALE multiplies every count, and BERM_BENCH_CYCLES sets the number of cycles alone.
"""

import base64
import http.client
import json
import os
import shutil
import statistics
import struct
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import report
from contenders import BERM
from memory import pss_mib, read_proc
from processes import Failure, descendants
from tiers import MACHINE

Value = TypeVar("Value")

SCALE = float(os.environ.get("BERM_BENCH_SCALE") or 1)
ROUNDS = max(int(200 * SCALE), 2)
CREATIONS = max(int(600 * SCALE), 2)
HELD = max(int(1000 * SCALE), 2)
CYCLES = int(os.environ.get("BERM_BENCH_CYCLES") or max(int(10000 * SCALE), 2))
CLIENTS = 2 * (os.cpu_count() or 1)
POOL = 4
PATIENCE = 120


def await_that(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited in vain for {what}")
        time.sleep(0.005)


class Client:
    """One connection, which is kept as the SDK keeps its own."""

    def __init__(self, port: int, key: str) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        self.key = key

    def request(self, method: str, path: str, body: bytes | None = None,
                fields: dict[str, str] | None = None) -> http.client.HTTPResponse:
        self.connection.request(method, path, body, fields or {"X-API-Key": self.key})
        response = self.connection.getresponse()
        if response.status >= 300:
            raise Failure(f"{method} {path}: {response.status} {response.read().decode()}")
        return response

    def create(self) -> dict[str, str]:
        wish = b'{"templateID": "base", "timeout": 3600}'
        box: dict[str, str] = json.load(self.request("POST", "/v2/sandboxes", wish))
        return box

    def kill(self, box: dict[str, str]) -> None:
        self.request("DELETE", f"/sandboxes/{box['sandboxID']}").read()

    def echo(self, box: dict[str, str]) -> float:
        """Runs a command as the SDK does, and returns the time at which its output came."""
        call = json.dumps({"process": {"cmd": "/bin/bash", "args": ["-l", "-c", "echo hi"]}})
        response = self.request(
            "POST", "/process.Process/Start", struct.pack(">BI", 0, len(call)) + call.encode(),
            {"Content-Type": "application/connect+json", "E2b-Sandbox-Id": box["sandboxID"],
             "E2b-Sandbox-Port": "49983", "X-Access-Token": box["envdAccessToken"]})
        while head := response.read(5):
            if base64.b64encode(b"hi\n") in response.read(struct.unpack(">BI", head)[1]):
                came = time.perf_counter()
                response.read()
                return came
        raise Failure("the command printed nothing")

    def milliseconds(self, path: str) -> float:
        began = time.perf_counter()
        self.request("GET", path).read()
        return (time.perf_counter() - began) * 1000


class Server:
    def __init__(self, key: str, tier: str, pool: int) -> None:
        self.key, self.pool = key, pool
        self.state = Path.home() / ".local/state/berm"
        log = Path.home() / "serve.log"
        with log.open("w") as file:
            self.process = subprocess.Popen(
                [BERM, "serve", "--listen", "127.0.0.1:0", "--tier", tier, "--pool", str(pool),
                 "--sandboxes", str(2 * HELD + CREATIONS + CLIENTS)],
                stdin=subprocess.DEVNULL, stderr=file, env={**os.environ, **MACHINE})
        await_that(lambda: '"listening"' in log.read_text() or self.process.poll() is not None,
                   "the server")
        if self.process.poll() is not None:
            raise Failure(log.read_text().strip().splitlines()[0])
        self.port: int = next(json.loads(line)["port"] for line in log.read_text().splitlines()
                              if '"listening"' in line)

    @contextmanager
    def client(self) -> Iterator[Client]:
        client = Client(self.port, self.key)
        try:
            yield client
        finally:
            client.connection.close()

    def share(self, count: int, work: Callable[[Client, int], Value]) -> list[Value]:
        def part(first: int) -> list[Value]:
            with self.client() as client:
                return [work(client, number) for number in range(first, count, CLIENTS)]

        with ThreadPoolExecutor(CLIENTS) as threads:
            return [value for values in threads.map(part, range(CLIENTS)) for value in values]

    def kill(self, boxes: list[dict[str, str]]) -> None:
        self.share(len(boxes), lambda client, number: client.kill(boxes[number]))
        reap()

    def await_pool(self) -> None:
        await_that(lambda: sum(not path.parent.name.endswith((".running", ".stored")) for path
                               in self.state.glob("served/ledgers/*/[!.]*")) >= self.pool,
                   "the pool")


def reap() -> None:
    """Supervisors are orphans, which this process has adopted."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            continue


@contextmanager
def serving(key: str, tier: str, pool: int) -> Iterator[Server]:
    server = Server(key, tier, pool)
    try:
        yield server
    finally:
        server.process.terminate()
        server.process.wait()


def first_output(key: str, tier: str, pool: int, rounds: int) -> list[float]:
    samples = []
    with serving(key, tier, pool) as server, server.client() as client:
        for _ in range(rounds + 1):
            began = time.perf_counter()
            box = client.create()
            samples.append((client.echo(box) - began) * 1000)
            client.kill(box)
            server.await_pool()
    return sorted(samples[1:])


def measure_first_output(key: str) -> None:
    report.heading("Serve: create to first output", "One client, which lets the pool fill between "
                   "rounds. Target, from the process tier's pool: 15 ms median, 50 ms p99.")
    rows = []
    for tier, pool, rounds in (("process", POOL, ROUNDS), ("process", 0, ROUNDS),
                               ("gvisor", 1, ROUNDS // 20), ("microvm", 1, ROUNDS // 20)):
        name = f"{tier}, {'warm' if pool else 'no pool'}"
        if rounds == 0:
            rows.append([name, "0", "", "", "not measured"])
            continue
        try:
            samples = first_output(key, tier, pool, rounds)
        except Failure as failure:
            rows.append([name, "0", "", "", f"did not run: {failure}"])
            continue
        median, p99 = statistics.median(samples), samples[len(samples) * 99 // 100]
        rows.append([name, str(rounds), f"{median:.1f}", f"{p99:.1f}",
                     f"{report.verdict(median, 15)}, {report.verdict(p99, 50)}"
                     if pool == POOL else ""])
    report.table(["tier", "rounds", "median ms", "p99 ms", "target"], rows)


def total_pss() -> float:
    return sum(map(pss_mib, descendants(os.getpid())))


def available_mib() -> float:
    return int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) / 1024


def measure_load(server: Server) -> None:
    report.heading("Serve: load", f"The process tier, with {CLIENTS} clients. Memory is PSS over "
                   "the server and all sandboxes, none of which has run a command. It leaves out "
                   "the kernel's own, which the fall in MemAvailable has.")
    free = available_mib()
    began = time.perf_counter()
    boxes = server.share(CREATIONS, lambda client, _: client.create())
    rate = CREATIONS / (time.perf_counter() - began)
    boxes += server.share(max(HELD - CREATIONS, 0), lambda client, _: client.create())
    time.sleep(3)
    each, whole = total_pss() / len(boxes), (free - available_mib()) / len(boxes)
    with server.client() as client:
        info = statistics.median(client.milliseconds(f"/sandboxes/{box['sandboxID']}")
                                 for box in boxes[:100])
        page = statistics.median(client.milliseconds("/v2/sandboxes") for _ in range(5))
        began = time.perf_counter()
        boxes.append(client.create())
        one_more = (client.echo(boxes[-1]) - began) * 1000
    report.table(["", "", "target"], [
        [f"creations a second, over {CREATIONS}", f"{rate:.0f}",
         report.verdict_at_least(rate, 150)],
        [f"MiB each, with {len(boxes) - 1} held", f"{each:.2f}", report.verdict(each, 3)],
        ["the same by MemAvailable", f"{whole:.2f}", report.verdict(whole, 3)],
        ["ms for one's info meanwhile", f"{info:.2f}", ""],
        ["ms for a page of the list", f"{page:.1f}", ""],
        ["ms from one more create to its output", f"{one_more:.1f}", ""]])
    server.kill(boxes)


def footprint(server: Server) -> dict[str, float]:
    server.await_pool()
    time.sleep(2)
    reap()
    own = [pid for pid in [server.process.pid, *descendants(server.process.pid)]
           if pid == server.process.pid or read_proc(pid, "comm") == "berm-warden\n"]

    def kib(*words: str | Path) -> float:
        return float(subprocess.run(["du", "-sk", *words], capture_output=True).stdout.split()[0])

    return {"KiB of the server's own memory": 1024 * sum(map(pss_mib, own)),
            "descriptors": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in own),
            "processes": len(descendants(os.getpid())),
            "mounts": len(read_proc(server.process.pid, "mountinfo").splitlines()),
            "KiB on disk, without audit logs": kib("--exclude=audit", server.state),
            "KiB of audit logs, kept for `audit.retain`": kib(server.state / "audit")}


def measure_cycles(server: Server) -> None:
    def cycle(client: Client, number: int) -> None:
        client.kill(client.create())
        if number % 100 == 0:
            reap()

    before = footprint(server)
    began = time.perf_counter()
    server.share(CYCLES, cycle)
    report.heading("Serve: cycles", f"{CYCLES} of create and kill took "
                   f"{time.perf_counter() - began:.0f} s. Target: no growth.")
    after = footprint(server)
    report.table(["", "before", "after"],
                 [[name, f"{before[name]:,.0f}", f"{after[name]:,.0f}"] for name in before])


def measure() -> None:
    if not shutil.which("bash"):
        raise Failure("the default template needs bash")
    key = subprocess.run([BERM, "key", "create", "bench", "--sandboxes", "50000", "--rate",
                          "100000"], capture_output=True, text=True, check=True).stdout.strip()
    measure_first_output(key)
    with serving(key, "process", POOL) as server:
        measure_load(server)
        measure_cycles(server)
