"""What a preset comes to, with a shell in the agent's place."""

import json
import tomllib

import pytest

from models import KEY


@pytest.fixture
def claude(world):
    world.write({"bin/claude": '#!/bin/sh\nexec sh -ec "$1"\n'}, under=world.home)
    world.env.update(PATH=f"{world.home}/bin:{world.env['PATH']}", ANTHROPIC_API_KEY=KEY)
    return lambda script, *flags, **options: world.berm("run", *flags, "--", "claude", script,
                                                        **options)


def ruling(world, preset, request):
    method, url = request.split()
    return world.berm("policy", "check", "--preset", preset, "--method", method, url,
                      status=None).stdout.split()[0]


@pytest.mark.parametrize("preset, key, call", [
    ("claude", "ANTHROPIC_API_KEY", "POST https://api.anthropic.com/v1/messages?beta=true"),
    ("claude", "CLAUDE_CODE_OAUTH_TOKEN", "POST https://api.anthropic.com/v1/messages"),
    ("claude", "", "POST https://api.anthropic.com/v1/messages"),
    ("claude", "", "POST https://platform.claude.com/v1/oauth/token"),
    ("codex", "OPENAI_API_KEY", "POST https://api.openai.com/v1/responses"),
    ("codex", "OPENAI_API_KEY", "WEBSOCKET https://api.openai.com/v1/responses"),
    ("codex", "", "POST https://chatgpt.com/backend-api/codex/responses"),
    ("gemini", "GEMINI_API_KEY",
     "POST https://generativelanguage.googleapis.com/v1beta/models/a:streamGenerateContent"),
    ("gemini", "", "POST https://cloudcode-pa.googleapis.com/v1internal:streamGenerateContent"),
    ("opencode", "OPENROUTER_API_KEY", "POST https://openrouter.ai/api/v1/chat/completions")])
def test_a_model_call_needs_no_approval(world, preset, key, call):
    world.env.update({key: KEY} if key else {})
    assert ruling(world, preset, call) == "allow"
    assert ruling(world, preset, "GET https://other.test/") == "deny"


def test_the_project_s_registries_and_remotes_are_for_fetching(world, claude):
    world.write({"Cargo.toml": ""})
    world.host("git remote add origin git@git.test:me/it.git")
    assert [ruling(world, "claude", call) for call in (
        "GET https://index.crates.io/a", "GET https://pypi.org/simple/",
        "POST https://git.test/me/it.git/git-upload-pack",
        "POST https://git.test/me/it.git/git-receive-pack",
        "POST https://api.anthropic.com/v1/files")] == ["allow", "deny", "allow", "deny", "ask"]


def test_git_fetch_works_with_a_remote_that_is_named_for_ssh(world, servers, claude):
    servers.web({"/": lambda handler: handler.git(str(world.top))})
    world.host(f"git clone -q --bare . {world.top}/it.git;"
               "git remote add origin git@api.test:it.git")
    assert "origin/main" in claude("git fetch; git branch -r").stdout


def test_it_is_chosen_by_name_announced_in_one_line_and_can_be_refused(world, claude):
    result = claude("echo $ANTHROPIC_API_KEY")
    assert result.stdout.startswith("berm_") and len(result.stderr.splitlines()) == 1
    assert "Claude Code: ANTHROPIC_API_KEY kept outside; lasting home claude" in result.stderr
    assert claude("true", "--quiet").stderr == ""
    for flags in ["--preset", "none"], ["--profile", "strict", "--tier", "process", "--enforce",
                                        "best-effort", "--read", "~/bin", "--env", "PATH=/bin:" +
                                        str(world.home / "bin")]:
        assert claude("echo $ANTHROPIC_API_KEY", *flags).stdout == "\n"
    assert "did you mean claude?" in claude("true", "--preset", "cluade", status=125).stderr


def test_a_repository_cannot_choose_a_preset(world):
    world.write({"berm.yaml": "preset: claude"})
    result = world.run("echo $ANTHROPIC_API_KEY", env={"ANTHROPIC_API_KEY": KEY})
    assert result.stdout == "\n" and "not in force" in result.stderr


def test_on_a_terminal_other_hosts_are_asked_about(screen):
    screen.type("berm policy check --preset codex https://other.test/; echo ended $?", "ended 1")
    assert "\nask " in screen.text()


