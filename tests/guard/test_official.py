"""The official clients, with the official servers behind a guard, here and remote."""

import json
from pathlib import Path

import pytest

from guarding import MODULES, NODE, Client
from lab import SERVER
from world import BERM

HERE = Path(__file__).parent
OFFICIAL = MODULES / "@modelcontextprotocol"
OLD, NEW = "2025-11-25", "2026-07-28"
TOKEN = "the-real-token-4711"


def use(world, revision, calls, *words):
    result = world.execute([NODE, HERE / "official.mjs", revision, json.dumps(calls), BERM, "mcp",
                            "guard", "--name", "it", *words], env={"MODULES": str(MODULES)})
    report = json.loads(result.stdout)
    return report["tools"], [answer["content"][0]["text"] for answer in report["results"]]


def test_the_filesystem_server_writes_to_a_branch(world):
    tools, texts = use(
        world, OLD, [["read_text_file", {"path": f"{world.project}/README.md"}],
                     ["write_file", {"path": f"{world.project}/new.txt", "content": "new"}],
                     ["write_file", {"path": f"{world.project}/a.sh", "content": ""}]],
        "--workspace", ".", "--deny-tool", "write_file .path=*.sh", "--deny-tool", "move_file",
        "--", MODULES / ".bin/mcp-server-filesystem", world.project)
    assert "edit_file" in tools and "move_file" not in tools
    assert texts[0] == "A project.\n" and texts[2].startswith("berm refused")
    assert not world.exists("new.txt") and world.changes() == {"new.txt": "added"}
    package = world.json("mcp", "pin", "it")["package"]
    assert package["name"] == "@modelcontextprotocol/server-filesystem"
    assert any(name.startswith("dependency zod@") for name in package["files"])


def test_the_everything_server_works_and_sees_no_variable(world):
    world.env["TOKEN"] = TOKEN
    calls = [["get-sum", {"a": 1, "b": 2}], ["get-env", {}],
             ["trigger-long-running-operation", {"duration": 0.1, "steps": 2}]]
    for _ in range(2):
        tools, texts = use(world, OLD, calls, "--", NODE,
                           OFFICIAL / "server-everything/dist/index.js")
        assert len(tools) > 10 and "is 3" in texts[0] and "completed" in texts[2]
        assert "BERM_SANDBOX" in texts[1] and TOKEN not in texts[1]
    assert world.berm("mcp", "pin").stdout.endswith(" 0 withheld\n")


def test_a_server_without_a_handshake_is_guarded_too(world):
    tools, texts = use(world, NEW, [["where", {"region": "eu"}], ["where", {"region": "us"}]],
                       "--read", MODULES, "--allow-tool", "where .region=eu", "--", NODE,
                       HERE / "modern.cjs", MODULES)
    assert tools == ["where"] and texts[0] == "in eu" and texts[1].startswith("berm refused")


@pytest.mark.parametrize("revision, command, call, text", [
    (OLD, ["env", "PORT=3001", NODE, OFFICIAL / "server-everything/dist/index.js",
           "streamableHttp"], ["echo", {"message": "é"}], "Echo: é"),
    (NEW, [NODE, HERE / "modern.cjs", MODULES, "3001"], ["where", {"region": "é"}], "in é")],
    ids=[OLD, NEW])
def test_a_remote_server_gets_its_token_from_the_gateway(world, lab, servers, revision, command,
                                                         call, text):
    lab.start(command, 3001)
    servers.nginx(f"""location / {{ if ($http_authorization != "Bearer {TOKEN}") {{ return 401; }}
        proxy_pass http://{SERVER}:3001; proxy_buffering off; proxy_http_version 1.1; }}""")
    world.env["TOKEN"] = TOKEN
    assert use(world, revision, [call], "--url", "https://API.test/mcp", "--token",
               "TOKEN")[1] == [text]
    logs = "".join(path.read_text() for path in world.state.glob("audit/*/*.jsonl"))
    assert '"event":"secret"' in logs and TOKEN not in logs
    client = Client(world, "mcp", "guard", "--name", "it", "--url", "https://api.test/mcp")
    assert "--token" in client.ask("initialize")["error"]["message"]


def test_a_remote_server_cannot_hand_its_key_to_the_client(world, servers):
    servers.web({"/": lambda handler: handler.answer(
        {"jsonrpc": "2.0", "id": 1, "result": {"key": handler.headers["X-Key"]}})})
    world.env["KEY"] = TOKEN
    client = Client(world, "mcp", "guard", "--name", "it", "--url", "https://api.test/",
                    "--header", "X-Key=KEY")
    assert TOKEN not in client.ask("ping")["result"]["key"]
    assert servers.all[0].requests[0].headers["X-Key"] == TOKEN


def test_a_stream_that_the_server_closes_is_resumed(world, servers):
    def route(handler):
        handler.answer(b'data: {"jsonrpc":"2.0",\r\ndata: "id":1,"result":{"a":1}}\r\n\r\n'
                       if handler.headers["Last-Event-ID"] == "7" else b": hi\nid: 7\ndata:\n\n",
                       Content_Type="text/event-stream")

    servers.web({"/": route})
    client = Client(world, "mcp", "guard", "--name", "it", "--url", "https://api.test/")
    assert client.ask("ping")["result"] == {"a": 1}


@pytest.mark.parametrize("flags", [[], ["--token", "TOKEN"]], ids=["tunnel", "inspected"])
def test_the_query_of_a_url_is_sent_and_not_stored(world, servers, flags):
    api = servers.web({"/": {"jsonrpc": "2.0", "id": 1, "result": {}}})
    world.env["TOKEN"] = TOKEN
    client = Client(world, "mcp", "guard", "--name", "it", "--url",
                    "https://api.test/?key=hunter2", *flags)
    assert client.ask("ping")["result"] == {} and "hunter2" in api.requests[0].path
    shown = world.berm("ls", "--all", "--json").stdout + client.end()
    stored = [text.decode() for path, text in world.stored().items() if ".json" in path.name]
    assert stored and "hunter2" not in shown + "".join(stored)
