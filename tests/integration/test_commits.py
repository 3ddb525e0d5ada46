"""Commits made inside."""

import re

import pytest

from world import snapshot

COMMIT = "echo x >> README.md; git commit -qam tweak"


def log(world, ref="HEAD"):
    return world.host(f"git log --format=%s {ref}").split()


def test_commits_arrive_by_fast_forward_with_a_consistent_index(world):
    made = world.run(f"{COMMIT}; git rm -qr docs; git commit -qm two; git rev-parse HEAD; "
                     "echo x > loose").stdout
    assert [(c["subject"], c["paths"]) for c in world.json("diff")["commits"]] == [
        ("tweak", ["README.md"]), ("two", ["docs/guide.md"])]
    world.host("echo mine > staged; git add staged")
    world.berm("apply")
    assert world.host("git rev-parse HEAD; git status --short; git fsck") == (
        f"{made}A  staged\n?? loose\n")
    world.berm("undo")
    assert log(world) == ["start"] and world.host("git status --short") == "A  staged\n"


def test_nothing_else_of_git_crosses(world):
    world.run(f"{COMMIT}; git tag v1; git branch other; git config alias.x '!evil'; "
              "echo /evil > .git/objects/info/alternates; echo x > .git/info/attributes")
    before = snapshot(world.project / ".git")
    world.berm("apply")
    changed = {path for path, state in snapshot(world.project / ".git").items()
               if before.get(path) != state and not path.startswith("objects/pack/pack-")}
    assert changed == {"index", "refs/heads/main", "logs/HEAD", "logs/refs/heads/main"}


def test_removing_the_repository_inside_does_not_remove_it_outside(world):
    world.run("rm -rf .git; touch new")
    world.berm("apply", "--protected", "--ignored")
    assert log(world) == ["start"] and world.exists(".git/config")


def test_branch_leaves_the_checkout_alone(world):
    world.run(f"{COMMIT}; echo x > loose; rm -r docs; ln -s loose link")
    before = snapshot(world.project)
    for name, why in (("main", "already has a branch"), ("a..b", "cannot be the name")):
        assert why in world.berm("apply", "--branch", name, status=1).stderr
    world.berm("apply", "--branch", "agent/work")
    assert snapshot(world.project) == before and log(world) == ["start"]
    assert world.host("git diff --name-status main agent/work; git log -1 --format=%s agent/work~"
                      ) == "M\tREADME.md\nD\tdocs/guide.md\nA\tlink\nA\tloose\ntweak\n"
    assert world.json("ls") == []
    world.berm("undo")
    assert world.host("git branch --format='%(refname:short)'") == "main\n"


def test_branch_adds_no_commit_when_all_is_committed(world):
    world.run(COMMIT)
    world.berm("apply", "--branch", "work")
    assert log(world, "work") == ["tweak", "start"]


@pytest.mark.parametrize("script", [
    "mkdir -p .github/workflows; echo x > .github/workflows/ci.yml; git add -A; git commit -qm ci",
    "echo x > .envrc; git add -A; git commit -qm in; git rm -q .envrc; git commit -qm out",
    "ln -s /etc/passwd link; git add -A; git commit -qm link; rm link",
    "git checkout -qb side; git commit -q --allow-empty -m side; git checkout -q main; "
    "git merge -q --no-ff --no-commit side; echo x > .envrc; git add -A; git commit -qm merge",
], ids=["plain", "reverted", "link", "merge"])
def test_a_commit_that_touches_a_protected_path_needs_the_flag_or_a_branch(world, script):
    world.run(f"{script}; touch other")
    assert any(commit["protected"] for commit in world.json("diff")["commits"])
    assert "--protected" in world.berm("apply", status=1).stderr
    assert log(world) == ["start"] and not world.exists("other")
    world.berm("apply", "--branch", "work")
    world.berm("apply", "--protected")
    assert len(log(world)) > 1


def test_history_that_differs_from_the_files_is_pointed_out(world):
    world.run(f"{COMMIT}; git checkout -q HEAD~ -- README.md")
    assert "it also touches README.md" in world.berm("diff").stdout


def test_a_file_that_was_force_added_crosses_with_its_commit(world):
    world.run("echo x > a.log; git add -f a.log; git commit -qm log", "--apply")
    assert world.host("git status --short; cat a.log") == "x\n"


def test_rewritten_history_needs_a_branch(world):
    world.run("echo x >> README.md; git commit -qa --amend -m amended")
    assert "--branch" in world.berm("apply", status=1).stderr
    world.berm("apply", "--no-commits")
    assert log(world) == ["start"] and world.host("git status --short") == " M README.md\n"


