"""Time from start to exit of a sandboxed `true`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import contenders
import report
from contenders import Contender, time_in
from sampling import Series, interleave
from workspaces import LARGE, SMALL, age, repository

ROUNDS = 40
SLOW_ROUNDS = 7
BERM = "`berm run --rm`"
PEER = "bubblewrap with an overlay"

# Each group is interleaved on its own, with its own runs of the peer: what takes hundreds of
# milliseconds would empty the CPU's caches for the quick ones.
QUICK: dict[str, Contender] = {
    "bare": contenders.bare,
    PEER: contenders.bubblewrap,
    BERM: contenders.berm,
    "`berm run`": contenders.berm_keeping,
}
SLOW: dict[str, Contender] = {
    f"{BERM}, first run in the workspace": contenders.berm_first_time,
    "srt": contenders.srt,
    "Codex": contenders.codex,
}
WITH_ENV: dict[str, Contender] = {f"{BERM}, untracked `.env`": contenders.berm}


def compare(group: Mapping[str, Contender], workspaces: list[Path],
            rounds: int) -> dict[str, list[tuple[Series, float | None]]]:
    """Gives each contender's times and its ratio to the peer, workspace by workspace."""
    entrants: dict[str, Contender] = {PEER: contenders.bubblewrap}
    entrants.update(group)
    results = interleave({(name, workspace): partial(time_in, contender, workspace, ["true"])
                          for name, contender in entrants.items()
                          for workspace in workspaces}, rounds)
    return {name: [(results[name, each], results[name, each].over(results[PEER, each]))
                   for each in workspaces] for name in group}


def measure() -> None:
    report.heading("Start", f"Start to exit of `true`, default policy. Medians of {ROUNDS} runs; "
                   f"of {SLOW_ROUNDS} for first runs, srt and Codex. Ratios are to bubblewrap in "
                   "the same rounds. Target: no slower than bubblewrap.")
    workspaces = [repository(SMALL), repository(LARGE)]
    results = compare(QUICK, workspaces, ROUNDS)
    for workspace in workspaces:
        (workspace / ".env").write_text("TOKEN=example\n")
    age(workspaces[0])
    results |= compare(WITH_ENV, workspaces, ROUNDS)
    for workspace in workspaces:
        (workspace / ".env").unlink()
    results |= compare(SLOW, workspaces, SLOW_ROUNDS)

    rows = []
    for name, cells in results.items():
        figures = [text for series, ratio in cells
                   for text in (report.milliseconds(series), report.times(ratio))]
        verdicts = [report.verdict(ratio, 1) for _, ratio in cells if name == BERM]
        rows.append([name, *figures, ", ".join(verdicts)])
    report.table(["", f"{SMALL} files, ms", "ratio", f"{LARGE:,} files, ms", "ratio", "target"],
                 rows)
    report.failures((name, series) for name, cells in results.items() for series, _ in cells)
