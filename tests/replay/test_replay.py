"""Recording a run, and replaying it with no server."""

import gzip
import itertools
import json
import random
import threading
import time

import pytest

from world import wait_until

ALLOW = ("--allow", "api.test")
CURL = "curl -sS https://api.test"
KEY = "sk-real-4f9c2e7a1b8d3c6e5f0a"


@pytest.fixture
def tape(world):
    return world.top / "run.jsonl"


def record(world, tape, script, *flags, **options):
    return world.run(script, *ALLOW, "--record", tape, *flags, **options)


def replay(world, tape, script, *flags, **options):
    return world.run(script, *ALLOW, "--replay", tape, *flags, **options)


def records(tape, kind):
    return [each for each in map(json.loads, tape.read_text().splitlines()) if each["type"] == kind]


def counter():
    numbers = itertools.count(1)
    return lambda handler: handler.answer(f"number {next(numbers)}\n")


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_a_replay_gives_the_same_with_no_network(world, servers, lab, tape, version):
    blob = random.Random(0).randbytes(700_000)
    events = ["data: é€\n\n".encode()[at:at + 1] for at in range(13)]
    web = (servers.web2 if version == "2" else servers.web)({
        "/count": counter(), "/blob": blob,
        "/events": lambda handler: handler.stream(events, Content_Type="text/event-stream"),
        "/zipped": lambda handler: handler.answer(gzip.compress(b"was zipped"),
                                                  Content_Encoding="gzip")})
    script = f"""{CURL}/count https://api.test/count -w '%{{http_version}}\n'; {CURL}/events
        {CURL}/zipped --compressed; {CURL}/blob -o blob; {CURL}/up --data-binary @blob
        {CURL}/blob -I | grep -i length"""
    first = record(world, tape, script)
    assert f"number 1\n{version}\nnumber 2\n{version}\ndata: é€\n\nwas zipped" in first.stdout
    assert "recorded 7 exchanges" in first.stderr
    assert tape.stat().st_mode & 0o777 == 0o600
    assert "was zipped" in tape.read_text() and "€" in tape.read_text()
    before = len(lab.asked), web.connections
    again = replay(world, tape, script)
    assert again.stdout == first.stdout and "the result is identical" in again.stderr
    assert (len(lab.asked), web.connections) == before
    world.berm("apply", world.json("ls")[0]["name"])
    assert (world.project / "blob").read_bytes() == blob


def test_no_credential_is_recorded_and_none_is_needed(world, servers, tape):
    brought = ["own-bearer-12345", "own-cookie-0123456789", "own-client-s3cret", "own-query-12345"]
    handed = ["new-access/token-123", "new-cookie-0123456789", "swordfish"]

    def echo(handler):
        handler.answer(f"{handler.headers['Authorization']} {handler.body.decode()}\n")
    web = servers.web({"/echo": echo, "/oauth": lambda handler: handler.answer(
        {"access_token": handed[0], "password": handed[2]}, Set_Cookie=f"id={handed[1]}; Secure")})
    script = f"""
        {CURL}/echo -H "Authorization: Bearer $TOKEN" -d "in the body $TOKEN" | grep -c "y $TOKEN"
        curl -sS https://b.api.test/echo?api_key={brought[3]} -b a={brought[1]} \
            -H 'Authorization: Bearer {brought[0]}' > /dev/null
        curl -sS https://b.api.test/oauth -d client_secret={brought[2]} > /tmp/reply
        curl -sS https://b.api.test/echo -d "got $(cut -d'"' -f4 /tmp/reply)" > /dev/null"""
    world.write({"script": script})
    flags = "--secret", "TOKEN@api.test", "--allow", "b.api.test", "--allow", "POST api.test"
    record(world, tape, "sh -e script", *flags, env={"TOKEN": KEY})
    assert web.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert web.requests[3].body == f"got {handed[0]}".encode()
    placeholder = web.requests[0].body.split()[-1].decode()
    for secret in [KEY, placeholder, *brought, *handed]:
        assert secret not in tape.read_text()
    assert replay(world, tape, "sh -e script", *flags).stdout == "1\n"
    assert len(web.requests) == 4


