"""What is pending, carrying on, discarding, collecting, and the state directory."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

from world import snapshot, wait_until


def age(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)


def leftovers(world):
    return [*world.state.glob("sandboxes/*"), *world.state.glob("trash/*")]


def test_a_run_ends_with_a_summary_and_the_next_commands(world):
    before = snapshot(world.project, skip=())
    said = world.run("echo x >> README.md; rm docs/guide.md", "--name", "box").stderr
    assert "box changed 2 files" in said and "M README.md" in said and "D docs/guide.md" in said
    assert "berm diff box" in said and "berm apply box" in said
    assert snapshot(world.project, skip=()) == before
    listed = world.json("ls")[0]
    assert (listed["name"], listed["state"], listed["files"]) == ("box", "pending", 2)


def test_a_run_that_changed_nothing_leaves_nothing(world):
    for script in ("true", "touch README.md; git status; cp README.md x; mv x README.md"):
        world.run(script)
        assert world.states() == {}
        wait_until(lambda: leftovers(world) == [], "the clean-up")
    assert world.berm("diff").stdout == ""
    assert "nothing is pending" in world.berm("apply", status=1).stderr


def test_only_ignored_files_are_not_pending_and_go_after_a_week(world):
    world.run("mkdir build; touch build/out", "--name", "built")
    world.run("touch new", "--name", "work")
    assert world.states() == {"built": "ignored", "work": "pending"}
    assert world.json("gc")["sandboxes"] == []
    for name in ("built", "work"):
        age(world.state / "sandboxes" / name / "sandbox.json", 8)
    assert world.json("gc", "--dry-run")["sandboxes"] == ["built"]
    age(world.state / "version", 2)
    world.run("true")
    wait_until(lambda: world.states() == {"work": "pending"}, "the daily collection")


def test_a_new_run_mentions_what_is_pending_and_continue_carries_it_on(world):
    world.run("echo one > file; echo home > ~/file", "--name", "box")
    assert "box is pending" in world.run("test ! -e file").stderr
    assert world.run("cat file ~/file; echo two >> file", "--continue").stdout == "one\nhome\n"
    assert world.run("cat file", "--name", "box").stdout == "one\ntwo\n"
    assert world.states() == {"box": "pending"}


def test_continuing_is_refused_where_it_would_do_harm(world):
    assert "no sandbox" in world.run("true", "--continue", status=125).stderr
    world.run("touch new", "--name", "box")
    assert "earlier runs" in world.run("true", "--name", "box", "--rm", status=125).stderr
    assert "belongs to" in world.run("true", "--name", "box", "--workspace", "docs",
                                     status=125).stderr
    world.live("--name", "box")
    assert "running already" in world.run("true", "--name", "box", status=125).stderr


def test_what_was_hidden_stays_hidden_when_continued(world):
    world.write({"key.pem": "SECRET"})
    world.run("touch new", "--hide", "*.pem")
    world.run("test ! -e key.pem", "--continue")


def test_rm_and_apply_flags(world):
    world.run("touch gone", "--rm")
    assert world.states() == {} and not world.exists("gone")
    wait_until(lambda: leftovers(world) == [], "the clean-up")
    world.run("touch kept", "--apply")
    assert world.exists("kept")
    world.run("touch failed; exit 3", "--apply", status=3)
    assert not world.exists("failed") and world.changes() == {"failed": "added"}


def test_several_pending_need_a_name(world):
    for name in ("one", "two"):
        world.run(f"touch {name}", "--name", name)
    assert world.changes() == {"two": "added"}
    for command in ("apply", "discard"):
        said = world.berm(command, status=1).stderr
        assert "one " in said and "two " in said
    assert "did you mean two?" in world.berm("apply", "twoo", status=1).stderr
    world.berm("discard", "two")
    world.berm("apply")
    assert world.exists("one") and not world.exists("two")


def test_discard_removes_whatever_the_sandbox_left(world):
    world.python("""
import os
os.mkdir("locked"); open("locked/file", "w").close(); os.chmod("locked", 0)
os.symlink(os.path.expanduser("~"), "link")
for _ in range(3000):
    os.mkdir("d"); os.chdir("d")""")
    assert "nested too deeply" in world.berm("diff").stdout
    world.berm("discard")
    assert leftovers(world) == [] and world.exists("README.md")


def test_a_running_sandbox_is_discarded_only_by_force(world):
    live = world.live("--name", "box")
    live.do("touch new")
    assert world.states() == {"box": "running"}
    assert "--force" in world.berm("discard", status=1).stderr
    world.berm("discard", "--force")
    live.end()
    assert live.process.returncode == 137 and world.states() == {}


def test_many_runs_at_once(world):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: world.run(f"echo {n} > file{n}", "--name", f"n{n}"), range(16)))
        list(pool.map(lambda n: world.berm("apply", f"n{n}"), range(16)))
    assert [world.read(f"file{n}") for n in range(16)] == [f"{n}\n" for n in range(16)]


def test_names_are_checked(world):
    for name in ("../x", "", "-a", "a" * 65):
        assert "cannot be" in world.run("true", f"--name={name}", status=125).stderr


def test_the_state_directory_is_private_and_versioned(world):
    world.run("true")
    assert world.state.stat().st_mode & 0o777 == 0o700
    world.state.chmod(0o755)
    assert "chmod 700" in world.run("true", status=125).stderr
    world.state.chmod(0o700)
    (world.state / "version").write_text("2\n")
    assert "format version 2" in world.berm("ls", status=1).stderr
    assert "another user" in world.berm("ls", env={"BERM_HOME": "/usr"}, status=1).stderr
    assert "other files" in world.berm("ls", env={"BERM_HOME": str(world.project)},
                                       status=1).stderr


def test_after_a_reboot_it_says_what_was_not_synced(world):
    for name in ("synced", "unsynced"):
        world.run(f"touch {name}", "--name", name)
        directory = world.state / "sandboxes" / name
        wait_until((directory / "synced").exists, "the background sync")
        record = json.loads((directory / "sandbox.json").read_text())
        (directory / "sandbox.json").write_text(json.dumps({**record, "boot": "another"}))
    (directory / "synced").unlink()
    assert {s["name"]: s["unsynced"] for s in world.json("ls")} == {
        "synced": False, "unsynced": True}
    assert "look at it first" in world.berm("apply", "unsynced", status=1).stderr
    assert "went down" in world.berm("diff", "unsynced").stderr
    world.berm("apply", "unsynced")


def test_a_damaged_sandbox_is_listed_and_can_be_discarded(world):
    world.run("touch new", "--name", "box")
    (world.state / "sandboxes/box/sandbox.json").write_text("")
    assert world.states() == {"box": "damaged"}
    assert "layer-0" in world.berm("diff", "box", status=1).stderr
    world.berm("gc", "--all")
    assert world.json("discard", "box") == {"discarded": ["box"]}


def test_a_named_sandbox_keeps_its_home_without_being_pending(world):
    world.run("echo token > ~/login; chmod 0 ~", "--name", "box")
    assert world.states() == {"box": "ignored"}
    assert world.run("cat ~/login", "--name", "box").stdout == "token\n"
