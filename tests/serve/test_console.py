"""berm's own routes, checked against their OpenAPI file, and the console in Chromium."""

import json
import re
import shutil
import subprocess

import jsonschema
import pytest
import yaml

from service import SDK, Service
from world import BERM, TOP, wait_until

SPEC = yaml.safe_load((TOP / "schema/openapi.yaml").read_text())
ASK = ["--ask-command", "touch *"]


class Ui(Service):
    def __init__(self, world):
        self.world, self.log = world, world.top / "ui.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen([BERM, "ui"], cwd=world.project, env=world.env,
                                            text=True, stdout=subprocess.PIPE, stderr=log)
        self.address = self.process.stdout.readline().strip()
        self.port, self.key = re.search(r":(\d+)/#token=(\w+)", self.address).groups()


@pytest.fixture
def ui(world):
    made = Ui(world)
    yield made
    made.close()
    made.process.stdout.close()


def call(server, line, body=None, status=200, **options):
    """Returns the answer, which must be as the OpenAPI file says."""
    method, path = line.replace(" ", " /berm/v1/").split()
    response = server.request(method, path, body, status=status, **options)
    answers, = [item[method.lower()]["responses"] for name, item in SPEC["paths"].items()
                if re.fullmatch(re.sub(r"{\w+}", "[^/]+", name), path.split("?")[0])]
    answer = answers[str(status)] if status < 400 else SPEC["components"]["responses"]["Error"]
    if status != 204:
        schema = answer["content"][response.getheader("Content-Type").split(";")[0]]["schema"]
        data = response.data.decode() if isinstance(response.data, bytes) else response.data
        jsonschema.validate(data, {**schema, "components": SPEC["components"]})
        return data


def add_database(world):
    world.host("sqlite3 app.db \"create table users(id integer primary key, name text);"
               "create table old(id integer primary key); insert into old values (1);"
               "insert into users values (1, 'Ada')\"; git add -A; git commit -qm data")


def test_the_description_has_every_route_and_the_page_is_guarded(ui):
    table = re.findall(r'{"(\w+)", "(/berm/[^"]+)"', (TOP / "src/server/console.c").read_text())
    assert set(table) == {(method.upper(), re.sub(r"{\w+}", "*", path))
                          for path, item in SPEC["paths"].items()
                          for method in item if method != "parameters"}
    assert yaml.safe_load(call(ui, "GET openapi.yaml", key=None)) == SPEC
    for method, path in table:
        for key in (None, "wrong") if "openapi" not in path else ():
            ui.request(method, path.replace("*", "x"), key=key, status=401)
        for headers in ({"Host": "other.test"}, {"Origin": f"http://80-x.localhost:{ui.port}"}):
            ui.request(method, path.replace("*", "x"), headers=headers, status=403)
    page = ui.request("GET", "/", key=None)
    policy = page.getheader("Content-Security-Policy")
    assert "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert not page.getheader("Set-Cookie")
    for name in ("..%2fconsole%2fapi.js", "meson.build", "none.js"):
        ui.request("GET", f"/console/{name}", status=404)
    for name in ("--all", "..", "none"):
        call(ui, f"POST sandboxes/{name}/discard", status=404)


def test_what_was_reviewed_is_applied_and_no_more(world, ui):
    add_database(world)
    world.run("echo one > a; mkdir -p .github/workflows; echo x > .github/workflows/ci.yml\n"
              "sqlite3 app.db 'drop table old'; seq 200000 > big; echo x > x.log", "--name", "w")
    first = call(ui, "GET sandboxes/w/diff")
    files = {file["path"]: file for file in first["files"]}
    assert "+one\n" in files["a"]["patch"] and files["big"]["cut"] and "x.log" not in files
    assert "+++ b/a\n" in call(ui, "GET sandboxes/w/patch")
    world.run("echo two > a", "--name", "w")
    for _ in range(2):  # The second time, someone else has looked at it meanwhile.
        refusal = call(ui, "POST sandboxes/w/apply",
                       {"review": first["review"], "destructive": True}, 409)
        assert refusal["message"].startswith("w has changed since") and not world.exists("a")
        review = {"review": call(ui, "GET sandboxes/w/diff")["review"]}
    for body in ({}, {"review": "--unreviewed"}, {**review, "protected": 1}, {**review, "x": 1}):
        call(ui, "POST sandboxes/w/apply", body, 400)
    assert "destructive" in call(ui, "POST sandboxes/w/apply", review, 409)["message"]
    done = call(ui, "POST sandboxes/w/apply", {**review, "destructive": True})
    assert done["held_back"] == [".github/workflows/ci.yml"] and world.read("a") == "two\n"
    review = {"review": call(ui, "GET sandboxes/w/diff")["review"], "protected": True}
    assert call(ui, "POST sandboxes/w/apply", review)["files"] == [".github/workflows/ci.yml"]

    world.run("for i in $(seq 150); do /bin/echo $i; done; touch b", "--name", "long")
    seqs = [event["seq"] for event in world.events("long")]
    for query, wanted in (("limit=3", seqs[-3:]), ("from=120&limit=2", [120, 121]),
                          ("from=1&limit=1000", seqs), ("from=9999", [])):
        page = call(ui, f"GET sandboxes/long/log?{query}")
        assert [event["seq"] for event in page["events"]] == wanted
    call(ui, "GET sandboxes/long/log?limit=-1", status=400)
    world.run("for i in $(seq 72); do printf '%1000000s\\n' $i > f$i; done", "--name", "wide")
    assert "larger than 64M" in call(ui, "GET sandboxes/wide/patch", status=422)["message"]


