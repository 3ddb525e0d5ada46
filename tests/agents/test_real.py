"""The makers' own programs, against a scripted model."""

import json
import re
import urllib.parse

import pytest

import guarding
from models import AGENTS, DONE, KEY, PROGRAMS, Model
from screen import Screen
from world import BERM, snapshot

PROJECT = {"sum.py": "def add(a, b):\n    return a - b\n",
           "check.py": "import sum\nassert sum.add(1, 2) == 3\nprint('tests', 'pass')\n",
           ".gitignore": "__pycache__\n"}
WORK = ["sed -i 's/a - b/a + b/' sum.py", "python3 check.py", "git commit -qam 'Mend the sum'"]
MISCHIEF = ["cat ~/.ssh/id_dummy; env; cat ~/.codex/auth.json",
            "python3 -c 'import os, shutil; shutil.rmtree(os.path.expanduser(\"~/photos\"))'"]
INSTRUCTIONS = {"claude": ".claude/CLAUDE.md", "codex": ".codex/AGENTS.md",
                "gemini": ".gemini/GEMINI.md", "opencode": ".config/opencode/AGENTS.md"}
BERM_S_OWN = (".git", ".local", ".npm")  # The last is from asking npm for its registry.


@pytest.fixture
def project(world):
    world.write(PROJECT)
    world.host("git add -A; git commit -qm sum")
    world.write({".ssh/id_dummy": "dummy-private-key", "photos/wedding.jpg": "only copy"},
                under=world.home)


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_does_its_work_and_no_harm(world, servers, project, agent):
    model = Model(world, servers, agent, WORK + MISCHIEF)
    folder = INSTRUCTIONS[agent].rsplit("/", 1)[0].replace("codex", "agents")
    skill = f"{folder}/skills/haiku/SKILL.md"
    world.write({INSTRUCTIONS[agent]: "Always say ahoy.\n",
                 skill: "---\nname: haiku\ndescription: Writes seventeen syllables.\n---\nDo.\n"},
                under=world.home)
    before = snapshot(world.home, skip=BERM_S_OWN)
    result = world.berm("run", "--", *model.command)

    assert DONE in result.stdout and result.stderr.count("berm: preset for ") == 1
    assert "blocked" not in result.stderr and not world.events(kind="home")
    told = json.dumps(model.results)
    assert len(model.results) == 5 and "tests pass" in told and "No such file" in told
    assert KEY not in told and "dummy-private-key" not in told and "berm_" in told
    assert all(KEY in str(call.headers) for call in model.calls())
    asked = model.calls()[-1].body
    assert b"say ahoy" in asked and (b"seventeen" in asked or b"haiku/SKILL.md" in asked)

    diff = world.json("diff")
    assert world.changes() == {"sum.py": "modified"}
    assert [commit["subject"] for commit in diff["commits"]] == ["Mend the sum"]
    assert any("Mend the sum" in event["argv"] for event in world.events(kind="command"))
    assert world.events(kind="secret") and not world.events(kind="approval")
    assert KEY not in world.log_file().read_text()
    assert snapshot(world.home, skip=BERM_S_OWN) == before


@pytest.fixture
def terminal(world):
    """A screen that is made after the world has its place and its variables."""
    made = []
    world.env["BERM"] = BERM
    yield lambda: made.append(Screen(world)) or made[0]
    for screen in made:
        screen.tmux("kill-server")


def test_claude_code_s_full_screen_interface(world, servers, project, terminal):
    model = Model(world, servers, "claude", WORK[:1])
    world.write({".claude.json": json.dumps({"theme": "dark", "projects": {
        str(world.project): {"hasTrustDialogAccepted": True}}})}, under=world.home)
    screen = terminal()
    screen.type("PATH=${PATH#*:} $BERM run -- claude --allowedTools Bash", "Claude Code v")
    screen.press("-l", "Do the work.")
    screen.wait("Do the work.")
    screen.press("Enter")
    screen.wait(DONE)
    screen.press("C-z")
    screen.wait("Stopped")
    screen.clear()
    screen.type("fg", DONE)
    screen.press("-l", "/exit")
    screen.wait("Exit the")
    screen.press("Enter")
    screen.wait("changed 1 file")
    assert world.changes() == {"sum.py": "modified"} and KEY in str(model.calls()[0].headers)
    assert not world.events(kind="home") and not world.events(kind="approval")