def test_credentials_are_found_in_lists_links_and_user_names(world, servers, tape):
    servers.web({"/keys": lambda handler: handler.answer(
        json.dumps([{"token": "s3cret-listed"}, {"private_key": "s3cret-private"}]),
        Location="https://me:s3cret-password@api.test/kept",
        Link='<https://api.test/?page=1>; rel="a", <https://api.test/?token=s3cret-linked>')})
    script = f"{CURL}/keys -u s3cret-as-user: -d copy=s3cret-as-user"
    record(world, tape, script)
    assert "s3cret" not in tape.read_text() and "@api.test/kept" in tape.read_text()
    assert "replayed 1 exchange" in replay(world, tape, script).stderr


AGENT = r"""
import gzip, json, subprocess, sys, urllib.request
words, coding = json.loads(sys.argv[1]), sys.argv[2]
body = json.dumps(words).encode()
body = gzip.compress(body) if coding == "gzip" else subprocess.check_output(["zstd"], input=body)
print(urllib.request.urlopen(urllib.request.Request(
    "https://api.test/model", body, {"Content-Encoding": coding})).read().decode())
"""
VARIED = {
    "session": ("0199a213-81c0-7800-8aa1-bbab2a035a53", "7f3e2b10-0c1d-4e5f-9a8b-123456789abc"),
    "call_id": ("first-call", "the-second-call"),
    "user_id": (f"user_{'a1' * 32}_account__session_x", f"user_{'b2' * 32}_account__session_x"),
    "prompt_cache_key": ("abcdefg", "hijklmn"),
    "date": ("Today's date is 2026-01-02.", "Today's date is 2027-11-12."),
    "prose": ("Friday, December 25, 2026", "Monday, May 3, 2027"),
    "short": ("Fri Dec 25 2026", "Mon May 03 2027"),
    "stamp": ("2026-01-02T03:04:05.678Z", "2027-01-02T13:14:15Z"),
    "tool": ("Chunk ID: 9f2a1c\nWall time: 0.1 seconds\nRan 1 test in 0.000s\nPGID: 17",
             "Chunk ID: 003b77\nWall time: 12 seconds\nRan 1 test in 0.013s\nPGID: 204"),
    "commit": ("[main 1a2b3c4] Fix\n1a2b3c4 Fix", "[main fedcba9] Fix\nfedcba9 Fix"),
    "path": ("/tmp/tmp.Ab3dE9xQ/out", "/tmp/tmpz8_k2m1q0/out"),
    "name": ("in first-box", "in other"),
    "own": ("build 17", "build 18"),
}


def test_what_varies_is_normalised_and_ids_are_mapped_into_replies(world, servers, tape):
    def reply(which):
        return " ".join(VARIED[key][which] for key in ("session", "call_id", "commit", "path"))

    def slowly(text):
        for count, at in enumerate(range(0, len(text), 5), 1):
            yield text[at:at + 5].encode()
            wait_until(lambda: tape.read_bytes().count(b'"type":"chunk"') == count, "the chunk")

    servers.web({"/model": lambda handler: handler.stream(slowly(reply(0)),
                                                          Content_Type="text/event-stream")})
    world.write({"agent.py": AGENT})

    def run(which, *flags, **options):
        words = {key: pair[which] for key, pair in list(VARIED.items())[::1 - 2 * which]}
        return world.berm("run", *ALLOW, *flags, "--rm", "--", "/usr/bin/python3", "agent.py",
                          json.dumps(words), ["gzip", "zstd"][which], **options)
    assert run(0, "--record", tape, "--name", "first-box").stdout == reply(0) + "\n"
    assert len(records(tape, "chunk")) > 3
    flags = "--replay", tape, "--name", "other"
    assert run(1, *flags, "--normalise", r"ignore build \d+").stdout == reply(1) + "\n"
    said = run(1, *flags, status=1).stderr
    assert "differ at body.own" in said and "recorded: build 17" in said and "build 18" in said
    assert "missing closing parenthesis" in run(1, *flags, "--normalise", "id (", status=125).stderr