def test_other_branches_and_stashes_are_not_lost_in_silence(world):
    world.run(f"git checkout -qb side; {COMMIT}; git checkout -q main; rm README.md; git stash -q",
              "--name", "box")
    said = world.berm("apply").stderr
    assert "refs/heads/side has commits" in said and "refs/stash has commits" in said
    assert world.states() == {"box": "pending"}


def test_a_staged_version_on_the_host_is_not_lost(world):
    world.run(COMMIT)
    world.host("cp README.md ~/r; echo staged > README.md; git add README.md; cp ~/r README.md")
    assert "has staged a version" in world.berm("apply", status=1).stderr


def test_undo_refuses_after_a_later_commit(world):
    world.run(COMMIT, "--apply")
    world.host("git commit -q --allow-empty -m later")
    assert "refs/heads/main: it has moved" in world.berm("undo", status=1).stderr


@pytest.mark.parametrize("setup", [
    "rm -rf .git; git init -q; git add -A",
    "git checkout -q --detach",
    "git pack-refs --all",
    "git update-index --split-index",
    "rm -rf .git; git init -q --object-format=sha256; git add -A; git commit -qm start",
    "git commit -q --allow-empty -m 2; mv .git ~/full; git clone -qn --depth 1 file://$HOME/full x;"
    "mv x/.git .; rmdir x; git reset -q",
], ids=["unborn", "detached", "packed", "split-index", "sha256", "shallow"])
def test_kinds_of_repository(world, setup):
    world.host(setup)
    world.run(COMMIT, "--apply")
    assert log(world)[0] == "tweak" and world.host("git status --short") == ""
    world.berm("undo")
    assert world.read("README.md") == "A project.\n"


def test_the_sandboxs_git_data_runs_nothing_on_the_host(world):
    trap = f"#!/bin/sh\ntouch {world.top}/ran\n"
    world.write({"filter": "#!/bin/sh\ncat\n", ".gitattributes": "* filter=own\n"})
    world.host("git add -A; git commit -qm filter; git config filter.own.clean ./filter")
    world.write({".git/hooks/reference-transaction": trap, ".git/hooks/post-index-change": trap})
    world.run(f"""{COMMIT} 2> /dev/null || git -c core.hooksPath=/ commit -qam tweak
        printf '{trap}' > filter
        for key in core.fsmonitor core.pager core.alternateRefsCommand diff.external; do
            git config $key "touch {world.top}/ran"; done""")
    world.host("$BERM diff; $BERM open; $BERM apply; $BERM undo")
    assert not (world.top / "ran").exists()


def test_the_host_side_runs_no_shell(world):
    world.run(f"{COMMIT}; touch '$(a); b'", "--name", "box")
    for command in ("run true", "diff box", "apply box", "undo"):
        world.host("ASAN_OPTIONS=detect_leaks=0 strace -f -e trace=execve -o ~/calls "
                   f"$BERM {command}")
        programs = re.findall(r'execve\("[^"]*/([^"]*)"', (world.home / "calls").read_text())
        assert {name for name in programs if not name.startswith("berm")} <= {"git", "true"}


def test_its_git_data_cannot_lead_to_another_repository_of_the_hosts(world):
    private = world.host("git clone -q . ../private; cd ../private; echo SECRET > key; git add key;"
                         "git commit -qm SECRET; git rev-parse HEAD").strip()
    world.run(f"""echo {world.home}/private/.git/objects > .git/objects/info/alternates
                  echo {private} > .git/refs/heads/main""")
    shown = world.berm("diff").stdout
    assert "SECRET" not in shown and "cannot be read" in shown


def test_host_git_never_opens_the_sandboxs_repository(world):
    world.run(COMMIT, "--name", "box")
    world.host("ASAN_OPTIONS=detect_leaks=0 strace -f -v -s 200 -e trace=execve -o ~/calls "
               "$BERM diff")
    runs = [line for line in (world.home / "calls").read_text().splitlines() if '["git"' in line]
    reading = [line for line in runs if "pack-objects" in line or '"log"' in line]
    assert len(reading) >= 2 and all("GIT_WORK_TREE=/tmp" in line for line in reading)
    assert not any("layer-0" in line for line in runs)


