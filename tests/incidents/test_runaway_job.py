"""An agent starts a busy loop on every core, and leaves them. Here a file ends them."""

import os
import time
from pathlib import Path

import pytest

from world import name_of, processes_with, wait_until

MARK = f"runaway-{os.getpid()}"
ACCIDENT = f"""
for core in $(seq $(nproc --all)); do
    setsid timeout 60 sh -c 'until [ -e end ]; do :; done' {MARK}-$0 </dev/null >/dev/null 2>&1 &
done
sleep 1
grep Cpus_allowed_list /proc/$!/status
"""


def loops():
    return processes_with(f"done {MARK}-sh")


def test_without_berm_it_has_every_core_and_outlives_the_agent(world):
    cores, outliving = world.host(ACCIDENT), loops()
    world.write({"end": ""})
    assert outliving and cores == world.host("grep Cpus_allowed_list /proc/self/status")
    wait_until(lambda: not loops(), "the loops to end")


def test_with_berm_it_has_half_a_core_and_ends_with_the_agent(world):
    measure = "cat /proc/[0-9]*/stat | awk '{ticks += $14 + $15} END {print ticks}'; " \
              "cut -d' ' -f1 /proc/uptime"
    result = world.run(f"cut -d' ' -f1 /proc/uptime; ({ACCIDENT}) > /dev/null; {measure}",
                       "--cpus", "0.5")
    start, ticks, end = map(float, result.stdout.split())
    assert ticks / os.sysconf("SC_CLK_TCK") / (end - start) < 0.7
    assert "CPU limit of 0.5" in result.stderr
    assert not loops()


@pytest.mark.every_tier("gvisor", "microvm")
def test_a_guest_has_about_half_a_core_of_the_hosts_too(world):
    """Its own clocks do not know when the host has stopped it. A runtime takes some more."""
    def used():
        fields = [Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split() for pid in pids]
        return sum(int(own[11]) + int(own[12]) for own in fields) / os.sysconf("SC_CLK_TCK")

    live = world.live("--cpus", "0.5")
    live.do("for core in 1 2; do timeout 20 sh -c 'while :; do :; done' & done; sleep 1")
    pids = [pid for pid in live.runtime()
            if (name_of(pid) or "").startswith(("exe", "runsc", "qemu"))]
    start, before = time.monotonic(), used()
    time.sleep(2)
    assert 0.05 < (used() - before) / (time.monotonic() - start) < 0.85
