"""Start-up time and memory of the wasm and js tiers, beside their bare runtimes."""

import os
import shutil
import signal
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import report
from contenders import BERM
from memory import await_idleness, pss_mib, read_proc
from processes import Command, Failure, Process, descendants, run
from sampling import Trial, interleave
from workspaces import SMALL, TOP, repository

ROUNDS = 30
MEMORY_ROUNDS = 3
ENGINES = TOP / "build/engines/bin"

# With an argument, each of them stays.
SOURCES = {
    "hello.c": '#include <stdio.h>\nint main(int count, char **words) {\n'
               '    puts("hello");\n    for (volatile int stay = count > 1; stay;);\n}\n',
    "hello.js": 'console.log("hello"); while (globalThis.args?.length);\n',
    "hello.ts": 'const word: string = "hello"; console.log(word); while (args.length);\n',
    "wasi.cjs": 'const wasi = new (require("node:wasi").WASI)({ version: "preview1" });\n'
                'const code = new WebAssembly.Module(require("fs").readFileSync("hello.wasm"));\n'
                'wasi.start(new WebAssembly.Instance(code, wasi.getImportObject()));\n',
}


@dataclass(frozen=True)
class Case:
    tier: str
    runtime: str
    file: str
    bare: Command

    def command(self) -> Command:
        os.environ[f"BERM_{self.tier.upper()}_RUNTIME"] = self.runtime
        return [BERM, "run", "--rm", "--tier", self.tier, self.file]


CASES = {
    "wasm on wasmer": Case("wasm", "wasmer", "hello.wasm",
                           ["wasmer", "run", "--quiet", "--disable-cache", "./hello.wasm"]),
    "wasm on Node": Case("wasm", "node", "hello.wasm", ["node", "--no-warnings", "wasi.cjs"]),
    "js on QuickJS": Case("js", "qjs", "hello.js", ["qjs", "hello.js"]),
    "js on Node": Case("js", "node", "hello.js", ["node", "hello.js"]),
    "TypeScript on Node": Case("js", "node", "hello.ts", []),
}


def time_bare(command: Command, workspace: Path) -> float:
    return run(command, workspace).seconds


def time_tier(case: Case, workspace: Path) -> float:
    return run(case.command(), workspace).seconds


def memory_of(case: Case, workspace: Path) -> float:
    process = Process([*case.command(), "stay"], workspace)
    time.sleep(2)
    runtimes = [pid for pid in descendants(os.getpid())
                if read_proc(pid, "cmdline").partition("\0")[0].endswith(f"/{case.runtime}")]
    if not runtimes:
        process.finish()
        raise Failure("the runtime is not running")
    try:
        os.kill(runtimes[0], signal.SIGSTOP)
        await_idleness()
        return sum(pss_mib(pid) for pid in descendants(os.getpid()))
    finally:
        os.kill(runtimes[0], signal.SIGKILL)
        process.finish(check=False)


def compare(case: Case, workspace: Path) -> list[str]:
    trials: dict[str, Trial] = {
        "jail": partial(time_bare, [BERM, "run", "--rm", "--", "true"], workspace),
        "tier": partial(time_tier, case, workspace)}
    if case.bare:
        trials["bare"] = partial(time_bare, case.bare, workspace)
    results = interleave(trials, ROUNDS)
    report.failures(results.items())
    jail, tier, bare = results["jail"], results["tier"], results.get("bare")
    if not (bare and bare.median and jail.median and tier.median):
        return ["", report.milliseconds(jail), report.milliseconds(tier), "", ""]
    ratio = tier.median / (bare.median + jail.median)
    return [*map(report.milliseconds, (bare, jail, tier)), report.times(ratio),
            report.verdict(ratio, 1)]


def measure() -> None:
    report.heading("Modules and scripts", "Start to exit of one that prints a word; medians of "
                   f"{ROUNDS} runs. The jail is `berm run --rm -- true`. Target: the bare runtime "
                   "plus the jail. Memory is the PSS of all of a sandbox's processes.")
    workspace = repository(SMALL).with_name("scripts")
    shutil.copytree(repository(SMALL), workspace)
    for name, text in SOURCES.items():
        (workspace / name).write_text(text)
    run(["clang", "--target=wasm32-wasi", "--sysroot=/usr", "-s", "-o", "hello.wasm", "hello.c"],
        workspace)
    os.environ["PATH"] += f":{ENGINES}"
    rows = []
    for name, case in CASES.items():
        times = compare(case, workspace)
        sizes = interleave({name: partial(memory_of, case, workspace)}, MEMORY_ROUNDS, warm_up=0)
        report.failures(sizes.items())
        rows.append([name, *times, report.figure(sizes[name])])
    report.table(["", "bare, ms", "jail, ms", "tier, ms", "ratio to both", "target", "MiB"], rows)