def test_skills_may_be_listed_in_another_order_but_not_be_others(world, servers, tape):
    def send(*names):
        world.write({"body.json": json.dumps({
            "system": "".join(f"<skill><name>{name}</name></skill>" for name in names),
            "tool": {"text": f"Use one (Available: {', '.join(map(repr, names))}).",
                     "name": {"enum": names}}})})
        return f"{CURL}/model -f -d @body.json"
    servers.web()
    record(world, tape, send("a", "bb", "c"))
    replay(world, tape, send("c", "a", "bb"))
    for others in ("c", "a", "d"), ("c", "a", "a", "bb"):
        assert "not in the recording" in replay(world, tape, send(*others), status=22).stderr


def test_concurrent_requests_come_in_any_order_and_a_miss_fails_the_run(world, servers, tape):
    servers.web()
    ids = [f"0199a213-81c0-7800-8aa1-bbab2a035a5{digit}" for digit in range(4)]

    def fetch(order):
        return "".join(f"{CURL}/item/{ids[at]} -o {at} & " for at in order) + "wait; cat 0 1 2 3"
    first = record(world, tape, fetch([0, 1, 2, 3]), "--rm")
    assert replay(world, tape, fetch([3, 1, 0, 2]), "--rm").stdout == first.stdout
    missed = replay(world, tape, f"{CURL}/itme/{ids[0]}; touch new", "--apply", status=1)
    for said in missed.stdout, missed.stderr:
        assert "not in the recording" in said and "recorded: GET https://api.test/item/" in said
    assert not world.exists("new") and "the result differs" in missed.stderr
    refused = replay(world, tape, f"{CURL}/item/{ids[0]}", "--deny", "GET api.test /item/**")
    assert "berm blocked GET" in refused.stdout


def test_a_damaged_cassette_is_named_by_line(world, servers, tape):
    servers.web({"/a": "the first answer"})
    script = f"{CURL}/a https://api.test/b"
    record(world, tape, script)
    whole = tape.read_text()
    lines = whole.splitlines(keepends=True)

    def sorted_lines(changed):
        return "".join(json.dumps(each, sort_keys=True) + "\n" for each in changed)

    def attempt(text, *flags, status=125):
        tape.write_bytes(text.encode())
        return replay(world, tape, script, *flags, status=status)
    edited = whole.replace("the first answer", "an answer that is longer")
    assert "line 5 was edited" in attempt(edited).stderr
    assert "that is longerGET /b" in attempt(edited, "--accept-edits", status=0).stdout
    assert "line 3 was edited, or lines before" in attempt("".join(lines[:2] + lines[3:])).stderr
    assert "line 3: no request with the id 1" in attempt("".join(lines[:2] + lines[3:]),
                                                         "--accept-edits").stderr
    for kind, change in ("chunk", {"text": {"a": 1}}), ("response", {"headers": {"A": "b"}}):
        mistyped = [each | change if each["type"] == kind else each
                    for each in map(json.loads, lines)]
        result = attempt(sorted_lines(mistyped), "--accept-edits", status=None)
        assert result.returncode and "line 3 of the cassette is malformed" in result.stderr
    assert "identical" in attempt(sorted_lines(map(json.loads, lines)), "--accept-edits",
                                  status=0).stderr
    assert "cut off in line 7" in attempt("".join(lines[:6]) + lines[6][:30], status=1).stderr
    assert "cut off after line 6" in attempt("".join(lines[:6]), status=1).stderr
    assert "version 2" in attempt(whole.replace('"version":1', '"version":2', 1)).stderr
    assert "not a cassette" in attempt("notes\n").stderr
    assert "not replaced" in record(world, tape, "true", status=125).stderr
    attempt("\ufeff" + whole.replace("\n", " \r\n") + "\r\n", status=0)
    assert "cut off" not in attempt(whole.rstrip(), "--resume", status=0).stderr
    assert "identical" in replay(world, tape, script).stderr


