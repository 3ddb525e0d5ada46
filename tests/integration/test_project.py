"""The command line, the manual, and the project's own ways of being built and tried."""

import re

import pytest

from world import TOP


def commands(world):
    listing = world.berm("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return [line[2:17].strip() for line in listing.splitlines()]


def test_help_has_examples_and_agrees_with_the_manual(world):
    manual = (TOP / "man/berm.1.scd").read_text()
    for command in commands(world):
        text = world.berm(*command.split(), "--help").stdout
        assert f"berm {command}" in text.split("Examples:\n")[1]
        section = manual.split(f"## {command}")[1].split("\n#")[0]
        for flag in re.findall(r"^  .{3} (--[a-z-]+)", text, re.M):
            assert f"*{flag}*" in section + manual.split("# COMMON FLAGS")[1], (command, flag)


def test_every_key_is_documented(world):
    for page in ("man/berm.yaml.5.scd", "docs/policy.md"):
        text = (TOP / page).read_text()
        assert [key for key in world.json("policy", "show")["origins"] if key not in text] == []


def test_the_security_page_names_tests_that_exist():
    tests = "".join(path.read_text() for path in (TOP / "tests").rglob("test_*.py"))
    named = re.findall(r"`(test_\w+)`", (TOP / "docs/security.md").read_text())
    assert len(named) > 22
    assert [name for name in named if f"def {name}(" not in tests] == []


@pytest.mark.parametrize("args, status, message", [
    (["aply"], 2, 'did you mean "apply"'), (["diff", "--stats"], 2, 'did you mean "--stat"'),
    (["diff", "a", "b"], 2, "paths go after --"), (["apply", "--check"], 2, "needs a value"),
    (["ls", "--json=1"], 2, "takes no value"), (["diff", "README.md"], 1, "diff -- README.md"),
    (["run"], 125, "needs a command"), (["run", "--memory", "x", "true"], 125, "--memory: "),
])
def test_wrong_usage_says_what_is_wrong(world, args, status, message):
    assert message in world.berm(*args, status=status).stderr


def test_doctor_passes_here_and_prints_the_shipped_profile(world):
    assert world.json("doctor")["ok"]

    def rules(text):
        return [re.sub('".*"', "", line) for line in text.splitlines() if line[:1] not in "#"]

    assert rules(world.berm("doctor", "--apparmor-profile").stdout) == rules(
        (TOP / "packaging/apparmor/berm").read_text())


@pytest.mark.once
def test_the_demo(world):
    output = world.execute([TOP / "scripts/demo"], env={"TMPDIR": str(world.top)}).stdout
    assert "wedding.jpg" in output and "held back 1 protected" in output and "undid" in output


@pytest.mark.once
@pytest.mark.slow
def test_berm_builds_and_installs_itself_inside_berm(world):
    clone = world.home / "berm"
    world.host(f"mkdir {clone}; git -C {TOP} -c safe.directory='*' ls-files -zco --exclude-standard"
               f" | tar -C {TOP} --null -cT - | tar -xC {clone}")
    world.host("git init -q; git add -A; git commit -qm start; mkdir ~/prefix", cwd=clone)
    world.run("meson setup build --buildtype=plain && make && make install PREFIX=~/prefix && "
              "echo tweak >> README.md && git commit -am tweak && rm -rf docs",
              "--write", "~/prefix", cwd=clone, timeout=600)
    assert world.host("git status --short --ignored", cwd=clone) == ""

    world.host("mv ~/prefix ~/moved; ln -s ~/moved/bin/berm ~/link")
    assert (world.home / "moved/share/man/man1/berm.1").exists()
    assert "+tweak" in world.host("~/link diff && ~/link apply && ~/link run true", cwd=clone)
    assert world.host("git log --format=%s", cwd=clone) == "tweak\nstart\n"
    assert not (clone / "docs").exists() and not (clone / "build").exists()
    world.host("~/link undo", cwd=clone)
    assert world.host("git log --format=%s; git status --short", cwd=clone) == "start\n"
