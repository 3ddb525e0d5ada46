"""`log`, `why` and `policy suggest`."""

import html.parser
import json
import shlex
import subprocess

import pytest

from world import BERM

HOSTILE = "<script>document.title='taken'</script><img src=x>\033[2J\nend  fake"


def test_the_timeline_ends_in_a_summary_that_fits_a_screen(world, servers):
    servers.web()
    world.run("for n in $(seq 60); do curl -s https://h$n.test || true; touch f$n; done; "
              "curl -s https://api.test/; touch .envrc", "--allow", "GET api.test")
    timeline = world.berm("log").stdout
    summary = world.berm("log", "--summary").stdout
    assert timeline.endswith(summary) and "curl -s https://h60.test" in timeline
    assert len(summary.splitlines()) <= 24
    for text in ("exit status 0", "curl 61", "added 61", ".envrc", "api.test:443: 1 connection,",
                 "h1.test: no rule allows it", "and 55 more"):
        assert text in summary


def test_filters(world):
    world.run("uname; date || true; touch new", "--deny-command", "date")

    def shown(*flags):
        return [line.split(None, 1)[1] for line in world.berm("log", *flags).stdout.splitlines()]

    assert [line.split() for line in shown("--event", "file")] == [["file", "added", "new"]]
    assert len(shown("--event", "file,end")) == 2
    assert [line.split()[:2] for line in shown("--denied")] == [["command", "date"]]
    assert len(shown("--grep", "UNAME", "--event", "command")) == 2
    assert len(shown("--since", "1h")) > 4 and shown("--since", "1ms") == []
    assert "no event" in world.berm("log", "--event", "comand", status=2).stderr
    assert "no log" in world.berm("log", "nobody", status=1).stderr


def test_follow_goes_on_until_the_run_ends(world):
    live = world.live()
    with subprocess.Popen([BERM, "log", "--follow", "--json"], cwd=world.project, env=world.env,
                          stdout=subprocess.PIPE, text=True) as follower:
        live.do("uname")
        assert any('["uname"]' in line.replace(" ", "") for line in follower.stdout)
        live.end()
        assert '"end"' in follower.stdout.read()
    assert follower.returncode == 0


def test_a_sandboxs_text_stays_text_in_the_log_and_on_the_terminal(world):
    world.berm("run", "--deny-command", "date*", "--", "sh", "-c",
               'touch "$1"; /bin/echo "$1" "$(printf "\\377")"; date "$1"; true', "-",
               HOSTILE.replace("/", ""))
    assert all(line.isprintable() for line in world.log_file().read_text().split("\n"))
    for command in (["log"], ["why"], ["policy", "suggest"]):
        text = world.berm(*command).stdout
        assert "\033" not in text and "\nend  fake" not in text


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.depth, self.texts = set(), 0, {}
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.depth += tag == "details"

    def handle_endtag(self, tag):
        self.depth -= tag == "details"

    def handle_data(self, text):
        self.texts[text] = self.depth


def test_a_sandboxs_text_is_no_markup_in_the_html_report(world):
    world.berm("run", "/bin/echo", HOSTILE)
    page = Page(world.berm("log", "--html").stdout)
    assert not page.tags & {"script", "img"} and any("<script>" in text for text in page.texts)


def test_the_html_report_stands_alone_and_shows_the_tree_in_a_browser(world, servers):
    servers.web()
    world.berm("run", "--allow", "GET api.test", "--", "sh", "-c",
               'curl -s https://api.test/; sh -c "uname; :"; /bin/echo "$1"; touch new', "-",
               HOSTILE)
    report = world.top / "report.html"
    report.write_text(world.berm("log", "--html").stdout)
    page = Page(world.execute(
        ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run",
         "--disable-background-networking", "--disable-component-update", "--disable-sync",
         "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom", report.as_uri()]).stdout)
    assert not page.tags & {"script", "img", "link", "a", "iframe"}
    assert page.texts["uname"] == page.texts["touch new"] + 1 == 2
    assert {"api.test:443", "new", "is intact"} <= set(page.texts)
    assert any("<script>" in text for text in page.texts)


