"""What only the tiers with a kernel of their own do."""

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tiering import MACHINE
from world import BUILD, EMULATED, descendants, processes_with, wait_until

pytestmark = pytest.mark.once
in_guests = pytest.mark.every_tier("gvisor", "microvm")
in_a_machine = pytest.mark.every_tier("microvm")
in_gvisor = pytest.mark.every_tier("gvisor")
KERNEL = os.uname().release


@in_guests
def test_it_has_another_kernel_and_nothing_of_the_hosts_and_dies_with_its_supervisor(world):
    live = world.live()
    assert live.do("uname -r").strip() != KERNEL
    assert live.do("tail -n +3 /proc/net/dev | cut -d: -f1").split() == ["lo"]
    assert live.do("cat /proc/[0-9]*/comm").split()[:2] == ["berm-init", "sh"]
    live.do("kill -9 -1 2>&-; ! (: < /proc/1/mem) 2>&- && touch kept")
    assert set(live.do("awk '/^Cap/ {print $2}' /proc/self/status").split()) == {"0" * 16}
    runtime = live.runtime()
    assert len(runtime) > 4
    os.kill(live.supervisor(), 9)
    wait_until(lambda: not set(runtime) & set(processes_with(" ")), "its end")
    assert world.changes() == {"kept": "added"}


@in_guests
@pytest.mark.slow_when_emulated
def test_the_strict_profile_launches(world, tier):
    flags = ["--enforce", "best-effort"] if tier == "gvisor" else []
    world.run("cp /bin/true /tmp; if /tmp/true; then exit 1; fi; cat README.md",
              "--profile", "strict", *flags)
    assert world.events(kind="open", path=str(world.project / "README.md"), reported_by="guest")


def test_strict_takes_the_strongest_tier_that_is_a_boundary(world):
    world.run("true", "--profile", "strict", "--enforce", "best-effort", env=MACHINE)
    assert world.events(kind="start")[0]["tier"] == "gvisor"


def test_a_strict_script_is_no_consent_to_a_check_on_the_hosts_kernel(world):
    world.write({"empty.js": ""})
    world.run("touch new")
    world.berm("run", "--continue", "--profile", "strict", "--enforce", "best-effort",
               "--tier", "js", "empty.js")
    world.berm("apply", "--check", f"test $(uname -r) != {KERNEL}", env=MACHINE)


def test_what_ran_in_a_guest_is_synced_continued_and_checked_in_one(world):
    inside = f"test $(uname -r) != {KERNEL}"
    world.write({"verify": "#!/bin/sh\nuname -r > .git/kernel\n"})
    world.run("""
        touch new; chmod +x verify; git commit -qm signed --allow-empty
        git cat-file commit @ | sed '/^committer/a gpgsig -----BEGIN PGP SIGNATURE-----' |
            git hash-object -w -t commit --stdin | xargs git update-ref HEAD
        git config log.showSignature true; git config gpg.program ./verify""", "--tier", "gvisor")
    world.host("git commit -qm meanwhile --allow-empty")
    world.run(f"{inside}; test $(cat .git/kernel) = $(uname -r)", "--continue")
    world.berm("apply", "--check", inside)
    assert world.exists("new")


@pytest.mark.parametrize("asked, flags, key", [
    ("gvisor", ["--nesting"], "nesting"), ("gvisor", ["--device", "/dev/zero"], "devices"),
    ("microvm", ["--device", "/dev/zero"], "devices")])
def test_a_key_that_a_tier_cannot_enforce_stops_the_launch(world, asked, flags, key):
    said = world.run("touch ran", "--tier", asked, *flags, env=MACHINE, status=125).stderr
    assert f"the {asked} tier cannot enforce {key}" in said and world.states() == {}


@pytest.mark.parametrize("least, asked, result", [
    ("gvisor", "process", "gvisor"), ("gvisor", "microvm", "microvm"), ("gvisor", "js", "gvisor"),
    ("microvm", "gvisor", "microvm"), ("microvm", "wasm", "microvm"), ("process", "js", "js")])
def test_a_least_tier_is_met_only_by_one_as_strong(world, least, asked, result):
    """A repository may only tighten, by the same order as the ceiling's."""
    world.write({".config/berm/policy.yaml": f"tier: {least}\n"}, under=world.home)
    world.write({"berm.yaml": f"tier: {asked}\n"})
    assert world.json("policy", "show")["tier"] == result


def test_doctor_lists_the_tiers_and_a_bad_accelerator_gets_no_weaker_one(world):
    checks = {check["name"]: check for check in world.json("doctor", env=MACHINE)["checks"]}
    assert checks["gvisor"]["status"] == "ok" and "emulating" in checks["microvm"]["detail"]
    assert {"wasm", "js"} < set(checks)
    said = world.run("touch ran", "--tier", "microvm", env={"BERM_ACCEL": "xen"}, status=125).stderr
    assert "will not use a weaker one" in said and "BERM_ACCEL must be" in said


@in_a_machine
def test_emulation_is_called_no_boundary_even_when_quiet(world):
    assert EMULATED in world.start("true", "--quiet").communicate()[1]


