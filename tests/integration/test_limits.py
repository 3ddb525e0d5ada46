"""Limits as an ordinary user gets them. tests/guest has the same under cgroups."""

import os

import pytest

from world import BERM

HOG = "import time; data = b'x' * (%d << 20); time.sleep(20)"
BUSY = """
import os, time
start = time.monotonic()
for _ in range(3):
    if os.fork() == 0:
        os.sched_setaffinity(0, range(os.cpu_count()))
        while time.monotonic() < start + 2:
            pass
        os._exit(0)
for _ in range(3):
    os.wait()
times = os.times()
print((times.children_user + times.children_system) / (time.monotonic() - start))
"""


def test_time(world):
    result = world.run("trap 'echo tidied > file; exit 0' TERM; sleep 60 & wait", "--time", "3s",
                       status=124)
    assert "time limit of 3s" in result.stderr
    assert world.changes() == {"file": "added"}


def test_time_holds_for_a_command_that_ignores_it(world):
    assert "time limit" in world.run("trap '' TERM; kill -STOP $$; sleep 60", "--time", "0.3",
                                     status=124).stderr


@pytest.mark.parametrize("program", [
    HOG % 200,
    "import os; os.fork(); os.fork(); " + HOG % 30,
    "import mmap, time; m = mmap.mmap(-1, 200 << 20); m.write(b'x' * (20 << 20)); "
    "[m.write(b'x' * (1 << 20)) for _ in range(180)]; time.sleep(20)",
    "import os, time; f = os.memfd_create('m'); "
    "[os.write(f, b'x' * (1 << 20)) for _ in range(200)]; time.sleep(20)",
    "import os; os.system('head -c 60M /dev/zero | tee /tmp/a > /dev/shm/b; sleep 20')",
    """
import ctypes, time
libc = ctypes.CDLL(None); libc.shmat.restype = ctypes.c_void_p
for _ in range(20):
    at = libc.shmat(libc.shmget(0, 10 << 20, 0o1600), None, 0)
    ctypes.memset(at, 1, 10 << 20); libc.shmdt(ctypes.c_void_p(at))
time.sleep(20)""",
], ids=["one", "tree", "shared", "memfd", "tmpfs", "sysv"])
def test_memory(world, program):
    assert "memory limit of 100M" in world.python(program, "--memory", "100M", status=137).stderr


def test_memory_that_is_shared_counts_once(world):
    program = "import os, time; data = b'x' * (50 << 20); os.fork(); os.fork(); time.sleep(0.5)"
    assert "was reached" not in world.python(program, "--memory", "100M").stderr


def test_node_runs_under_a_memory_limit(world):
    assert world.berm("run", "--memory", "256M", "node", "-p", "6 * 7").stdout == "42\n"


def test_processes(world):
    result = world.python("""
import os, time
started = 0
try:
    while started < 50:
        if os.fork() == 0:
            time.sleep(20)
        started += 1
except BlockingIOError:
    print(started)""", "--processes", "10")
    assert result.stdout == "9\n" and "process limit of 10" in result.stderr


@pytest.mark.parametrize("script", [
    "head -c 50M /dev/zero > big",
    "mkdir d; exec 3> d/a 4> d/b; chmod 0 d; head -c 4M /dev/zero | tee /dev/fd/3 >&4; sleep 20",
    "for i in 1 2 3 4 5 6 7 8; do head -c 1M /dev/zero > ~/$i; done",
    "exec 3> a 4> b; rm a b; head -c 4M /dev/zero | tee /dev/fd/3 >&4; sleep 20",
], ids=["one", "locked", "home", "unlinked"])
def test_disk(world, script):
    assert "disk limit of 5M" in world.run(script, "--disk", "5M", status=137).stderr


def test_disk_does_not_count_the_workspace(world):
    world.write({"big": b"x" * (10 << 20)})
    assert "was reached" not in world.run("cat big > /dev/null; touch new", "--disk", "1M").stderr


@pytest.mark.parametrize("cpus", [1, 0.3])
def test_cpus(world, cpus):
    result = world.python(BUSY, "--cpus", str(cpus))
    assert float(result.stdout) < cpus + 0.15
    assert f"CPU limit of {cpus}" in result.stderr or cpus >= len(os.sched_getaffinity(0))


def has_no_cgroup(world):
    limits = next(c for c in world.json("doctor")["checks"] if c["name"] == "limits")
    return "cgroup v" not in limits["detail"]


def test_doctor_and_run_agree_on_what_holds_the_limits(world):
    watched = has_no_cgroup(world)
    assert ("watchdog" in world.run("true", "--memory", "1G").stderr) == watched
    assert world.run("true").stderr == ""
    hard = world.run("true", "--memory", "1G", "--enforce", "hard", status=125 if watched else 0)
    assert ("hard limits" in hard.stderr) == watched


def test_strict_profile(world):
    refusal = 125 if has_no_cgroup(world) else 0
    result = world.run("true", "--profile", "strict", status=refusal, env={"BERM_ACCEL": "tcg"})
    assert ("hard limits" in result.stderr) == bool(refusal)
    world.write({".local/bin/tool": "#!/bin/sh\n"}, world.home)
    world.run("""test ! -e ~/.local; cp /bin/true /tmp; if /tmp/true; then exit 1; fi
                 touch ~/kept new""",
              "--profile", "strict", "--tier", "process", "--enforce", "best-effort",
              env={"PATH": f"{world.home}/.local/bin:{world.env['PATH']}"})
    world.run("true", "--continue", status=refusal, env={"BERM_ACCEL": "tcg"})
    world.run("test ! -e ~/kept", "--continue", "--tier", "process", "--enforce", "best-effort")


def test_a_launch_that_runs_out_of_descriptors_says_so(world):
    said = "".join(world.execute(["prlimit", f"--nofile={limit}", BERM, "run", "--rm", "true"],
                                 status=None).stderr for limit in range(20, 32, 2))
    assert "Too many open files" in said and "too large" not in said
