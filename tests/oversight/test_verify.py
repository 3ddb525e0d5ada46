"""Telling a whole log from a crash, and both from tampering."""

import hashlib
import hmac
import os
import random
import signal
import time

import pytest

from world import child_named, processes_with, wait_until


@pytest.fixture
def log(world):
    """Its supervisor has gone too, which syncs the log and rewrites the seal after the run."""
    world.run(f"ls; uname; date; touch new # {world.top}/", "--name", "a")
    wait_until(lambda: not processes_with(f"# {world.top}/"), "the supervisor to go")
    return world.log_file()


def verified(world, status=0):
    report = world.json("log", "--verify", status=status)
    return report["state"], report["finding"]


def test_the_chain_is_as_documented(world, log):
    key = (world.state / "audit/key").read_bytes()

    def mac(text):
        return hmac.new(key, text.encode(), hashlib.sha256).hexdigest()

    head = mac(f"log {log.stem}")
    for line in log.read_text().splitlines():
        body = line[:line.rindex(',"hash":"')]
        head = mac(head + body)
        assert line == f'{body},"hash":"{head}"}}'
    assert world.json("log", "--verify") == {
        "sandbox": "a", "state": "intact", "events": len(world.events()), "head": head,
        "finding": ""}


@pytest.mark.parametrize("change, finding", [
    (lambda lines: [line.replace('"uname"]', '"other"]') for line in lines], "line 4 was edited"),
    (lambda lines: lines[:2] + lines[3:], "line 3 was removed"),
    (lambda lines: lines[1:], "line 1 was removed"),
    (lambda lines: [lines[0], lines[2], lines[1], *lines[3:]], "reordered"),
    (lambda lines: lines[:3] + lines[2:], "repeated"),
    (lambda lines: [*lines[:2], "{}\n", *lines[2:]], "line 3 was inserted"),
    (lambda lines: lines[:-1], "cut off"),
    (lambda lines: [*lines[:-1], lines[-1][:40]], "cut off"),
    (lambda lines: [], "cut off"),
    (lambda lines: [*lines, "more"], "added"),
    (lambda lines: [line.replace("\n", "\r\n") for line in lines], "line 1 was edited"),
])
def test_tampering_is_found_and_stays_found(world, log, change, finding):
    log.write_bytes("".join(change(log.read_text().splitlines(True))).encode())
    state, found = verified(world, 1)
    assert state == "tampered" and finding in found
    world.run("true", "--name", "a")
    assert verified(world, 1)[0] == "tampered"


def test_any_changed_byte_is_found(world, log):
    chance = random.Random(1)
    for file in (log, log.with_suffix(".seal")):
        whole = file.read_bytes()
        for place in chance.sample(range(len(whole)), 40):
            changed = bytearray(whole)
            changed[place] ^= 1 << chance.randrange(8)
            file.write_bytes(changed)
            assert verified(world, 1)[0] == "tampered", (file, place)
        file.write_bytes(whole)


@pytest.mark.parametrize("part", [".seal", ".jsonl"])
def test_a_missing_part_is_found(world, log, part):
    log.with_suffix(part).unlink()
    assert "missing" in verified(world, 1)[1]


def test_one_log_cannot_stand_in_for_another(world, log):
    world.run("true", "--name", "b")
    for part in (".seal", ".jsonl"):
        log.with_suffix(part).write_bytes(world.log_file("b").with_suffix(part).read_bytes())
    assert world.json("log", "a", "--verify", status=1)["state"] == "tampered"


def test_a_write_that_was_cut_short_is_a_crash_and_the_log_goes_on(world, log):
    with log.open("a") as file:
        file.write(f'{{"seq":{len(world.events()) + 1},"time":"20')
    assert verified(world)[0] == "interrupted"
    world.run("true", "--name", "a")
    assert verified(world)[0] == "interrupted"
    assert world.events(kind="recovered", lost_events=0) and len(world.events(kind="end")) == 2


def test_a_running_sandbox_verifies(world):
    world.start("while :; do /bin/echo $((n += 1)); done >/dev/null", "--time", "30s")
    wait_until(lambda: world.json("log", "--list") and len(world.events()) > 5, "events")
    assert {verified(world)[0] for _ in range(20)} == {"intact"}


def test_the_supervisor_is_killed_at_random_points_and_the_log_verifies_up_to_there(world):
    chance = random.Random(4)
    for number in range(12):
        process = world.start("echo on; while :; do /bin/echo $((n += 1)) > f$n; done",
                              "--name", f"run-{number}", "--time", "30s")
        process.stdout.readline()
        time.sleep(chance.random() ** 2 * 0.6)
        os.kill(child_named(process.pid, "berm-supervisor"), signal.SIGKILL)
        process.communicate()
    wait_until(lambda: "running" not in world.states().values(), "all to end")
    for report in world.json("log", "--verify", "--all"):
        assert report["state"] == "interrupted" and "killed or crashed" in report["finding"]
        assert report["events"] == len(world.events(report["sandbox"])) > 0


def synced(log):
    return int(log.with_suffix(".seal").read_text().split()[4])


def test_a_reboot_does_not_excuse_an_emptied_log(world, log):
    wait_until(lambda: synced(log) == len(world.events()), "the sync")
    text = " ".join([*log.with_suffix(".seal").read_text().split()[:5], "another-boot "])
    mac = hmac.new((world.state / "audit/key").read_bytes(), f"seal {log.stem} {text}".encode(),
                   hashlib.sha256).hexdigest()
    log.with_suffix(".seal").write_text((text + mac).ljust(255) + "\n")
    assert verified(world)[0] == "intact"
    log.write_text("")
    assert verified(world, 1)[0] == "tampered"


def test_a_running_sandboxs_log_is_synced_and_so_is_that_of_a_short_run_before_it(world, log):
    world.run("true", "--name", "short")
    live = world.live("--name", "long")
    wait_until(lambda: synced(world.log_file("long")) > 1, "the periodic sync")
    live.end()
    wait_until(lambda: synced(world.log_file("short")) == len(world.events("short")), "the sweep")
