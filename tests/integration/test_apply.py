"""Applying and undoing."""

import os

import pytest

from world import snapshot

WORK = "echo x >> README.md; rm -r docs; mkdir -p a/b empty; echo x > a/b/c; chmod +x src/*"


def test_apply_does_what_the_command_would_have_done_and_undo_takes_it_back(world):
    before = snapshot(world.project)
    world.host(f"cp -a . ../native; cd ../native; {WORK}")
    world.run(WORK, "--name", "box")
    for _ in range(2):
        world.berm("apply")
        assert snapshot(world.project) == snapshot(world.home / "native")
        assert world.json("ls") == [] and world.changes() == {}
        world.berm("undo")
        assert snapshot(world.project) == before
        assert world.states() == {"box": "pending"}
    assert "no apply" in world.berm("undo", status=1).stderr


def test_paths_are_applied_and_the_rest_stays_pending(world):
    world.run(WORK)
    assert "no change at src/none" in world.berm("apply", "--", "src/none", status=1).stderr
    world.berm("apply", "--", "a/b/c", "README.md")
    assert world.host("git status --short") == " M README.md\n?? a/\n"
    assert set(world.changes()) == {"docs/guide.md", "empty", "src/lines.txt"}


def test_picking(world):
    world.run("for name in a b c d; do echo $name > $name; done")
    world.berm("apply", "-i", input="y\n", status=1)
    assert not world.exists("a")
    assert "+b" in world.berm("apply", "-i", input="n\nwhat\nY\r\nq\n").stderr
    assert world.host("git status --short") == "?? b\n"


def test_check_runs_on_the_merged_result_and_gates_it(world):
    world.run("sed -i 's/line 1$/sandbox/' src/lines.txt; rm -r docs; touch .envrc a.log")
    world.host("sed -i 's/line 20/host/' src/lines.txt")
    before = snapshot(world.project)
    assert "exited with 4" in world.berm("apply", "--check", "exit 4", status=1).stderr
    assert snapshot(world.project) == before
    world.berm("apply", "--check", """set -e; grep -q sandbox src/lines.txt; touch by-check
        grep -q host src/lines.txt; test ! -e docs; test ! -e .envrc; test ! -e a.log""")
    assert not world.exists("docs") and not world.exists("by-check")
    assert len(world.states()) == 1


def test_ignored_files_stay_behind_until_asked_for(world):
    world.run("mkdir build; echo x | tee build/out new")
    assert "1 ignored file stayed behind" in world.berm("apply").stderr
    assert not world.exists("build")
    world.berm("apply", "--ignored")
    assert world.read("build/out") == "x\n"


def test_no_set_id_bits_or_attributes_cross(world):
    world.run("echo x > tool; chmod 6755 tool; setfattr -n user.mark -v x tool; "
              "mkdir dir; touch dir/file; chmod 3775 dir")
    world.berm("apply")
    assert (world.project / "tool").stat().st_mode & 0o7777 == 0o755
    assert (world.project / "dir").stat().st_mode & 0o7000 == 0
    assert os.listxattr(world.project / "tool") == []


def test_hard_links_on_the_host_are_not_written_through(world):
    world.host("ln README.md twin; ln README.md ~/outside")
    world.run("echo one > README.md; echo two > twin")
    world.berm("apply")
    assert (world.read("README.md"), world.read("twin")) == ("one\n", "two\n")
    assert (world.home / "outside").read_text() == "A project.\n"


def test_a_link_that_the_host_has_made_is_not_followed(world):
    (world.home / "elsewhere").mkdir()
    world.run("echo x > docs/new")
    world.host("rm -r docs; ln -s ~/elsewhere docs")
    assert "docs: a directory is needed" in world.berm("apply", status=1).stderr
    assert os.listdir(world.home / "elsewhere") == []


def test_diff_and_apply_work_while_it_runs(world):
    live = world.live()
    live.do("echo one > file; echo x >> README.md")
    assert world.changes() == {"file": "added", "README.md": "modified"}
    world.berm("apply")
    assert world.changes() == {}
    live.do("echo two >> file; rm README.md")
    assert world.changes() == {"file": "modified", "README.md": "deleted"}
    live.end()
    world.berm("apply")
    assert world.read("file") == "one\ntwo\n" and not world.exists("README.md")


def test_a_deletion_after_an_apply_to_a_running_sandbox_is_seen(world):
    live = world.live()
    live.do("mkdir new; cd new; touch a b")
    world.berm("apply")
    live.do("rm a")
    assert world.changes() == {"new/a": "deleted"}


@pytest.mark.parametrize("later", [
    "echo evil > file", "touch another", "rm file", "chmod +x file",
    "git add file; git commit -qm unseen"])
def test_what_was_reviewed_is_what_is_applied(world, later):
    live = world.live()
    live.do("echo good > file; echo x >> README.md")
    world.berm("diff")
    live.do(later)
    assert "changed since the last diff" in world.berm("apply", status=1).stderr
    assert world.host("git status --short") == ""
    world.berm("apply", "--", "README.md")
    world.berm("diff")
    world.berm("apply")


def test_a_narrow_diff_does_not_vouch_for_later_changes_elsewhere(world):
    world.run("touch a b")
    world.berm("diff")
    world.run("echo evil > b", "--continue")
    world.berm("diff", "--", "a")
    assert "b: not as it was reviewed" in world.berm("apply", status=1).stderr
    world.berm("apply", "--unreviewed")
    assert world.read("b") == "evil\n"


@pytest.mark.parametrize("edit, why", [
    ("echo mine >> README.md", "README.md: it has been edited"),
    ("mkdir docs; echo mine > docs/guide.md", "docs/guide.md: it has been made anew"),
    ("rm README.md", "README.md: it has been deleted"),
])
def test_undo_refuses_to_overwrite_later_edits(world, edit, why):
    world.run(WORK, "--apply")
    world.host(edit)
    before = snapshot(world.project)
    assert why in world.berm("undo", status=1).stderr
    assert snapshot(world.project) == before


def test_undo_keeps_a_file_made_since_in_a_new_directory(world):
    world.run(WORK, "--apply")
    world.write({"a/mine": "mine"})
    world.berm("undo")
    assert world.host("git status --short -uall") == "?? a/mine\n"


def test_undo_goes_back_step_by_step_and_outlives_the_sandbox(world):
    for word in ("one", "two"):
        world.run(f"echo {word} > README.md", "--apply")
    world.berm("gc", "--all")
    world.berm("undo")
    assert world.read("README.md") == "one\n"
    world.berm("undo")
    assert world.read("README.md") == "A project.\n"


def test_undo_after_a_merge_keeps_the_hosts_edit_safe(world):
    world.run("sed -i 's/line 1$/sandbox/' src/lines.txt")
    world.host("sed -i 's/line 20/host/' src/lines.txt")
    for _ in range(2):
        world.berm("apply")
        assert "sandbox" in world.read("src/lines.txt") and "host" in world.read("src/lines.txt")
        world.berm("undo")
        assert "sandbox" not in world.read("src/lines.txt")
        world.run("true", "--continue")
