"""What the gvisor and microvm tiers cost, beside bare runsc, a cold boot and a native build."""

import itertools
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import report
from contenders import BERM
from memory import await_idleness, pss_mib, read_proc
from processes import PAUSE, Command, Failure, Process, descendants, kill_descendants, settle
from sampling import Series, Trial, interleave
from workspaces import SMALL, TOP, remove, repository

ROUNDS = 15
SLOW_ROUNDS = 3
PATIENCE = 20

START_TARGET = 1.15
EXEC_TARGET = 4
SNAPSHOT_TARGET = 8
POOL_TARGET = 0.125

TIERS = ("process", "gvisor", "microvm")
MACHINE = {"BERM_ACCEL": "tcg", "BERM_POOL": "0", "BERM_KERNEL": str(TOP / "build/guest/package")}
WORD = "first-output"
ECHO = ["/bin/echo", WORD]
SLEEP = ["/bin/sleep", "600"]

PARTS = 4
PART = ("#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n"
        'int %s(void) { return printf("%%zu", strlen(getenv("HOME"))); }\n')
BUILD = ["sh", "-c", "cc -O2 -c part*.c && cc -o program part*.o && rm program part*.o"]

Timing = Callable[[], tuple[float, float]]


def await_true(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"{what} took more than {PATIENCE} seconds")
        time.sleep(0.01)


def is_quiet() -> bool:
    time.sleep(PAUSE)
    return not any(read_proc(pid, "stat").rpartition(") ")[2][:1] in ("R", "D")
                   for pid in descendants(os.getpid()))


def call(command: Command, workspace: Path) -> float:
    """Unlike processes.run, it leaves sandboxes and spares alone."""
    seconds = Process(command, workspace).finish(settles=False).seconds
    await_true(is_quiet, "coming to rest")
    return seconds


def time_echo(words: Command, workspace: Path) -> tuple[float, float]:
    """Until its output, and until its exit."""
    process = Process(words, workspace)
    first = process.await_output(WORD.encode())
    last = process.finish(settles=False).seconds
    await_true(is_quiet, "coming to rest")
    return first, last


@contextmanager
def settings(**values: str) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def sandboxes(workspace: Path, *tiers: str) -> Iterator[None]:
    """Each is named for its tier, and has a sleeping process. One that fails shows when used."""
    try:
        for tier in tiers:
            with suppress(Failure):
                call([BERM, "create", tier, "--tier", tier], workspace)
                call([BERM, "exec", tier, "--detach", "--", *SLEEP], workspace)
        yield
    finally:
        for tier in tiers:
            with suppress(Failure):
                call([BERM, "discard", "--force", tier], workspace)
        kill_descendants()
        settle()


def interleave_timings(timings: Mapping[str, Timing],
                       rounds: int) -> tuple[dict[str, Series], dict[str, Series]]:
    exits: dict[str, list[float]] = {name: [] for name in timings}

    def trial(name: str) -> float:
        first, last = timings[name]()
        exits[name].append(last)
        return first

    firsts = interleave({name: partial(trial, name) for name in timings}, rounds)
    report.failures(firsts.items())
    return firsts, {name: Series(exits[name][1:], firsts[name].failure) for name in timings}


def launch(tier: str, workspace: Path, **values: str) -> tuple[float, float]:
    with settings(**values):
        return time_echo([BERM, "run", "--rm", "--tier", tier, "--", *ECHO], workspace)


def launch_from_pool(workspace: Path) -> tuple[float, float]:
    """It waits for the next spare, whose start would otherwise fall on another contender."""
    pool = Path.home() / ".local/state/berm/pool"
    times = launch("microvm", workspace, BERM_POOL="1")
    await_true(lambda: any(pool.glob("*.socket")), "the next spare")
    return times


class Runsc:
    """Bare runsc on the platform that berm chose, with the host's root and the workspace."""

    def __init__(self, workspace: Path) -> None:
        words = (word for pid in descendants(os.getpid())
                 for word in read_proc(pid, "cmdline").split("\0"))
        platform = next((word for word in words if word.startswith("--platform=")),
                        "--platform=ptrace")
        self.workspace = workspace
        self.numbers = itertools.count()
        self.words = ["runsc", f"--root={Path.home()}/runsc", platform, "--rootless",
                      "--network=none", "--ignore-cgroups", "--overlay2=none"]

    def run(self, command: list[str]) -> Command:
        """The last word is the container's name."""
        bundle = Path.home() / f"bundle-{next(self.numbers)}"
        place = str(self.workspace)
        bundle.mkdir()
        (bundle / "config.json").write_text(json.dumps({
            "ociVersion": "1.0.0", "root": {"path": "/", "readonly": True},
            "process": {"args": command, "cwd": place, "user": {"uid": 0, "gid": 0},
                        "env": ["LANG=C.UTF-8"]},
            "mounts": [{"type": "bind", "source": place, "destination": place}]}))
        return [*self.words, "run", "--bundle", bundle, bundle.name]

    def time_run(self) -> tuple[float, float]:
        return time_echo(self.run(ECHO), self.workspace)

    def start_sleeper(self) -> Command:
        """Returns the words that run a command beside it."""
        words = self.run(["/bin/sh", "-c", f"echo {WORD}; exec {' '.join(SLEEP)}"])
        Process(words, self.workspace).await_output(WORD.encode())
        return [*self.words, "exec", words[-1]]


