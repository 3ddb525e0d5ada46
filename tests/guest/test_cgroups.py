"""Hard limits, by every route on which berm can come to a cgroup."""

import pytest

from machine import ROOT, USER, Account

TOP = "/sys/fs/cgroup"
SYSTEMD_USER = f"env XDG_RUNTIME_DIR=/run/user/{USER}"
IN_SCOPE = f"{SYSTEMD_USER} systemd-run --user --scope -q"
WATCHDOG = "held by rlimits and a watchdog"


def delegate(user, *below):
    """Gives the user a cgroup v2 subtree, and returns its path."""
    top = f"{TOP}/{user.name}"
    user.sudo(f"mkdir {top} {' '.join(f'{top}/{name}' for name in below)}; chown -R {USER} {top}")
    return top


def own_cgroup(request):
    """As for a service with Delegate=yes: berm is alone in a cgroup that is its user's."""
    user = Account(request.getfixturevalue("linux_6_12"))
    user.cgroups = [delegate(user)]
    return user


def parent_cgroup(request):
    """As in a terminal: berm shares a cgroup, and the one above is its user's too."""
    user = Account(request.getfixturevalue("linux_6_12"))
    user.cgroups = [f"{delegate(user, 'terminal')}/terminal"]
    user.sh("sleep 3600 &")
    return user


def systemd_scope(request):
    """As over SSH: berm's cgroup is root's, and the user has a service manager."""
    return Account(request.getfixturevalue("systemd"))


def version_1(request):
    user = Account(request.getfixturevalue("linux_6_1"))
    user.cgroups = [f"{TOP}/{controller}/{user.name}" for controller in ("memory", "pids", "cpu")]
    user.sudo(f"mkdir {' '.join(user.cgroups)}; chown -R {USER} {' '.join(user.cgroups)}")
    return user


@pytest.fixture(params=[own_cgroup, parent_cgroup, systemd_scope, version_1])
def user(request):
    return request.param(request)


def test_doctor_names_the_cgroup_version(user):
    version = 1 if user.machine.cgroups == "v1" else 2
    limits = user.doctor("limits")
    assert limits["status"] == "ok"
    assert f"cgroup v{version} holds memory, processes, CPU" in limits["detail"]


def test_memory_limit_kills_and_is_named(user):
    result = user.run("dd if=/dev/zero of=/dev/null bs=100M count=1; sleep 60", "--memory", "32M",
                      status=137)
    assert "the memory limit of 32M was reached" in result.err
    assert WATCHDOG not in result.err


def test_memory_limit_counts_files_in_tmp(user):
    result = user.run("for dir in /tmp /dev/shm; do head -c 24M /dev/zero >$dir/file; done\n"
                      "echo survived", "--memory", "32M", status=137)
    assert "the memory limit of 32M was reached" in result.err
    assert result.out == ""


def test_process_limit_holds_and_is_named(user):
    result = user.run("for n in 2 3 4 5 6 7 8; do sleep 60 & echo $n; done", "--processes", "5",
                      status=2)
    assert result.out.split() == ["2", "3", "4", "5"]
    assert "the process limit of 5 was reached" in result.err
    assert WATCHDOG not in result.err


def test_cpu_limit_holds_and_is_named(user):
    result = user.berm("run", "--cpus", "0.25", "--", "bash", "-c",
                       "TIMEFORMAT='%R %U %S'; SECONDS=0\n"
                       "{ time while ((SECONDS < 2)); do :; done; } 2>&1")
    elapsed, *used = map(float, result.out.split())
    assert sum(used) < 0.4 * elapsed
    assert "the CPU limit of 0.25 was reached" in result.err
    assert WATCHDOG not in result.err


def test_strict_profile_starts_with_hard_limits(user):
    result = user.run("echo started", "--profile", "strict", "--tier", "process")
    assert (result.out, result.err) == ("started\n", "")


def test_no_cgroup_is_left_afterwards(user):
    user.run("sleep 60 &")
    user.machine.wait_until(f"! find {TOP} -name 'berm-*' | grep -q .")