def test_a_key_reaches_only_its_own_and_learns_no_path(world, service):
    add_database(world)
    world.berm("db", "add", "app", "app.db")
    world.write({"ask.yaml": "commands: {ask: ['touch *']}\n"}, under=world.home)
    boss = service.new_key("boss", "--oversee", "--workspace", world.project,
                           "--policy", world.home / "ask.yaml")
    own, name = (service.request("POST", "/sandboxes", {"templateID": "base"}, key=key,
                                 status=201).data["sandboxID"] for key in (True, boss))
    assert [each["name"] for each in call(service, "GET sandboxes")] == [own]
    assert call(service, "GET databases") == [] and not call(service, "GET caller")["may_apply"]
    world.write({"data.yaml": "databases: [app]\n"}, under=world.home)
    granted, = call(service, "GET databases",
                    key=service.new_key("data", "--policy", world.home / "data.yaml"))
    assert granted["name"] == "app" and "source" not in granted
    world.berm("exec", name, "--detach", "--", "sh", "-c", "touch made")
    asked, = wait_until(lambda: call(service, "GET approvals", key=boss), "the approval")
    assert call(service, "GET approvals") == []
    answer = f"approvals/{asked['id']}"
    for line in ("GET diff", "GET patch", "GET log", "POST apply", "POST kill", "POST discard",
                 f"POST {answer}/approve", f"POST {answer}/deny"):
        call(service, line.replace(" ", f" sandboxes/{name}/"), status=404)
    call(service, f"POST sandboxes/{own}/{answer}/approve", status=403)
    call(service, f"POST sandboxes/{own}/apply", {"review": "0"}, 403)
    call(service, f"POST sandboxes/{name}/{answer}/approve", {"scope": "always"}, 403, key=boss)
    call(service, f"POST sandboxes/{name}/{answer}/approve", {"scope": "sandbox"}, 204, key=boss)
    call(service, f"POST sandboxes/{name}/{answer}/deny", status=404, key=boss)
    world.exec("echo keyed > keyed", name)
    shown = [call(service, f"GET sandboxes{rest}", key=boss)
             for rest in (f"/{name}/diff", f"/{name}/log", f"/{name}/patch", "")]
    assert str(world.top) not in json.dumps(shown) and "+keyed" in shown[2]
    call(service, f"POST sandboxes/{name}/kill", status=204, key=boss)
    review = {"review": call(service, f"GET sandboxes/{name}/diff", key=boss)["review"]}
    call(service, f"POST sandboxes/{name}/apply", review, key=boss)
    assert world.read("keyed") == "keyed\n"
    call(service, f"POST sandboxes/{name}/discard", status=204, key=boss)
    service.request("GET", f"/sandboxes/{name}", key=boss, status=404)


@pytest.mark.once
def test_the_console_works_by_keyboard_and_shows_text_as_text(world, ui):
    add_database(world)
    world.run("printf '<img src=x>\\033[2J\\342\\200\\256\\n' > '<b>name'; seq 20000 > long\n"
              "sqlite3 app.db \"update users set name = '<i>Grace'\"", "--name", "work")
    world.start("touch first & touch second & sleep 600", "--name", "asker", *ASK)
    world.waiting(2)
    world.execute(["node", TOP / "tests/serve/console.cjs", shutil.which("chromium"), ui.address],
                  env={"NODE_PATH": str(SDK)})
    assert world.exists("<b>name") and "asker" not in world.states()
    answers = [event["state"] for event in world.events("asker", kind="approval", answered=True)]
    assert answers == ["approved", "denied"] and world.events("asker", kind="kill")
