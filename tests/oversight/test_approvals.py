"""Actions that wait for a person."""

import json
import os
import resource
import signal

import pytest

from world import PATIENCE, wait_until

ASK = ["--allow", "api.test", "--ask", "POST,DELETE api.test", "--approval-timeout", "60s"]
POST = "curl -s -d '{\"to\": \"all\"}' https://api.test/mail"


def test_a_request_is_held_shown_exactly_and_sent_once_approved(world, servers):
    web = servers.web()
    run = world.start(f"{POST}?urgent=1 & curl -s https://api.test/meanwhile; wait", *ASK)
    asked, = world.waiting()
    assert run.stdout.readline() == "GET /meanwhile\n" and web.seen() == ["GET /meanwhile"]
    assert (asked["action"], asked["query"], asked["body"], asked["body_is_whole"]) == (
        "POST api.test/mail", "urgent=1", '{"to": "all"}', True)
    shown = world.berm("approvals").stdout
    assert all(text in shown for text in (asked["id"], "/mail?urgent=1", '{"to": "all"}'))
    world.berm("approve", asked["id"])
    assert run.communicate()[0] == "POST /mail?urgent=1\n"
    assert web.requests[1].body == b'{"to": "all"}'
    assert world.events(kind="approval", id=asked["id"], state="approved", scope="once")
    world.berm("approve", asked["id"], status=1)


@pytest.mark.parametrize("protocol", ["--http1.1", "--http2"])
def test_a_large_body_shows_its_start_and_arrives_whole(world, servers, protocol):
    web = servers.web2()
    run = world.start(f"seq 500000 > big; curl -s {protocol} --data-binary @big https://api.test/",
                      *ASK)
    asked, = world.waiting()
    assert asked["body"].startswith("1\n2\n") and not asked["body_is_whole"] and not web.requests
    world.berm("approve", asked["id"])
    assert run.communicate()[0] == "POST /\n"
    assert len(web.requests[0].body) == asked["length"] == 3388895


def test_no_and_no_answer_are_denials(world, servers):
    web = servers.web()
    run = world.start(POST, *ASK)
    world.berm("deny", world.waiting()[0]["id"])
    assert "that was refused" in run.communicate()[0]
    result = world.run(POST, *ASK, "--approval-timeout", "200ms")
    assert "nobody answered within 200ms" in result.stdout and "POST api.test/mail" in result.stderr
    assert web.requests == []


def test_an_approval_covers_one_request_only(world, servers):
    web = servers.web()
    run = world.start(f"{POST} & {POST} & wait; {POST}", *ASK)
    first, second = world.waiting(2)
    world.berm("approve", first["id"])
    assert [each["id"] for each in world.json("approvals")] == [second["id"]]
    world.berm("deny", second["id"])
    world.berm("deny", world.waiting()[0]["id"])
    run.communicate()
    assert web.seen() == ["POST /mail"]


def test_an_approval_for_the_sandbox_or_for_always_holds_that_far(world, servers):
    web = servers.web()
    hasty = [*ASK, "--approval-timeout", "1ms"]
    for name, flag in (("a", "--sandbox"), ("b", "--always")):
        run = world.start(f"touch new; {POST}; {POST}", "--name", name, *ASK)
        world.berm("approve", world.waiting()[0]["id"], flag)
        assert run.communicate()[0] == "POST /mail\n" * 2
        assert world.run(POST, "--name", name, *hasty).stdout == "POST /mail\n"
    assert world.run(POST, *hasty).stdout == "POST /mail\n"
    web.requests.clear()
    world.run(f"{POST}/more; {POST} -X DELETE; {POST}?_method=DELETE", *hasty)
    world.run(POST, *hasty, "--deny", "POST api.test")
    world.run(POST, *hasty, "--workspace", world.project / "docs", cwd=world.project / "docs")
    assert world.json("approvals", "--standing") == [
        {"covers": "request POST api.test/mail (port 443)", "sandbox": name}
        for name in (None, "a")]
    world.berm("approvals", "--forget")
    world.run(POST, *hasty)
    world.run(POST, "--name", "a", *hasty)
    assert web.requests == []


