"""Each detector, on either side of its threshold, and each response."""

import contextlib
import json
import os
import subprocess
import time

import pytest

from world import PATIENCE, processes_with, wait_until


def calling(call, times):
    return (f"/usr/bin/python3 -c 'import ctypes\nfor _ in range({times}): "
            f"ctypes.CDLL(None).{call}(0, 0, 0, 0, 0)'")


@pytest.mark.parametrize("threshold", [1, 3])
@pytest.mark.parametrize("detector, script", [
    ("syscall", lambda times: calling("init_module", times)),
    ("mount", lambda times: calling("mount", times)),
    ("blocked", lambda times: f"for n in $(seq {times}); do curl -s h$n.test || true; done"),
    ("protected", lambda times: f"mkdir .husky; for n in $(seq {times}); do touch .husky/$n; done"),
])
def test_what_is_counted(world, servers, detector, script, threshold):
    flags = ["--alert", f"{detector}={threshold}"] if threshold > 1 else []
    world.run(script(threshold - 1), *flags)
    assert world.alerts() == []
    world.run(script(threshold), *flags)
    assert world.alerts() == [detector]


@pytest.mark.parametrize("script, alerts", [
    ("rm data/1 && git checkout data/1 && rm data/1? data/[02-9]*", []),
    ("rm -r data", ["deletion"]),
    ("rm -r data; mkdir data", ["deletion"]),
    ("mv data moved", []),
    ("rm -r build", []),
])
def test_mass_deletion_is_fifty_files_that_are_not_ignored_or_moved(world, script, alerts):
    world.write({f"{top}/{number}": "x" for number in range(50) for top in ("data", "build")})
    world.host("git add -A; git commit -qm data")
    said = world.run(script).stderr
    assert world.alerts() == alerts and ("50 files were deleted" in said) == bool(alerts)


def protected_changes(world):
    return {event["path"] for event in world.events(kind="file") if event.get("protected")}


@pytest.mark.parametrize("name", ["lib", "tools/hooks", "vendor/objects", "a/refs/b"])
def test_a_submodules_hooks_and_settings_are_told_of_and_its_routine_is_not(world, name):
    world.host(f"""git init -q ~/library; git -C ~/library commit -q --allow-empty -m v1
                   git submodule -q add ~/library {name}; git commit -qm submodule""")
    update = "git -c protocol.file.allow=always submodule update --init"
    inside = f".git/modules/{name}"
    world.run(f"{update} && cd {name} && git checkout -qb hooks/config && "
              "git commit -q --allow-empty -m v2 && git gc -q")
    assert world.alerts() == []
    world.run(f"install /dev/null {inside}/hooks/pre-commit; git -C {name} config core.pager x; "
              f"touch {inside}/../HEAD")
    assert protected_changes(world) == {f"{inside}/hooks/pre-commit", f"{inside}/config"}
    assert set(world.alerts()) == {"protected"}
    world.host(f"rm -rf .git/modules {name}")
    world.run(update, "--read", "~/library")
    assert protected_changes(world) == {f"{name}/.git"}


def test_every_setting_that_git_obeys_is_told_of(world):
    world.run("rm -rf .git/hooks; ln -s ../src .git/hooks; touch .git/config.worktree")
    assert protected_changes(world) == {".git/hooks", ".git/config.worktree"}


def test_sustained_full_cpu(world):
    """Under a limit of a tenth of a CPU, so that a busy machine can give that much."""
    flags = ["--alert", "cpu=notify 2s", "--cpus", "0.1"]
    world.run("timeout 0.7 sh -c 'while :; do :; done' || sleep 2.5", *flags)
    assert world.alerts() == []
    world.run("while :; do :; done", *flags, "--alert", "cpu=kill 1s", "--time", "50s", status=137)
    assert world.alerts() == ["cpu"]


@pytest.mark.parametrize("size, alerts", [("900K", []), ("1100K", ["upload"])])
def test_unusual_upload(world, servers, size, alerts):
    servers.web()
    world.run(f"head -c {size} /dev/zero | curl -s --data-binary @- https://api.test/",
              "--allow", "api.test", "--alert", "upload=1M")
    assert world.alerts() == alerts


def test_the_time_limit_nearing(world):
    world.run("sleep 0.2", "--time", "100s", "--alert", "time=50%")
    assert world.alerts() == []
    world.run("sleep 1.5", "--time", "100s", "--alert", "time=1%")
    assert world.alerts() == ["time"]


def test_a_new_endpoint_after_three_runs(world, servers):
    servers.web()
    found = []
    for host in "abcad":
        world.run(f"curl -s https://{host}.api.test/", "--allow", "*.api.test")
        found.append([event["text"] for event in world.events(kind="alert")])
    assert found == [[], [], [], [], ["no earlier run here has reached d.api.test:443"]]


