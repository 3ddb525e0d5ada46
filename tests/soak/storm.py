"""Many runs of many kinds at once, some of them killed, and a search for what they left.

Usage: storm.py DIRECTORY RUNS. In a pid namespace of its own, every process is its doing.
"""

import contextlib
import os
import random
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from world import BERM, World, descendants, snapshot, wait_until

AT_ONCE = 50
PATIENCE = 600

# The weight of each kind, and its commands.
KINDS = {
    "nothing": (40, [["run", "true"]]),
    "thrown away": (20, [["run", "--rm", "sh", "-c", "echo x >> README.md; mv docs manual"]]),
    "daemon": (15, [["run", "--rm", "sh", "-c", "setsid sleep 9999 & sleep 0.2"]]),
    "late": (6, [["run", "--rm", "--time", "0.2", "sleep", "9999"]]),
    "kept": (8, [["run", "--name", "NAME", "sh", "-c", "echo x > new"], ["discard", "NAME"]]),
    "commit": (2, [["run", "--name", "NAME", "git", "commit", "-qm", "x", "--allow-empty"],
                   ["discard", "NAME"]]),
    "gateway": (3, [["run", "--rm", "sh", "-c", "getent hosts denied.test; true"]]),
    "applied": (2, [["run", "--workspace", "../target", "--apply", "touch", "NAME.a", "NAME.b"]]),
    "lasting": (4, [["create", "NAME"], ["exec", "NAME", "touch", "new"],
                    ["snapshot", "NAME", "one"], ["discard", "--force", "NAME"]]),
}

# What a state directory keeps for good. Logs and backups go when they are old.
LASTING = re.compile(r"version|[\w.-]+\.lock|audit/.*|applies/[0-9a-f]{16}/.*")


def strike(process, dice):
    """Signals berm, or any one process below it."""
    time.sleep(dice.random() ** 3)
    if process.poll() is not None:
        return False
    victim = dice.choice([process.pid, *descendants(process.pid)])
    with contextlib.suppress(ProcessLookupError):
        os.kill(victim, dice.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
    return True


def run(world, seed):
    dice = random.Random(seed)
    kind, = dice.choices(list(KINDS), [weight for weight, _ in KINDS.values()])
    commands = KINDS[kind][1]
    doomed = dice.choice(commands) if dice.random() < 1 / 3 else None
    for words in commands:
        argv = [BERM, *(word.replace("NAME", f"n{seed}") for word in words)]
        with subprocess.Popen(argv, cwd=world.project, env=world.env, stdin=subprocess.DEVNULL,
                              stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            struck = words is doomed and strike(process, dice)
            said = process.communicate(timeout=PATIENCE)[1].decode()
        if struck:
            if kind == "lasting":
                world.berm("discard", "--force", f"n{seed}", status=None, timeout=PATIENCE)
            return "killed"
        if process.returncode != (124 if kind == "late" else 0):
            return f"FAILED: {argv[1:]} ended with {process.returncode}: {said}"
    return kind


def processes():
    return [(entry / "cmdline").read_text() for entry in Path("/proc").glob("[0-9]*")
            if int(entry.name) not in (1, os.getpid())]


def cgroups():
    return {Path(root, name) for root, names, _ in os.walk("/sys/fs/cgroup") for name in names
            if name.startswith("berm-") and Path(root, name).stat().st_uid == os.getuid()}


def outside_state(world):
    return (snapshot(world.top, skip=("berm", "target")), Path("/proc/self/mountinfo").read_text(),
            cgroups())


def main(top, runs):
    world = World(top)
    target = world.home / "target"
    target.mkdir()
    world.env.update(TMPDIR=str(top), XDG_RUNTIME_DIR=str(top))
    world.berm("ls")
    before = outside_state(world)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        outcomes = Counter(pool.map(lambda seed: run(world, seed), range(runs)))
    print(outcomes)

    # A `create` that was killed late has still made its sandbox.
    world.berm("discard", "--all", "--force", timeout=PATIENCE)
    world.berm("discard", "--all", "--force", cwd=target, timeout=PATIENCE)
    # For a minute, one whose launch was killed is taken for one that is being made.
    for sandbox in world.state.glob("sandboxes/*"):
        os.utime(sandbox, (time.time() - 61,) * 2)
    world.berm("gc", "--all", timeout=PATIENCE)
    with contextlib.suppress(AssertionError):
        wait_until(lambda: len([*Path("/proc").glob("[0-9]*")]) == 2, "all processes to end")
    after = outside_state(world)
    applied = Counter(path.stem for path in target.iterdir())
    left = {
        "failures": [outcome for outcome in outcomes if outcome.startswith("FAILED")],
        "processes": processes(),
        "files outside the state": set(after[0].items()) ^ set(before[0].items()),
        "mounts": after[1] != before[1],
        "cgroups": after[2] - before[2],
        "files in the state": [
            name for name, (kind, *_) in snapshot(world.state).items()
            if not LASTING.fullmatch(name) and not (kind == "dir" and (
                "/" not in name or name.startswith("applies/")))],
        "halves of applies": [name for name, count in applied.items() if count != 2],
    }
    assert not any(left.values()), left
    assert outcomes["killed"] and applied


main(Path(sys.argv[1]), int(sys.argv[2]))