@in_a_machine
def test_clones_of_one_snapshot_have_their_own_random_bytes_and_the_right_time(world):
    seen = [world.run("od -An -tx8 -N8 /dev/urandom; date +%s").stdout.split() for _ in range(2)]
    assert seen[0][0] != seen[1][0] and time.time() - 5 < int(seen[1][1]) <= time.time()


@in_guests
def test_a_pause_stops_threads_that_make_no_calls(world):
    def ticks():
        """The most CPU time that any of its processes has used."""
        used = []
        for pid in live.runtime():
            with contextlib.suppress(OSError):
                fields = Path(f"/proc/{pid}/stat").read_text().split(")")[-1].split()
                used.append(int(fields[11]) + int(fields[12]))
        return max(used)

    world.write({"spin.c": """#include <pthread.h>
        #include <stdio.h>
        void *spin(void *unused) { for (;;); }
        int main(void) {
            pthread_t thread;
            for (int i = 0; i < 3; i++) pthread_create(&thread, NULL, spin, NULL);
            puts("spinning"), fflush(stdout), spin(NULL);
        }"""})
    world.host("cc -pthread -o spin spin.c")
    live = world.live()
    live.do("timeout 60 ./spin > said & until test -s said; do sleep 0.05; done")
    first = ticks()
    wait_until(lambda: ticks() > first + 30, "it to be the busiest")
    world.berm("pause")
    time.sleep(0.3)
    before = ticks()
    time.sleep(0.5)
    assert ticks() - before <= 3
    world.berm("resume")
    wait_until(lambda: ticks() > before + 10, "it to spin again")


@in_a_machine
def test_its_clock_catches_up_after_a_pause(world):
    world.create()
    world.berm("pause", "box")
    time.sleep(1.5)
    world.berm("resume", "box")
    before = time.time()
    assert float(world.exec("date +%s.%N")) > before - 0.5


@in_a_machine
def test_a_spare_is_used_once_and_gc_ends_the_pool(world):
    def spares():
        return list(world.state.glob("pool/*.socket"))

    world.env["BERM_POOL"] = "1"
    try:
        world.run("touch /tmp/mine", "--rm")
        wait_until(spares, "a spare", 60)
        spare, = processes_with(f"berm-machine spare {world.state} ")
        live = world.live()
        assert live.runtime() == [live.supervisor(), *descendants(live.supervisor())]
        live.do("test ! -e /tmp/mine")
        live.end()
        wait_until(lambda: spare not in processes_with(" "), "the spare to end with it")
    finally:
        world.berm("gc", "--all")
    assert not spares() and not list(world.state.glob("machines/*/*"))


@in_gvisor
def test_without_subordinate_ids_a_snapshot_says_that_it_has_only_files(world):
    world.create()
    world.exec("touch new; sleep 60 &")
    assert "gVisor needs subordinate ids" in world.berm("fork", "box", "twin").stderr
    world.exec("test -e new; ! pgrep sleep", "twin")


@pytest.fixture
def rogue(world):
    """Runs a berm whose agent is tests/tiers/rogue.c."""
    place = world.top / "rogue"
    place.mkdir()
    for path in BUILD.glob("berm*"):
        if path.is_file() and path.name != "berm-agent":
            shutil.copy2(path, place)
    shutil.copy2(BUILD / "rogue-agent", place / "berm-agent")
    return lambda how, *flags, **options: world.execute(
        [place / "berm", "run", "--tier", world.tier, *flags, "--", how], **options)


@in_gvisor
def test_a_guest_that_breaks_the_protocol_is_ended_and_its_words_stay_text(rogue):
    for how, why in (("garbage", "a message is malformed"), ("ended", "unknown type"),
                     ("malformed", "its init failed"), ("escapes", r"\x1b]0;owned\x07\x0aberm")):
        assert why in rogue(how, status=137).stderr


@in_gvisor
def test_a_guest_that_floods_is_held_to_its_window_and_its_time(world, rogue):
    unread, output = os.pipe()
    drain = subprocess.Popen(["sh", "-c", "sleep 3; cat > /dev/null"], stdin=unread)
    assert "more than there was room for" in rogue("overrun", stdout=output, status=137).stderr
    os.close(output)
    os.close(unread)
    drain.wait()
    rogue("flood", "--time", "1s", "--name", "flood", status=124)
    assert world.log_file("flood").stat().st_size < 100_000


@in_gvisor
def test_a_guest_cannot_talk_its_way_out_of_a_limit_or_of_its_end(world, rogue):
    world.execute([world.top / "rogue/berm", "create", "box", "--tier", "gvisor",
                   "--memory", "64M"])
    world.has_lasting = True
    world.berm("exec", "box", "--", "vacant")
    began = time.monotonic()
    rogue("stall")
    wait_until(lambda: world.states()["box"] != "running", "its end")
    # After 20 seconds both would end anyway.
    assert time.monotonic() - began < 15
    assert "the memory limit of 64M was reached" in world.berm("log", "box").stdout


@in_guests
def test_a_guest_that_hangs_or_panics_ends_the_run(rogue):
    rogue("hang", "--time", "500ms", status=124)
    assert "the guest has failed" in rogue("panic", status=137).stderr