def test_resuming_repeats_no_side_effect(world, servers, tape):
    answer = threading.Event()
    web = servers.web({"/slow": lambda handler: answer.wait(30) and handler.answer("late\n")})
    script = f"{CURL}/pay -d 1; {CURL}/slow -fd 2; {CURL}/ship -d 3"
    crashing = world.start(script, *ALLOW, "--record", tape)
    wait_until(lambda: len(web.requests) == 2, "the second request")
    crashing.kill()
    crashing.communicate()
    wait_until(lambda: "running" not in world.states().values(), "the sandbox to end")
    answer.set()
    doubted = replay(world, tape, script, "--resume", status=22).stderr
    assert "is cut off" in doubted and "may have acted on it" in doubted
    diverged = replay(world, tape, f"{CURL}/pay -d other", "--resume", status=1).stderr
    assert "could repeat the request on line 3" in diverged
    assert web.seen() == ["POST /pay", "POST /slow"]
    resumed = replay(world, tape, script, "--resume", "--resend")
    assert resumed.stdout == "POST /pay\nlate\nPOST /ship\n" and "second time" in resumed.stderr
    assert replay(world, tape, script).stdout == resumed.stdout
    assert web.seen() == ["POST /pay", "POST /slow", "POST /slow", "POST /ship"]


def test_a_run_that_died_of_its_server_replays_so_and_resumes_past_it(world, servers, tape):
    web = servers.web({"/model": lambda handler: handler.answer("busy", 529)})
    script = f"{CURL}/pay -d 1; {CURL}/model -fd 2 || {CURL}/model -fd 2; {CURL}/ship -d 3"
    record(world, tape, script, status=22)
    assert "identical" in replay(world, tape, script, status=22).stderr
    web.routes.clear()
    resumed = replay(world, tape, script, "--resume")
    assert resumed.stdout == "POST /pay\nPOST /model\nPOST /ship\n"
    assert replay(world, tape, script).stdout == resumed.stdout
    assert web.seen() == ["POST /pay", *["POST /model"] * 3, "POST /ship"]


def test_what_cannot_be_recorded_is_named(world, servers, tape):
    servers.web()
    other, plain = servers.tcp(), servers.web(port=0, tls=False)
    flags = "--allow", f"api.test:{other.port},{plain.port}"
    script = f"""{CURL}/socket -H 'Upgrade: websocket' -H 'Connection: Upgrade' -w '%{{http_code}}'
        curl -sS http://api.test:{plain.port}/plain
        printf '\\1\\2\\3\\4raw\\n' | socat -t 30 - TCP:api.test:{other.port} || true"""
    first = record(world, tape, script, *flags)
    assert "426GET /plain\n\1\2\3\4raw" in first.stdout
    assert f"api.test:{other.port}: this is not HTTP" in first.stderr
    assert "a WebSocket cannot be recorded" in first.stderr
    for more in [], ["--resume"]:
        again = replay(world, tape, script, *flags, *more, status=1)
        assert again.stdout.endswith("426GET /plain\n") and "cannot be replayed" in again.stderr
    assert (other.connections, plain.connections) == (1, 1)


@pytest.mark.parametrize("listens", [True, False])
def test_a_client_that_is_slow_to_begin_is_recorded_and_replayed_like_any(world, servers, tape,
                                                                          listens):
    plain = servers.web(port=0, tls=False)
    port = plain.port if listens else 9
    script = f"""(sleep 0.3; printf 'GET /late HTTP/1.0\\r\\n\\r\\n') |
        socat -t 30 - TCP:api.test:{port} | tail -n 1"""
    flags = "--allow", f"api.test:{port}"
    first = record(world, tape, script, *flags).stdout
    assert ("GET /late" if listens else "Connection refused") in first
    for more in [], ["--resume"]:
        assert replay(world, tape, script, *flags, *more).stdout == first
    assert plain.connections == listens


def test_a_failure_that_a_silent_client_does_not_wait_for_is_still_logged(world, servers, tape):
    servers.web()
    record(world, tape, f"bash -c 'exec 3<> /dev/tcp/api.test/9; {CURL}'", "--allow", "api.test:9")
    assert len(world.events(kind="unreachable", port=9)) == 1


