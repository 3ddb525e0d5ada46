"""What the log holds."""

import json
import os
import re
import time

import pytest

from world import TOP, wait_until

REFUSED_CALL = "import ctypes; ctypes.CDLL(None).init_module(0, 0, 0)"


def test_it_begins_with_the_policy_and_the_version_and_ends_with_the_status(world):
    world.run("exit 3", "--name", "a", "--memory", "1G", "--env", "TOKEN=not-for-the-log", status=3)
    events = world.events("a")
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert all(event["sandbox"] == "a" and event["time"].endswith("Z") for event in events)
    first, last = events[0], events[-1]
    assert (first["event"], first["schema"], first["argv"]) == ("start", 1, ["sh", "-ec", "exit 3"])
    assert first["version"] in world.berm("--version").stdout
    assert first["policy"]["limits"]["memory"] == "1G"
    assert (last["event"], last["status"]) == ("end", 3)
    assert "not-for-the-log" not in world.log_file().read_text()


def test_commands_have_their_arguments_directory_and_parent(world):
    world.run("cd src; (cat lines.txt 'no such' || true) | env wc -l")
    commands = {event["argv"][0]: event for event in world.events(kind="command")}
    assert set(commands) == {"sh", "cat", "env", "wc"}
    assert commands["cat"]["argv"] == ["cat", "lines.txt", "no such"]
    assert commands["cat"]["dir"] == str(world.project / "src")
    assert commands["cat"]["parent"] == commands["env"]["parent"] == commands["sh"]["pid"]
    assert commands["wc"]["pid"] == commands["env"]["pid"]


def test_a_very_long_command_runs_and_is_recorded_in_part(world):
    assert world.run("/bin/echo $(seq 100000) | wc -w").stdout == "100000\n"
    echo, = world.events(kind="command", program="/bin/echo")
    assert echo["cut"] and echo["argv"][:3] == ["/bin/echo", "1", "2"]
    assert len(json.dumps(echo)) < 64 * 1024


def test_changed_files_are_recorded_while_it_runs(world):
    live = world.live()
    live.do("echo x >> README.md; echo x > new; rm docs/guide.md; mkdir build; touch build/a "
            "build/b .envrc")
    wait_until(lambda: len(world.events(kind="file")) >= 5, "the files")
    live.end()
    files = {event["path"]: event for event in world.events(kind="file")}
    assert {path: event["change"] for path, event in files.items()} == {
        "README.md": "modified", "new": "added", "docs/guide.md": "deleted", "build/": "added",
        ".envrc": "added"}
    assert files["build/"]["ignored"] and files[".envrc"]["protected"]


def test_refused_calls_and_limits_are_recorded(world):
    world.run(f"/usr/bin/python3 -c '{REFUSED_CALL}'")
    call, = world.events(kind="syscall", call="init_module")
    assert (call["decision"], call["error"]) == ("deny", "EPERM") and "python" in call["program"]
    world.run("sleep 30", "--time", "300ms", status=124)
    assert "limits.time" in world.events(kind="limit")[0]["text"]
    assert world.events(kind="end")[0]["status"] == 124


def test_the_level_files_adds_each_open_with_its_outcome(world):
    world.write({".env": "A=1\n", "../notes": "mine\n"})
    script = "cat README.md nothing .env ~/notes || true; echo x > new; echo x > /usr/x || true"
    world.run(script, "--name", "less")
    assert world.events("less", kind="open") == []
    world.run(script, "--name", "more", "--audit", "files")
    opens = {event["path"]: event for event in world.events("more", kind="open")}
    assert [(opens[str(path)]["outcome"], opens[str(path)].get("decision")) for path in (
        world.project / "README.md", world.project / "nothing", world.project / ".env",
        world.home / "notes", world.project / "new", "/usr/x")] == [
        ("found", None), ("absent", None), ("absent", "deny"), ("absent", "deny"),
        ("created", None), ("read-only", "deny")]


