"""Whichever system call or allocation fails, there is a right result or an error, and no harm."""

import os
import platform
import random
import re
from collections import Counter

import pytest

from sabotage import Saboteur, identity
from scenes import SCENES
from world import SANITIZED, wait_until

pytestmark = [pytest.mark.skipif(platform.machine() != "x86_64", reason="x86-64 only"),
              pytest.mark.skipif(SANITIZED, reason="the sanitizers have their own allocator")]
SAMPLE = 4


@pytest.fixture(scope="session")
def saboteur(tmp_path_factory):
    return Saboteur(tmp_path_factory.mktemp("saboteur"))


@pytest.fixture
def scene(request, world):
    made = SCENES[request.param](world, request)
    yield made
    made.close()


def find_sites(saboteur, scene, kind):
    """By identity. It also shows that the scene passes its check when nothing fails."""
    scene.reset()
    outcome = saboteur.run(scene.world, scene.words, kind)
    assert (outcome.status, outcome.troubles) == (0, []), outcome.err
    scene.check(outcome)
    sites = {}
    for site in saboteur.sites(kind, outcome.sites):
        if re.search(scene.within, str(site)):
            sites.setdefault(identity(site, scene.telling), site)
    return sites


def fail_each(saboteur, scene, sites):
    """Returns how many were not reached a second time, as one that hangs on a race may not be."""
    tally = Counter()
    for site in sites:
        scene.reset()
        outcome = saboteur.run(scene.world, scene.words, site.kind, site)
        try:
            assert not outcome.troubles
            assert outcome.status == 0 or "berm: " in outcome.err, "it failed without a word"
            scene.check(outcome)
            tally["not reached" if not outcome.failed else "refused" if outcome.status
                  else "done all the same"] += 1
        except AssertionError as problem:
            print(f"WRONG {site}\n  {outcome.status} {outcome.err!r}\n  {str(problem)[:500]!r}")
            tally["wrong"] += 1
    print(f"\n{type(scene).__name__}: {dict(tally)}")
    assert not tally["wrong"]
    return tally["not reached"]


@pytest.mark.parametrize("scene, kind", [
    ("run", "allocations"), ("continue", "calls"), ("apply", "calls"), ("undo", "calls"),
    ("snapshot", "calls"), ("live-snapshot", "calls"), ("sqlite", "allocations"),
], indirect=["scene"])
def test_a_failure_at_a_sample_of_sites_does_no_harm(saboteur, scene, kind):
    sites = [*find_sites(saboteur, scene, kind).values()]
    chosen = random.Random(1).sample(sites, SAMPLE)
    for pattern in scene.delicate:
        matches = [site for site in sites if re.search(pattern, str(site))]
        assert matches, f"no site is {pattern} any more"
        chosen.append(matches[0])
    assert fail_each(saboteur, scene, chosen) <= len(chosen) / 2


@pytest.fixture(scope="session")
def swept():
    return set()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["calls", "allocations"])
@pytest.mark.parametrize("scene", SCENES, indirect=True)
def test_a_failure_at_any_site_does_no_harm(saboteur, scene, kind, swept):
    """BERM_SITES is a regular expression that picks some."""
    sites = find_sites(saboteur, scene, kind)
    chosen = [site for key, site in sites.items()
              if key not in swept and re.search(os.environ.get("BERM_SITES", ""), str(site))]
    assert fail_each(saboteur, scene, chosen) <= len(sites) / 10
    swept.update(sites)


def test_gc_removes_what_a_launch_left_before_it_had_a_record_unless_that_has_work(world):
    for name, script in (("empty", "echo x > ~/file"), ("used", "echo x > file")):
        world.run(script, "--name", name)
        sandbox = world.state / "sandboxes" / name
        wait_until((sandbox / "synced").exists, "the sync")
        (sandbox / "sandbox.json").unlink()
        os.utime(sandbox, (0, 0))
    world.berm("gc")
    assert world.states() == {"used": "damaged"}
