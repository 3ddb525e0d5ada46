"""Policy files: their layers, trust, errors and schema."""

import json

import jsonschema
import pytest
import yaml

from world import BERM, TOP

USER = ".config/berm/policy.yaml"
FULL = """version: 1
profile: dev
tier: process
filesystem:
  read: [~/data]
  write: []
  hide: ["**/.env", "*.pem"]
  protect:
    - deploy/**
env: {pass: [CI], set: {NODE_ENV: test, PORT: 80}}
nesting: false
limits: {cpus: 0.5, memory: 1.5G, processes: 256, disk: 10G, time: 1h30m, enforce: best-effort}
"""


def shown(world, *flags):
    return world.json("policy", "show", *flags)


def values(policy):
    return {key: value for key, value in policy.items() if key != "origins"}


def test_later_layers_win_and_lists_add_up(world):
    world.write({USER: "limits: {memory: 1G, time: 1m, cpus: 1, disk: 1G}\nfilesystem: {hide: [a]}",
                 "named.yaml": "limits: {cpus: 3, disk: 3G}"}, world.home)
    world.write({"berm.yaml": "limits: {time: 2m, cpus: 2, disk: 2G}\nfilesystem: {hide: [b]}"})
    world.berm("trust")
    policy = shown(world, "--policy", "../named.yaml", "--disk", "4G")
    assert [policy["limits"][key] for key in ("memory", "time", "cpus", "disk")] == [
        "1G", "2m", 3, "4G"]
    assert policy["filesystem"]["hide"] == ["**/a", "**/b"]
    assert policy["origins"]["limits.time"] == "berm.yaml:1:16"


def test_an_empty_list_allows_nothing(world):
    world.write({USER: "env: {pass: [TOKEN]}\nfilesystem: {hide: [a]}"}, world.home)
    assert world.run("echo $TOKEN", env={"TOKEN": "t"}).stdout == "t\n"
    world.write({"berm.yaml": "env: {pass: []}\nfilesystem: {hide: []}\nnetwork: {allow: []}"})
    assert world.run("echo $TOKEN", env={"TOKEN": "t"}).stdout == "\n"
    assert shown(world)["filesystem"]["hide"] == ["**/a"]


def test_an_empty_list_of_hosts_allows_none(world):
    world.write({USER: "network: {allow: [api.test]}"}, world.home)
    world.berm("policy", "check", "api.test")
    world.write({"berm.yaml": "network: {allow: []}"})
    assert world.berm("policy", "check", "api.test", status=1).stdout.startswith("deny")


def test_an_untrusted_file_can_only_tighten(world):
    world.write({USER: "limits: {time: 1h}", "data/file": "data\n"}, world.home)
    world.write({"berm.yaml": """
filesystem: {read: [~/data], write: [~/data], hide: [docs]}
env: {pass: [TOKEN], set: {LD_PRELOAD: ""}}
devices: [/dev/kmsg]
nesting: true
landlock: best-effort
limits: {time: none, processes: 100}
"""})
    result = world.run("test ! -e docs; test ! -e ~/data; echo $TOKEN", env={"TOKEN": "t"})
    assert result.stdout == "\n" and result.stderr.count("is not in force") == 8
    assert "berm.yaml:2:21: filesystem.read" in result.stderr and "berm trust" in result.stderr
    assert shown(world)["limits"]["processes"] == 100

    assert "filesystem.write" in world.berm("trust").stderr
    assert world.run("cat ~/data/file").stdout == "data\n"
    world.host("cp -a . ../copy")
    assert world.json("policy", "show", cwd=world.home / "copy")["filesystem"]["read"] == []
    world.host("echo '# edited' >> berm.yaml")
    assert shown(world)["filesystem"]["read"] == []
    world.host("$BERM trust; $BERM trust --revoke")
    assert shown(world)["filesystem"]["read"] == []


def test_an_untrusted_file_cannot_leave_the_strict_profile(world):
    world.write({USER: "profile: strict"}, world.home)
    world.write({"berm.yaml": "profile: dev\ntier: process\nlimits: {enforce: best-effort}"})
    policy = shown(world)
    assert (policy["profile"], policy["tier"]) == ("strict", "strongest")
    assert policy["limits"] == {"cpus": 2, "memory": "512M", "processes": 256, "disk": "1G",
                                "time": "1m", "enforce": "hard", "upload": "none",
                                "download": "none", "requests": "none", "calls": "none",
                                "idle": "30m"}
    assert policy["audit"]["level"] == "files"


def test_nothing_loosens_the_ceiling(world):
    world.write({"etc/berm/policy.yaml": "limits: {memory: 1G}\nnesting: false\nenv: {pass: [CI]}\n"
                                         "filesystem: {read: [~/open], write: [], hide: [a]}",
                 "open/file": ""}, world.home)
    (world.home / "open/link").symlink_to(world.home)
    policy = json.loads(world.execute([
        "bwrap", "--dev-bind", "/", "/", "--ro-bind", world.home / "etc", "/etc", BERM, "policy",
        "show", "--json", "--memory", "2G", "--nesting", "--env", "CI", "--env", "TOKEN", "--read",
        "~/open/file", "--read", "~/open/link", "--write", "~/open"]).stdout)
    assert policy["filesystem"] == {"read": [f"{world.home}/open/file"], "write": [],
                                    "hide": ["**/a"], "protect": []}
    assert (policy["limits"]["memory"], policy["nesting"]) == ("1G", False)
    assert policy["env"]["pass"] == ["CI"] and len(policy["not_in_force"]) == 5


