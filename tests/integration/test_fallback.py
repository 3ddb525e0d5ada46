"""Where an overlay cannot serve. tests/guest has the cases that need root to set up."""

import os

import pytest

from world import BERM


@pytest.fixture
def other_group():
    groups = set(os.getgroups()) - {os.getgid()}
    if not groups and not os.environ.get("CI"):
        pytest.skip("this user has only one group")
    return groups.pop()


def in_namespace(world, setup, script):
    """Runs `script` as the user, in a mount namespace that `setup` has prepared."""
    inner = f"exec unshare -U --map-user={os.getuid()} --map-group={os.getgid()} sh -ec \"$0\""
    return world.execute(["unshare", "-Urm", "sh", "-ec", f"{setup}\n{inner}", script],
                         env={"BERM": BERM})


def test_files_of_another_group_are_repaired(world, other_group):
    world.host(f"chgrp -R {other_group} src docs/guide.md")
    said = world.run("echo x >> src/lines.txt; touch src/new; rm docs/guide.md").stderr
    assert "another owner or group" in said and "private copy" not in said
    assert world.changes() == {"src/lines.txt": "modified", "src/new": "added",
                               "docs/guide.md": "deleted"}
    world.berm("apply")
    assert world.read("src/lines.txt").endswith("x\n")


def test_a_workspace_of_another_group_is_copied(world, other_group):
    world.write({f"many/{n}": "" for n in range(2100)} | {".env": "SECRET"})
    world.host(f"git add -A; git commit -qm many; chgrp -R {other_group} .")
    said = world.run("test ! -e .env; rm many/7; git commit -qam gone; mv docs manual").stderr
    assert "private copy" in said
    world.write({"mine": "mine", "README.md": "mine\n"})
    assert world.changes() == {"many/7": "deleted", "manual/guide.md": "renamed"}
    assert world.run("cat README.md", "--continue").stdout == "mine\n"
    world.berm("apply")
    assert world.host("git status --short") == (
        " M README.md\n D docs/guide.md\n?? manual/\n?? mine\n")
    assert world.read(".env") == "SECRET"


def test_a_copy_has_no_credential_however_late_it_comes_in_the_search(world, other_group):
    world.write({f"{name}/{n}": "" for name in "ab" for n in range(2100)} |
                {f"{name}/{n}.d/.npmrc": "_authToken=SECRET\n" for name in "ab" for n in range(3)})
    world.host(f"chgrp -R {other_group} .")
    result = world.run("cat */*.d/.npmrc")
    assert "private copy" in result.stderr and result.stdout == ""


def test_a_copy_has_no_credential_from_a_submount(world):
    result = in_namespace(
        world, "mount -t tmpfs none docs; printf 'a=1\\n_authToken=SECRET\\n' > docs/.npmrc",
        "$BERM run -- cat docs/.npmrc")
    assert result.stdout == "a=1\n"


def test_a_submount_falls_back_to_a_copy(world):
    result = in_namespace(world, "mount -t tmpfs none docs; echo mounted > docs/file", """
        $BERM run -- sh -c 'cat docs/file; echo new > docs/file'; cat docs/file
        $BERM apply; cat docs/file""")
    assert result.stdout == "mounted\nmounted\nnew\n"
    assert "another file system is mounted inside" in result.stderr


def test_a_state_directory_on_overlayfs_falls_back_to_a_copy(world):
    result = in_namespace(
        world, "(cd; mkdir l u w o; mount -t overlay none -o lowerdir=l,upperdir=u,workdir=w o)",
        "export BERM_HOME=~/o/state; $BERM run -- sh -c 'git rm -qr docs; git commit -qm gone'; "
        "ls; $BERM apply; ls; git log -1 --format=%s")
    assert result.stdout.split() == ["README.md", "docs", "src", "README.md", "src", "gone"]
    assert "on overlayfs" in result.stderr


@pytest.mark.parametrize("flags", ["", "--nesting --hide ~/data/key"])
def test_read_only_covers_submounts(world, flags):
    world.write({"data/sub/covered": "", "data/key": ""}, world.home)
    result = in_namespace(world, "mount -t tmpfs none ~/data/sub; touch ~/data/sub/file", f"""
        $BERM run --read ~/data {flags} -- sh -c 'ls ~/data/sub ~/data/key; touch ~/data/sub/x' ||
        ls ~/data/sub""")
    assert "Read-only" in result.stderr and "x" not in result.stdout.split()
    assert ("key" in result.stdout) == (not flags)