def test_the_level_syscalls_adds_every_call_and_refuses_the_same(world):
    program = "import os, ctypes; os.getpgrp(); print(ctypes.CDLL(None).init_module(0, 0, 0))"
    assert world.python(program, "--audit", "syscalls").stdout == "-1\n"
    calls = {event["call"]: event.get("decision") for event in world.events(kind="syscall")}
    assert {"getpgrp": None, "mmap": None, "write": None, "init_module": "deny"}.items() \
        <= calls.items()


@pytest.mark.parametrize("level", ["commands", "files", "syscalls"])
def test_ordinary_work_goes_on_at_each_level(world, level):
    world.run("git mv docs manual; echo x >> README.md; git commit -qam work", "--audit", level)
    assert len(world.json("diff")["commits"]) == 1
    assert world.json("log", "--verify")["state"] == "intact"


def test_apply_undo_and_discard_are_recorded_and_the_log_outlives_them(world):
    world.run("echo x > new", "--name", "a")
    world.host("$BERM apply a; $BERM undo; $BERM discard a")
    events = world.events("a")
    assert [(event["event"], event.get("state")) for event in events[-4:]] == [
        ("apply", "begun"), ("apply", "done"), ("undo", None), ("discard", None)]
    assert events[-4]["paths"] == ["new"]
    assert "done: 1 file, 0 commits" in world.berm("log", "a").stdout
    world.run("echo x > new", "--name", "b", "--rm")
    assert world.states() == {}
    assert [report["state"] for report in world.json("log", "--verify", "--all")] == ["intact"] * 2
    assert [entry["sandbox"] for entry in world.json("log", "--list")] == ["a", "b"]


def test_a_continued_sandbox_has_one_log_and_a_reused_name_has_two(world):
    world.run("touch one", "--name", "a")
    world.run("touch two", "--continue")
    assert len(world.events("a", kind="start")) == 2
    world.berm("discard")
    world.run("true", "--name", "a")
    assert len(world.events("a", kind="start")) == 1
    assert len(world.json("log", "--list")) == 2


def test_gc_keeps_a_log_for_its_retention_and_while_its_sandbox_is_there(world):
    world.write({"short.yaml": "audit: {retain: 10d}\n", "ever.yaml": "audit: {retain: none}\n"},
                under=world.top)
    runs = {"young": (89, "--rm"), "old": (91, "--rm"), "pending": (91,),
            "short": (11, "--rm", "--policy", world.top / "short.yaml"),
            "ever": (9999, "--rm", "--policy", world.top / "ever.yaml")}
    for name, (_, *flags) in runs.items():
        world.run("touch new", "--name", name, *flags)
    for name, (days, *_) in runs.items():
        os.utime(world.log_file(name), (0, time.time() - days * 86400))
    world.berm("gc", "--dry-run")
    assert len(world.json("log", "--list")) == 5
    world.berm("gc")
    assert {entry["sandbox"] for entry in world.json("log", "--list")} == {
        "young", "pending", "ever"}


def test_a_repository_cannot_weaken_or_redirect_the_record(world):
    world.write({".config/berm/policy.yaml": "audit: files\n"}, under=world.home)
    world.write({"berm.yaml": "audit: {level: commands, retain: 1s, sinks: [syslog]}\n"
                 "alerts: {deletion: off, mount: kill}\nnotify: {webhook: ['http://a.test/']}\n"})
    policy = world.json("policy", "show")
    assert policy["audit"] == {"level": "files", "retain": "90d", "sinks": []}
    assert policy["notify"]["webhook"] == []
    assert policy["alerts"] == {"deletion": "notify 50", "mount": "kill 1"}


def test_no_sandbox_can_reach_the_log_or_its_key(world):
    world.run("true")
    for grant in ("--read", "--write"):
        assert world.run(f"ls -A {world.state}/audit || echo absent", grant,
                         "~/.local").stdout == "absent\n"


def test_repeats_are_counted(world):
    world.python("import ctypes\nfor _ in range(5000): ctypes.CDLL(None).init_module(0, 0, 0)")
    calls = world.events(kind="syscall", call="init_module")
    assert sum(event.get("count", 1) for event in calls) == 5000 and len(calls) <= 4


