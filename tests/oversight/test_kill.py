"""`kill`, `pause` and `resume`."""

import os
import signal
import subprocess
import threading
import time
from pathlib import Path

from lab import SERVER
from world import BERM, PATIENCE, descendants, name_of, processes_with, wait_until


def test_kill_ends_processes_that_fork_as_fast_as_they_can(world):
    """The forking stops by itself after 20 seconds, and never has more than 40 lines."""
    world.write({"forker-7731.py": """if True:
        import os, signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        end = time.time() + 20
        gate, opener = os.pipe()
        for _ in range(39):
            if os.fork() == 0:
                break
        else:
            print("forking", flush=True)
        os.close(opener)
        os.read(gate, 1)
        while time.time() < end:
            try:
                if os.fork():
                    os._exit(0)
                os.setsid()
            except OSError:
                pass"""})
    run = world.start("touch kept; /usr/bin/python3 forker-7731.py; sleep 30", "--name", "a",
                      "--processes", "100")
    assert run.stdout.readline() == "forking\n"
    time.sleep(0.3)
    assert world.json("kill", "a") == {"killed": ["a"]}
    assert not processes_with("forker-7731", "python3")
    run.communicate()
    assert run.returncode == 137 and world.changes() == {"kept": "added"}
    assert world.events(kind="kill") and world.events(kind="end", status=137)
    assert world.json("log", "--verify")["state"] == "intact"


def test_kill_closes_connections_and_denies_what_waits(world, servers):
    closed = threading.Event()

    def talk(connection):
        connection.send(b"hello\n")
        try:
            connection.recv(1)
        finally:
            closed.set()

    port = servers.tcp(talk).port
    run = world.start(f"touch x & bash -c 'cat </dev/tcp/raw.test/{port}'", "--allow",
                      f"raw.test:{port}", "--ask-command", "touch *", "--approval-timeout", "1m")
    assert run.stdout.readline() == "hello\n"
    world.waiting()
    world.berm("kill")
    assert closed.wait(PATIENCE) and world.events(kind="approval", state="withdrawn")
    assert world.events(kind="connection", received=6)


def test_kill_all_reaches_every_workspace_and_those_that_are_paused(world):
    (world.home / "other").mkdir()
    lives = [world.live("--name", "a"), world.live("--name", "b")]
    assert "several" in world.berm("kill", status=1).stderr
    world.berm("pause", "b")
    assert sorted(world.json("kill", "--all", cwd=world.home / "other")["killed"]) == ["a", "b"]
    assert [live.process.wait(PATIENCE) for live in lives] == [137, 137]
    assert world.json("kill", "--all") == {"killed": []}


def test_kill_keeps_the_changes_also_of_a_run_that_would_discard_or_apply_them(world):
    for name, flag in (("a", "--rm"), ("b", "--apply")):
        live = world.live("--name", name, flag)
        live.do("touch evidence")
        world.berm("kill", name)
        live.end()
        assert world.changes(name) == {"evidence": "added"} and not world.exists("evidence")


def test_kill_says_when_there_is_nothing_to_kill(world):
    assert "nothing runs" in world.berm("kill", status=1).stderr
    world.run("touch new", "--name", "a")
    assert "not running" in world.berm("kill", "a", status=1).stderr


def test_pause_and_resume(world):
    ticks = world.home / "out/ticks"
    ticks.parent.mkdir()
    world.start("while :; do echo >> ~/out/ticks; sleep 0.01; done", "--write", "~/out",
                "--time", "60s")
    wait_until(ticks.exists, "the first tick")
    world.berm("pause")
    size = ticks.stat().st_size
    time.sleep(0.5)
    assert world.json("diff")["files"] == []
    time.sleep(0.3)
    assert ticks.stat().st_size == size
    world.berm("resume")
    wait_until(lambda: ticks.stat().st_size > size, "another tick")
    wait_until(lambda: world.events(kind="pause") and world.events(kind="resume"), "the events")


def test_pause_returns_only_once_the_processes_have_stopped(world):
    live = world.live("--name", "a")
    inside = {name_of(pid): pid for pid in descendants(live.supervisor())}
    os.kill(inside["berm-init"], signal.SIGSTOP)
    with subprocess.Popen([BERM, "pause", "a"], cwd=world.project, env=world.env) as pause:
        wait_until(lambda: world.states() == {"a": "paused"}, "the supervisor to hear of it")
        waits = world.json("watch") and pause.poll() is None
        os.kill(inside["berm-init"], signal.SIGCONT)
    assert waits and pause.returncode == 0
    assert "(sh) T" in Path(f"/proc/{inside['sh']}/stat").read_text()


def test_kill_does_not_need_the_supervisors_help(world):
    live = world.live("--name", "a", "--rm")
    mark = f"sleep 605.{os.getpid()}"
    live.do(f"touch evidence; {mark} & true")
    wait_until(lambda: processes_with(mark), "the sleeper")
    os.kill(live.supervisor(), signal.SIGSTOP)
    assert "did not answer" in world.berm("kill", "a").stderr
    wait_until(lambda: not processes_with(mark), "the processes to end")
    live.end()
    assert world.changes("a") == {"evidence": "added"} and world.events("a", kind="kill")
    assert world.json("log", "--verify")["state"] == "interrupted"


def test_kill_does_not_wait_for_a_sink_that_hangs(world, servers):
    port = servers.tcp(lambda connection: connection.makefile("rb").read()).port
    live = world.live("--sink", f"http://{SERVER}:{port}")
    world.berm("kill")
    # One that has waited for the courier to give up says that the sink "is down".
    assert "sink that is slow or down, and sent later" in live.end()