def test_a_large_upload_is_recorded_in_pieces(world, servers, tape):
    web = servers.web()
    script = f"head -c 18000000 /dev/zero | {CURL}/up -T -"
    assert "will not compare" in record(world, tape, script).stderr
    assert len(records(tape, "upload")) > 100 and len(web.requests[0].body) == 18_000_000
    assert replay(world, tape, script).stdout == "PUT /up\n"


def test_the_sandbox_cannot_write_or_redirect_a_cassette(world, servers):
    out, victim = world.top / "out", world.home / "victim"
    (out / "sub").mkdir(parents=True)
    victim.mkdir()
    tape = out / "sub/run.jsonl"
    record(world, tape, f"""cd {out}; ln -s {victim} link; ln -s {victim}/file file
        echo forged >> {tape} || true; rm -f {tape} || true; mv sub moved || true""",
           "--write", out)
    assert records(tape, "end") and "forged\n" not in tape.read_text()
    for path in out / "link/run.jsonl", out / "file":
        assert "link" in record(world, path, "true", status=125).stderr
    assert not list(victim.iterdir())
    script = "test ! -e run.jsonl; touch made"
    record(world, "run.jsonl", script)
    assert world.changes() == {"made": "added"}
    again = replay(world, "run.jsonl", script).stderr
    assert "identical" in again and "drift" not in again


@pytest.mark.parametrize("flags", ["--resume", "--record a --replay b", "--replay a --resend",
                                   "--record a --parallel 2", "--replay absent"])
def test_flags_that_do_not_fit_are_refused(world, flags):
    assert world.run("true", *flags.split(), status=125).stderr and not world.exists("a")


def test_a_client_that_leaves_a_stream_early_gets_as_much_again(world, servers, tape):
    def pieces():
        while True:
            yield b"data: tick\n\n"
            time.sleep(0.02)
    servers.web({"/ticks": lambda handler: handler.stream(pieces())})
    script = f"""/usr/bin/python3 -c 'import urllib.request as u
print(u.urlopen("https://api.test/ticks").read(24))'; {CURL}/next -d 1"""
    first = record(world, tape, script)
    assert first.stdout.count("tick") == 2 and "left" in tape.read_text()
    for more in [], ["--resume"]:
        again = replay(world, tape, script, *more)
        assert again.stdout == first.stdout and "replayed 2 exchanges" in again.stderr


def test_what_cannot_be_written_down_is_not_sent(world, servers, tape):
    web = servers.web({"/big": b"x" * 3_000_000})
    said = world.host(f"""prlimit --fsize=2000000 $BERM run --allow api.test --record {tape} -- \
        sh -c '{CURL}/big > /dev/null; {CURL}/pay -d 1' 2>&1""", status=None)
    assert "cannot write the cassette" in said and web.seen() == ["GET /big"]


@pytest.mark.slow
@pytest.mark.every_tier("gvisor")
def test_a_guest_records_and_replays(world, servers, tape):
    servers.web({"/count": counter()})
    record(world, tape, f"{CURL}/count")
    assert replay(world, tape, f"{CURL}/count").stdout == "number 1\n"


def test_a_replay_starts_from_the_recorded_home_and_leaves_it_alone(world, servers, tape):
    servers.web()
    home = "--home", "agent"
    script = f"touch ~/memory; {CURL}/model --data-binary @$HOME/memory; echo learnt >> ~/memory"
    for earlier in "true", "echo first > ~/memory":
        world.run(earlier, *home)
        record(world, tape, script, *home)
        world.run("echo later > ~/memory", *home)
        assert "identical" in replay(world, tape, script, *home).stderr
        assert world.run("cat ~/memory", *home).stdout == "later\n"
        assert "recorded 0 more" in replay(world, tape, script, *home, "--resume").stderr
    world.berm("home", "rm", "agent")
    assert "home agent is not here as it was" in replay(world, tape, script, *home, status=1).stderr
