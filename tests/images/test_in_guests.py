"""Guests where subordinate ids matter: on an image, and saved with their processes."""

import pytest

from store import Store, require_ranges
from test_running import both_maps, busybox, id_flags
from world import wait_until

pytestmark = pytest.mark.every_tier("gvisor", "microvm")
COUNTER = "exec 3>>count; i=0; while :; do i=$((i+1)); echo $i >&3; echo $i; sleep 0.1; done"


@both_maps
def test_an_image_has_its_user_its_root_and_sudo(world, many):
    Store(world).add(busybox(), flags=id_flags(many), User="app")
    world.create("box", "--image", "app")
    assert world.exec("""id -u; sudo id -u; sudo touch /etc/made; touch ~/mine new
        sudo chown 7:7 /etc/made; stat -c %u /etc/made new""").split() == [
        "1000", "0", "7" if many else "1000", "1000"]
    world.berm("stop", "box")
    world.exec("test -e /etc/made")
    assert world.changes("box") == {"new": "added"}
    if many and world.tier == "gvisor":
        # Its memory is a file that a subordinate id holds open.
        assert "memory limit of 100M" in world.run("dd if=/dev/zero of=/dev/null bs=250M count=999",
                                                   "--memory", "100M", status=137).stderr


def goes_on(world, name):
    """Returns how far it had counted at first. No number may be missing or repeated."""
    def counted():
        return [int(line) for line in world.exec("cat count", name).split()]

    first = len(counted())
    wait_until(lambda: len(counted()) > first + 1, f"{name} to count on")
    numbers = counted()
    assert numbers == list(range(1, len(numbers) + 1))
    return first


def test_a_counting_process_survives_snapshot_fork_pause_and_rewind(world):
    require_ranges()
    world.create()
    world.exec("echo in-memory > /tmp/note; touch count")
    world.exec(COUNTER, "box", "--detach")
    goes_on(world, "box")
    world.berm("pause", "box")
    world.berm("snapshot", "box", "early")
    world.berm("resume", "box")
    goes_on(world, "box")
    world.exec("touch late")
    for name in ("one", "two"):
        world.berm("fork", "box", name, "--at", "early")
    seen = {world.exec("cat /tmp/note; od -An -tx8 -N8 /dev/urandom", name)
            for name in ("one", "two")}
    assert len(seen) == 2 and all(text.startswith("in-memory\n") for text in seen)
    goes_on(world, "one")
    world.berm("kill", "one", "two")
    world.berm("rewind", "box", "early")
    goes_on(world, "box")
    world.exec("test ! -e late")
    world.berm("fork", "box", "bare", "--files-only")
    world.exec("test -s count; test ! -e /tmp/note", "bare")


@pytest.mark.every_tier("gvisor")
def test_pausing_a_guest_that_is_making_processes_does_not_crash_it(world):
    require_ranges()
    world.create()
    world.exec("touch count")
    world.exec(COUNTER, "box", "--detach")
    world.exec("while :; do /bin/true; done", "box", "--detach")
    for number in range(8):
        world.berm("pause", "box")
        world.berm("snapshot", "box", f"s{number}")
        world.berm("resume", "box")
    goes_on(world, "box")


def test_memory_that_no_longer_fits_is_left_out_and_the_files_stay(world):
    require_ranges()
    world.create()
    world.exec("touch kept /tmp/note; sleep 60 &")
    world.berm("fork", "box", "twin")
    world.write({".config/berm/policy.yaml": "audit: {level: files}\n"}, under=world.home)
    said = world.berm("exec", "twin", "--", "sh", "-ec", "test -e kept; test ! -e /tmp/note").stderr
    assert "without the processes of its snapshot" in said
    if world.tier == "gvisor":
        world.berm("compare", "twin", "--check", "test -e kept")
