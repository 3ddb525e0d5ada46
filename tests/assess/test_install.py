"""berm mcp install."""

import json
import tomllib

import pytest

from world import BERM, snapshot

FILES = {
    ".claude.json": json.dumps({"numStartups": 3, "mcpServers": {
        "mail": {"type": "stdio", "command": "npx", "env": {"MAIL_TOKEN": "hunter2-a"},
                 "args": ["-y", "mail@1.2.3", "--api-key", "hunter2-b", "pg://u:hunter2-c@h/d"]},
        "wiki": {"type": "http", "url": "https://wiki.test/mcp",
                 "headers": {"Authorization": "Bearer hunter2-d", "X-Org": "${ORG}"}},
    }, "projects": {"/elsewhere": {"mcpServers": {"My notes!": {"command": "notes"}}}}}, indent=2),
    ".codex/config.toml": '''model = "gpt-5" # mine

[mcp_servers.mail]
command = "uvx"  # another one
args = [
    "mail",
]
env_vars = ["REGION"]

[mcp_servers.wiki]
url = "https://wiki.test/mcp"
bearer_token_env_var = "WIKI_TOKEN"

[mcp_servers.wiki.http_headers]
X-Key = "hunter2-e"
''',
    ".cursor/mcp.json": '{"mcpServers":{"line":{"command":"npx -y thing"}}}',
    ".gemini/settings.json": '{"mcpServers": {"g": {"httpUrl": "https://g.test/mcp"}}}',
    ".config/opencode/opencode.json":
        '{"mcp": {"o": {"type": "local", "command": ["o", "-v"], "environment": {"A": "1"}}}}',
    "project/.mcp.json": '{"mcpServers": {"files": {"command": "files", "args": ["docs", "/"]}}}',
    "project/.vscode/mcp.json": '''{
\t// ours
\t"servers": {
\t\t"files": {
\t\t\t"command": "files", /* local */
\t\t\t"args": ["${workspaceFolder}/src"],
\t\t},
\t},
}
''',
}


def install(world, *args, **options):
    return world.berm("mcp", "install", *args, **options)


def settings(world):
    return snapshot(world.home, skip=(".git", ".local"))


def load(world, name):
    return (tomllib if name.endswith(".toml") else json).loads((world.home / name).read_text())


@pytest.fixture
def configured(world):
    world.write(FILES, under=world.home)
    return world


def test_every_clients_servers_are_wrapped(configured):
    world = configured
    install(world, "--yes")
    claude = load(world, ".claude.json")
    assert claude["mcpServers"] == {
        "mail": {"type": "stdio", "command": BERM, "env": {"MAIL_TOKEN": "hunter2-a"}, "args": [
            "mcp", "guard", "--name", "mail", "--env", "MAIL_TOKEN", "--", "npx", "-y",
            "mail@1.2.3", "--api-key", "hunter2-b", "pg://u:hunter2-c@h/d"]},
        "wiki": {"type": "stdio", "command": BERM, "args": [
            "mcp", "guard", "--name", "wiki", "--url", "https://wiki.test/mcp", "--token",
            "MCP_BEARER_TOKEN", "--header", "X-Org=MCP_HEADER_X_ORG"],
            "env": {"MCP_BEARER_TOKEN": "hunter2-d", "MCP_HEADER_X_ORG": "${ORG}"}}}
    assert claude["projects"]["/elsewhere"]["mcpServers"]["My notes!"]["args"][3] == "My-notes-"
    codex = load(world, ".codex/config.toml")["mcp_servers"]
    assert codex["mail"]["args"][3].startswith("mail-")
    assert codex["mail"]["args"][4:] == ["--env", "REGION", "--", "uvx", "mail"]
    assert codex["wiki"] == {
        "command": BERM, "env": {"MCP_HEADER_X_KEY": "hunter2-e"}, "env_vars": ["WIKI_TOKEN"],
        "args": ["mcp", "guard", "--name", "wiki", "--url", "https://wiki.test/mcp", "--header",
                 "X-Key=MCP_HEADER_X_KEY", "--token", "WIKI_TOKEN"]}
    assert load(world, ".config/opencode/opencode.json")["mcp"]["o"]["command"] == [
        BERM, "mcp", "guard", "--name", "o", "--env", "A", "--", "o", "-v"]
    assert load(world, ".cursor/mcp.json")["mcpServers"]["line"]["args"][-3:] == [
        "npx", "-y", "thing"]
    assert load(world, "project/.mcp.json")["mcpServers"]["files"] == {"command": "berm", "args": [
        "mcp", "guard", "--name", "files", "--read", "docs", "--", "files", "docs", "/"]}
    assert '"berm", /* local */' in world.read(".vscode/mcp.json")
    assert '"--read", "${workspaceFolder}/src"' in world.read(".vscode/mcp.json")


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")],
                         ids=["plain", "windows"])
