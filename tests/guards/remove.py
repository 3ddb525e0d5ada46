"""
Removes each guard of guards.toml in turn, in a scratch copy of the tree, and runs its tests.

A guard is "caught" if each of its tests passes with it and fails a check without it, while berm
still does its ordinary work. It is "MISSED" if one passes all the same. A build that fails, a
time-out, a skip or an error in a fixture proves nothing, and leaves it "UNCLEAR".
"""

import argparse
import collections
import concurrent.futures
import contextlib
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import catalogue

TOP = Path(__file__).resolve().parents[2]
CONTROL = "guards/test_guards.py::test_a_change_is_made_shown_and_applied"
MARK = ".remove-guards"
PATIENCE = 1200

# Linking takes most of the time, so the other programs keep their guards.
PROGRAMS = ["berm", "berm-init", "berm-review", "berm-gateway", "berm-serve", "berm-database",
            "unit-base", "unit-jail", "unit-policy", "unit-wire"]


def run(argv, tree, **env):
    """Returns whether it succeeded, and the end of what it printed."""
    with tempfile.TemporaryFile("w+", errors="replace") as output, subprocess.Popen(
            argv, cwd=tree, env={**os.environ, **env}, stdin=subprocess.DEVNULL, stdout=output,
            stderr=output, start_new_session=True) as process:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(PATIENCE)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return process.returncode == 0, output.read()[-1500:]


def copy_sources(tree):
    """A file that is the same already keeps its time, so that it is not compiled again."""
    for root, dirs, files in os.walk(TOP):
        dirs[:] = [name for name in dirs if name not in (".git", "__pycache__")
                   and not (Path(root) == TOP and name.startswith("build"))]
        for source in (Path(root, name) for name in files if name != ".git"):
            copy = tree / source.relative_to(TOP)
            if not copy.exists() or copy.read_bytes() != source.read_bytes():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, copy)


def prepare(tree, jobs):
    if tree.is_relative_to(TOP) or not (tree / MARK).exists() and any(tree.glob("*")):
        sys.exit(f"{tree} must be outside the checkout, and empty unless an earlier run made it")
    copy_sources(tree)
    (tree / MARK).touch()
    setup = ["meson", "setup", "build", "-Doptimization=0", "-Ddebug=false", "-Dtests=true"]
    linker = {"CC_LD": "lld"} if shutil.which("ld.lld") else {}
    for step in [setup] * (not (tree / "build/build.ninja").exists()) + [
            ["ninja", "-C", "build", f"-j{jobs}"]]:
        succeeded, output = run(step, tree, **linker)
        if not succeeded:
            sys.exit(f"the unchanged tree does not build:\n{output}")


def run_tests(tests, tree):
    """Returns each test's outcome and the reason. One case that objects speaks for them all."""
    functions = sorted({"::".join(catalogue.split(test)[:2]) for test in tests})
    cases = collections.defaultdict(dict)
    with tempfile.NamedTemporaryFile("r") as file:
        _, output = run([sys.executable, "-m", "pytest", "-q", "--tb=no", "-p", "outcomes",
                         f"--basetemp={tempfile.mkdtemp()}", *functions], tree,
                        BERM_BUILD="build", PYTHONPATH=str(tree / "tests/guards"),
                        GUARD_TESTS=json.dumps(tests), GUARD_OUTCOMES=file.name)
        for test, outcome, reason in map(json.loads, file):
            cases[test].setdefault(outcome, reason)
    return {test: next(((outcome, cases[test][outcome])
                        for outcome in ("objected", "unclear", "passed") if outcome in cases[test]),
                       ("unclear", f"it did not run: {output}")) for test in tests}


@contextlib.contextmanager
def without(guard, tree):
    changed = guard.removed(tree)
    originals = {path: path.read_text() for path in changed}
    try:
        for path, text in changed.items():
            path.write_text(text)
        yield
    finally:
        for path, text in originals.items():
            path.write_text(text)


def try_guard(guard, tree, unchanged):
    for test in [CONTROL, *guard.tests]:
        if unchanged[test][0] != "passed":
            return "UNCLEAR", f"with the guard in place, {test}: {unchanged[test][1]}"
    with without(guard, tree):
        built, output = run(["ninja", "-C", "build", "-j1", "--quiet", *PROGRAMS], tree)
    if not built:
        return "UNCLEAR", f"it does not build: {output}"
    outcomes = run_tests([CONTROL, *guard.tests], tree)
    outcome, reason = outcomes.pop(CONTROL)
    if outcome != "passed":
        return "UNCLEAR", f"berm no longer works at all: {reason}"
    for verdict, sign in (("MISSED", "passed"), ("UNCLEAR", "unclear"), ("caught", "objected")):
        for test, (outcome, reason) in outcomes.items():
            if outcome == sign:
                return verdict, f"{test} {reason[:300]}"


def try_all(guards, trees):
    idle = queue.SimpleQueue()
    for tree in trees:
        idle.put(tree)

    def in_idle_tree(guard):
        tree = idle.get()
        try:
            return try_guard(guard, tree, unchanged)
        finally:
            idle.put(tree)

    tests = sorted({CONTROL}.union(*(guard.tests for guard in guards)))
    shares = [tests[first::len(trees)] for first in range(min(len(trees), len(tests)))]
    unchanged = {}
    with concurrent.futures.ThreadPoolExecutor(len(trees)) as pool:
        for outcomes in pool.map(run_tests, shares, trees):
            unchanged.update(outcomes)
        yield from zip(guards, pool.map(in_idle_tree, guards))


def main():
    parser = argparse.ArgumentParser("scripts/remove-guards", description=__doc__)
    parser.add_argument("which", nargs="*", help="a guarantee's number, or words of a guard's name")
    parser.add_argument("--jobs", type=int, default=2, choices=range(1, 65), metavar="N")
    parser.add_argument("--keep", type=Path, metavar="DIR",
                        help="build in this directory, an absolute path, and keep it for later")
    parser.add_argument("--verbose", action="store_true", help="show what caught each guard")
    args = parser.parse_args()
    guards = [guard for guard in catalogue.load() if not args.which or any(
        int(word) == guard.guarantee if word.isdigit() else word in guard.what
        for word in args.which)]
    if not guards:
        parser.error("no guard fits")
    try:
        for guard in guards:
            guard.removed(TOP)
    except ValueError as error:
        sys.exit(str(error))

    trees = [args.keep.resolve() if args.keep else Path(tempfile.mkdtemp())]
    prepare(trees[0], args.jobs)
    trees += [shutil.copytree(trees[0], Path(tempfile.mkdtemp(), "tree"), symlinks=True)
              for _ in range(args.jobs - 1)]
    counts = collections.Counter()
    for guard, (verdict, reason) in try_all(guards, trees):
        counts[verdict] += 1
        print(f"{verdict:8}{guard}", flush=True)
        if args.verbose or verdict != "caught":
            print(f"        {reason}", flush=True)
    print(f"{counts['caught']} caught, {counts['MISSED']} missed, {counts['UNCLEAR']} unclear")
    return counts["caught"] != len(guards)


if __name__ == "__main__":
    sys.exit(main())
