"""Keeps guards.toml in step with the source, the tests and the page. remove.py does the rest."""

import re

import catalogue
from world import TOP

GUARDS = catalogue.load()
ROWS = {int(number): re.findall(r"`(test_\w+)`", row) for number, row in re.findall(
    r"^\| (\d+) \|(.*)", (TOP / "docs/security.md").read_text(), re.M)}


def test_every_guarantee_has_a_row_and_a_guard():
    assert set(range(1, 33)) <= set(ROWS) == {guard.guarantee for guard in GUARDS}


def test_every_guard_is_still_in_the_source():
    for guard in GUARDS:
        changed = guard.removed(TOP)
        assert changed, guard
        for path, text in changed.items():
            assert path.suffix == ".c" and text != path.read_text(), guard


def test_every_guard_names_tests_that_exist_and_are_in_its_row():
    for guard in GUARDS:
        assert guard.tests, guard
        for file, function, _ in map(catalogue.split, guard.tests):
            assert f"\ndef {function}(" in (TOP / file).read_text(), guard
            assert function in ROWS[guard.guarantee], guard


def test_a_change_is_made_shown_and_applied(world):
    """It must pass without any one guard, or that guard's tests could be failing for any reason."""
    world.run("echo new > file")
    assert "+new\n" in world.berm("diff").stdout
    world.berm("apply")
    assert world.read("file") == "new\n"