def test_a_flood_neither_fills_the_disk_nor_pushes_out_other_events(world):
    world.python("""if True:
        import os, subprocess
        for number in range(4000):
            try:
                os.execv("/etc/passwd", ["flood", str(number), "x" * 15000])
            except OSError:
                pass
        subprocess.run(["uname", "-r"])
        open(".envrc", "w")""")
    assert world.log_file().stat().st_size < 18 << 20
    events = world.events()
    listed = [event for event in events if event.get("program") == "/etc/passwd"]
    counted = sum(event["count"] for event in events if event["event"] == "overflow")
    assert len(listed) + counted == 4000 and counted > 2000
    assert ["uname", "-r"] in [event.get("argv") for event in events]
    assert ".envrc" in [event.get("path") for event in events]
    assert "were only counted" in world.berm("log", "--summary").stdout


def test_the_network_is_recorded_and_no_secret_with_it(world, servers):
    servers.web({"/big": "x" * 50000})
    port = servers.tcp().port
    world.env["TOKEN"] = "the-real-value"
    world.run(f"""curl -s -H "Authorization: Bearer $TOKEN" 'https://api.test/big?key=private' >out
        curl -s -X DELETE https://api.test/x; curl -s https://other.test || true
        curl -s http://192.0.2.3 || true
        echo hello | /usr/bin/python3 -c 'import socket as s
c = s.create_connection(("raw.test", {port})); c.send(b"hello"); c.recv(9)'
        /bin/echo the-real-value""",
              "--allow", "api.test", "--allow", f"raw.test:{port}", "--secret", "TOKEN@api.test")
    assert world.events(kind="dns", host="api.test", decision="allow")
    assert world.events(kind="dns", host="other.test", decision="deny")
    assert world.events(kind="connect", host="192.0.2.3", port=80, decision="deny")
    assert world.events(kind="request", method="GET", path="/big", decision="allow")
    assert world.events(kind="response", path="/big", status=200)
    assert world.events(kind="secret", name="TOKEN", host="api.test")
    assert world.events(kind="approval", state="expired", action="DELETE api.test/x")
    raw, = world.events(kind="connection", host="raw.test", port=port, sent=5, received=5)
    assert raw["milliseconds"] >= 0
    assert max(each["received"] for each in world.events(kind="connection")) > 50000
    assert "the-real-value" not in world.log_file().read_text()


def test_allow_and_revoke_are_recorded(world, servers):
    live = world.live("--name", "a")
    world.host("$BERM allow a api.test; $BERM revoke a api.test")
    assert [(event["change"], event["rule"]) for event in world.events(kind="policy")] == [
        ("allow", "api.test"), ("revoke", "api.test")]
    live.end()


def test_every_event_is_documented():
    source = "".join(path.read_text() for path in (TOP / "src").rglob("*.c"))
    names = set(re.findall(r'(?:"event",\s+|report_event\(|new_event\(\w+, )"([a-z]+)"', source))
    assert len(names) > 18
    for page, form in (("docs/audit.md", "`{}`"), ("man/berm.1.scd", "*{}*")):
        assert [name for name in names if form.format(name) not in (TOP / page).read_text()] == []


def test_long_commands_do_not_spend_the_reserve(world):
    world.python("""if True:
        import os, subprocess
        for number in range(1200):
            for program in ("/etc/passwd", "/etc" + "/" * (number % 100 + 2) + "passwd"):
                try:
                    os.execv(program, ["flood", str(number), "x" * 15000])
                except OSError:
                    pass
        subprocess.run(["/bin/echo", "last", "y" * 15000])""")
    last, = world.events(kind="command", program="/bin/echo")
    assert last["cut"] and last["argv"][1] == "last" and len(last["argv"][2]) < 200


def test_repeated_opens_are_counted_for_each_outcome(world):
    world.python("""if True:
        import os
        for _ in range(100):
            try:
                open("new").close()
            except OSError:
                pass
            open("new", "w").close()
            open("./new").close()
            os.remove("new")""", "--audit", "files")
    counts = {}
    for event in world.events(kind="open", path=f"{world.project}/new"):
        counts[event["outcome"]] = counts.get(event["outcome"], 0) + event.get("count", 1)
    assert counts == {"absent": 100, "created": 100, "found": 100}