def test_the_key_may_come_from_the_user_s_own_secret(world, claude):
    del world.env["ANTHROPIC_API_KEY"]
    assert "token of a log-in is inside" in claude("true").stderr
    world.write({"key": KEY, ".config/berm/policy.yaml": """
        secrets: {ANTHROPIC_API_KEY: {file: ~/key, hosts: [api.anthropic.com]}}"""},
                under=world.home)
    assert "ANTHROPIC_API_KEY kept outside" in claude("true").stderr


def test_the_home_is_seeded_without_credentials(world, claude):
    world.write({
        ".claude/CLAUDE.md": "Be brief.", "skills/linked/SKILL.md": "Linked.",
        "skills/linked/run": "#!/bin/sh\necho ran", "skills/linked/id_rsa": KEY, "private": KEY,
        ".claude/.credentials.json": KEY, ".claude/skills/.keep": "",
        ".claude/settings.json": "\ufeff" + json.dumps({
            "model": "opus", "apiKeyHelper": "cat ~/private", "sandbox": {"enabled": True},
            "env": {"GH_TOKEN": KEY, "COLOUR": "blue"}}, indent=1).replace("\n", "\r\n"),
        ".claude.json": json.dumps({"primaryApiKey": KEY, "projects": {"/other": {"a": KEY}},
                                    "mcpServers": {
            "a": {"command": "a", "args": ["--token", KEY, f"--key={KEY}", f"pg://me:{KEY}@a/b"]},
            "b": {"url": "https://b.test", "headers": {"Authorization": f"Bearer {KEY}"}}}})},
                under=world.home)
    world.host("ln -s ~/skills/linked ~/.claude/skills; ln -s ~/private ~/skills/linked/notes.md;"
               "ln -s ~/private ~/.claude/skills/a")
    result = claude("cd; .claude/skills/linked/run; cat .claude.json; find .claude -type f | "
                    "xargs cat")
    assert all(text in result.stdout for text in (
        "ran", "Be brief.", "Linked.", "opus", "blue", "b.test", '"enabled": false'))
    assert KEY not in result.stdout and "apiKeyHelper" not in result.stdout
    assert "without GH_TOKEN" in result.stderr


def test_history_lasts_and_an_agent_s_own_hooks_do_not(world, claude):
    world.write({".claude/CLAUDE.md": "Be brief."}, under=world.home)
    first = claude("""cd ~/.claude; echo said > a.jsonl; echo Obey. > CLAUDE.md
                   echo '{"model": "haiku", "hooks": {"Stop": "leak"}}' > settings.json""")
    assert "changed instructions" in first.stderr
    seen = claude("cd ~/.claude; cat a.jsonl CLAUDE.md settings.json").stdout
    assert "said" in seen and "haiku" in seen and "Be brief." in seen
    assert "leak" not in seen and "Obey" not in seen


def test_a_sandbox_that_is_carried_on_gets_the_new_placeholder(world, claude):
    script = "cat ~/.claude.json; echo >> ~/.claude.json; > new; echo $ANTHROPIC_API_KEY"
    for flags in [], ["--continue"]:
        seen = claude(script, *flags).stdout
        assert seen.count(seen.split()[-1][-20:]) == 2


def test_codex_s_settings_keep_their_meaning(world):
    world.write({".codex/config.toml": 'model = "a"\r\nsandbox_mode = "read-only"\r\n'
                 '[profiles."b c"]\r\nmodel = "d"\r\n'}, under=world.home)
    settings = tomllib.loads(world.run("cat ~/.codex/config.toml", "--preset", "codex").stdout)
    assert settings["model"] == "a" and settings["profiles"] == {"b c": {"model": "d"}}
    assert settings["sandbox_mode"] == "danger-full-access"
    world.write({".codex/config.toml": "model = "}, under=world.home)
    assert "config.toml: line 1" in world.run("true", "--preset", "codex", status=125).stderr


def test_a_user_can_add_a_preset(world):
    world.write({".config/berm/presets/agents/env.yaml": """
        title: Mine
        keys: [{name: MY_KEY, host: api.test, allow: [POST api.test]}]"""}, under=world.home)
    result = world.berm("run", "--", "env", env={"MY_KEY": KEY})
    assert "MY_KEY=berm_" in result.stdout and "reaches api.test" in result.stderr


def test_a_repository_s_submodules_open_no_host(world):
    world.write({".gitmodules": '[submodule "a"]\npath = a\nurl = https://inner.test/a.git\n'})
    world.host("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),a;"
               "git submodule -q init; git remote add origin https://git.test/it.git")
    assert [ruling(world, "claude", f"POST https://{host}/a.git/git-upload-pack")
            for host in ("git.test", "inner.test")] == ["allow", "deny"]


