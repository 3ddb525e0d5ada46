"""What is the same in every tier that takes commands. More such tests are marked where they are."""

import hashlib
import random
import signal
import socket

import pytest

from postgres import branch
from world import wait_until

pytestmark = pytest.mark.every_tier


def test_exit_codes_streams_and_the_user(world):
    world.create()
    assert [world.berm("exec", "box", "--", *argv, status=None).returncode for argv in (
        ["true"], ["sh", "-c", "exit 7"], ["sh", "-c", "kill -TERM $$"], ["absent"],
        ["./README.md"])] == [0, 7, 143, 127, 126]
    data = random.Random(1).randbytes(2_000_000)
    result = world.berm("exec", "box", "--", "sh", "-c", "cat; echo aside > /dev/stderr",
                        input=data, text=False)
    assert (result.stdout, result.stderr) == (data, b"aside\n")
    own = "id -u; id -g; umask; hostname; pwd; ls"
    assert world.exec(own) == world.host(own)


def test_files_are_reviewed_and_applied(world):
    world.write({".env": "KEY=1\n"})
    world.write({"private": "x", "data/given": "given\n", "out/.keep": ""}, under=world.home)
    world.run("""echo more >> README.md; rm src/lines.txt; ln -s README.md link
        git mv docs manual; printf '#!/bin/sh\\n' > tool; chmod +x tool; ./tool
        cp ~/data/given ~/out/copy; echo scratch > /tmp/scratch
        test ! -e .env; test ! -e ~/private
        if echo x > ~/data/given; then exit 1; fi""", "--read", "~/data", "--write", "~/out")
    assert world.changes() == {"README.md": "modified", "src/lines.txt": "deleted", "link": "added",
                               "manual/guide.md": "renamed", "tool": "added"}
    assert world.read("README.md") == "A project.\n"
    assert [(world.home / name).read_text() for name in ("out/copy", "data/given")] == [
        "given\n"] * 2
    world.berm("apply")
    assert world.read("link") == "A project.\nmore\n" and not world.exists("docs")


def test_real_programs(world):
    world.write({"hello.c": '#include <stdio.h>\nint main(void) { return !puts("from C"); }\n'})
    result = world.run("""gcc -o /tmp/hello hello.c; /tmp/hello; node -p '"from " + "node"'
        /usr/bin/python3 -ISc 'print("from python")'
        git add -A; git commit -qm inside""")
    assert result.stdout == "from C\nfrom node\nfrom python\n"
    assert [commit["subject"] for commit in world.json("diff")["commits"]] == ["inside"]


def test_a_terminal_has_a_size_line_editing_and_signals(screen):
    screen.type("berm run -- sh -c 'trap \"stty size\" WINCH; trap \"exit 9\" INT; "
                "echo UP$((1+1)); read x; echo got-$x; while :; do sleep 0.1; done'; "
                "echo status=$?", "UP2")
    screen.press("gone", "C-u", "typo", "BSpace", "ed", "Enter")
    screen.wait("got-typed")
    screen.tmux("resize-window", "-x", "90", "-y", "30")
    screen.wait("30 90")
    screen.press("C-c")
    screen.wait("status=9")


def test_a_size_that_has_not_changed_is_no_signal(screen):
    screen.type("berm run -- bash -c 'trap \"n=\\$((n+1))\" WINCH; echo UP$((1+1)); "
                "until read x; do :; done; sleep 0.3; echo ${n:-0} signal\"s\"'", "UP2")
    screen.signal(signal.SIGWINCH)
    screen.press("Enter")
    screen.wait("signals")
    assert "\n0 signals" in screen.text()


def test_the_network_is_closed_but_for_the_rules_and_a_secret_stays_outside(world, servers, lab):
    body = random.Random(2).randbytes(1_000_000)
    web = servers.web({"/large": body})
    result = world.run("""curl -sS -H "Authorization: Bearer $TOKEN" https://api.test/large |
            sha256sum; echo $TOKEN; ! curl -s http://other.test/""",
                       "--allow", "api.test", "--secret", "TOKEN@api.test",
                       env={"TOKEN": "the-real-token"})
    digest, _, placeholder = result.stdout.split()
    assert digest == hashlib.sha256(body).hexdigest() and placeholder.startswith("berm_")
    assert web.requests[0].headers["Authorization"] == "Bearer the-real-token"
    assert "blocked other.test" in result.stderr and "other.test" not in lab.asked


