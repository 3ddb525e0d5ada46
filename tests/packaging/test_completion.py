"""Completion, in the shells themselves, and in step with the help, the manual and the schema."""

import json
import re
from pathlib import Path

import pytest

from world import BERM, TOP, wait_until

SCRIPTS = TOP / "packaging/completions"
SHELLS = {
    "bash": ("bash --rcfile ~/.bashrc", ".bashrc",
             f". /usr/share/bash-completion/bash_completion; . {SCRIPTS}/berm.bash; PS1='in> '"),
    "zsh": ("zsh -d", ".zshrc",
            f"fpath=({SCRIPTS} $fpath); autoload compinit; compinit -uD; bindkey -e; PS1='in> '"),
    "fish": ("fish", ".config/fish/config.fish",
             f"source {SCRIPTS}/berm.fish; set fish_autosuggestion_enabled 0\n"
             "function fish_prompt; echo 'in> '; end"),
}
# What is typed before the tab, and what that adds.
TYPED = {
    "berm doc": "tor", "berm policy sche": "ma", "berm apply --unrev": "iewed",
    "berm run --tier gv": "isor", "berm run --tier=mic": "rovm", "berm diff cal": "m-otter",
    "berm rewind calm-otter wor": "ks", "berm run --policy READ": "ME.md",
    "berm run --policy=READ": "ME.md", "berm diff -- src/li": "nes.txt",
    "berm exec calm-otter -C do": "cs/", "berm run --image a:b --env=A=1 -- berm doc": "tor",
    "berm run --rm berm run --tier wa": "sm", "berm run -- sha256su": "m",
}


def answer(world, *words):
    kind, *lines = world.berm("complete", "--", *words).stdout.splitlines()
    return kind, [line.split("\t")[0] for line in lines]


def completed_commands(world):
    for first in answer(world, "")[1]:
        if world.berm(first, "--help").stdout.startswith(f"Usage: berm {first} "):
            yield first
        else:
            yield from (f"{first} {second}" for second in answer(world, first, "")[1])


@pytest.mark.once
@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in(world, screen, shell):
    world.create("calm-otter")
    world.berm("snapshot", "calm-otter", "works")
    start, file, settings = SHELLS[shell]
    world.write({file: settings + "\n"}, world.home)
    # Else fish would first read every manual page, in the background.
    (world.home / ".local/share/fish/generated_completions").mkdir(parents=True)
    screen.type(f"XDG_RUNTIME_DIR=~ PATH={Path(BERM).parent}:/usr/bin:/bin {start}")
    screen.prompt("in>")
    for typed, added in TYPED.items():
        screen.press("-l", typed + "\t")
        screen.wait(f"in> {typed}{added}")
        screen.press("C-u")
        wait_until(lambda: typed not in screen.text(), "an empty line")


def test_completion_help_and_manual_have_the_same_commands_and_flags(world):
    manual = (TOP / "man/berm.1.scd").read_text()
    sections = {re.match("[a-z]+( [a-z]+)?", section)[0]: section.split("\n# ")[0]
                for section in manual.split("\n## ")[1:]}
    listing = world.berm("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    commands = [line[2:17].strip() for line in listing.splitlines()]
    assert sorted(completed_commands(world)) == sorted(commands)
    assert [name for name in sections if not {name, name.split()[0]} & set(commands)] == []

    known = set()
    for command in commands:
        flags = re.findall(r"^  .{3} (--[a-z-]+)", world.berm(*command.split(), "-h").stdout, re.M)
        assert answer(world, *command.split(), "--") == ("words", flags)
        known.update(flags)
    assert set(re.findall(r"\*(--[a-z-]+)\*", manual)) - known == set()


@pytest.mark.parametrize("flag, key", [
    ("--tier", "tier"), ("--profile", "profile"), ("--audit", "audit.level"),
    ("--enforce", "limits.enforce"), ("--unlisted", "network.unlisted")])
def test_the_values_offered_are_the_schemas(world, flag, key):
    schema = json.loads((TOP / "schema/berm.schema.json").read_text())
    for part in key.split("."):
        schema = schema["properties"][part]
    assert answer(world, "run", flag, "") == ("words", schema["enum"])


@pytest.mark.parametrize("words, expected", [
    (["serve", "--tier", ""], ("words", ["process", "gvisor", "microvm"])),
    (["help", "image", "p"], ("words", ["pull"])), (["after-"], ("words", [])),
    (["nonsense", "a", ""], ("words", [])), (["ls", "--", ""], ("words", [])),
    (["run", "--name", "--rm", ""], ("command 1", [])), (["run", "ls", "-"], ("command 2", [])),
    (["exec", "box", "-e", "A", "--", "ls", ""], ("command 2", [])),
    (["open", "--", ""], ("command 1", [])), (["scan", "a", "b", ""], ("files", [])),
    (["rewind", "../x", ""], ("words", [])),
    (["diff", "-", "-=", "--=", "--x=\xff"], ("words", [])),
])
def test_what_is_offered(world, words, expected):
    assert answer(world, *words) == expected
