"""Memory that a sandbox's own processes hold while the command in it sleeps."""

import os
import signal
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import contenders
import report
from contenders import Contender
from processes import Failure, Process, descendants
from sampling import interleave
from workspaces import LARGE, SMALL, repository

ROUNDS = 3
TARGET_MIB = 2
IDLE_SECONDS = 1
SLEEP = ["sleep", "60"]
PEER = "bubblewrap with an overlay"


def read_proc(pid: int, name: str) -> str:
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/{name}").read_text()
    return ""


def pss_mib(pid: int) -> float:
    try:
        lines = read_proc(pid, "smaps_rollup").splitlines()
    except PermissionError:
        raise Failure(f"the memory of {read_proc(pid, 'comm').strip()} cannot be read") from None
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def await_sleeper(process: Process) -> int:
    while not process.has_ended():
        for pid in descendants(os.getpid()):
            if read_proc(pid, "comm") == "sleep\n":
                return pid
        time.sleep(0.05)
    process.finish()
    raise Failure("it ended without running the command")


def await_idleness() -> None:
    """berm records a large workspace in the background, which takes longer on a busy machine."""
    time.sleep(IDLE_SECONDS)
    deadline = time.monotonic() + 30
    quiet_looks = 0
    while quiet_looks < 4 and time.monotonic() < deadline:
        states = {read_proc(pid, "stat").rpartition(") ")[2][:1]
                  for pid in descendants(os.getpid())}
        quiet_looks = 0 if states & {"R", "D"} else quiet_looks + 1
        time.sleep(0.05)


def idle_pss(contender: Contender, workspace: Path, counts: set[int]) -> float:
    """Also adds the number of processes to `counts`."""
    with contender(workspace) as words:
        process = Process([*words, *SLEEP], workspace)
        sleeper = await_sleeper(process)
        try:
            await_idleness()
            sizes = [size for pid in descendants(os.getpid())
                     if pid != sleeper and (size := pss_mib(pid))]
        finally:
            os.kill(sleeper, signal.SIGTERM)
            process.finish(check=False)
    counts.add(len(sizes))
    return sum(sizes)


def measure() -> None:
    report.heading("Idle memory", "PSS summed over the tool's own processes, without the `sleep` "
                   f"inside, once all are idle. Medians of {ROUNDS} runs, in the {SMALL}-file "
                   f"repository unless stated. Target: {TARGET_MIB} MiB.")
    small = repository(SMALL)
    cases: dict[str, tuple[Contender, Path]] = {
        PEER: (contenders.bubblewrap, small),
        "`berm run`": (contenders.berm_keeping, small),
        f"`berm run`, {LARGE:,} files": (contenders.berm_keeping, repository(LARGE)),
        "srt": (contenders.srt, small),
        "Codex": (contenders.codex, small),
    }
    counts: dict[str, set[int]] = {name: set() for name in cases}
    results = interleave({name: partial(idle_pss, contender, workspace, counts[name])
                          for name, (contender, workspace) in cases.items()}, ROUNDS, warm_up=0)
    report.table(["", "processes", "MiB", "ratio to bubblewrap", "target"], [
        [name, " or ".join(map(str, sorted(counts[name]))), report.figure(series),
         report.times(series.over(results[PEER])),
         report.verdict(series.median, TARGET_MIB) if "berm" in name else ""]
        for name, series in results.items()])
    report.failures(results.items())
