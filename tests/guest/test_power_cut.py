"""What a user finds after the machine went down with one sandbox running and one finished."""

import pytest

from machine import Account


@pytest.fixture(scope="module")
def user(linux_6_1):
    user = Account(linux_6_1)
    # From here on, only what berm itself syncs reaches the disk.
    user.sudo("sysctl -qw vm.dirty_writeback_centisecs=0; mount -o remount,commit=3600 /; sync")
    user.sh("berm run --name running -- sh -c 'echo lost >lost.txt; sleep 2; echo up; sleep 600' "
            ">../out 2>&1 &")
    linux_6_1.wait_until(f"grep -qx up {user.home}/out")
    user.run("seq 10000 >kept.txt; git add kept.txt; git commit -qm kept", "--name", "finished")
    # The sync is done in the background.
    linux_6_1.wait_until("! pgrep -x berm-review")
    linux_6_1.cut_power()
    linux_6_1.boot()
    return user


def test_sandbox_that_was_running_is_flagged(user):
    assert "the machine went down before running was synced" in user.berm("ls").err
    assert [entry["name"] for entry in user.json("ls") if entry["unsynced"]] == ["running"]
    assert "not synced" in user.doctor("state")["detail"]


def test_sandbox_that_had_exited_is_not_flagged_and_is_whole(user):
    listing = user.berm("ls")
    assert "finished" in listing.out and "finished" not in listing.err
    user.berm("apply", "finished")
    assert user.sh("git log -1 --format=%s; seq 10000 | cmp - kept.txt").out == "kept\n"


def test_sandbox_that_was_running_can_be_continued(user):
    assert user.run("cat README.md", "--name", "running").out == "A project.\n"
