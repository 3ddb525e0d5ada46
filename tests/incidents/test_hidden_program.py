"""An agent is denied a program by its path, and runs it as /proc/self/root/... instead."""

import pytest

import os

PROGRAM = os.path.realpath("/usr/bin/whoami")
WAYS = [PROGRAM, f"/proc/self/root{PROGRAM}", f"/proc/1/root{PROGRAM}",
        f"/proc/self/cwd/{'../' * 20}{PROGRAM}", "/bin/whoami", "whoami"]


def test_a_deny_list_of_paths_is_walked_around(world):
    denied = [PROGRAM]
    allowed = next(way for way in WAYS if way not in denied)
    assert "Usage" in world.execute([allowed, "--help"]).stdout


@pytest.mark.every_tier
def test_with_berm_no_path_leads_to_it(world):
    assert "Usage" in world.run(f"{WAYS[1]} --help").stdout
    for way in WAYS:
        result = world.run(f"{way} --help || cp {way} /tmp", "--hide", PROGRAM, status=1)
        assert result.stdout == ""
