"""What `berm mcp guard` adds to a call and to a start."""

import json
import statistics
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import report
from contenders import BERM
from processes import Failure
from workspaces import SMALL, repository

ROUNDS, CALLS = 21, 100
CALL_TARGET_MS, START_TARGET_MS = 0.3, 15
TOOLS = BERM.parent / "mcp"
SMALLEST = """#!/bin/sh
while read -r line; do
    id=${line#*'"id":'}
    echo '{"jsonrpc":"2.0","id":'"${id%%,*}"',"result":{"tools":[{"name":"echo"}]}}'
done
"""


def session(words: Sequence[str | Path], workspace: Path) -> tuple[float, float]:
    """Milliseconds until the first answer, and for the median call."""
    def ask(number: int, method: str, params: object) -> float:
        assert server.stdin and server.stdout
        line = json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        sent = time.perf_counter()
        server.stdin.write(line.encode() + b"\n")
        server.stdin.flush()
        while b'"id"' not in (answer := server.stdout.readline()) and answer:
            pass
        if b'"result"' not in answer or b'"isError":true' in answer:
            raise Failure(f"{words[0]} answered {answer[:200]!r}")
        return (time.perf_counter() - sent) * 1000

    started = time.perf_counter()
    with subprocess.Popen(words, cwd=workspace, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.DEVNULL) as server:
        ask(0, "initialize", {"protocolVersion": "2025-11-25", "capabilities": {},
                              "clientInfo": {"name": "bench", "version": "1"}})
        start = (time.perf_counter() - started) * 1000
        calls = [ask(number, "tools/call", {"name": "echo", "arguments": {"message": str(number)}})
                 for number in range(1, CALLS + 1)]
    time.sleep(0.1)
    return start, statistics.median(calls)


def compare(title: str, words: Sequence[str | Path], workspace: Path) -> list[list[str]]:
    guarded: list[str | Path] = [BERM, "mcp", "guard", "--name", title.split()[1], "--", *words]
    runs = [(session(words, workspace), session(guarded, workspace)) for _ in range(ROUNDS)]
    rows = []
    for index, (what, target) in enumerate([("start", START_TARGET_MS), ("call", CALL_TARGET_MS)]):
        bare, behind = (statistics.median(run[side][index] for run in runs) for side in (0, 1))
        rows.append([f"{title}: {what}", f"{bare:.2f}", f"{behind:.2f}", f"{behind - bare:.2f}",
                     report.times(behind / bare), report.verdict(behind - bare, target)])
    return rows


def measure() -> None:
    workspace = repository(SMALL)
    script = workspace.parent / "smallest/server"
    script.parent.mkdir()
    script.write_text(SMALLEST)
    script.chmod(0o755)
    report.heading("The MCP guard", f"Medians of {ROUNDS} interleaved sessions of {CALLS} calls. "
                   f"Targets: {START_TARGET_MS} ms more a start, and {CALL_TARGET_MS} ms a call.")
    report.table(["", "bare, ms", "guarded, ms", "added, ms", "ratio", "target"], [
        *compare("a shell script", [script], workspace),
        *compare("the everything server", [
            TOOLS / "node/bin/node",
            TOOLS / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"],
                 workspace)])