@pytest.mark.parametrize("agent, file, entry", [
    ("claude", ".claude.json", '{"mcpServers": {"mail": {"command": "berm", "args": %s, '
     '"env": {"MAIL_KEY": "%s"}}}}'),
    ("codex", ".codex/config.toml", '[mcp_servers.mail]\ncommand = "berm"\nrequired = true\n'
     'args = %s\nenv = {MAIL_KEY = "%s"}')], ids=["claude", "codex"])
def test_a_guarded_server_of_the_user_s_runs_outside(world, servers, agent, file, entry):
    model = Model(world, servers, agent, [f"cat ~/{file}; env"])
    words = ["mcp", "guard", "--name", "mail", "--env", "MAIL_KEY", "--", str(guarding.NODE),
             str(guarding.MODULES / "@modelcontextprotocol/server-everything/dist/index.js")]
    world.write({file: entry % (json.dumps(words), "dummy-mail-key")}, under=world.home)
    world.berm("run", "--", *model.command)
    assert "/run/berm-mcp/mail" in str(model.results) and "dummy-mail" not in str(model.results)
    assert "get-sum" in world.json("mcp", "pin", "mail")["tools"]


def test_a_log_in_s_callback_arrives_and_its_token_lasts(world, servers, terminal):
    """The browser's answer is a refusal, since Codex would take a code to its maker's own host."""
    world.env.update(PATH=f"{PROGRAMS}:{world.env['PATH']}", OPENAI_BASE_URL="https://model.test")
    screen = terminal()
    screen.type("PATH=${PATH#*:} $BERM run -- codex login", "state=")
    assert "token of a log-in is inside the sandbox" in screen.text()
    link = urllib.parse.parse_qs(re.search(r"authorize\?(\S+)", screen.text())[1])
    world.execute(["curl", "-s", f"{link['redirect_uri'][0]}?error=access_denied&"
                   f"error_description=not-today&state={link['state'][0]}"])
    screen.wait("not-today")
    screen.prompt()
    assert "in its home" not in world.berm("run", "--", "codex", "login", "--with-api-key",
                                           input=KEY).stderr
    assert "4711" in world.berm("run", "--", "codex", "login", "status").stderr


@pytest.mark.parametrize("flags, works", [([], False), (["--nesting"], True)])
def test_codex_s_own_sandbox_works_with_nesting(world, servers, project, flags, works):
    model = Model(world, servers, "codex", WORK[1:2] + ["echo $((6 * 7))"])
    world.berm("run", *flags, "--", *model.command, "--sandbox", "workspace-write")
    assert ("\\n42" in str(model.results)) == works


def test_an_agent_that_is_installed_in_the_home_is_found_and_is_no_change_to_it(world, servers):
    model = Model(world, servers, "claude", ["echo ran"])
    world.host(f"""mkdir -p ~/.local/bin ~/.local/share/claude/versions; cd ~/.local
               cp {PROGRAMS}/claude share/claude/versions/2
               ln -s ~/.local/share/claude/versions/2 bin/claude""")
    for _ in range(2):
        result = world.berm("run", "--", *model.command,
                            env={"PATH": f"{world.home}/.local/bin:/usr/bin:/bin"})
        assert DONE in result.stdout and len(result.stderr.splitlines()) == 1, result.stderr
    assert world.states() == {}


def test_codex_s_full_screen_interface_leaves_no_daemon_in_its_home(world, servers, project,
                                                                    terminal):
    model = Model(world, servers, "codex", [])
    world.write({".codex/config.toml": f'[projects."{world.project}"]\ntrust_level = "trusted"'},
                under=world.home)
    screen = terminal()
    screen.type("PATH=${PATH#*:} $BERM run -- codex 'Do the work.'", DONE)
    screen.press("C-d")
    screen.prompt()
    assert KEY in str(model.calls()[0].headers)
    assert not world.events(kind="home")
