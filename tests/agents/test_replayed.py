"""A real agent's run, replayed with the model stopped and no key."""

import json
import subprocess

import pytest

from models import AGENTS, DONE, KEY, Model
from world import BERM, PATIENCE, processes_with, wait_until

STEPS = ["echo 'def add(a, b): return a + b' > sum.py; rm docs/guide.md",
         "python3 -B -m unittest 2>&1; date", "git add -A; git commit -m 'Add a sum'"]


def all_answered(cassette):
    types = [json.loads(line)["type"] for line in cassette.read_text().split("\n")[:-1]]
    return types.count("request") == types.count("done")


@pytest.mark.parametrize("agent, times", [
    ("codex", 10), ("claude", 1),
    *(pytest.param(agent, 10, marks=pytest.mark.slow) for agent in AGENTS if agent != "codex")])
def test_each_replay_gives_the_same_diff(world, servers, agent, times):
    def run(*flags):
        result = world.berm("run", *flags, cassette, "--", *model.command)
        patch = [line for line in world.berm("diff").stdout.splitlines() if line[:1] != "#"]
        world.berm("discard")
        assert DONE in result.stdout
        return patch, result.stderr

    cassette = world.top / "run.jsonl"
    model = Model(world, servers, agent, STEPS)
    recorded, _ = run("--record")
    assert "+def add(a, b): return a + b" in recorded and KEY not in cassette.read_text()
    servers.all.pop().close()
    del world.env[model.key]
    for _ in range(times):
        patch, said = run("--replay")
        assert patch == recorded and "identical" in said and "drift" not in said


@pytest.mark.parametrize("preset, keys", [("claude", ["CLAUDE_CODE_OAUTH_TOKEN"]), ("codex", []),
                                          ("opencode", ["OPENAI_API_KEY", "MISTRAL_API_KEY"])])
def test_a_replay_has_placeholders_for_the_keys_of_the_recorded_run(world, preset, keys):
    def run(flag, names):
        return world.run("env | grep =berm_ | cut -d= -f1", "--preset", preset, flag,
                         "../run.jsonl", env=dict.fromkeys(names, KEY))
    recorded = run("--record", keys).stdout
    assert sorted(recorded.split()) == sorted(keys)
    for others in [], ["ANTHROPIC_API_KEY", "OPENAI_API_KEY"]:
        again = run("--replay", others)
        assert again.stdout == recorded and "drift" not in again.stderr


@pytest.mark.parametrize("agent", [
    pytest.param(agent, marks=[] if agent == "codex" else pytest.mark.slow) for agent in AGENTS])
def test_an_agent_that_was_killed_resumes_and_no_call_is_paid_twice(world, servers, agent):
    cassette, pause = world.top / "run.jsonl", world.top / "pause"
    world.write({"pause/on": ""}, under=world.top)
    model = Model(world, servers, agent, [STEPS[0], f"test ! -e {pause}/on || tail -f {pause}/on",
                                          STEPS[2]])
    command = ["--read", pause, "--", *model.command]
    crashing = subprocess.Popen(world.command([BERM, "run", "--record", cassette, *command]),
                                env=world.env, stdin=subprocess.DEVNULL)
    world.started.append(crashing)
    wait_until(lambda: processes_with(f"tail -f {pause}/on"), "the second step", PATIENCE)
    # Codex starts a tool before the reply that asked for it has ended.
    wait_until(lambda: all_answered(cassette), "the reply to end")
    crashing.kill()
    wait_until(lambda: "running" not in world.states().values(), "the sandbox to end")
    (pause / "on").unlink()
    paid = len(model.calls())
    resumed = world.berm("run", "--replay", cassette, "--resume", *command)
    assert DONE in resumed.stdout and len(model.calls()) == paid + 2, resumed.stderr
    assert "--continue" not in resumed.stderr
    assert world.changes() == {"sum.py": "added", "docs/guide.md": "deleted"}
    assert "identical" in world.berm("run", "--replay", cassette, *command).stderr