def test_cgroup_of_a_killed_supervisor_goes_with_the_next_run(request):
    user = parent_cgroup(request)
    user.sh("berm run -- sh -c 'echo up; sleep 600' >../out 2>&1 & echo $! >../pid")
    user.machine.wait_until(f"grep -q up {user.home}/out")
    user.sh("pid=$(cat ../pid); kill -KILL $(cat /proc/$pid/task/$pid/children)")
    user.machine.wait_until(f"cd {TOP}/{user.name}; grep -q 'populated 0' berm-*/cgroup.events")
    user.machine.wait_until(f"! kill -0 $(cat {user.home}/pid)")
    user.run("true")
    user.machine.wait_until(f"! ls -d {TOP}/{user.name}/berm-*")


def test_other_processes_are_not_moved_out_of_their_cgroup(request):
    user = own_cgroup(request)
    result = user.sh("berm doctor >&2; berm run -- true; cat /proc/$$/cgroup")
    assert result.out == f"0::/{user.name}\n"


def test_sandbox_does_not_leave_a_cgroup_that_someone_limited(request):
    user = parent_cgroup(request)
    user.sudo(f"echo +memory >{TOP}/{user.name}/cgroup.subtree_control\n"
              f"echo 300M >{user.cgroups[0]}/memory.max")
    assert WATCHDOG in user.run("true", "--memory", "600M").err


def test_root_gets_a_scope_from_the_system_manager(systemd):
    root = Account(systemd, ROOT)
    result = root.run("dd if=/dev/zero of=/dev/null bs=100M count=1; sleep 60", "--memory", "32M",
                      "--enforce", "hard", status=137)
    assert "the memory limit of 32M was reached" in result.err


def test_limits_outlast_a_reload_of_systemd(systemd):
    """systemd turns off the controllers in its cgroups that none of its own units needs."""
    user = Account(systemd)
    berm = "berm run --cpus 0.5 --memory 64M --processes 9 -- sh -c 'echo up; sleep 600'"
    # One beside a shell, as in a desktop's terminal, and one that has a scope to itself.
    for number, script in enumerate([f"{berm}; exit", f"exec {berm}"]):
        user.sh(f'{IN_SCOPE} sh -c "{script}" >../{number} 2>&1 &')
        systemd.wait_until(f"grep -qx up {user.home}/{number}")
    try:
        user.sh(f"{SYSTEMD_USER} systemctl --user daemon-reload; {IN_SCOPE} true")
        limits = user.sh(f"for cgroup in $(find {TOP} -name 'berm-*-*'); do\n"
                         "cd $cgroup; cat cpu.max memory.max pids.max; done")
        assert limits.out.splitlines() == ["50000 100000", str(64 << 20), "10"] * 2
    finally:
        user.sh("kill $(pgrep -x berm)")


def test_memory_limit_in_a_desktop_terminal_outlasts_a_reload_without_a_new_scope(systemd):
    user = Account(systemd)
    berm = "berm run --memory 64M --processes 9 -- sh -c 'echo up; sleep 600'"
    systemd.wait_until(f"! find {TOP} -name 'berm-*' | grep -q .")
    user.sh(f'{IN_SCOPE} sh -c "{berm}; exit" >../out 2>&1 &')
    systemd.wait_until(f"grep -qx up {user.home}/out")
    try:
        user.sh(f"{SYSTEMD_USER} systemctl --user daemon-reload; {IN_SCOPE} true")
        limits = user.sh(f"cd {TOP}/user.slice/*/user@*/app.slice/berm-*; cat memory.max pids.max")
        assert limits.out.split() == [str(64 << 20), "10"]
    finally:
        user.sh("kill $(pgrep -x berm)")


def test_strict_profile_is_refused_where_no_cgroup_is_the_users(kernel):
    result = Account(kernel).run("true", "--profile", "strict", "--tier", "process", status=125)
    assert "hard limits" in result.err and "--enforce best-effort" in result.err
