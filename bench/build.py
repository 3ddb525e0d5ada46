"""What watching every open costs a real C build."""

from functools import partial

import contenders
import jobs
import report
from contenders import time_in
from headline import JOB_ROUNDS, time_job
from sampling import interleave

TARGET = 1.25
NATIVE = "native"
FILES = "`berm run --audit files`"


def measure() -> None:
    report.heading("Build", f"`{jobs.BUILD}` on berm's own sources, with the sandbox's start. "
                   f"Medians of {JOB_ROUNDS} runs. Target: {TARGET}× native.")
    job = jobs.c_build()
    entrants = {NATIVE: contenders.bare, FILES: contenders.berm_with("--audit", "files")}
    results = interleave({name: partial(time_job, partial(time_in, contender), job)
                          for name, contender in entrants.items()}, JOB_ROUNDS)
    ratio = results[FILES].over(results[NATIVE])
    report.table([f"{NATIVE}, s", f"{FILES}, s", "ratio", "target"],
                 [[*map(report.figure, results.values()), report.times(ratio),
                   report.verdict(ratio, TARGET)]])
    report.failures(results.items())
