"""Many runs at once with random kills, many more seeds of the model test, and long fuzzing."""

import os
import subprocess
import sys

import pytest

from fuzzing import TARGETS, fuzz
from integration import test_model
from world import TOP


def test_mixed_runs_with_random_kills_leave_nothing_behind(tmp_path):
    # The shell stays, to reap orphans.
    subprocess.run(["unshare", "-Ucpf", "--mount-proc", "--kill-child", "sh", "-c", '"$@"; exit',
                    "sh", sys.executable, TOP / "tests/soak/storm.py", tmp_path,
                    os.environ.get("BERM_SOAK_RUNS", "10000")],
                   env={**os.environ, "PYTHONPATH": str(TOP / "tests")}, check=True)


@pytest.mark.parametrize("seed", range(100, 300))
def test_more_seeds_of_the_model(world, seed):
    test_model.test_apply_and_undo_match_a_plain_directory(world, seed)


@pytest.mark.parametrize("target", TARGETS)
def test_long_fuzzing(target, tmp_path):
    assert fuzz(target, tmp_path, "-max_total_time=600", "-seed=0") > 10000
