"""Whatever step is cut short or fails, a sandbox is as it was or as it was to be."""

import pytest

from world import BERM

QUIET = {"ASAN_OPTIONS": "detect_leaks=0"}
CHANGING = "mkdirat,linkat,symlinkat,renameat,renameat2,unlinkat,fsync,write,copy_file_range"
SHOW = "cat f ~/h; ls"
OLD, NEW = "old\nold\nREADME.md\nf\nsrc\n", "new\nnew\nf\nsrc\n"
CHANGES = {OLD: {"f": "added", "docs/guide.md": "deleted"},
           NEW: {"f": "added", "docs/guide.md": "deleted", "README.md": "deleted"}}


def interrupt(world, call, fault, step, words):
    """Returns the result, or None if the command has fewer such steps."""
    done = world.execute(["strace", "-o", world.top / "calls", "-e", f"trace={call}", "-e",
                          f"inject={call}:{fault}:when={step}", BERM, *words],
                         status=None, env=QUIET)
    trace = (world.top / "calls").read_text()
    return done if "INJECTED" in trace or "+++ killed" in trace else None


def every_step(world, fault, words, prepare):
    count = 0
    for call in CHANGING.split(","):
        for step in range(1, 100):
            prepare()
            if not (done := interrupt(world, call, fault, step, words)):
                break
            count += 1
            yield done, f"{call} number {step}"
    assert count > 10


def show(world, name):
    changes = world.changes(name)
    seen = world.exec(SHOW, name)
    assert changes == CHANGES[seen]
    return seen


@pytest.mark.parametrize("fault", ["signal=KILL",
                                   pytest.param("error=ENOSPC", marks=pytest.mark.slow)])
@pytest.mark.parametrize("command, stopped", [
    ("snapshot", False),
    *(pytest.param(*case, marks=pytest.mark.slow)
      for case in (("snapshot", True), ("rewind", True), ("fork", False), ("fork", True)))])
def test_at_every_step(world, command, stopped, fault):
    def prepare():
        world.berm("discard", "--all", "--force")
        world.create()
        world.exec("echo old | tee f ~/h; rm -r docs")
        world.berm("snapshot", "box", "old")
        world.exec("echo new | tee f ~/h; rm README.md")
        if stopped:
            world.berm("stop", "box")

    words = [command, "box", "old" if command == "rewind" else "next"]
    for done, where in every_step(world, fault, words, prepare):
        world.berm("gc")
        labels = [snapshot["label"] for snapshot in world.json("snapshots", "box")]
        seen = show(world, "box")
        assert seen == NEW or (command == "rewind" and len(labels) == 2), where
        for label in labels[1:]:
            assert world.changes("box", "--from", "old", "--to", label) == {
                "f": "modified", "README.md": "deleted"}, where
        if forked := "next" in world.states():
            assert show(world, "next") == NEW, where
        took_effect = {"snapshot": "next" in labels, "rewind": seen == OLD, "fork": forked}
        assert took_effect[command] or done.returncode != 0, where
        assert done.returncode != 1 or "No space left" in done.stderr or not done.stderr, where


def test_create_at_every_step(world):
    world.has_lasting = True

    def prepare():
        world.berm("discard", "--all", "--force")

    for _, where in every_step(world, "signal=KILL", ["create", "box"], prepare):
        if "box" not in world.states():
            world.create()
        world.exec("touch f")
        assert world.changes() == {"f": "added"}, where


def test_a_full_disk_gives_an_error_and_loses_nothing(world):
    (world.top / "small").mkdir()
    script = """mount -t tmpfs -o size=8m,mode=700 tmpfs "$BERM_HOME"
        trap '$BERM kill --all' EXIT
        $BERM create box; $BERM exec box -- sh -c 'head -c 5M /dev/urandom > big; cksum big'
        if $BERM snapshot box one; then exit 1; fi
        if $BERM fork box other; then exit 1; fi
        $BERM exec box cksum big; $BERM stop box; $BERM snapshot box one; $BERM fork box other
        $BERM exec other cksum big"""
    done = world.execute(["unshare", "-Ucm", "--keep-caps", "sh", "-ec", script],
                         env={"BERM": BERM, "BERM_HOME": str(world.top / "small")})
    assert done.stderr.count("No space left on device") == 2
    assert "the files of box are as they were" in done.stderr
    first, *others = done.stdout.splitlines()
    assert others == [first] * 2