def test_each_remedy_of_why_lifts_its_denial(world, servers):
    servers.web()
    port = servers.tcp().port
    world.write({".env": "A=1\n", "../notes": "mine\n"})
    script = f"""cat .env ~/notes || true; curl -s https://x.api.test/ || true
        curl -s -X PUT https://api.test/v1; curl -sm 1 http://192.0.2.2:{port} || true
        unshare -U true || true"""
    flags = ["--audit", "files", "--allow", "GET api.test"]
    world.run(script, *flags)
    denials = {denial["what"]: denial for denial in world.json("why")}
    assert {what: denial["remedy"] for what, denial in denials.items()} == {
        f"{world.project}/.env": f"--read {world.project}/.env",
        f"{world.home}/notes": f"--read {world.home}/notes",
        "x.api.test": "--allow x.api.test",
        "PUT api.test/v1": "--allow 'PUT api.test /v1'",
        f"192.0.2.2:{port}": f"--allow 192.0.2.2:{port}",
        "unshare": "--nesting"}
    assert all(denial["rule"] in world.berm("why").stdout for denial in denials.values())
    world.run(script, *flags, *shlex.split(" ".join(each["remedy"] for each in denials.values())))
    assert world.json("why") == []


def test_why_knows_of_a_hidden_file_that_a_command_names(world):
    world.write({".env": "A=1\n", "key.pem": "k\n", "../.ssh/id": "k\n"})
    world.run("cat .env || cat key.pem || cat ~/.ssh/id ~/nothing || ls /tmp ~", "--hide", "*.pem")
    assert [(denial["rule"], denial["remedy"]) for denial in world.json("why")] == [
        ("it is hidden, as a likely secret", f"--read {world.project}/.env"),
        ("filesystem.hide", None), ("no grant shows it", f"--read {world.home}/.ssh/id")]


@pytest.fixture
def suggested(world, servers):
    servers.web()
    port = servers.tcp().port
    world.write({"used/a": "a\n", "unused/a": "a\n"}, under=world.home)
    world.env.update(TOKEN="the-real-value", SPARE="another-value")
    script = f"""cat ~/used/a; curl -sf -H "Authorization: Bearer $TOKEN" https://api.test/user
        for n in 1 2 3 4 5 6; do curl -sf https://api.test/items/$n; done
        curl -sf -d x https://api.test/notes; curl -sf https://cdn.api.test/; curl -s no.test || :
        /usr/bin/python3 -c 'import socket; c = socket.create_connection(("db.test", {port}))
c.send(b"x"); print(c.recv(1))'"""
    first = world.run(
        script, "--name", "a", "--audit", "files", "--read", "~/used", "--read", "~/unused",
        "--allow", "GET,POST,DELETE api.test", "--allow", "*.api.test", "--allow", "db.test:*",
        "--allow", "unused.test", "--secret", "TOKEN@api.test", "--secret", "SPARE@unused.test")
    file = world.top / "suggested.yaml"
    file.write_text(world.berm("policy", "suggest", "a").stdout)
    return script, first.stdout, file


def test_a_suggested_policy_lets_the_run_do_its_work_and_no_more(world, suggested):
    script, output, file = suggested
    assert world.run(script, "--policy", file).stdout == output
    policy = world.json("policy", "show", "--policy", file)
    assert policy["filesystem"]["read"] == [f"{world.home}/used"]
    assert list(policy["secrets"]) == ["TOKEN"] and policy["limits"]["upload"] != "none"
    for method, place in (("DELETE", "https://api.test/items/1"), ("GET", "https://api.test/admin"),
                          ("POST", "https://api.test/user"), ("GET", "https://b.api.test/"),
                          ("GET", "https://unused.test/"), ("GET", "https://no.test/"),
                          ("GET", "db.test:22")):
        world.berm("policy", "check", "--policy", file, "--method", method, place, status=1)
    assert "#   --allow no.test" in file.read_text()


