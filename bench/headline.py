"""One table of berm beside every peer: the start, everyday work and throughput."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import containers
import contenders
import jobs
import network
import report
import servers
from contenders import time_in
from processes import Command, background
from sampling import Series, interleave
from workspaces import SMALL, remove, repository

START_ROUNDS = 60
JOB_ROUNDS = 5
OTHERS_STARTS = 7
OTHERS_JOBS = 3

BARE = "no sandbox"
BERM = "berm"
PEER = "bubblewrap"
ALLOW = ["--allow", servers.NAME]
Timer = Callable[[Path, Command], float]
TIMERS: dict[str, Timer] = {
    BARE: partial(time_in, contenders.bare),
    BERM: partial(time_in, partial(contenders.berm_keeping, flags=ALLOW)),
    PEER: partial(time_in, contenders.bubblewrap),
    "runc": containers.time_runc,
    "firejail": containers.time_firejail,
    "srt": partial(time_in, contenders.srt),
    "Codex": partial(time_in, contenders.codex),
}
QUICK = [BARE, BERM, PEER]

WRITER = """
import os, sys
file, block = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT), os.urandom(1 << 20)
while True:
    for number in range(512):
        os.pwrite(file, block, number << 20)
    os.fsync(file)
"""


def compare(trial: Callable[[Timer], float], rounds: int, others: int) -> dict[str, Series]:
    """In two groups, since the slow ones would empty the CPU's caches for the quick ones."""
    trials = {name: partial(trial, timer) for name, timer in TIMERS.items()}
    return (interleave({name: trials.pop(name) for name in QUICK}, rounds)
            | interleave(trials, others, warm_up=0))


def starts(rounds: int) -> dict[str, Series]:
    return compare(lambda timer: timer(repository(SMALL), ["true"]), rounds, OTHERS_STARTS)


def starts_under_load() -> dict[str, Series]:
    file = Path.home() / "load"
    try:
        with background([sys.executable, "-c", WRITER, file]):
            return starts(START_ROUNDS // 2)
    finally:
        remove(file)


def time_job(timer: Timer, job: jobs.Job) -> float:
    # Unmounting bubblewrap's overlay syncs the disk, so it would pay for the others' writes.
    os.sync()
    try:
        return timer(job.workspace, job.command)
    finally:
        for name in job.leftovers:
            remove(job.workspace / name)


def row(title: str, results: dict[str, Series], unit: str, scale: float, ratio: float | None,
        target: str, verdict: str) -> list[str]:
    return [f"{title}, {unit}",
            *(report.figure(results[name], scale) if name in results else "" for name in TIMERS),
            report.times(ratio), f"{target}: {verdict}"]


def measure() -> None:
    report.heading("Beside the peers", f"Medians of {START_ROUNDS} starts, {JOB_ROUNDS} jobs and "
                   f"{network.ROUNDS} downloads; from runc on, of {OTHERS_STARTS} starts and "
                   f"{OTHERS_JOBS} jobs. berm has its defaults, an allow-list and the audit log.")
    quiet, loaded = starts(START_ROUNDS), starts_under_load()
    everything = [quiet, loaded]
    start, slowing = quiet[BERM].over(quiet[PEER]), loaded[BERM].over(quiet[BERM])
    rows = [row("start", quiet, "ms", 1000, start, "0.75× bubblewrap", report.verdict(start, 0.75)),
            row("start beside a disk writer", loaded, "ms", 1000, slowing, "1.5× quiet",
                report.verdict(slowing, 1.5))]
    for title, job in (("a C build", jobs.c_build()), ("`npm install`", jobs.npm_install()),
                       ("a test suite", jobs.test_suite())):
        results = compare(partial(time_job, job=job), JOB_ROUNDS, OTHERS_JOBS)
        ratio = results[BERM].over(results[BARE])
        rows.append(row(title, results, "s", 1, ratio, "1.05× native", report.verdict(ratio, 1.05)))
        everything.append(results)
    with servers.tcp() as port:
        rates = interleave({BARE if name == network.DIRECT else name:
                            partial(network.download_rate, route)
                            for name, route in network.tcp_routes(port).items()}, network.ROUNDS)
    ratio = rates[BERM].over(rates[BARE])
    rows.append(row("a download under an allow-list", rates, "MB/s", 1e-6, ratio, "0.6× direct",
                    report.verdict_at_least(ratio, 0.6)))
    report.table(["", *TIMERS, "berm's ratio", "target"], rows)
    report.failures(item for results in (*everything, rates) for item in results.items())
