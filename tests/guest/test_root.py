"""berm started by root."""

import pytest

from machine import ROOT, Account


@pytest.fixture
def root(linux_6_12):
    return Account(linux_6_12, ROOT)


def test_command_has_no_capabilities(root):
    lines = root.run("grep -E '^(Cap|NoNewPrivs)' /proc/self/status").out.splitlines()
    assert {name: int(value, 16) for name, value in map(str.split, lines)} == {
        "CapInh:": 0, "CapPrm:": 0, "CapEff:": 0, "CapBnd:": 0, "CapAmb:": 0, "NoNewPrivs:": 1}


def test_shadow_file_is_absent(root):
    root.sh("test -e /etc/shadow")
    names = root.run("ls /etc; test ! -e /etc/shadow").out.split()
    assert "passwd" in names and "shadow" not in names


def test_kernel_settings_cannot_be_written(root):
    before = root.read("/proc/sys/vm/swappiness")
    assert "Read-only" in root.run("echo 7 >/proc/sys/vm/swappiness", status=2).err
    assert root.read("/proc/sys/vm/swappiness") == before


def test_process_limit_holds_although_root_is_exempt_from_its_rlimit(root):
    result = root.run("for n in 2 3 4 5 6 7 8; do sleep 60 & echo $n; done", "--processes", "5",
                      status=2)
    assert result.out.split() == ["2", "3", "4", "5"]


def test_changes_are_contained_and_can_be_applied(root):
    root.run("echo changed >README.md; git commit -qam change")
    assert root.read("README.md") == "A project.\n"
    root.berm("apply")
    assert root.sh("git log -1 --format=%s; cat README.md").out == "change\nchanged\n"
