"""Many runs at once with random kills, many more seeds of the model test, and long fuzzing."""

import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fuzzing import TARGETS, fuzz
from integration import test_model
from world import BERM, processes_with, snapshot, wait_until


def test_killed_runs_leave_nothing_that_discard_cannot_remove(world):
    before = snapshot(world.project, skip=())
    script = f"echo x >> README.md; git commit -qam x; mv docs manual; sleep 0.1 # {world.top}"

    def run(seed):
        dice = random.Random(seed)
        with subprocess.Popen([BERM, "run", "--quiet", *["--rm"] * (seed % 2), "sh", "-c", script],
                              cwd=world.project, env=world.env, stdin=subprocess.DEVNULL) as berm:
            if dice.random() < 0.5:
                time.sleep(dice.random() * 0.2)
                berm.kill()
        return berm.returncode

    with ThreadPoolExecutor(10) as pool:
        assert set(pool.map(run, range(1000))) == {0, -9}
    wait_until(lambda: not processes_with(script), "every sandbox to end")
    assert snapshot(world.project, skip=()) == before
    world.berm("discard", *[path.name for path in world.state.glob("sandboxes/*")])
    world.berm("gc")
    assert [*world.state.glob("sandboxes/*"), *world.state.glob("trash/*")] == []


@pytest.mark.parametrize("seed", range(100, 300))
def test_more_seeds_of_the_model(world, seed):
    test_model.test_apply_and_undo_match_a_plain_directory(world, seed)


@pytest.mark.parametrize("target", TARGETS)
def test_long_fuzzing(target, tmp_path):
    assert fuzz(target, tmp_path, "-max_total_time=300", "-seed=0") > 10000