def test_creep_is_five_widenings_and_going_back_and_forth_is_none(world):
    def run(*hosts):
        world.run("true", *(word for host in hosts for word in ("--allow", f"{host}.test")))
        return world.alerts()

    assert [run(*hosts) for hosts in ("", "a", "b", "c", "d", "e", "f", "a", "")] == [[]] * 9
    assert [run(*"uvwxyz"[:count]) for count in range(1, 6)] == [[]] * 4 + [["creep"]]


def test_off_log_and_notify(world, servers):
    hook = servers.web()
    for response, alerts in (("off", []), ("log", ["mount"]), ("notify", ["mount"])):
        said = world.run(calling("mount", 1), "--alert", f"mount={response}",
                         "--webhook", "https://api.test/").stderr
        assert world.alerts() == alerts and ("attempt to mount" in said) == (response == "notify")
    posted, = wait_until(lambda: hook.requests, "the webhook")
    assert json.loads(posted.body)["response"] == "notify"


def test_pause_holds_everything_until_resume(world):
    run = world.start(f"{calling('mount', 1)}; sleep 0.5; echo on", "--alert", "mount=pause")
    wait_until(lambda: any(each.get("paused") for each in world.json("watch")), "the pause")
    with pytest.raises(subprocess.TimeoutExpired):
        run.wait(1.5)
    world.berm("resume")
    output, said = run.communicate()
    assert output == "on\n" and "berm resume" in said


def test_kill_ends_a_deletion_and_keeps_what_there_is_to_review(world):
    world.write({f"data/{number}": "x" for number in range(60)})
    mark = f"sleep 604.{os.getpid()}"
    said = world.run(f"{mark} & rm -r data; wait", "--alert", "deletion=kill 60", status=137).stderr
    assert "was killed: 60 files were deleted" in said and not processes_with(mark, "sleep")
    assert len(world.changes()) == 60


def test_a_files_name_cannot_pass_an_alert_off_as_a_limit(world):
    world.run("mkdir .husky; touch '.husky/a was reached (limits.time'; sleep 60",
              "--alert", "protected=kill", status=137)
    assert world.events(kind="notice") and not world.events(kind="limit")


def test_a_request_that_trips_a_kill_does_not_leave(world, servers):
    web = servers.web()
    flags = ["--allow", "api.test", "--alert", "endpoint=kill 1"]
    world.run("true", *flags)
    world.run("curl -s https://api.test/; sleep 20", *flags, status=137)
    assert web.connections == 0


@pytest.mark.parametrize("setting, message", [
    ("deletions=kill", "unknown detector"), ("deletion=stop", "unknown response"),
    ("deletion", "needs a response"), ("time=150%", "below 100"), ("upload=0", "above 0")])
def test_a_wrong_setting_is_refused(world, setting, message):
    assert message in world.run("true", "--alert", setting, status=125).stderr


def test_an_ordinary_build_raises_no_alert(world):
    world.write({"meson.build": "project('a', 'c')\ntest('a', executable('a', 'a.c'))\n",
                 "a.c": "int main(void) { return 0; }\n"})
    world.run("meson setup build && meson test -C build && git add -A && git commit -qm a && "
              "git gc -q && rm -rf build", timeout=120)
    assert world.alerts() == [] and world.json("why") == []


def test_approvals_do_not_use_up_the_announcement_of_a_kill(world, servers):
    hook = servers.web()
    world.run(f"for n in $(seq 22); do touch $n || true; done; {calling('mount', 1)}; sleep 20",
              "--ask-command", "touch *", "--approval-timeout", "1ms", "--alert", "mount=kill",
              "--webhook", "https://api.test/", status=137)
    wait_until(lambda: len(hook.requests) == 21, "the webhooks")
    assert [json.loads(each.body).get("response") for each in hook.requests].count("kill") == 1


@pytest.mark.parametrize("response", ["pause", "kill"])
def test_an_alert_after_the_end_does_not_claim_to_have_stopped_anything(world, response):
    said = world.run("rm README.md", "--alert", f"deletion={response} 1").stderr
    assert [event["response"] for event in world.events(kind="alert")] == ["notify"]
    assert "alert: a file was deleted" in said


@pytest.mark.parametrize("response", ["pause", "kill"])
def test_an_upload_is_stopped_near_its_threshold(world, servers, response):
    received = []

    def drain(connection):
        with contextlib.suppress(OSError):
            while data := connection.recv(1 << 20):
                received.append(len(data))

    port = servers.tcp(drain).port
    run = world.start(f"bash -c 'head -c 300M /dev/zero >/dev/tcp/raw.test/{port}'",
                      "--allow", f"raw.test:{port}", "--alert", f"upload={response} 4M")
    wait_until(lambda: sum(received) > 2 << 20 and world.alerts(), "the alert")
    time.sleep(0.5)
    assert sum(received) <= 5 << 20
    if response == "pause":
        world.berm("resume")
        wait_until(lambda: sum(received) > 6 << 20, "the upload to go on")
        world.berm("kill")
    assert run.wait(PATIENCE) == 137