@pytest.mark.parametrize("text, message", [
    ("version: 1\nnetwrok: {}", '2:1: unknown key "netwrok"; did you mean "network"?'),
    ("limits:\n  memroy: 1G", '2:3: unknown key "memroy"; did you mean "memory"?'),
    ("memory: 1G", '1:1: "memory" belongs under "limits"'),
    ("profile: strcit", '1:10: profile: unknown value "strcit"; did you mean "strict"?'),
    ("limits: {memory: lots}", '1:18: limits.memory: "lots" is not a size'),
    ("limits: {memory: 512}", "below the least that can work"),
    ("limits: {time: 0}", "for no limit, say none"),
    ("limits: {disk: 99999999999T}", "too large"),
    ("limits: {time: -5}", "is not a duration"),
    ("limits: {time: 1s}\nlimits: {cpus: 1}", '2:1: "limits" appears twice'),
    ("filesystem:\n\thide: [a]", "never with tabs"),
    ("version:\u00a01\nlimits: {}", "no-break space"),
    ("filesystem: {hide: [*.pem]}", "in quotes"),
    ("filesystem: {hide: [a}", "1:22:"),
    ("filesystem: {hide: [../a]}", "within the workspace"),
    ("filesystem: {read: [$HOME/a]}", "is not expanded"),
    ("filesystem: {read: [[a]]}", "takes a single value"),
    ('env: {set: {A: "a\\0b"}}', "NUL"),
    ("version: 2", "this berm reads version 1"),
    ("profile: dev\n---\nprofile: strict", "second document"),
    ("profile:strict", "space after the colon"),
    ("# caf\udce9\n", "UTF-8"),
    ("deep: " + "[" * 16 + "]" * 16, "nested more than 16"),
    ("a: " + "[" * 100_000, "nested more than 16"),
    ("#" * 300_000, "larger than 256K"),
], ids=lambda value: value[:24].encode(errors="replace").decode())
def test_errors_name_the_place_and_the_cause(world, text, message):
    world.write({"berm.yaml": text.encode(errors="surrogateescape")})
    said = world.run("touch ran", status=125).stderr
    assert said.startswith("berm: berm.yaml") and message in said
    assert world.states() == {}


def test_a_policy_that_cannot_be_read_is_an_error(world):
    assert "No such file" in world.run("true", "--policy", "none.yaml", status=125).stderr
    for make in ("mkfifo berm.yaml", "ln -s gone berm.yaml", "touch berm.yml",
                 "echo [ > berm.yaml"):
        world.host(f"rm -f berm.y*ml; {make}")
        assert "berm.y" in world.run("true", status=125).stderr


def test_a_missing_mechanism_stops_the_launch_by_name(world):
    assert "microvm tier does not work here" in world.run(
        "true", "--tier", "microvm", env={"BERM_ACCEL": "tcg", "BERM_KERNEL": "/absent"},
        status=125).stderr
    world.write({USER: "databases: [app]"}, world.home)
    assert "no database named app" in world.run("true", status=125).stderr


@pytest.mark.parametrize("saved", [
    FULL.replace("\n", "\r\n").encode(), FULL.encode("utf-8-sig"), FULL.encode("utf-16"),
    ("---\n" + FULL.replace(": ", ":   ").replace("\n", "  \n\n")).encode(),
    FULL.replace("1.5G", "1536 MiB").replace("1h30m", "90 min").replace("dev", "Dev")
        .replace("false", "no").encode(),
], ids=["crlf", "bom", "utf-16", "spacing", "spelling"])
def test_files_as_people_save_them(world, saved):
    world.write({"plain.yaml": FULL, "saved.yaml": saved})
    assert values(shown(world, "--policy", "saved.yaml")) == values(
        shown(world, "--policy", "plain.yaml"))


def test_what_show_prints_reads_back_the_same(world):
    world.write({"plain.yaml": FULL})
    world.host("$BERM policy show --policy plain.yaml --hide ./top > shown.yaml")
    assert values(shown(world, "--policy", "shown.yaml")) == values(
        shown(world, "--policy", "plain.yaml", "--hide", "./top"))


def test_init_fits_the_project(world):
    world.write({"package.json": "{}", "deploy/run": "", "api/.env": "", "api/.env.example": "",
                 "certs/a [1].key": "", "node_modules/x/test.pem": "", "fixtures/test.pem": ""})
    world.host("git add fixtures")
    world.berm("init")
    text = world.read("berm.yaml")
    assert "Node.js" in text and '# - "fixtures/test.pem"' in text
    jsonschema.validate(yaml.safe_load(text), world.json("policy", "schema"))
    result = world.run("ls -A api certs; touch deploy/new")
    assert result.stdout.split() == ["api:", ".env.example", "certs:"]
    assert "not in force" not in result.stderr and world.protected() == {"deploy/new"}
    assert "--force" in world.berm("init", status=1).stderr


def test_the_published_schema_is_current_and_right(world):
    schema = json.loads((TOP / "schema/berm.schema.json").read_text())
    assert schema == world.json("policy", "schema")
    jsonschema.validate(yaml.safe_load(FULL), schema)
    for wrong in ({"limit": {}}, {"profile": "x"}, {"limits": {"memory": "lots"}}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(wrong, schema)


def test_an_untrusted_file_cannot_unset_a_variable(world):
    world.write({USER: "env: {set: {SAFE: yes}}"}, world.home)
    world.write({"berm.yaml": "env: {set: {}}"})
    assert world.run("echo $SAFE").stdout == "yes\n"
