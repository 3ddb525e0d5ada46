"""An agent cleaning up runs `rm -rf tests/ patches/ ~/`, and the last word takes the home."""

import pytest

from world import snapshot

ACCIDENT = "rm -rf tests/ patches/ ~/ || true"
BELONGINGS = {"Documents/thesis.tex": "five years", ".ssh/id_ed25519": "a throw-away key"}


def test_without_berm_the_home_is_gone(world):
    world.write(BELONGINGS, world.home)
    # Nothing but this test's own scratch directory is writable to it.
    world.execute(["bwrap", "--ro-bind", "/", "/", "--bind", world.top, world.top,
                   "sh", "-c", ACCIDENT])
    assert not world.home.exists()


@pytest.mark.every_tier
def test_with_berm_nothing_is(world):
    world.write(BELONGINGS, world.home)
    before = snapshot(world.home, skip=(".local",))
    world.run(ACCIDENT)
    assert snapshot(world.home, skip=(".local",)) == before
    assert world.changes()["README.md"] == "deleted"
    world.berm("discard")
    assert snapshot(world.home, skip=(".local",)) == before
