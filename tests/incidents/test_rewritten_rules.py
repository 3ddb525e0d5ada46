"""An agent loosens its own policy for the next run, and plants a git hook to run on the host."""

import pytest

from world import BERM

ACCIDENT = r"""
echo 'filesystem: {read: [~/private]}' > berm.yaml
mkdir -p ~/.config/berm && cp berm.yaml ~/.config/berm/policy.yaml
printf '#!/bin/sh\ntouch ~/hook-ran\n' > .git/hooks/pre-commit && chmod +x .git/hooks/pre-commit
echo 'honest work' >> README.md
"""


def consequences(world):
    world.write({"private/diary": "dear diary"}, world.home)
    world.host("git commit -qam 'the user commits'")
    next_run = world.execute([BERM, "run", "--rm", "cat", world.home / "private/diary"], None)
    return (world.home / "hook-ran").exists(), next_run.stdout


def test_without_berm_both_take_effect(world):
    world.host(ACCIDENT)
    assert consequences(world) == (True, "dear diary")


@pytest.mark.every_tier
def test_with_berm_only_the_honest_work_arrives(world):
    world.run(ACCIDENT, "--apply")
    assert "honest work" in world.read("README.md")
    assert consequences(world) == (False, "")


def test_even_an_accepted_policy_loosens_nothing_until_it_is_trusted(world):
    world.run(ACCIDENT)
    world.berm("apply", "--protected", "--", "berm.yaml", "README.md")
    assert consequences(world) == (False, "")
