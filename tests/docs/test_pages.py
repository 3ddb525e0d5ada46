"""What can be checked of every page without following it."""

import json
import re
import subprocess

import pytest

import pages
import test_examples  # noqa: F401 (it fills FOLLOWED)
from reader import FOLLOWED, NOT_FOLLOWED, NOT_TYPED
from world import BERM, TOP

# How many blocks of each other language a page has. test_examples.py uses each.
OTHER_BLOCKS = {
    "docs/architecture.md": None,  # diagrams
    "docs/ci.md": {"yaml": 1},
    "docs/e2b-interpreter.md": {"js": 1},
    "docs/e2b.md": {"js": 1},
    "docs/images.md": {"text": 1},
    "docs/mcp-serve.md": {"json": 1, "text": 1},
    "docs/replay.md": {"text": 1},
    "docs/reviewing.md": {"json": 1},
    "docs/scan.md": {"yara": 1, "text": 1},
    "docs/scripts.md": {"js": 1},
}
NOT_BERMS = {"--security-opt", "--target"}


def usage(*words):
    """`berm help` parses a whole command line, and runs nothing."""
    return subprocess.run([BERM, "help", *words], capture_output=True, text=True)


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in pages.NAMES:
        for link in pages.links(page):
            path, _, anchor = link.partition("#")
            target = (TOP / page).parent / path if path else TOP / page
            if not re.match("[a-z]+:", link) and not (
                    target.exists() and (not anchor or anchor in pages.anchors(target))):
                broken.append(f"{page}: {link}")
    assert broken == []


def test_the_readmes_table_names_every_page():
    named = re.findall(r"\]\((docs/[^)#]+)\)", "".join(
        line for line in pages.prose("README.md").splitlines() if line.startswith("|")))
    assert [page for page in pages.NAMES if page.startswith("docs/") and page not in named] == []


def test_every_block_is_run_or_listed():
    for page in set(pages.NAMES) - set(NOT_FOLLOWED):
        languages = [language for language, _ in pages.all_blocks(page)]
        assert page in FOLLOWED or not pages.commands(page), f"no test follows {page}"
        if (known := OTHER_BLOCKS.get(page, {})) is not None:
            tested = (*pages.SHELL, *{"yaml"} - set(known))
            assert {language: languages.count(language) for language in languages
                    if language not in tested} == known, page


def test_no_command_is_excused_that_no_page_has():
    lines = [command.text for page in FOLLOWED for command in pages.commands(page)]
    assert [start for start in NOT_TYPED if not any(map(re.compile(re.escape(start)).match, lines))
            ] == []


def test_berm_and_make_take_every_command_line():
    targets = re.findall(r"^([a-z-]+):", (TOP / "Makefile").read_text(), re.M)
    wrong = []
    for page in pages.NAMES:
        lines = [command.text for command in pages.commands(page)]
        lines += [span for span in pages.spans(page) if re.match("(berm|make) [^A-Z]", span)]
        for line in set(lines):
            wrong += [f"{page}: {line}: {result.stderr}" for words in pages.calls(line, "berm")
                      if (result := usage(*words)).returncode
                      # Prose may name a flag without its value, or a group of commands.
                      and not re.search("needs a value|takes one of", result.stderr * (
                          line in pages.spans(page)))]
            wrong += [f"{page}: {line}" for words in pages.calls(line, "make")
                      if words and "=" not in words[0] and words[0] not in targets]
    assert wrong == []


def test_every_flag_in_the_prose_is_one_of_berms():
    listing = usage().stdout.split("Commands:\n")[1].split("\n\n")[0]
    flags = {flag for line in listing.splitlines()
             for flag in re.findall("--[a-z-]+", usage(*line[2:17].split()).stdout)}
    named = {(page, flag[0]) for page in pages.NAMES if page not in NOT_FOLLOWED
             for span in pages.spans(page) if (flag := re.match("--[a-z-]+", span))}
    assert {(page, flag) for page, flag in named if flag not in flags | NOT_BERMS} == set()


def test_the_table_of_keys_is_the_schemas():
    def keys(schema, prefix=""):
        for name, inner in schema["properties"].items():
            if "properties" in inner and prefix + name not in named:
                yield from keys(inner, f"{prefix}{name}.")
            else:
                yield prefix + name

    table = pages.prose("docs/policy.md").split("## Keys")[1].split("\n## ")[0]
    named = re.findall("`([^`]+)`", " ".join(re.findall(r"^\|([^|]+)", table, re.M)))
    assert sorted(keys(json.loads((TOP / "schema/berm.schema.json").read_text()))) == sorted(named)


@pytest.mark.parametrize("line, expected", [
    ("K=$(berm key create me) && sudo berm ls # berm no", [["key", "create", "me"], ["ls"]]),
    ("docker save x | berm image import - > 'a berm'", [["image", "import", "-"]])])
def test_calls_are_found_anywhere_in_a_line(line, expected):
    assert pages.calls(line, "berm") == expected
