"""How the cost of review grows with the repository, and with the change."""

import os
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import report
from contenders import BERM
from processes import Failure, run
from sampling import Series, interleave
from workspaces import LARGE, SMALL, file_name, loose_files, repository

EDIT_ROUNDS = 7
BULK_ROUNDS = 3
FEW = 5_000
MANY = 50_000
# How much growth still counts as none, or as linear.
FLAT = 2
LINEAR = 1.5 * MANY / FEW

EDITED = [file_name(number) for number in range(3)]
EDIT = f"echo edit | tee -a {' '.join(EDITED)} >new.txt && rm {file_name(3)}"
SUMMARY = "summary at the end of `berm run`"
DIFF = "`berm diff`"
APPLY = "`berm apply`"
GIT_DIFF = "`git diff`"
COPY = "`cp -a`"

Steps = dict[str, float]


def expect(what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise Failure(f"{what} has {found} files instead of {wanted}")


def review(workspace: Path, script: str, files: int, *flags: str | Path) -> Steps:
    """Makes a change in a sandbox, and times each step up to its arrival on the host."""
    # Both ends of the summary are read off the wall clock, since one of them lies inside.
    started = time.time()
    ran = run([BERM, "run", *flags, "--", "sh", "-c", f"{script} && date +ended=%s.%N"], workspace)
    ended = float(ran.output.partition("ended=")[2].split()[0])
    diff = run([BERM, "diff"], workspace)
    expect("the diff", diff.output.count("diff --git "), files)
    return {SUMMARY: started + ran.seconds - ended, DIFF: diff.seconds,
            APPLY: run([BERM, "apply"], workspace).seconds}


def small_change(workspace: Path) -> Steps:
    os.sync()
    steps = review(workspace, EDIT, len(EDITED) + 2)
    diff = run(["git", "diff"], workspace)
    expect("git's diff after apply", diff.output.count("diff --git "), len(EDITED) + 1)
    run([BERM, "undo"], workspace)
    run([BERM, "discard"], workspace)
    return steps | {GIT_DIFF: diff.seconds}


def new_files(source: Path, count: int) -> Steps:
    # Nothing is deleted between rounds: ext4 is slow to create files where many have just gone.
    workspace = repository(SMALL, f"bulk-{time.monotonic_ns()}")
    steps = review(workspace, f"cp -a {source} new", count, "--read", source)
    expect("the workspace", sum(len(names) for _, _, names in os.walk(workspace / "new")), count)
    os.sync()
    return steps | {COPY: run(["cp", "-a", source, "copy"], workspace).seconds}


def compare(cases: Mapping[int, Callable[[], Steps]], yardstick: str, rounds: int,
            growth: float) -> None:
    """Prints a table of two sizes. berm's steps may grow by `growth` from one to the other."""
    names = [SUMMARY, DIFF, APPLY, yardstick]
    results = {(name, size): Series() for name in names for size in cases}

    def trial(size: int) -> float:
        steps = cases[size]()
        for name, seconds in steps.items():
            results[name, size].samples.append(seconds)
        return sum(steps.values())

    totals = interleave({size: partial(trial, size) for size in cases}, rounds, warm_up=0)
    for (_, size), series in results.items():
        series.failure = totals[size].failure
    low, high = cases
    rows = []
    for name in names:
        grown = results[name, high].over(results[name, low])
        rows.append([name, *(report.milliseconds(results[name, size]) for size in cases),
                     report.times(results[name, high].over(results[yardstick, high])),
                     report.times(grown),
                     report.verdict(grown, growth) if name != yardstick else ""])
    report.table(["", f"{low:,} files, ms", f"{high:,} files, ms", f"ratio to {yardstick} there",
                  "growth", "target"], rows)
    report.failures((f"The case of {size:,} files", series) for size, series in totals.items())


def measure() -> None:
    report.heading("Review of a small change", "Three files edited, one added and one deleted, by "
                   f"size of repository. Medians of {EDIT_ROUNDS} runs. Target: cost follows the "
                   f"change, taken as growth of at most {FLAT}×.")
    compare({size: partial(small_change, repository(size)) for size in (SMALL, LARGE)},
            GIT_DIFF, EDIT_ROUNDS, FLAT)
    report.heading("Review of many new files", "One file in ten has ten lines, and the rest are "
                   f"empty. Medians of {BULK_ROUNDS} runs. `berm apply` syncs to disk and `cp -a` "
                   f"does not. Target: linear, taken as growth of at most {LINEAR:.0f}×.")
    compare({count: partial(new_files, loose_files(count), count) for count in (FEW, MANY)},
            COPY, BULK_ROUNDS, LINEAR)
