"""The scanner's false alarms, its recall, and what it costs a run and a diff."""

import json
import shutil
import subprocess
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import report
from contenders import BERM
from processes import Failure, run
from sampling import interleave
from scan_cases import CASES
from workspaces import SMALL, own_sources, repository

SEVERITIES = ("high", "medium", "low")
ROUNDS = 31


def scan(*paths: Path) -> Any:
    result = subprocess.run([BERM, "scan", "--json", "--no-inline", *paths], cwd=Path.home(),
                            capture_output=True, text=True)
    if not result.stdout:
        raise Failure(result.stderr)
    return json.loads(result.stdout)


def packages() -> dict[str, list[Path]]:
    build = BERM.parent
    npm = Path(shutil.which("npm") or "/missing/bin/npm").resolve().parent.parent
    parts = {"looked at while writing the rules": [build / "sdk/node_modules",
                                                   Path("/usr/share/nodejs")],
             "held out": [npm, build / "peers/node_modules", build / "clients/node_modules"]}
    return {name: [path for path in paths if path.exists()] for name, paths in parts.items()}


def false_alarms() -> None:
    rows = []
    for name, paths in packages().items():
        if not paths:
            raise Failure("no npm packages are installed; run `make test` first")
        found = scan(*paths)
        counts = Counter(finding["severity"] for finding in found["findings"])
        rows.append([name, f"{found['files']:,}", *(
            f"{counts[level]} ({1000 * counts[level] / found['files']:.1f})"
            for level in SEVERITIES)])
    report.heading("Scan: false alarms",
                   "Each finding in installed npm packages counts as one. In brackets: per 1,000 "
                   "text files.")
    report.table(["Packages", "Files", *SEVERITIES], rows)


def recall() -> None:
    top = Path.home() / "cases"
    for category, cases in CASES.items():
        for number, (name, text) in enumerate(cases):
            file = top / category / str(number) / name
            file.parent.mkdir(parents=True)
            file.write_text(text + "\n")
    gravest: dict[tuple[str, ...], int] = {}
    for finding in scan(top)["findings"]:
        case = Path(finding["path"]).relative_to(top).parts[:2]
        gravest[case] = min(gravest.get(case, len(SEVERITIES)),
                            SEVERITIES.index(finding["severity"]))

    def row(name: str, categories: list[str]) -> list[str]:
        levels = [level for case, level in gravest.items() if case[0] in categories]
        return [name, str(sum(len(CASES[category]) for category in categories)),
                *(str(sum(level <= gate for level in levels)) for gate in range(len(SEVERITIES)))]

    report.heading("Scan: recall", "Model-labelled attacks, written after the rules were frozen. "
                   "How many would each gate stop, by any rule?")
    report.table(["Attack", "Cases", *SEVERITIES],
                 [*(row(name, [name]) for name in CASES), row("all", list(CASES))])


def seconds(workspace: Path, *words: str) -> float:
    return run([BERM, *words], workspace).seconds


def speed() -> None:
    small, sources = repository(SMALL, "scanned"), own_sources("scanned-sources")
    seconds(small, "run", "--name", "few", "--", "sh", "-c", "echo edit | tee a b c")
    seconds(sources, "run", "--name", "many", "--", "sh", "-c",
            "for file in src/*/*; do echo >>$file; done")
    count = len(list(sources.glob("src/*/*")))
    launch = ("run", "--rm", "--quiet")
    pairs = {
        "`berm diff`, 3 files": (small, ("diff", "few", "--no-scan"), ("diff", "few")),
        f"`berm diff`, {count} files of C": (sources, ("diff", "many", "--no-scan"),
                                             ("diff", "many")),
        f"`berm run true`, {SMALL:,} files": (small, (*launch, "true"),
                                              (*launch, "--scan", "high", "true"))}
    results = interleave({(name, side): partial(seconds, workspace, *words)
                          for name, (workspace, *sides) in pairs.items()
                          for side, words in enumerate(sides)}, ROUNDS)
    report.heading("Scan: cost", f"Milliseconds, the median of {ROUNDS} interleaved rounds.")
    report.table(["Command", "Without the scan", "With it", "Ratio"], [
        [name, report.milliseconds(results[name, 0]), report.milliseconds(results[name, 1]),
         report.times(results[name, 1].over(results[name, 0]))] for name in pairs])
    report.failures((name, series) for (name, _), series in results.items())
    seconds(small, "discard", "few")
    seconds(sources, "discard", "many")


def measure() -> None:
    false_alarms()
    recall()
    speed()