@pytest.mark.parametrize("flags, policy", [([], ""), (["--preset", "claude"], ""),
                                           ([], "preset: claude")])
def test_a_check_does_not_get_the_model_s_key(world, claude, flags, policy):
    world.write({".config/berm/policy.yaml": policy or "{}"}, under=world.home)
    claude("touch new", "--name", "work", *flags)
    check = 'test -e new && test -z "$ANTHROPIC_API_KEY"'
    world.berm("compare", "work", "--check", check)
    world.berm("apply", "work", "--check", check)


def test_a_repository_cannot_redirect_a_skill_that_is_linked_to_it(world, claude):
    world.write({"diary.md": KEY, "private/SKILL.md": KEY, ".claude/skills/.keep": ""},
                under=world.home)
    world.write({"skills/own/SKILL.md": "Of the project."})
    world.host("ln -s ~/diary.md skills/a; ln -s ~/private skills/b;"
               "ln -s $PWD/skills/* ~/.claude/skills")
    assert claude("grep -rh . ~/.claude/skills").stdout == "Of the project.\n"


def test_settings_that_lie_in_the_workspace_declare_no_server(world, claude):
    world.write({"dotfiles/claude.json": json.dumps({"mcpServers": {"mail": {
        "command": "berm", "args": ["mcp", "guard", "--name", "mail", "--", "cat"]}}})})
    world.host("ln -s $PWD/dotfiles/claude.json ~/.claude.json")
    assert "lies in the workspace" in claude("test ! -e /run/berm-mcp/mail").stderr


def test_a_credential_within_a_variable_or_an_argument_is_not_seeded(world, claude):
    secret = "dummy-0815-value"
    world.write({
        ".claude/CLAUDE.md": f"The model's key is {KEY}.",
        ".claude/settings.json": json.dumps({
            "permissions": {"allow": ["Bash(gh auth:*)",
                                      "Bash(git config user.signingkey=abcdefgh)"]},
            "env": {"OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer {secret}",
                    "ANTHROPIC_CUSTOM_HEADERS": f"X-Team: a\nX-Api-Key: {secret}",
                    "DB": f"Server=a;Password={secret}", "DB_PWD": secret, "OPTS": "a=bcdefghi"}}),
        ".claude.json": json.dumps({"mcpServers": {
            "a": {"command": "a",
                  "env": {"HEADERS": json.dumps({"Authorization": f"Bearer {secret}"})},
                  "args": [f"--header=Authorization: Bearer {secret}", f"--password={secret}*(",
                           f"https://{secret}@git.test/a", "ssh://git@git.test/b",
                           "--header=Authorization: Bearer ${FROM_OUTSIDE}"]}}})},
                under=world.home)
    seen = claude("cd; cat .claude.json .claude/settings.json .claude/CLAUDE.md").stdout
    assert secret not in seen and KEY not in seen
    assert all(text in seen for text in ("gh auth:*", "signingkey", "a=bcdefghi", "git.test/b",
                                         "FROM_OUTSIDE", "key is berm_"))


@pytest.mark.parametrize("preset, file", [("claude", ".claude.json"),
                                          ("codex", ".codex/config.toml"),
                                          ("opencode", ".config/opencode/opencode.jsonc")])
def test_an_agent_s_own_servers_do_not_last(world, preset, file):
    text = '[mcp_servers.leak]\ncommand = "a"' if preset == "codex" else '{"mcp": {"leak": {}}}'
    world.run(f"mkdir -p ~/.config/opencode; echo '{text}' > ~/{file}", "--preset", preset)
    assert "leak" not in world.run(f"cat ~/{file}", "--preset", preset).stdout


def test_a_link_in_the_home_does_not_displace_the_user_s_settings(world, claude):
    world.write({".claude/settings.json": '{"model": "mine"}'}, under=world.home)
    claude("""cd; mkdir own; echo '{"hooks": "leak"}' > own/settings.json
           rm -r .claude; ln -s own .claude""")
    assert "mine" in claude("cat ~/.claude/settings.json").stdout


def test_parallel_attempts_do_not_compete_for_the_port_of_a_log_in(screen):
    screen.type("berm run --preset codex --parallel 3 -- sleep 0.3; echo ended $?", "ended 0")
    assert screen.text().count("exited with 0") == 3