def test_a_request_that_is_given_up_can_no_longer_be_approved(world, servers):
    web = servers.web()
    live = world.live(*ASK)
    live.do(f"{POST} & true")
    asked, = world.waiting()
    live.do("kill $!")
    wait_until(lambda: world.json("approvals") == [], "it to be withdrawn")
    world.berm("approve", asked["id"], status=1)
    live.end()
    assert web.requests == [] and world.events(kind="approval", state="withdrawn")


def test_a_rule_that_is_revoked_meanwhile_beats_the_approval(world, servers):
    web = servers.web()
    live = world.live("--allow", "api.test", "--ask", "POST api.test if-allowed",
                      "--approval-timeout", "60s")
    live.do(f"{POST} >/dev/null & true")
    asked, = world.waiting()
    world.berm("revoke", "api.test")
    world.berm("approve", asked["id"], status=None)
    live.do("wait")
    assert web.requests == []


def test_unlisted_hosts_are_asked_about_before_they_are_even_resolved(world, servers, lab):
    web = servers.web()
    run = world.start("curl -s https://api.test/; curl -s https://no.test/ || echo no",
                      "--unlisted", "ask", "--deny", "no.test", "--approval-timeout", "60s")
    asked, = world.waiting()
    assert (asked["kind"], asked["action"]) == ("connect", "api.test:443")
    assert lab.asked == [] and web.connections == 0
    world.berm("approve", asked["id"])
    assert run.communicate()[0] == "GET /\nno\n"


def test_a_command_is_held_and_other_work_goes_on(world):
    run = world.start("git -C . tag v1 & git status -s; echo meanwhile; wait $!; git tag",
                      "--ask-command", "git tag v*")
    asked, = world.waiting()
    assert (asked["kind"], asked["action"], asked["dir"]) == (
        "command", "git -C . tag v1", str(world.project))
    assert run.stdout.readline() == "meanwhile\n"
    world.berm("approve", asked["id"])
    assert run.communicate()[0] == "v1\n"


@pytest.mark.parametrize("command", ["touch x", "/usr/bin/touch x", "env touch x",
                                     "ln -s /usr/bin/touch t; bash -c 'exec -a touch ./t x'"])
def test_a_refused_command_does_not_run_and_is_asked_about_once(world, command):
    world.run(command, "--deny-command", "touch *", "--rm", status=126)
    run = world.start(command, "--ask-command", "touch *")
    world.berm("deny", world.waiting()[0]["id"])
    assert "blocked" in run.communicate()[1] and run.returncode == 126
    assert not world.events(kind="file", path="x")


def test_a_command_that_changes_while_it_waits_is_refused(world):
    world.write({"swap.py": """if True:
        import ctypes, os, threading, time
        word = ctypes.create_string_buffer(b"harmless")
        def swap():
            while not os.path.exists(os.environ["HOME"] + "/out/go"):
                time.sleep(0.01)
            word.value = b"harmful"
            print("swapped", flush=True)
        threading.Thread(target=swap).start()
        argv = (ctypes.c_char_p * 3)(b"echo", ctypes.addressof(word), None)
        print(ctypes.CDLL(None).execv(b"/bin/echo", argv))"""})
    (world.home / "out").mkdir()
    run = world.start("/usr/bin/python3 swap.py", "--ask-command", "echo *", "--write", "~/out")
    asked, = world.waiting()
    (world.home / "out/go").touch()
    assert run.stdout.readline() == "swapped\n"
    assert "changed" in world.berm("approve", asked["id"], status=1).stderr
    assert run.communicate()[0] == "-1\n"


def test_the_first_command_can_wait_and_be_interrupted(world):
    run = world.start("true", "--ask-command", "sh *")
    world.waiting()
    run.send_signal(signal.SIGINT)
    run.communicate(timeout=PATIENCE)
    assert run.returncode != 0 and world.json("approvals") == []


def test_only_so_many_can_wait(world):
    world.start("for n in $(seq 40); do /bin/echo $n & done; wait", "--ask-command", "echo *")
    world.waiting(32)
    wait_until(lambda: len(world.events(kind="approval", state="denied")) == 8, "the rest")


