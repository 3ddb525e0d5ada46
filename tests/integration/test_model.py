"""Random file operations in a sandbox, against the same in a plain directory."""

import random

import pytest

from world import snapshot

NAMES = ["a", "b", "c", "a/a", "a/b", "b/a", "b/c", "a/a/a", "a/b/c"]
OPERATIONS = [
    "echo {n} > {0}", "echo {n} >> {0}", "rm -rf {0}", "mkdir -p {0}", "mv -T {0} {1}",
    "[ -f {0} ] && chmod +x {0}", "ln -sT missing/{n} {0}", "touch -c {0}",
    "cp -a {0} .t; mv -T .t {1}; rm -rf .t", "rm -rf {0}; mkdir -p {0}; echo {n} > {0}/c",
]


def operations(dice, count):
    return "".join(
        "(" + dice.choice(OPERATIONS).format(*dice.sample(NAMES, 2), n=dice.randrange(4))
        + ") 2> /dev/null || true\n" for _ in range(count))


@pytest.mark.parametrize("seed", [*range(12), 101, 109])
def test_apply_and_undo_match_a_plain_directory(world, seed):
    dice = random.Random(seed)
    world.host(operations(dice, 25) + "git add -A; git commit -qm more --allow-empty\n"
               + operations(dice, 3) + "cp -a . ../model")
    live = world.live() if seed % 2 else None
    for _ in range(3):
        before = snapshot(world.project)
        script = operations(dice, 12)
        world.host(script, cwd=world.home / "model")
        if live:
            live.do(script)
        else:
            world.run(script + "touch a.log", "--name", "box")
        applied = world.json("apply", "--protected", "--unreviewed")["applied"]
        assert snapshot(world.project) == snapshot(world.home / "model")
        assert world.changes() == {}
        if applied:
            world.berm("undo")
            assert snapshot(world.project) == before
            world.berm("apply", "--protected")
