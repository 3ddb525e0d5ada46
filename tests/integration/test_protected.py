"""Files that would run on the host later."""

import os

import pytest

from world import snapshot

PATHS = """berm.yaml .git/hooks/pre-commit .husky/pre-push .pre-commit-config.yaml CLAUDE.md
    src/AGENTS.md .claude/settings.json .claude/skills/x/SKILL.md .codex/config.toml .mcp.json
    .cursor/rules/a.mdc .vscode/tasks.json .VSCode/other.json .envrc .github/workflows/ci.yml
    .gitlab-ci.yml .gitmodules .npmrc nested/.git/config nested/.git/hooks/post-checkout""".split()


def test_they_are_marked_and_held_back_until_asked_for(world):
    before = snapshot(world.project, skip=())
    world.run("".join(f"mkdir -p ./{os.path.dirname(p)}; echo '# x' > {p}\n" for p in PATHS)
              + "git config alias.x '!evil'")
    assert world.protected() == {*PATHS, ".git/config"}
    assert world.berm("diff").stdout.count("PROTECTED") == len(PATHS) + 1
    world.host("$BERM diff | git apply --check")
    assert "held back 21" in world.berm("apply").stderr
    assert snapshot(world.project, skip=()) == before
    world.berm("apply", "--protected")
    assert all(world.exists(path) for path in PATHS)


def test_deleting_or_moving_one_is_held_back_too(world):
    world.write({"CLAUDE.md": "rules\n", ".envrc": "export A=1\n", "plain": "plain text\n"})
    before = snapshot(world.project)
    world.run("rm CLAUDE.md; mv .envrc harmless; mv plain AGENTS.md")
    world.berm("apply")
    assert snapshot(world.project) == before


def test_what_the_hosts_configuration_leads_to_is_protected(world):
    world.write({"scripts/check": "", "docs/rules.md": "", "policy/own.yaml": ""})
    world.host("""git config core.hooksPath tools/hooks; git config include.path ../common.conf
                  ln -s ../../scripts/check .git/hooks/pre-commit; ln -s docs/rules.md CLAUDE.md""")
    paths = {"tools/hooks/pre-commit", "common.conf", "scripts/check", "docs/rules.md",
             "policy/own.yaml", "deploy/run"}
    world.run("mkdir -p tools/hooks deploy; echo '# x' | tee -a tools/other " + " ".join(paths),
              "--policy", "policy/own.yaml", "--protect", "deploy/**")
    assert world.protected() == paths


def test_a_repository_without_a_git_directory_is_protected(world):
    world.run("mkdir bare; cd bare; touch HEAD config other")
    assert world.protected() == {"bare/config"}


def test_such_a_repository_cannot_be_put_together_by_two_applies(world):
    world.run("mkdir bare; touch bare/config")
    world.berm("apply")
    world.run("touch bare/HEAD bare/other src/HEAD")
    assert world.protected() == {"bare/HEAD"}


@pytest.mark.parametrize("head_on_host", [True, False])
def test_the_settings_of_such_a_repository_are_protected_in_a_commit(world, head_on_host):
    make = "mkdir -p src/bare/hooks; touch src/bare/HEAD\n"
    if head_on_host:
        world.host(make)
    world.run(("" if head_on_host else make) + """
              touch src/bare/config src/bare/hooks/update src/config
              git add src/bare/config src/bare/hooks src/config; git commit -qm settings""")
    refusal = world.berm("apply", status=None).stderr
    assert {line.split(":")[0].strip() for line in refusal.splitlines() if "by a commit" in line
            } == {"src/bare/config", "src/bare/hooks/update"}


@pytest.mark.parametrize("link, target, protected", [
    ("link", "README.md", False), ("src/link", "../docs", False), ("link", "missing", False),
    ("link", "/etc/passwd", True), ("link", "..", True), ("src/link", "../../x", True),
    ("link", "src/up/../..", True), ("link", "outward/file", True), ("link", ".git/hooks", True),
    ("link", ".env", True), (".github", "docs", True),
])
def test_links(world, link, target, protected):
    (world.project / "outward").symlink_to(world.home)
    world.run(f"ln -s {target} {link}")
    world.berm("apply")
    assert world.exists(link) != protected


def test_changed_install_scripts_are_flagged(world):
    world.write({"a/package.json": '{"scripts": {"test": "x"}}',
                 "b/package.json": '{"scripts": {"test": "x"}}'})
    world.run("""echo '{"scripts": {"test": "y"}, "version": "2"}' > a/package.json
                 echo '{"scripts": {"post\\\\u0069nstall": "evil"}}' > b/package.json
                 echo evil > setup.py""")
    assert {f["path"] for f in world.json("diff")["files"] if f["install_script"]} == {
        "b/package.json", "setup.py"}
    assert "b/package.json: INSTALL SCRIPT" in world.berm("diff").stdout


def test_a_build_backend_is_flagged_however_its_table_is_spelled(world):
    plain = "[project]\n"
    world.write({"a/pyproject.toml": plain, "b/pyproject.toml": plain, "c/pyproject.toml": plain,
                 "d/pyproject.toml": "# no [build-system] yet\n" + plain,
                 "e/pyproject.toml": plain})
    world.run("""echo 'name = "a"' >> a/pyproject.toml
                 printf '[ build-system ]\\nbackend-path = ["."]\\n' >> b/pyproject.toml
                 sed -i '1i build-system.backend-path = ["."]' c/pyproject.toml
                 printf '[build-system]\\nbackend-path = ["."]\\n' >> d/pyproject.toml
                 printf '%s\\n' '["build\\u002dsystem"]' 'requires = ["a"]' >> e/pyproject.toml""")
    assert [f["path"][0] for f in world.json("diff")["files"] if f["install_script"]] == [*"bcde"]


def test_a_nested_repositorys_hooks_directory_is_protected(world):
    world.host("git init -q lib; git -C lib config core.hooksPath hk")
    world.run("mkdir lib/hk; touch lib/hk/pre-commit lib/other")
    assert world.protected() == {"lib/hk/pre-commit"}