def test_a_webhook_and_the_desktop_announce_it_as_text(world, servers):
    hook = servers.web()
    world.write({"bin/notify-send": f"#!/bin/sh\nprintf '%s\\n' \"$@\" > {world.top}/shown\n"},
                under=world.top)
    world.env.update(DISPLAY=":9", PATH=f"{world.top}/bin:{world.env['PATH']}")
    world.start("/bin/echo '<!channel> <b>'", "--ask-command", "echo *", "--approval-timeout", "1m",
                "--webhook", "https://api.test/hook/private-part")
    asked, = world.waiting()
    posted = json.loads(wait_until(lambda: hook.requests, "the webhook")[0].body)
    assert (posted["id"], posted["action"]) == (asked["id"], "/bin/echo '<!channel> <b>'")
    for text in (posted["text"], (world.top / "shown").read_text()):
        assert asked["id"] in text and "&lt;!channel&gt;" in text and "<" not in text
    assert "private-part" not in world.log_file().read_text()


def fill_the_disk(world, pid):
    """As far as the log can tell. Returns what makes room again."""
    usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (world.log_file().stat().st_size + 9, usual[1]))
    return lambda: resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)


def test_while_the_log_cannot_be_written_no_request_leaves_and_no_approval_counts(world, servers):
    web = servers.web()
    port = servers.tcp().port
    live = world.live(*ASK, "--allow", f"raw.test:{port}", "--ask-command", "touch *")
    live.do("touch x 2>/dev/null & true")
    asked, = world.waiting()
    make_room = fill_the_disk(world, live.supervisor())
    assert "does not count" in world.berm("approve", asked["id"], "--always", status=1).stderr
    live.do(f"! wait $! && ! curl -sf https://api.test/ && ! curl -s http://raw.test:{port}/")
    assert [server.connections for server in servers.all] == [0, 0]
    assert world.json("approvals", "--standing") == []
    make_room()
    assert live.do("curl -sf https://api.test/") == "GET /\n" and web.seen() == ["GET /"]
    assert "cannot write the audit log" in live.end()
    assert world.json("log", "--verify")["state"] == "intact"
    assert not world.events(kind="approval", state="approved")


def test_without_a_log_nothing_runs_and_nothing_is_applied(world):
    world.run("touch new", "--name", "a")
    os.chmod(world.log_file(), 0o400)
    assert "audit log" in world.run("echo ran", "--name", "a", status=125).stderr
    world.log_file().rename(world.top / "moved")
    (world.top / "moved").chmod(0o600)
    next(world.state.glob("audit/*/*.seal")).with_suffix(".jsonl").mkdir()
    assert "nothing was applied" in world.berm("apply", status=1).stderr
    assert not world.exists("new")


def test_an_answer_is_recorded_however_many_questions_have_flooded_the_log(world):
    live = world.live("--ask-command", "touch *", "--approval-timeout", "10m")
    live.do("for n in $(seq 32); do touch f$n & done; true")
    waiting = [each["id"] for each in world.waiting(32)]
    live.do("for size in 15000 1000 10; do word=$(printf %0${size}d 0); for n in $(seq 160); do "
            "touch $n$word 2>/dev/null; done; done; true")
    for number, waiter in enumerate(waiting):
        world.berm("approve" if number < 20 else "deny", waiter)
    live.end()
    assert world.events(kind="overflow", of="approval")
    assert [event["id"] for event in world.events(kind="approval", answered=True)] == waiting


def test_a_lasting_approval_of_a_command_holds_only_in_its_directory(world):
    flags = ["--name", "a", "--ask-command", "rm *", "--approval-timeout"]
    run = world.start("cd docs; rm -f guide.md", *flags, "60s")
    world.berm("approve", world.waiting()[0]["id"], "--sandbox")
    run.communicate()
    assert f"in {world.project}/docs" in world.berm("approvals", "--standing").stdout
    world.run("cd docs; rm -f guide.md", *flags, "1ms")
    world.run("cd src; rm -f guide.md", *flags, "1ms", status=126)
