"""What earlier versions of berm stored still opens. keeping.py says how the fixtures are made."""

import json
from pathlib import Path

import pytest

from keeping import HOME, Keeper, unpack

FIXTURES = sorted(Path(__file__).parent.glob("home-*.jsonl"))
AT_SNAPSHOT = {"README.md": "deleted", "link": "added", "src/lines.txt": "modified"}


@pytest.fixture(params=FIXTURES, ids=lambda path: path.stem)
def kept(request, tmp_path):
    made = Keeper(tmp_path)
    unpack(request.param, made.home)
    yield made
    made.close()


def test_pending_changes_are_shown_and_merged_with_a_later_edit(kept):
    assert kept.states() == {"applied": "applied", "box": "pending"}
    assert kept.changes("box") == {**AT_SNAPSHOT, "docs/guide.md": "deleted",
                                   "docs/new.md": "added"}
    assert "-line 2\n+two\n" in kept.berm("diff", "box").stdout
    kept.write({"src/lines.txt": kept.read("src/lines.txt") + "later\n"})
    kept.berm("apply", "box")
    lines = kept.read("src/lines.txt").splitlines()
    assert (lines[1], lines[-1]) == ("two", "later")
    assert kept.read("docs/new.md") == "new\n" and (kept.project / "link").is_symlink()
    assert not kept.exists("README.md") and not kept.exists("docs/guide.md")


def test_a_sandbox_goes_on_and_rewinds_to_its_snapshot(kept):
    assert kept.run("cat ~/note; ls docs", "--name", "box").stdout == "note\nnew.md\n"
    kept.berm("rewind", "box", "first")
    assert kept.changes("box") == AT_SNAPSHOT


def test_an_apply_is_undone_from_its_journal(kept):
    assert kept.read(".gitignore").endswith("applied\n")
    kept.berm("undo")
    assert kept.host("git status --short") == ""


def test_a_log_reads_and_verifies_until_it_is_edited(kept):
    assert [event["path"] for event in kept.events("taped", kind="request")] == ["/v1/greeting"]
    assert "deleted README.md" in kept.berm("log", "box").stdout
    for name in ("taped", "applied", "box"):
        assert "intact" in kept.berm("log", "--verify", name).stdout
    log = kept.log_file("box")
    log.write_text(log.read_text().replace("README", "readme"))
    assert "tampered" in kept.berm("log", "--verify", "box", status=1).stdout


def test_a_cassette_replays_with_no_server(kept):
    records = map(json.loads, (kept.home / "cassette.jsonl").read_text().splitlines())
    url, = (record["url"] for record in records if record["type"] == "request")
    result = kept.run(f"curl -sS {url} | tee greeting", "--replay", f"{HOME}/cassette.jsonl")
    assert result.stdout == "hello\n" and "the result is identical" in result.stderr


def test_a_policy_means_the_same(kept):
    policy = kept.json("policy", "show")
    expected = {
        "filesystem": {"hide": ["**/*.pem"], "protect": ["deploy/**"]},
        "env": {"pass": ["CI"], "set": {"NODE_ENV": "test"}},
        "network": {"allow": ["GET api.test:1024-65535 /v1/**", "GET docs.test"],
                    "ask": ["ask.test"], "deny": ["DELETE *"], "hosts": {"api.test": "127.0.0.1"}},
        "commands": {"deny": ["git push *"]},
        "tools": {"allow": ["read_* calls=5"]},
        "limits": {"memory": "1.5G", "processes": 512, "disk": "1G", "time": "90m"},
        "audit": {"level": "commands", "retain": "none"},
        "alerts": {"upload": "kill 10M"},
    }
    assert {section: {key: policy[section][key] for key in keys}
            for section, keys in expected.items()} == expected
    assert policy["not_in_force"] == []
