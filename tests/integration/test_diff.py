"""What the review shows."""

import os
import re

import pytest

from world import BERM, snapshot

EVERYTHING = r"""
echo more >> README.md; rm docs/guide.md; chmod +x src/lines.txt; : > empty
printf 'no newline' > partial; printf 'a\r\nb\r\n' > crlf; head -c 3000 /dev/urandom > binary
head -c 100 /dev/zero >> image; ln -s README.md link; mv old-name new-name
mv long long-moved; echo 201 >> long-moved
rm was-file; mkdir was-file; echo x > was-file/inner; rm -r was-dir; echo x > was-dir
rm was-link; echo x > was-link; rm to-link; ln -s README.md to-link
for name in 'with space' 'quo"te' 'back\slash' 'naïve' "$(printf 'new\nline')" \
        "$(printf 'bad\377\033[0m')" -- '#'; do echo x > "./$name"; done
"""


@pytest.fixture
def varied(world):
    world.write({"old-name": "moved as it is\n", "was-file": "f", "was-dir/inner": "d",
                 "image": bytes(range(256)), "to-link": "t",
                 "long": "".join(f"row {n}\n" for n in range(200))})
    world.host("ln -s README.md was-link; git add -A; git commit -qm more")
    world.run(EVERYTHING)


def test_every_kind_of_change_is_named(world, varied):
    files = {file["path"]: file for file in world.json("diff")["files"]}
    assert {path: file["change"] for path, file in files.items() if file["change"] != "added"} == {
        "README.md": "modified", "docs/guide.md": "deleted", "src/lines.txt": "modified",
        "image": "modified", "new-name": "renamed", "long-moved": "renamed", "was-file": "modified",
        "was-dir": "modified", "was-dir/inner": "deleted", "was-link": "modified",
        "to-link": "modified"}
    assert files["new-name"]["from"] == "old-name"
    assert (files["src/lines.txt"]["old_mode"], files["src/lines.txt"]["mode"]) == (
        "100644", "100755")
    assert bytes.fromhex(files["bad\ufffd\x1b[0m"]["path_hex"]) == b"bad\xff\x1b[0m"


def test_git_apply_takes_the_patch_and_gives_what_apply_gives(world, varied):
    world.host("git clone -q . ../clone; $BERM diff | git -C ../clone apply; $BERM apply")
    applied = snapshot(world.project)
    assert applied.pop("docs") == ("dir",)  # git removes a directory that it empties
    assert snapshot(world.home / "clone") == applied


def test_names_stay_text(world, varied):
    said = world.run("true", "--continue").stderr + world.berm("diff", "--stat").stdout
    said += world.berm("diff", "--json").stdout + world.berm("ls").stdout
    assert "\x1b" not in said and "new\nline" not in said and r"new\012line" in said


def test_a_touched_file_is_no_change(world):
    world.run("touch README.md; cp src/lines.txt x; rm -r src; mkdir src; mv x src/lines.txt; "
              "echo x > new")
    assert world.changes() == {"new": "added"}
    world.write({"README.md": "edited on the host\n"})
    assert world.changes() == {"new": "added"}


def test_a_change_that_keeps_size_and_time_is_seen(world):
    world.run("cp -p README.md /tmp/old; echo 'B project.' > README.md; "
              "touch -r /tmp/old README.md")
    assert world.changes() == {"README.md": "modified"}


def test_ignored_files_take_one_line(world):
    world.run("mkdir build; for i in $(seq 50); do echo $i > build/$i; done; touch a.log new")
    lines = world.berm("diff").stdout.splitlines()
    assert [line for line in lines if "build" in line or "a.log" in line] == [
        "# 51 ignored files (a.log, build/); --ignored shows or applies them"]
    assert "+++ b/build/50" in world.berm("diff", "--ignored").stdout


def test_the_holes_of_a_sparse_file_are_not_read(world):
    world.run("truncate -s 128M sparse")
    world.execute(["strace", "-f", "-o", world.top / "calls", "-e", "trace=read,pread64", BERM,
                   "diff"], env={"ASAN_OPTIONS": "detect_leaks=0"})
    sizes = re.findall(r"= (\d+)$", (world.top / "calls").read_text(), re.M)
    assert 0 < sum(map(int, sizes)) < 16 << 20


def test_ignore_rules_come_from_the_host(world):
    world.run("echo backdoor | tee -a .gitignore .git/info/exclude > src/.gitignore; "
              "echo x > src/backdoor")
    assert "src/backdoor" in world.changes()


def test_a_tracked_file_is_never_ignored(world):
    world.write({"build/tracked": "old\n", "build/other": "old\n"})
    world.host("git add -f build/tracked; git commit -qm forced")
    world.run("echo new | tee build/tracked build/other")
    assert world.changes() == {"build/tracked": "modified"}