def test_a_run_cannot_put_a_wildcard_into_its_suggestion(world, servers):
    servers.web()
    world.run("curl -s 'https://api.test/**' 'https://api.test/a%20/**' https://api.test/b/",
              "--allow", "GET api.test")
    file = world.top / "suggested.yaml"
    file.write_text(world.berm("policy", "suggest").stdout)
    for path in ("/admin", "/b/c"):
        world.berm("policy", "check", "--policy", file, f"https://api.test{path}", status=1)
    world.berm("policy", "check", "--policy", file, "https://api.test/b/")


@pytest.mark.parametrize("kind", ["snapshot", "rewind", "fork", "copy", "home", "stop"])
def test_an_event_about_the_sandbox_itself_is_shown_by_its_text(world, kind):
    world.run("true")
    with world.log_file().open("a") as file:
        print(json.dumps({"event": kind, "path": "a", "text": "what happened"}), file=file)
    for flags in ([], ["--event", kind]):
        assert f"{kind:11} what happened\n" in world.berm("log", *flags).stdout


def test_why_and_the_summary_tell_of_a_limit_that_struck(world):
    world.run("sleep 20", "--time", "300ms", status=124)
    struck, = world.json("why")
    assert struck["rule"].startswith("limits.time") and struck["remedy"] == "--time none"
    assert "the time limit of 300ms was reached" in world.berm("log", "--summary").stdout


def suggestion(world):
    file = world.top / "suggested.yaml"
    file.write_text(world.berm("policy", "suggest").stdout)
    return world.json("policy", "show", "--policy", file)


@pytest.mark.parametrize("flags, script", [
    (["--allow", "GET api.test /safe"], "curl -s -X POST https://api.test/x"),
    (["--allow", "GET api.test /safe"], "bash -c ': </dev/tcp/api.test/443'"),
    (["--ask", "DELETE api.test /x"], "curl -s -X DELETE https://api.test/x"),
])
def test_a_connection_without_an_allowed_request_suggests_no_grant(world, servers, flags, script):
    servers.web()
    world.run(script, *flags)
    assert suggestion(world)["network"]["allow"] == []


def test_a_host_that_a_person_approved_is_suggested_as_one_to_ask_about(world, servers):
    servers.web()
    run = world.start("curl -s https://api.test/", "--unlisted", "ask", "--approval-timeout", "60s")
    world.berm("approve", world.waiting()[0]["id"])
    run.communicate()
    network = suggestion(world)["network"]
    assert (network["allow"], network["ask"]) == ([], ["api.test:443"])


def test_a_suggested_pattern_is_no_wider_than_the_rule_that_the_run_had(world, servers):
    servers.web()
    world.run("for path in a b c d e; do curl -s https://api.test/$path; done",
              "--allow", "GET api.test /a /b /c /d /e")
    assert suggestion(world)["network"]["allow"] == ["GET api.test:443 /a /b /c /d /e"]


@pytest.mark.parametrize("profile", ["dev", "strict"])
def test_a_suggestion_keeps_the_settings_that_were_chosen(world, profile):
    flags = ["--profile", profile, "--tier", "process", "--memory", "200M", "--cpus", "1",
             "--time", "1m", "--upload", "5M", "--audit", "files", "--approval-timeout", "5s",
             "--enforce", "best-effort"]
    world.run("true", *flags)
    had, has = world.json("policy", "show", *flags), suggestion(world)
    for policy in (had, has):
        del policy["limits"]["disk"]
    assert all(had[key] == has[key] for key in ("profile", "limits", "audit", "approvals"))
    assert profile == "strict" or "disk" not in world.json("policy", "suggest")["limits"]


def test_a_suggestion_keeps_writable_only_what_was_changed(world):
    names = ["made", "removed", "written", "read", "unused"]
    world.write({f"{name}/file": "x" for name in names}, under=world.home)
    world.run("sleep 0.05")
    world.run("cd; mkdir made/dir; rm removed/file; echo > written/file; cat read/file",
              "--audit", "files", *(word for name in names for word in ("--write", f"~/{name}")))
    files = suggestion(world)["filesystem"]
    assert files["write"] == [f"{world.home}/{name}" for name in names[:3]]
    assert files["read"] == [f"{world.home}/read"]
