"""Workspaces and grants that a plain overlay cannot serve."""

from machine import OTHER, USER

PRIVATE_COPY = "private copy of the workspace"


def test_file_of_another_owner_can_be_edited_and_applied(user):
    user.sudo(f"mkdir -p a/b/c; echo theirs >a/b/c/file; chown -R {USER}:{USER} a\n"
              f"chown {OTHER}:{OTHER} a/b/c/file; chmod 666 a/b/c/file")
    user.run("echo mine >>a/b/c/file")
    assert user.changes() == {"a/b/c/file": "modified"}
    user.berm("apply")
    assert user.read("a/b/c/file") == "theirs\nmine\n"


def test_directory_of_another_owner_can_be_written_and_applied(user):
    user.sudo(f"mkdir -p a/b/c; echo old >a/b/c/old; chown -R {USER}:{USER} a\n"
              f"chown {OTHER}:{OTHER} a/b; chmod 777 a/b")
    user.run("echo new >a/b/new; echo more >>a/b/c/old")
    assert user.changes() == {"a/b/new": "added", "a/b/c/old": "modified"}
    user.berm("apply")
    assert user.read("a/b/new a/b/c/old") == "new\nold\nmore\n"


def test_submount_in_the_workspace_falls_back_to_a_private_copy(user):
    user.sudo(f"mkdir data; mount -t tmpfs -o uid={USER},gid={USER},mode=755 none data")
    user.sh("echo old >data/file; echo old >data/gone")
    result = user.run("echo more >>data/file; rm data/gone; echo more >>README.md")
    assert "another file system is mounted inside" in result.err and PRIVATE_COPY in result.err
    assert user.read("data/file") == "old\n"
    assert user.changes() == {
        "README.md": "modified", "data/file": "modified", "data/gone": "deleted"}
    user.berm("apply")
    assert user.sh("ls data; cat data/file").out == "file\nold\nmore\n"
    user.berm("undo")
    assert user.sh("ls data; cat data/file").out == "file\ngone\nold\n"


def test_state_directory_on_overlayfs_falls_back_to_a_private_copy(user):
    user.sh("cd ..; mkdir lower upper work .local")
    user.sudo("cd ..; mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none .local")
    result = user.run("echo more >>README.md; git commit -qam more; rm -r docs")
    assert "the state directory is on overlayfs" in result.err and PRIVATE_COPY in result.err
    assert user.sh("git status --porcelain").out == ""
    assert user.changes() == {"README.md": "modified", "docs/guide.md": "deleted"}
    user.berm("apply")
    assert user.sh("git log -1 --format=%s; git status -s").out == "more\n D docs/guide.md\n"


def test_state_directory_on_tmpfs_keeps_a_removed_directory_removed(user):
    """Linux 6.1 has no extended attributes for users there, and 6.12 has."""
    user.sudo(f"mkdir ../.local; mount -t tmpfs -o uid={USER},gid={USER},mode=700 none ../.local")
    user.run("rm -r docs; mkdir docs; echo new >docs/new.md")
    assert user.run("ls docs", "--continue").out == "new.md\n"
    assert user.changes() == {"docs/guide.md": "deleted", "docs/new.md": "added"}


def test_submount_under_a_read_grant_is_shown_read_only(user):
    user.sh("mkdir -p ../data/deep/mounted; echo beside >../data/file")
    user.sudo("cd ../data/deep; mount -t tmpfs none mounted; echo inside >mounted/file")
    result = user.run("cd ../data; cat file deep/mounted/file; touch deep/mounted/new",
                      "--read", f"{user.home}/data", status=1)
    assert result.out == "beside\ninside\n"
    assert "Read-only file system" in result.err
