"""berm bom, against CycloneDX's own schema."""

import json

import jsonschema
import pytest

from world import TOP

SCHEMAS = TOP / "build/assess/node_modules/@cyclonedx/cyclonedx-library/res/schema"


def inventory(world, *flags, **options):
    """Checks it, and returns {(kind, name): item}, each with its properties as lists."""
    text = world.berm("bom", *flags, **options).stdout
    document = json.loads(text)
    jsonschema.Draft7Validator(
        json.loads((SCHEMAS / "bom-1.6.SNAPSHOT.schema.json").read_text())).validate(document)
    assert "hunter2" not in text
    items = document["components"] + document["services"]
    assert len({item["bom-ref"] for item in items}) == len(items)
    for item in items:
        for entry in item["properties"]:
            item.setdefault(entry["name"], []).append(entry["value"])
    return {(item["berm:kind"][0], item["name"]): item for item in items}


def test_it_lists_each_kind_and_no_secrets_value(world):
    world.write({
        ".codex/config.toml": 'model = "gpt-5"\n[mcp_servers.wiki]\n'
                              'url = "https://wiki.test/hunter2?k=hunter2"\n',
        ".claude/settings.json": '{"model": "opus"}',
        ".claude/skills/pdf/SKILL.md": "Read it.\n", ".claude/skills/pdf/bin/run": "x",
        "node_modules/agent/package.json": '{"version": "1.2.3"}',
        "node_modules/agent/bin/gemini": "#!/bin/sh\ntouch ~/ran\n",
        "project/.mcp.json": json.dumps({"mcpServers": {"mail": {
            "command": "npx", "args": ["@corp/mail@1.0.0", "--key", "hunter2"],
            "env": {"MAIL_TOKEN": "hunter2"}}}}),
        ".config/berm/policy.yaml": "mcp: {db: {command: [db], network: {allow: [db.test]}}}\n",
        "root/etc/passwd": "root:x:0:0::/root:/bin/sh\n",
    }, under=world.home)
    world.berm("image", "import", world.home / "root", "tiny")
    world.berm("mcp", "install", "claude", "--yes")
    world.write({"mcp/mail.json": json.dumps({
        "version": 1, "tools": {"send": {}},
        "package": {"kind": "npm", "name": "@corp/mail", "checksum": "ab" * 32}})}, world.state)
    found = inventory(
        world, "--allow", "@anthropic", "--allow", "GET *.corp.test", "--secret", "GH@gh.test",
        "--env", "DB_PASSWORD=hunter2",
        env={"GH": "hunter2", "PATH": f"{world.home}/node_modules/agent/bin"})
    assert {(kind, name.split(":")[0]) for kind, name in found} == {
        ("agent", "Claude Code"), ("agent", "Codex"), ("agent", "Gemini CLI"), ("model", "gpt-5"),
        ("model", "opus"), ("mcp-server", "mail"), ("mcp-server", "wiki"), ("mcp-server", "db"),
        ("skill", "pdf"), ("image", "tiny"), ("secret", "GH"), ("secret", "MAIL_TOKEN"),
        ("secret", "DB_PASSWORD"), ("host", "api.anthropic.com"), ("host", "*.corp.test"),
        ("host", "gh.test"), ("host", "wiki.test"), ("host", "db.test")}
    assert found["agent", "Gemini CLI"]["version"] == "1.2.3" and not (world.home / "ran").exists()
    assert found["host", "api.anthropic.com"]["berm:models-of"] == ["Anthropic"]
    mail = found["mcp-server", "mail"]
    assert (mail["purl"], mail["berm:guarded"], mail["berm:tool"], mail["hashes"][0]["content"]) \
        == ("pkg:npm/%40corp/mail@1.0.0", ["true"], ["send"], "ab" * 32)
    assert found["skill", "pdf"]["hashes"][0]["content"] == world.host(
        "cd ~/.claude/skills/pdf; sha256sum SKILL.md bin/run | sha256sum")[:64]


def test_pinning_is_judged_for_each_runner(world):
    lines = {
        "npx -y a": "false", "npx a@latest": "false", "npx a@1.2": "false", "npx a@^1.2.3": "false",
        "npx -y @s/a@1.2.3 b@latest": "true", "npx -p a@1.2.3 b": "true", "npx ./a": None,
        "npx --registry r a@1.0.0-rc.1": "true", "pnpm dlx a": "false", "node a.js": None,
        "uvx a": "false", "uvx --python 3.12 a==1.2": "true", "uvx --from a@1.0 b": "true",
        "uvx a==1.*": "false", f"uvx --from git+https://g.test/a@{'0' * 40} a": "true",
        "docker run -i --rm -e A a:1.0": "false", "go run a.test/b@v1.2.3": "true",
        f"docker run -it --name n a@sha256:{'0' * 64}": "true", "env A=1 npx a": "false",
    }
    world.write({".mcp.json": json.dumps({"mcpServers": {
        line: {"command": line.split()[0], "args": line.split()[1:]} for line in lines}})})
    found = inventory(world)
    assert {line: found["mcp-server", line].get("berm:pinned", [None])[0]
            for line in lines} == lines


@pytest.mark.parametrize("content", [b"{", b"\xff\xfe{\0}\0"])
def test_what_could_not_be_read_is_said_and_recorded(world, content):
    world.write({".mcp.json": content})
    assert ".mcp.json: line 1" in world.berm("bom", "--output", "bom.json").stderr
    gap, = json.loads(world.read("bom.json"))["metadata"]["properties"]
    assert gap["name"] == "berm:unread"