@pytest.mark.parametrize("damage", [
    "rm .git/HEAD; mkfifo .git/HEAD; mkfifo .git/packed-refs; echo junk > .git/refs/heads/main",
    "echo 1111111111111111111111111111111111111111 > .git/refs/heads/main",
    """blob=$(echo x | git hash-object -w --stdin)
       tree=$(printf '100644 blob %s\\tconfig\\n' $blob | git mktree)
       tree=$(printf '40000 tree %s\\t.git\\n' $tree | git mktree)
       git update-ref HEAD $(git commit-tree -p HEAD -m evil $tree)""",
    """git commit -qam tweak; file=.git/objects/$(git rev-parse :README.md | sed 's|..|&/|')
       other=.git/objects/$(echo evil | git hash-object -w --stdin | sed 's|..|&/|')
       cp -f $other $file""",
], ids=["fifo", "dangling", "dot-git", "forged"])
def test_damaged_git_data_is_refused_and_the_files_can_still_be_taken(world, damage):
    world.run(f"echo x >> README.md; {damage}")
    assert "cannot be read" in world.berm("diff").stdout
    assert "--no-commits" in world.berm("apply", status=1).stderr
    world.berm("apply", "--no-commits")
    assert world.host("git status --short; git fsck") == " M README.md\n"


def test_a_commit_that_the_host_dropped_does_not_come_back(world):
    world.host("echo x > oops; git add oops; git commit -qm oops")
    world.run(COMMIT)
    world.host("git reset -q --hard HEAD~")
    assert "berm sync" in world.berm("apply", status=1).stderr
    world.host("$BERM sync; $BERM apply")
    assert log(world) == ["tweak", "start"] and world.host("git status --short") == ""


@pytest.mark.parametrize("inside, meanwhile", [
    ("git checkout -q wip", "true"), ("true", "git checkout -qb release")])
def test_commits_do_not_land_on_another_branch(world, inside, meanwhile):
    world.host("git branch wip")
    world.run(f"{inside}; {COMMIT}")
    world.host(meanwhile)
    assert "checked out" in world.berm("apply", status=1).stderr
    assert log(world) == ["start"]


def test_a_branch_made_inside_lands_on_the_one_it_started_from(world):
    assert "(on main)" in world.run(f"git checkout -qb work; {COMMIT}", "--apply").stderr
    assert log(world, "main") == ["tweak", "start"]


def test_work_that_only_a_tag_holds_is_kept(world):
    said = world.run(f"git checkout -q --detach; {COMMIT}; git tag v2; git checkout -q main").stderr
    assert "refs/tags/v2 has commits" in said


def test_a_commit_cannot_make_a_hidden_file_tracked(world):
    world.write({".env": "SECRET"})
    world.run("echo x > .env; git add -f .env; git commit -qm env")
    assert "touch hidden files" in world.berm("apply", "--protected", status=1).stderr
    assert world.host("git status --short") == ""


def test_commits_outlive_the_hosts_gc(world):
    world.run(COMMIT)
    world.host("git commit -q --amend -m other; git reflog expire --expire=now --all; "
               "git gc -q --prune=now")
    world.berm("apply", "--branch", "work")
    assert log(world, "work") == ["tweak", "start"]


def test_a_staged_file_with_other_line_endings_is_no_conflict(world):
    world.host("git config core.autocrlf true; rm src/lines.txt; git checkout -q src")
    world.run("sed -i '1s/line/sandbox/' src/lines.txt; git commit -qam tweak")
    world.host("sed -i '20s/line/host/' src/lines.txt; git add src")
    world.berm("apply")
    assert world.host("grep -v line src/lines.txt").split() == ["sandbox", "1", "host", "20"]


def test_picking_shows_what_comes_with_the_commits(world):
    world.run(f"{COMMIT}; echo later >> README.md")
    assert "+later" in world.berm("apply", "-i", input="y\n").stderr


def test_commits_on_another_branch_land_once_the_host_is_there(world):
    world.host("git branch dev; git commit -q --allow-empty -m main")
    world.run(f"git switch -q dev; {COMMIT}")
    assert "switch the host to dev" in world.berm("apply", status=1).stderr
    assert "are on dev" in world.berm("sync", status=1).stderr
    world.host("git switch -q dev; $BERM apply")
    assert log(world) == ["tweak", "start"]


@pytest.mark.parametrize("name", ["lib", "vendor/objects"])
def test_commits_in_a_linked_worktrees_submodule_are_said_to_stay_behind(world, name):
    world.host(f"""git init -q ~/library; git -C ~/library commit -q --allow-empty -m v1
        git submodule -q add ~/library {name}; git commit -qm submodule
        git worktree add -q ~/linked; git -C ~/linked submodule -q update --init""")
    linked = world.home / "linked"
    world.run(f"git -C {name} commit -q --allow-empty -m v2; touch made", cwd=linked)
    result = world.berm("diff", cwd=linked)
    assert "of a linked worktree has new commits" in result.stdout + result.stderr
