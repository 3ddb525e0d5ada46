"""A real agent's run, replayed with the model stopped and no key."""

import pytest

from models import AGENTS, DONE, KEY, Model

STEPS = ["echo 'def add(a, b): return a + b' > sum.py; rm docs/guide.md",
         "python3 -B -m unittest 2>&1; date", "git add -A; git commit -m 'Add a sum'"]


@pytest.mark.parametrize("agent, times", [
    *((agent, 10 if agent == "codex" else 1) for agent in AGENTS),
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