def test_ports_and_sockets_lead_in_and_out(world, servers):
    servers.tcp(port=7007, address="127.0.0.1")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(world.home / "s"))
        listener.listen()
        live = world.live("--host-port", "7007", "--publish", "8099:8080", "--socket", "~/s")
        live.do("echo by-path | socat -u - UNIX:$HOME/s")
        assert listener.accept()[0].recv(99) == b"by-path\n"
    assert live.do("echo out | socat -t 5 - TCP:localhost:7007") == "out\n"
    live.do("socat TCP-LISTEN:8080,fork,reuseaddr 'SYSTEM:echo in' & true")
    wait_until(lambda: world.host("socat -u TCP:127.0.0.1:8099 -", status=None) == "in\n",
               "the server inside")
    assert live.do("socat -u TCP:127.0.0.1:8080 -") == "in\n"


def test_a_database_is_a_branch(world, app):
    before = app.dump()
    assert branch(world, "DELETE FROM lines; SELECT count(*) FROM lines").stdout == "0\n"
    assert "40 rows deleted" in world.berm("diff").stdout and app.dump() == before


@pytest.mark.slow_when_emulated
def test_the_limits_of_time_memory_processes_and_disk(world):
    assert "time limit" in world.run("trap '' TERM; sleep 60", "--time", "1s", status=124).stderr
    assert "disk limit of 5M" in world.run("head -c 50M /dev/zero > big; sleep 20", "--disk", "5M",
                                           "--rm", status=137).stderr
    result = world.run("""sh -c 'for i in $(seq 40); do sleep 30 & echo; done' || true
        exec dd if=/dev/zero of=/dev/null bs=250M count=9999""",
                       "--processes", "10", "--memory", "100M", status=137)
    assert result.stdout == "\n" * 8
    assert "process limit of 10" in result.stderr and "memory limit of 100M" in result.stderr


def test_commands_and_opens_are_in_the_log_and_rules_hold(world, tier):
    live = world.live("--audit", "files", "--ask-command", "touch *", "--deny-command", "rm *")
    live.do("cd docs; cat guide.md; ! rm guide.md 2>&-; ! unshare -U true 2>&-; touch a & true")
    world.berm("approve", world.waiting()[0]["id"])
    live.do("wait $!; test -e a; test -e guide.md")
    live.end()
    shell, = world.events(kind="command", argv=["sh"])
    command, = world.events(kind="command", argv=["cat", "guide.md"], parent=shell["pid"],
                            dir=str(world.project / "docs"))
    opened, = world.events(kind="open", path=str(world.project / "docs/guide.md"))
    refused, = world.events(kind="syscall", call="unshare", decision="deny")
    assert {event.get("reported_by") for event in (command, opened, refused)} == {
        None if tier == "process" else "guest"}
    assert ("cat guide.md (guest-reported)" in world.berm("log").stdout) == (tier != "process")
    assert world.events(kind="start")[0]["tier"] == tier == world.json("ls")[0]["tier"]


def test_pause_stops_it_and_kill_ends_it_and_keeps_its_changes(world):
    ticks = world.home / "out/ticks"
    ticks.parent.mkdir()
    run = world.start("touch evidence; while :; do echo >> ~/out/ticks; sleep 0.02; done",
                      "--write", "~/out")
    wait_until(ticks.exists, "the first tick")
    world.berm("pause")
    world.host("sleep 0.3")
    size = ticks.stat().st_size
    world.host("sleep 0.3")
    assert ticks.stat().st_size == size
    world.berm("resume")
    wait_until(lambda: ticks.stat().st_size > size + 2, "more ticks")
    world.berm("kill")
    assert run.wait(10) == 137 and world.changes() == {"evidence": "added"}


def test_files_are_copied_in_and_out_and_a_sync_shows(world):
    world.create()
    world.write({"given/a": "a\n"}, under=world.home)
    world.berm("cp", world.home / "given", "box:/tmp/")
    assert world.exec("cat /tmp/given/a README.md; echo b > /tmp/b") == "a\nA project.\n"
    world.berm("cp", "box:/tmp/b", world.home / "b")
    assert (world.home / "b").read_text() == "b\n"
    world.host("echo later > README.md; git commit -qam later")
    world.berm("sync", "box")
    assert world.exec("cat README.md; git log -1 --format=%s") == "later\nlater\n"