def measure_gvisor(workspace: Path) -> None:
    report.heading("gVisor", f"`/bin/echo`; medians of {ROUNDS} runs. Targets: to its output, "
                   f"{START_TARGET}× bare `runsc`; a later command, to its exit, {EXEC_TARGET}× "
                   "faster than `runsc exec`.")
    with sandboxes(workspace, "gvisor"):
        runsc = Runsc(workspace)
        firsts, exits = interleave_timings(
            {"runsc": runsc.time_run, "berm": partial(launch, "gvisor", workspace)}, ROUNDS)
        trials: dict[str, Trial] = {
            "berm": partial(call, [BERM, "exec", "gvisor", "--", *ECHO], workspace)}
        with suppress(Failure):
            trials["runsc"] = partial(call, [*runsc.start_sleeper(), *ECHO], workspace)
        later = {"runsc": Series(failure="its container did not start"),
                 **interleave(trials, ROUNDS)}
    report.failures(later.items())

    def row(name: str, pair: dict[str, Series], verdict: str) -> list[str]:
        return [name, report.milliseconds(pair["runsc"]), report.milliseconds(pair["berm"]),
                report.times(pair["berm"].over(pair["runsc"])), verdict]

    report.table(["", "runsc, ms", "berm, ms", "ratio", "target"], [
        row("start to output", firsts,
            report.verdict(firsts["berm"].over(firsts["runsc"]), START_TARGET)),
        row("start to exit", exits, ""),
        row("a later command", later,
            report.verdict_at_least(later["runsc"].over(later["berm"]), EXEC_TARGET))])


def measure_machine(workspace: Path) -> None:
    report.heading("MicroVM", "`berm run --rm --tier microvm -- /bin/echo` on an emulated CPU; "
                   f"medians of {SLOW_ROUNDS * 2} runs. Targets, to its output: from the snapshot, "
                   f"{SNAPSHOT_TARGET}× faster than a cold boot; from the pool, "
                   f"{POOL_TARGET * 1000:.0f} ms.")
    cold, snapshot, pool = "cold boot", "from the snapshot", "from the pool"
    with sandboxes(workspace):
        firsts, exits = interleave_timings({
            cold: partial(launch, "microvm", workspace, BERM_BOOT="cold"),
            snapshot: partial(launch, "microvm", workspace),
            pool: partial(launch_from_pool, workspace)}, SLOW_ROUNDS * 2)
    verdicts = {
        snapshot: report.verdict_at_least(firsts[cold].over(firsts[snapshot]), SNAPSHOT_TARGET),
        pool: report.verdict(firsts[pool].median, POOL_TARGET)}
    report.table(["", "to output, ms", "to exit, ms", "faster than a cold boot", "target"], [
        [name, report.milliseconds(first), report.milliseconds(exits[name]),
         report.times(firsts[cold].over(first)), verdicts.get(name, "")]
        for name, first in firsts.items()])


def idle_memory(tier: str, workspace: Path) -> float:
    with sandboxes(workspace, tier):
        call([BERM, "exec", tier, "--", *ECHO], workspace)
        await_idleness()
        return sum(pss_mib(pid) for pid in descendants(os.getpid()))


def measure_costs(workspace: Path) -> None:
    report.heading("Each tier", f"Compiling and linking {PARTS} small C files by `berm exec`, in a "
                   "sandbox that has done so before. Memory is the PSS of all of the processes of "
                   "one sandbox in which `sleep` runs, the runtime's included. The machine is "
                   f"emulated. Medians of {SLOW_ROUNDS} runs.")
    trials: dict[str, Trial] = {"native": partial(call, BUILD, workspace)}
    for tier in TIERS:
        trials[tier] = partial(call, [BERM, "exec", tier, "--", *BUILD], workspace)
    with sandboxes(workspace, *TIERS):
        builds = interleave(trials, SLOW_ROUNDS)
    sizes = interleave({tier: partial(idle_memory, tier, workspace) for tier in TIERS},
                       SLOW_ROUNDS, warm_up=0)
    report.table(["", "build, ms", "ratio to native", "idle MiB"], [
        [name, report.milliseconds(series), report.times(series.over(builds["native"])),
         report.figure(sizes[name]) if name in sizes else ""] for name, series in builds.items()])
    report.failures([*builds.items(), *sizes.items()])


def time_snapshot(labels: Iterator[int], workspace: Path) -> float:
    return call([BERM, "snapshot", "microvm", f"label-{next(labels)}"], workspace)


def time_fork(workspace: Path) -> float:
    forking = Process([BERM, "fork", "microvm", "fork"], workspace).finish(settles=False).seconds
    try:
        first, _ = time_echo([BERM, "exec", "fork", "--", *ECHO], workspace)
        call([BERM, "exec", "fork", "--", "sh", "-c", "grep -qsx sleep /proc/*/comm"], workspace)
    finally:
        call([BERM, "discard", "--force", "fork"], workspace)
    return forking + first


def measure_saving(workspace: Path) -> None:
    report.heading("A running microVM", "With a process that runs on in the fork. The fork is of "
                   f"the present, so it includes a save. Medians of {SLOW_ROUNDS} runs.")
    with sandboxes(workspace, "microvm"):
        results = interleave({
            "`berm snapshot`": partial(time_snapshot, itertools.count(), workspace),
            "`berm fork`, to a command's output": partial(time_fork, workspace)}, SLOW_ROUNDS)
    report.table(["", "ms"],
                 [[name, report.milliseconds(series)] for name, series in results.items()])
    report.failures(results.items())


def measure() -> None:
    workspace = repository(SMALL).with_name("tiers")
    shutil.copytree(repository(SMALL), workspace)
    for number in range(PARTS):
        (workspace / f"part{number}.c").write_text(PART % (f"part{number}" if number else "main"))
    with settings(**MACHINE):
        for part in (measure_gvisor, measure_machine, measure_costs, measure_saving):
            part(workspace)
    remove(workspace)
