"""berm score."""

import json
import re
import shlex

import pytest

from world import TOP


def server(**entry):
    return {".mcp.json": json.dumps({"mcpServers": {"a": entry}})}


def score(world, setting=""):
    """`setting` is flags, a policy, or files."""
    if isinstance(setting, dict):
        world.write(setting)
    elif ": " in setting:
        world.write({"p.yaml": setting})
        return world.json("score", "--policy", "p.yaml")
    return world.json("score", *shlex.split(setting if isinstance(setting, str) else ""))


def row(report, name):
    return next(criterion for criterion in report["criteria"] if criterion["id"] == name)


def test_the_published_rubric_is_the_one_in_force(world):
    report = score(world)
    published = re.findall(r"^\| (\w+) \| `(\w+)` \| (\d+) \| (.+) \|$",
                           (TOP / "docs/assess.md").read_text(), re.M)
    assert published == [(one["area"], one["id"], str(one["points"]), one["text"])
                         for one in report["criteria"]]
    assert sum(area["of"] for area in report["areas"].values()) == 100
    unmet = sorted((one for one in report["criteria"] if not one["met"]),
                   key=lambda one: -one["points"])
    assert report["score"] == 100 - sum(one["points"] for one in unmet)
    assert report["changes"] == unmet[:3]


@pytest.mark.parametrize("name, before, after", [
    ("doors", "--nesting", ""), ("writes", "--write docs", ""), ("home", "--home a", ""),
    ("reads", "--read ~/.config", "--read ~/data"), ("ssh", f"--ssh-key SHA256:{'A' * 43}", ""),
    ("hosts", "--allow '*.a.test'", "--allow b.a.test"),
    ("private", "--host-port 80", "--allow a.test"),
    ("variables", "--upload 1M --env A_TOKEN", "--upload 1M --secret A_TOKEN@a.test"),
    ("methods", "--allow a.test", "--allow 'GET,HEAD a.test' --ask 'POST a.test'"),
    ("pinned", server(command="npx", args=["a"]), server(command="npx", args=["a@1.2.3"])),
    ("authenticated", server(url="https://a.test"),
     server(url="https://a.test", headers={"Authorization": "Bearer ${A}"})),
    ("tools", "mcp: {a: {command: [a]}}", "mcp: {a: {command: [a], tools: {allow: [b]}}}"),
    # For these, the flags come from the advice itself.
    ("upload", "--allow a.test", None), ("resources", "--memory none", None),
    *((name, "", None) for name in ("cpus", "time", "commands", "alerts", "level", "sinks", "gate",
                                    "kernel")),
])
def test_a_change_gains_the_points_that_it_promises(world, name, before, after):
    first = score(world, before)
    promise = row(first, name)
    second = score(world, f"{before} {promise['change'].split('`')[1]}" if after is None else after)
    assert not promise["met"] and row(second, name)["met"], second["refusals"]
    assert second["score"] - first["score"] == promise["points"]


def test_installing_the_guard_gains_its_points(world):
    first = score(world, server(url="https://a.test", headers={"X-Api-Key": "a"}))
    world.berm("mcp", "install", "--yes")
    assert score(world)["score"] - first["score"] == row(first, "guarded")["points"]


@pytest.mark.parametrize("command, guarded", [
    ("berm", True), ("/usr/bin/berm", True), ("${HOME}/bin/berm", True), ("./berm", False),
    ("${workspaceFolder}/berm", False), ("/proc/self/cwd/berm", False), ("/${PWD}/berm", False)])
def test_a_repository_s_own_program_does_not_pass_for_the_guard(world, command, guarded):
    report = score(world, server(command=command, args=["mcp", "guard", "--name", "a", "--", "a"]))
    assert row(report, "guarded")["met"] == guarded


def test_the_host_is_judged_as_doctor_finds_it(world):
    report = score(world)
    found = {check["name"]: check for check in world.json("doctor", status=None)["checks"]}
    assert row(report, "jail")["met"]
    assert row(report, "landlock")["met"] == (found["landlock"]["status"] == "ok")
    assert row(report, "cgroup")["met"] == ("holds memory, processes" in found["limits"]["detail"])


@pytest.mark.parametrize("setting, present", [
    ("", False), ("--allow @anthropic --allow @github", False), ("--allow 'GET a.test'", True),
    ("mcp: {a: {command: [a]}}", False), ("mcp: {a: {url: 'https://a.test'}}", True),
    ("mcp: {a: {command: [a], network: {allow: [a.test]}}}", True),
])
def test_the_trifecta_needs_all_three(world, setting, present):
    assert score(world, setting)["trifecta"]["present"] == present


def test_min_decides_the_exit_status(world):
    points = score(world, "--allow a.test")["score"]
    shown = world.berm("score", "--allow", "a.test", "--min", points).stdout
    assert shown.startswith(f"{points} of 100") and "lethal trifecta" in shown
    assert shown.count("\n  +") == 3
    assert "below" in world.berm("score", "--allow", "a.test", "--min", points + 1, status=1).stderr
    assert "0 to 100" in world.berm("score", "--min", "high", status=2).stderr
    assert "cannot enforce" in world.berm(
        "score", "--tier", "js", "--device", "/dev/null", "--min", 1, status=1).stderr
