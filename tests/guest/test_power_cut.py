"""What a user finds after the machine went down with sandboxes running, finished and applied."""

import pytest

from machine import Account


# From here on, only what berm itself syncs reaches the disk.
NO_WRITEBACK = "sysctl -qw vm.dirty_writeback_centisecs=0; mount -o remount,commit=3600 /; sync"

WORK = "seq 9999 >>README.md; seq 9999 >new.txt; rm docs/guide.md; seq 9999 >docs/other.md"
COMMIT = "; git commit -qm tweak README.md"
STATE = "git status --porcelain; git log --format=%s; grep -rc '' --exclude-dir=.git | sort"
BEFORE = "start\nREADME.md:1\ndocs/guide.md:1\n"
AFTER = (" D docs/guide.md\n?? docs/other.md\n?? new.txt\ntweak\nstart\n"
         "README.md:10000\ndocs/other.md:9999\nnew.txt:9999\n")


def apply_until(user, call, step):
    """Returns whether it got to its end before that step."""
    return user.sh(f"strace -o /dev/null -e trace={call} -e inject={call}:signal=KILL:when={step} "
                   "berm apply", status=None).status == 0


def check_apply(user, finished):
    user.berm("ls")
    if not finished and user.sh(STATE).out == BEFORE:
        user.sh("berm diff; berm apply")
    assert user.sh(STATE).out == AFTER


@pytest.fixture(scope="module")
def applier(linux_6_1):
    applier = Account(linux_6_1)
    applier.run(WORK + COMMIT)
    return applier


@pytest.fixture(scope="module")
def user(linux_6_1, applier):
    user = Account(linux_6_1)
    user.sudo(NO_WRITEBACK)
    user.sh("berm run --name running -- sh -c 'echo lost >lost.txt; sleep 2; echo up; sleep 600' "
            ">../out 2>&1 &")
    linux_6_1.wait_until(f"grep -qx up {user.home}/out")
    user.run("seq 10000 >kept.txt; git add kept.txt; git commit -qm kept", "--name", "finished")
    user.sh("""berm create box; berm exec box -- sh -c 'seq 10000 | tee one > ~/one'; berm stop box
               berm snapshot box pushed; berm exec box -- sh -c 'seq 20000 > two'
               berm snapshot box copied; berm fork box other""")
    # The sync is done in the background.
    linux_6_1.wait_until("! pgrep -x berm-review")
    assert not apply_until(applier, "renameat2", 3)
    linux_6_1.cut_power()
    linux_6_1.boot()
    return user


def test_sandbox_that_was_running_is_flagged(user):
    assert "the machine went down before running was synced" in user.berm("ls").err
    assert [entry["name"] for entry in user.json("ls") if entry["unsynced"]] == ["box", "running"]
    assert "not synced" in user.doctor("state")["detail"]


def test_sandbox_that_had_exited_is_not_flagged_and_is_whole(user):
    listing = user.berm("ls")
    assert "finished" in listing.out and "finished" not in listing.err
    user.berm("apply", "finished")
    assert user.sh("git log -1 --format=%s; seq 10000 | cmp - kept.txt").out == "kept\n"


def test_sandbox_that_was_running_can_be_continued(user):
    assert user.run("cat README.md", "--name", "running").out == "A project.\n"


def test_snapshots_and_forks_are_whole_and_exec_starts_a_sandbox_again(user):
    check = "seq 10000 | cmp - one; cmp one ~/one; seq 20000 | cmp - two"
    user.berm("exec", "other", "sh", "-ec", check)
    assert "the machine went down" in user.berm("exec", "box", "true").err
    user.berm("rewind", "box", "copied")
    user.berm("exec", "box", "sh", "-ec", check)
    user.berm("rewind", "box", "pushed")
    assert user.berm("exec", "box", "ls", "-I", "*.txt").out == "README.md\ndocs\none\n"


def test_an_apply_that_the_power_cut_short_is_rolled_back(user, applier):
    assert "was interrupted" in applier.berm("ls").err
    assert applier.sh(STATE).out == BEFORE
    check_apply(applier, False)


@pytest.mark.slow
def test_a_power_cut_after_each_sync_of_an_apply(linux_6_1):
    """The disk changes only at a sync, so these are all the states that it can be left in."""
    for step in range(1, 60):
        user = Account(linux_6_1)
        user.run(WORK + COMMIT)
        user.sudo(NO_WRITEBACK)
        finished = apply_until(user, "fsync", step)
        linux_6_1.cut_power()
        linux_6_1.boot()
        check_apply(user, finished)
        if finished:
            break
    assert finished and step > 5


@pytest.mark.slow
def test_an_apply_that_has_ended_survives_a_power_cut(linux_6_1):
    user = Account(linux_6_1)
    user.run(WORK + COMMIT)
    user.sudo(NO_WRITEBACK)
    user.berm("apply")
    linux_6_1.cut_power()
    linux_6_1.boot()
    check_apply(user, True)
    user.berm("undo")
    assert user.sh(STATE).out == BEFORE
