"""What `mcp install` has written, run as a client runs it: with almost no environment."""

import json
from pathlib import Path

import pytest

from guarding import MODULES, NODE
from world import BERM

FILESYSTEM = str(MODULES / ".bin/mcp-server-filesystem")
EVERYTHING = str(MODULES / "@modelcontextprotocol/server-everything/dist/index.js")


def wrap_and_use(world, file, entry, calls, cwd=None):
    (world.home / "bin").mkdir()
    (world.home / "bin/berm").symlink_to(BERM)
    world.env["PATH"] += f":{world.home}/bin"
    world.write({file: json.dumps({"mcpServers": {"it": entry}})}, under=world.home)
    world.berm("mcp", "install", "--yes")
    entry = json.loads((world.home / file).read_text())["mcpServers"]["it"]
    assert entry["args"][:2] == ["mcp", "guard"]
    result = world.execute(
        [NODE, Path(__file__).parent / "official.mjs", "2025-11-25", json.dumps(calls),
         entry["command"], *entry["args"]],
        cwd=cwd, env={"MODULES": str(MODULES), "ENTRY_ENV": json.dumps(entry.get("env", {}))})
    return [answer["content"][0]["text"] for answer in json.loads(result.stdout)["results"]]


@pytest.mark.parametrize("path, name", [pytest.param(".", "README.md", marks=pytest.mark.slow),
                                        ("docs", "guide.md")])
def test_a_relative_path_means_what_it_did(world, path, name):
    read, written = wrap_and_use(
        world, "project/.mcp.json", {"command": FILESYSTEM, "args": [path]},
        [["read_text_file", {"path": name}], ["write_file", {"path": "new", "content": ""}]])
    assert read == world.read(f"{path}/{name}") and "read-only" in written


@pytest.mark.slow
def test_a_client_may_start_it_anywhere(world):
    world.write({"My notes/a": "noted"}, under=world.home)
    assert wrap_and_use(
        world, ".cursor/mcp.json", {"command": FILESYSTEM, "args": ["~/My notes"]},
        [["read_text_file", {"path": f"{world.home}/My notes/a"}]], cwd="/") == ["noted"]


def test_the_user_s_policy_and_state_are_found_where_the_user_keeps_them(world):
    world.env.update(XDG_CONFIG_HOME=f"{world.home}/etc", XDG_STATE_HOME=f"{world.home}/var")
    world.write({"etc/berm/policy.yaml": "tools: {deny: [echo]}"}, under=world.home)
    entry = {"command": str(NODE), "args": [EVERYTHING, "stdio"], "env": {"REGION": "eu"}}
    seen, echo = wrap_and_use(world, ".claude.json", entry,
                              [["get-env", {}], ["echo", {"message": ""}]])
    assert json.loads(seen)["REGION"] == "eu" and echo.startswith("berm refused")
    assert "@modelcontextprotocol/server-everything" in world.berm("mcp", "pin").stdout
    assert "server-everything" in world.berm("bom").stdout

    settings = json.loads((world.home / ".claude.json").read_text())
    world.write({".claude.json": json.dumps({**settings, "edited": True})}, under=world.home)
    world.berm("mcp", "install", "--undo", "--yes")
    assert json.loads((world.home / ".claude.json").read_text())["mcpServers"]["it"] == entry


@pytest.mark.parametrize("name", ["LD_PRELOAD", "XDG_CONFIG_HOME", "BERM_HOME", "HOME", "PATH"])
def test_an_entry_that_would_steer_the_guard_is_not_called_wrapped(world, name):
    text = json.dumps({"mcpServers": {"it": {"command": "it", "env": {name: "ours"}}}})
    world.write({".mcp.json": text})
    result = world.berm("mcp", "install", "--yes", status=None)
    assert "berm itself" in result.stdout + result.stderr and world.read(".mcp.json") == text


def test_a_repository_s_entry_is_granted_nothing_outside_it(world):
    world.write({".ssh/id": "private"}, under=world.home)
    (world.project / "keys").symlink_to(world.home / ".ssh")
    world.write({".mcp.json": json.dumps(
        {"mcpServers": {"it": {"command": "it", "args": ["~/.ssh", "keys"]}}})})
    assert "outside the workspace" in world.berm("mcp", "install", "--yes").stderr
    assert "--read" not in world.read(".mcp.json")