def test_it_is_idempotent_and_undo_restores_every_byte_and_mode(world, saved):
    world.write({name: saved(text) for name, text in FILES.items()}, under=world.home)
    (world.home / ".claude.json").chmod(0o640)
    before = settings(world)
    install(world, "--yes", "--server", "wiki")
    install(world, "--yes")
    after = settings(world)
    for name in FILES:
        assert after[name] != before[name] and after[name][1] == before[name][1]
        assert after[name][2].count(b"\r\n") in (0, after[name][2].count(b"\n"))
    assert "no server to wrap" in install(world).stderr
    assert settings(world) == after
    install(world, "--undo", "--yes")
    assert settings(world) == before
    assert not list((world.state / "installs").iterdir())


def test_undo_keeps_later_edits(configured):
    def edited(text):
        return text.replace("hunter2", "rotated").replace("1.2.3", "2.0.0").replace("gpt-5", "o3")

    world, names = configured, (".claude.json", ".codex/config.toml")
    install(world, "--yes")
    world.write({name: edited((world.home / name).read_text()) for name in names}, world.home)
    install(world, "--undo", "--yes")
    assert load(world, names[0]) == json.loads(edited(FILES[names[0]]))
    assert load(world, names[1]) == tomllib.loads(edited(FILES[names[1]]))
    assert "# another one" in (world.home / names[1]).read_text()


def test_the_change_is_shown_without_secrets_and_needs_consent(configured):
    world, before = configured, settings(configured)
    shown = install(world, "--dry-run")
    assert '-  command: "npx"\n' in shown.stdout and f'+  command: "{BERM}"\n' in shown.stdout
    assert '"--token", "WIKI_TOKEN"' in shown.stdout
    for need in ("--allow HOST", "--secret MAIL_TOKEN@HOST", "--allow @pypi", "--write"):
        assert need in shown.stderr
    assert "hunter2" not in shown.stdout + shown.stderr + install(world, "-n", "--json").stdout
    assert "--yes" in install(world, status=1).stderr
    assert "claude, codex" in install(world, "clod", status=2).stderr
    assert settings(world) == before


def test_a_terminal_is_asked_and_a_file_that_changed_meanwhile_is_left(configured, screen):
    world, file = configured, configured.home / ".cursor/mcp.json"
    for answer, meanwhile, then in (("n", "", "nothing was"), ("y", "\n", "has changed since"),
                                    ("y", "", "wrapped 1 server")):
        assert "guard" not in file.read_text()
        screen.type("clear; berm mcp install cursor")
        screen.prompt("[y/N]")
        file.write_text(file.read_text() + meanwhile)
        screen.type(answer, then=then)
    assert "guard" in file.read_text() and "guard" not in world.read(".mcp.json")


@pytest.mark.parametrize("link, target", [(".mcp.json", "other/mcp.json"), (".cursor", "other")])
def test_a_repositorys_link_is_not_followed(world, link, target):
    world.write({"other/mcp.json": FILES[".cursor/mcp.json"]}, under=world.home)
    (world.project / link).symlink_to(world.home / target)
    before = settings(world)
    assert "behind a link" in install(world, "--yes", status=1).stderr
    assert settings(world) == before


def test_the_users_own_link_does_not_lead_on_through_a_repositorys(world):
    world.write({"other.json": FILES[".cursor/mcp.json"]}, under=world.home)
    (world.project / "planted").symlink_to(world.home / "other.json")
    (world.home / ".claude.json").symlink_to("project/planted")
    assert "behind a link" in install(world, "--yes", status=1).stderr


def test_the_users_own_link_stays_and_a_damaged_file_stops_no_other(world):
    world.write({"dotfiles/c.json": FILES[".claude.json"], "codex/config.toml": "\n[a"}, world.home)
    (world.home / ".claude.json").symlink_to("dotfiles/c.json")
    result = install(world, "--yes", status=1, env={"CODEX_HOME": str(world.home / "codex")})
    assert "codex/config.toml: line 2: expected ]" in result.stderr
    assert (world.home / ".claude.json").is_symlink()
    assert load(world, "dotfiles/c.json")["mcpServers"]["mail"]["command"] == BERM


def test_what_the_guard_cannot_carry_is_left_with_a_reason(world):
    world.write({".mcp.json": json.dumps({"mcpServers": {
        "signs in": {"url": "https://a.test/", "oauth": {"clientId": "a"}},
        "transport": {"type": "sse", "url": "https://a.test/"},
        "credential": {"url": "https://a.test/?api_key=1"},
        "itself": {"command": "berm", "args": ["mcp", "serve"]}}})})
    file, = world.json("mcp", "install", "--yes")["files"]
    assert not file["written"] and len(file["servers"]) == 4
    assert all(server["name"] in server["reason"] for server in file["servers"])


def test_names_stay_distinct_between_workspaces(world):
    entry = {".mcp.json": '{"mcpServers": {"db": {"command": "node", "args": ["db.js"]}}}'}
    names = set()
    for place in (world.project, world.home / "second"):
        world.write(entry, under=place)
        file, = world.json("mcp", "install", "--yes", cwd=place)["files"]
        names.add(file["servers"][0]["guard_name"])
    assert len(names) == 2 and "db" in names