def test_ignore_rules_mean_what_they_mean_to_git(world):
    world.write({
        ".gitignore": "\ufeff*.log\r\n!keep.log\n/top\nout/\n# note\n\\#hash\ntrailing  \n"
                      "a/**/z\nd/*\n!d/in\n**/any/x\n[0-9].txt\nvendor\n!out/no\n",
        "src/.gitignore": "!*.log\n/local\n!vendor\n", ".git/info/exclude": "excluded\n"})
    world.write({".config/git/ignore": "mine\n"}, world.home)
    paths = ("x.log keep.log src/x.log docs/x.log top src/top out/no src/out docs/out/f #hash "
             "trailing a/z a/b/c/z a/zz d/f d/in d/e/f any/x q/any/x/f 1.txt 11.txt src/local "
             "local vendor/f src/vendor/f excluded mine").split()
    create = "".join(f"mkdir -p '{os.path.dirname(p) or '.'}'; echo x > '{p}'\n" for p in paths)
    world.run(create)
    ours = {file["path"] for file in world.json("diff")["files"] if file["ignored"]}
    assert ours == set(world.host(create + "git ls-files -oi --exclude-standard").split())


def test_paths_narrow_it(world):
    world.run("echo x | tee -a README.md docs/guide.md src/lines.txt")
    assert set(world.changes("--workspace", ".")) == {"README.md", "docs/guide.md", "src/lines.txt"}
    for cwd, path, expected in (("src", ".", 1), ("src", "../docs", 1), (".", "*.md", 2),
                                (".", "nothing", 0)):
        patch = world.berm("diff", "--", path, cwd=world.project / cwd).stdout
        assert patch.count("diff --git") == expected
    assert "3 files changed, 3 insertions(+), 0 deletions(-)" in world.berm("diff", "--stat").stdout


def test_no_escape_in_a_file_reaches_a_terminal(world):
    world.run(r"printf 'a\033[2Jb\n' > evil")
    shown = world.host("NO_COLOR=1 script -qec '$BERM diff' /dev/null", env={"PAGER": "cat"})
    assert r"+a\x1b[2Jb" in shown and "\x1b" not in shown


def test_hostile_files_cannot_hang_it_or_lead_it_astray(world):
    world.write({"secret/file": "SECRET"}, world.home)
    world.run(f"""mkfifo fifo; truncate -s 4T sparse; ln -s /dev/zero zero
                  rm -r docs; ln -s {world.home}/secret docs; rm README.md; mkfifo README.md
                  mkdir locked; echo x > locked/file; chmod 0 locked/file locked""")
    patch = world.berm("diff").stdout
    assert "SECRET" not in patch and "too large to show" in patch and "fifo is a FIFO" in patch
    assert world.changes() == {
        "sparse": "added", "zero": "added", "docs": "modified", "docs/guide.md": "deleted",
        "README.md": "deleted", "locked/file": "added"}
    world.berm("apply", "--protected")
    assert (world.project / "sparse").stat().st_size == 4 << 40
    assert snapshot(world.home / "secret") == {"file": ("file", 0o644, b"SECRET")}
    world.berm("undo")
    assert world.host("git status --short") == ""


def test_a_tree_may_be_deeper_than_the_soft_limit_of_descriptors(world):
    deep = "d/" * 100 + "file"
    world.run(f"mkdir -p {os.path.dirname(deep)}; echo x > {deep}")
    assert deep in world.host("ulimit -Sn 64; $BERM diff")


def test_open_gives_a_read_only_view_that_no_editor_obeys(world):
    world.write({".env": "SECRET", "old.log": ""})
    world.run("echo x >> README.md; rm -r docs; mkdir .vscode; echo evil > .vscode/tasks.json; "
              "ln -s /etc/passwd out")
    view = world.berm("open").stdout.strip()
    assert snapshot(view, skip=()) == {
        "README.md": ("file", 0o444, b"A project.\nx\n"),
        ".gitignore": ("file", 0o444, world.read(".gitignore").encode()), "src": ("dir",),
        "src/lines.txt": ("file", 0o444, world.read("src/lines.txt").encode()),
        ".vscode.protected": ("dir",), ".vscode.protected/tasks.json": ("file", 0o400, b"evil\n"),
        "out.protected": ("file", 0o400, b"/etc/passwd")}
    assert not os.access(view, os.W_OK)
    assert "README.md" in world.berm("open", "--", "ls").stdout


def test_nothing_below_a_protected_directory_is_obeyed_in_the_view(world):
    world.run("mkdir -p .idea/git; cd .idea; touch AGENTS.md git/HEAD git/config; "
              "echo gitdir: git > .git")
    view = world.berm("open").stdout.strip()
    assert set(snapshot(f"{view}/.idea.protected", skip=())) == {
        "AGENTS.md.protected", ".git.protected", "git", "git/HEAD", "git/config.protected"}


def test_tool_starts_the_git_difftool(world):
    world.host("""git config diff.tool mine; git config difftool.prompt false
                  git config difftool.mine.cmd 'cat "$LOCAL" "$REMOTE"; id -u; stat -c %u /usr'""")
    world.run("echo new > README.md")
    assert world.berm("diff", "--tool").stdout == f"A project.\nnew\n{os.getuid()}\n0\n"
