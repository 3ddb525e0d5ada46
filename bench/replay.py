"""What a replayed exchange costs as cassettes grow, and the memory that recording takes."""

import http.server
import os
import threading
import time
from functools import partial
from pathlib import Path

import report
from contenders import BERM
from memory import read_proc
from processes import Failure, descendants, run
from sampling import interleave
from servers import LOOPBACK, NAME
from workspaces import SMALL, repository

ROUNDS = 3
COUNTS = (100, 10_000)
TARGET_MS = 1
DOWNLOAD_MIB = (16, 1024)
MEBIBYTE = os.urandom(1 << 20)

# Each request has an id of its own, which a replay must normalise and map into the reply.
CLIENT = r"""
import json, socket, statistics, sys, time, uuid
host, port, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
connection, times = socket.create_connection((host, port)), []
for number in range(count):
    mark = str(uuid.uuid4())
    body = json.dumps({"turn": number, "id": mark, "text": "Some words. " * 80})
    request = f"POST / HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    began, reply = time.perf_counter(), b""
    connection.sendall(request.encode())
    while not reply.endswith(b"}"):
        reply += connection.recv(65536) or sys.exit("the connection was closed")
    times.append(time.perf_counter() - began)
    assert reply.endswith(body.encode())
print(statistics.median(times))
"""


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: object) -> None:
        pass

    def answer(self, kind: str, pieces: list[bytes]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(sum(map(len, pieces))))
        self.end_headers()
        self.wfile.writelines(pieces)

    def do_POST(self) -> None:
        self.answer("application/json", [self.rfile.read(int(self.headers["Content-Length"]))])

    def do_GET(self) -> None:
        self.answer("application/octet-stream", [MEBIBYTE] * int(self.path[1:]))


def in_berm(port: int, mode: str, tape: Path, *command: str) -> str:
    return run([BERM, "run", "--rm", "--quiet", "--allow", f"{NAME}:{port}", "--pin",
                f"{NAME}={LOOPBACK}", mode, tape, "--", *command], repository(SMALL)).output


def exchange_time(port: int, mode: str, count: int) -> float:
    output = in_berm(port, mode, Path.home() / f"{count}.jsonl", "/usr/bin/python3", "-c", CLIENT,
                     NAME, str(port), str(count))
    return float(next(line for line in output.splitlines() if line[:1].isdigit()))


def measure_exchanges(port: int) -> None:
    report.heading("Replay: one exchange",
                   "A POST of 1 KB of JSON with a fresh UUID, which the reply echoes, on one "
                   f"connection and timed in the client. Medians of {ROUNDS} runs' medians. "
                   f"Target: under {TARGET_MS} ms.")
    recorded = {count: exchange_time(port, "--record", count) for count in COUNTS}
    results = interleave({f"{count:,}": partial(exchange_time, port, "--replay", count)
                          for count in COUNTS}, ROUNDS, warm_up=0)
    report.table(["Exchanges", "recording, ms", "replaying, ms", "target"], [
        [name, f"{recorded[count] * 1000:.2f}", report.milliseconds(series),
         report.verdict(series.median, TARGET_MS / 1000)]
        for count, (name, series) in zip(COUNTS, results.items())])
    report.failures(results.items())


def download(port: int, mode: str, mebibytes: int) -> list[str]:
    """The rate, and the most memory that the gateway had."""
    peaks, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            for pid in descendants(os.getpid()):
                status = read_proc(pid, "status")
                if "berm-gateway" in status and "VmHWM:" in status:
                    peaks.append(int(status.split("VmHWM:")[1].split()[0]))
    threading.Thread(target=watch, daemon=True).start()
    began = time.monotonic()
    try:
        output = in_berm(port, mode, Path.home() / "download.jsonl", "curl", "-qfsSo", os.devnull,
                         "-w", "%{size_download}", f"http://{NAME}:{port}/{mebibytes}")
    finally:
        done.set()
    if str(mebibytes << 20) not in output:
        raise Failure(f"curl said {output}")
    return [f"{(mebibytes << 20) / 1e6 / (time.monotonic() - began):,.0f}",
            f"{max(peaks) / 1024:.1f}"]


def measure_download(port: int) -> None:
    report.heading("Replay: a large download",
                   "Random bytes over HTTP, from the start to the exit of one run. Memory is the "
                   "gateway's peak RSS. Target: it does not grow with the download.")
    report.table(["MiB", "recording, MB/s", "MiB", "replaying, MB/s", "MiB"], [
        [f"{size:,}", *download(port, "--record", size), *download(port, "--replay", size)]
        for size in DOWNLOAD_MIB])
    (Path.home() / "download.jsonl").unlink()


def measure() -> None:
    with http.server.ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        measure_exchanges(server.server_port)
        measure_download(server.server_port)
        server.shutdown()
