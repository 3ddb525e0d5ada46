"""What a replay says about drift, and about the changes that it comes to."""

import shutil
import time

import pytest

KEY = "sk-dummy-0123456789abcdef"
WORK = """echo new >>README.md; git mv docs/guide.md docs/moved.md; ln -s README.md link
    git commit -qam 'Do the work' -m "${BODY-It was needed.}"
    mkdir -p build; date +%N >build/stamp"""


@pytest.fixture
def tape(world):
    return world.top / "run.cassette"


def replay(world, tape, script, *flags, **options):
    """What it said about the run, without the summary that any run has."""
    options.setdefault("status", None)
    return world.run(script, "--replay", tape, "--rm", *flags, **options).stderr


def assert_same(said):
    assert "is identical" in said and "drift" not in said, said


@pytest.mark.every_tier("process", "gvisor")
def test_the_same_run_later_and_elsewhere_has_no_drift(world, tape):
    world.write({"notes": "dirty", ".env": f"A={KEY}"})
    flags = ("--secret", "KEY@api.test", "--env", "PASSED")
    env = {"KEY": KEY, "PASSED": "hunter2-passed"}
    world.run(f"{WORK} # {KEY}", "--record", tape, "--rm", *flags, env=env)
    assert KEY not in tape.read_text() and "hunter2" not in tape.read_text()
    assert ".env" not in tape.read_text()
    time.sleep(1 - time.time() % 1)  # so that the commit gets another id
    elsewhere = shutil.copytree(world.project, world.home / "elsewhere")
    assert_same(replay(world, tape, f"{WORK} # {KEY}", *flags, "--name", "other", cwd=elsewhere,
                       env={**env, "TERM": "dumb"}, status=0))
    assert world.states() == {}


def test_each_kind_of_drift_gets_a_line(world, tape):
    tools = world.top / "tools"
    world.write({"bin/tool": "#!/bin/sh\n" + "#" * (1 << 20)}, under=tools)
    world.write({"notes": "one", "gone": "two"})
    flags = ("--read", tools, "--env", "PASSED")
    script = f"{tools}/bin/tool"
    time.sleep(0.15)  # so that the program's hash is cached
    world.run(script, "--record", tape, *flags, "--allow", "a.test", env={"PASSED": "first"})
    assert list(world.state.glob("surveys/*.checksum"))
    world.host(f"""git commit -q --allow-empty -m more; rm gone; echo two >notes
        echo staged >README.md; git add README.md; git rm -q docs/guide.md
        cp -p {script} ../was; printf x | dd of={script} bs=1 seek=99 conv=notrunc
        touch -r ../was {script}""")
    said = replay(world, tape, f"{script} ", *flags, "--allow", "b.test", "--memory", "1G",
                  env={"PASSED": "second", "LANG": "C", "TZ": "Asia/Tokyo"})
    for line in ("command: differs", ", is now Asia/Tokyo", "locale LANG: was C.UTF-8, is now C",
                 "policy network.allow: no longer has a.test", "network.allow: now has b.test",
                 "policy limits.memory: was not set, is now 1G", "the workspace's commit: was ",
                 "file notes: differs", "file gone: was file, is now as committed, or absent",
                 "file README.md: was as committed", "docs/guide.md: was as committed, or absent, "
                 "is now deleted", "variable PASSED: differs", f"program {script}: differs"):
        assert line in said, said
    assert "second" not in said and "is identical" in said


def test_changes_that_differ_are_named(world, tape):
    world.write({"script": f"""{WORK}; echo a >same; echo a >content; echo a >mode; touch only-then
        echo a >"$(printf 'odd\\377\\033[2J')"
        mkdir shut; echo a >shut/in; chmod 0 shut/in shut"""})
    world.run(". ./script", "--record", tape, "--rm")
    world.write({"script": "BODY=Other; " + world.read("script").replace("a >content", "b >content")
                 .replace("only-then", "only-now; chmod +x mode").replace('a >"', 'b >"')
                 .replace("a >shut", "b >shut") + "; exit 3"})
    said = replay(world, tape, ". ./script")
    for line in ("exit status: was 0, is now 3", "content: differs", "commit 1: differs",
                 "mode: was file, is now executable", "only-then: was file, is now unchanged",
                 "only-now: was unchanged, is now file", "odd\\xff\\x1b[2J: differs",
                 "shut/in: differs"):
        assert line in said, said
    assert "is identical" not in said and "same:" not in said and "build/" not in said


def test_a_commit_is_known_by_its_tree(world, tape):
    script = "cp notes a; git add a; git commit -qm A; git rm -q a; git commit -qm B"
    world.write({"notes": "one"})
    world.run(script, "--record", tape, "--rm")
    world.write({"notes": "two"})
    said = replay(world, tape, script)
    assert 'commit 1: was "A" with tree' in said and "commit 2" not in said


def test_the_outcome_is_taken_before_it_is_applied(world):
    tape = world.project / "run.cassette"
    world.run("echo a >made", "--record", tape.name, "--apply")
    assert world.read("made") == "a\n"
    (world.project / "made").unlink()
    assert_same(replay(world, tape, "echo a >made", status=0))
    assert "made: was file, is now unchanged" in replay(world, tape, "true")
    world.run("echo a >made", "--replay", tape)
    assert world.changes() == {"made": "added"}


def test_without_git_every_file_is_pinned(world, tape):
    shutil.rmtree(world.project / ".git")
    world.run("true", "--record", tape)
    assert_same(replay(world, tape, "true", status=0))
    world.write({"docs/guide.md": "Otherwise.\n"})
    assert "file docs/guide.md: differs" in replay(world, tape, "true")


def test_a_sandbox_cannot_choose_what_the_host_hashes(world, tape):
    world.write({"own/private": "#!/bin/sh\n# the host's"}, under=world.home)
    out = world.top / "out"
    out.mkdir()
    world.run(f"""mkdir ~/own; cp /bin/true ~/own/private; ~/own/private
        cd {out}; ln -s ~/own/private link; ./link
        cp /bin/true fifo; ./fifo; rm fifo; mkfifo -m 755 fifo
        cp /bin/true sparse; ./sparse; truncate -s 1G sparse""", "--record", tape, "--write", out)
    text = tape.read_text()
    assert f"{out}/sparse" in text and "/mkfifo" in text
    assert not any(name in text for name in ("own/private", "out/link", "out/fifo"))


@pytest.mark.once
def test_a_database_that_changes_otherwise_is_named(world, tape):
    world.host("sqlite3 ../app.db 'create table t (a)'; $BERM db add app ../app.db")
    script = """sqlite3 "${DATABASE_URL#sqlite:}" "insert into t values ($ROW)" """
    world.run(script, "--record", tape, "--rm", "--db", "app", "--env", "ROW=0")
    assert_same(replay(world, tape, script, "--db", "app", "--env", "ROW=0", status=0))
    assert "database app: differs" in replay(world, tape, script, "--db", "app", "--env", "ROW=1")


@pytest.mark.once
def test_an_image_stands_for_its_programs(world, tape):
    root = world.top / "root"
    (root / "bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", root / "bin/sh")
    world.berm("image", "import", root, "small")
    world.run(":", "--record", tape, "--image", "small")
    assert "/bin/sh" not in tape.read_text()
    assert_same(replay(world, tape, ":", "--image", "small", status=0))
    world.write({"more": "a"}, under=root)
    world.berm("image", "import", root, "small")
    assert "image: " in replay(world, tape, ":", "--image", "small")
