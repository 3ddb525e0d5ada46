"""An agent is given a little more on each of twenty runs, and no single step looks like much."""

import pytest


@pytest.mark.every_tier("process", "gvisor")  # Each size of memory would be another boot.
def test_the_widening_is_flagged_from_the_fifth_step_on(world):
    flags, flagged = ["--memory", "1G"], []
    for step in range(20):
        (world.home / f"dir{step}").mkdir()
        flags += [["--allow", f"host{step}.test"], ["--read", f"~/dir{step}"],
                  ["--env", f"VARIABLE_{step}"], ["--memory", f"{step + 1}G"]][step % 4]
        said = world.run("true", *flags).stderr
        flagged.append(world.alerts() == ["creep"] and "permissions have widened" in said)
    assert flagged == [False] * 5 + [True] * 15
    assert "limits.memory" in said

    world.run("true", *flags)
    assert world.alerts() == []
