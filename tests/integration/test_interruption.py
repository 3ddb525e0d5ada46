"""An apply or undo that is cut short at any step ends wholly done or wholly undone."""

import subprocess

import pytest

from world import BERM, snapshot, wait_until

WORK = """echo x >> README.md; git commit -qam tweak; rm -r docs; echo x > docs
          mkdir -p a/b; echo x > a/b/c; rm src/lines.txt; mkdir src/lines.txt"""
QUIET = {"ASAN_OPTIONS": "detect_leaks=0"}


def state(world):
    return snapshot(world.project), world.host("git rev-parse HEAD; git ls-files --stage")


def strace(world, call, effect, command):
    return ["strace", "-o", world.top / "calls", "-e", f"trace={call}",
            "-e", f"inject={call}:{effect}", BERM, command]


@pytest.mark.parametrize("command", ["apply", "undo"])
@pytest.mark.parametrize("fault", ["signal=KILL", "error=EIO"])
@pytest.mark.parametrize("call", ["renameat2", "renameat",
                                  pytest.param("fsync", marks=pytest.mark.slow)])
@pytest.mark.once
def test_at_every_step(world, command, fault, call):
    undone = state(world)
    world.run(WORK)
    world.berm("apply")
    done = state(world)
    for step in range(1, 60):
        if (state(world) == done) == (command == "apply"):
            world.berm("undo" if command == "apply" else "apply")
        world.execute(strace(world, call, f"{fault}:when={step}", command), status=None, env=QUIET)
        trace = (world.top / "calls").read_text()
        if "INJECTED" not in trace and "+++ killed" not in trace:
            break
        world.berm("ls")
        assert state(world) in (done, undone), f"after {call} number {step}"
        assert bool(world.changes()) == (state(world) == undone), f"after {call} number {step}"
    assert 2 < step < 59


def test_a_locked_index_rolls_the_files_back(world):
    before = state(world)
    world.run(WORK)
    world.write({".git/index.lock": ""})
    said = world.berm("apply", status=1).stderr
    assert "index.lock" in said and "the workspace is as it was" in said
    assert state(world) == before


def test_a_save_in_the_middle_of_an_apply_is_not_overwritten(world):
    world.run("echo sandbox | tee README.md src/lines.txt")
    command = map(str, strace(world, "renameat2", "delay_enter=2s:when=2", "apply"))
    with subprocess.Popen(command, cwd=world.project, env={**world.env, **QUIET}) as berm:
        wait_until(lambda: world.read("README.md") == "sandbox\n", "the first file")
        world.write({"src/lines.txt": "saved\n"})
    assert berm.returncode == 1
    assert world.host("git status --short; cat src/lines.txt") == " M src/lines.txt\nsaved\n"
