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
            if re.match("[a-z]+:", link):
                continue
            if not target.exists() or anchor and anchor not in pages.anchors(target):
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
    assert [start for start in NOT_TYPED if not any(line.startswith(start) for line in lines)] == []


def complaints(lines):
    targets = re.findall(r"^([a-z-]+):", (TOP / "Makefile").read_text(), re.M)
    found = [f"{line}: {result.stderr}" for line in lines for words in pages.calls(line, "berm")
             if (result := usage(*words)).returncode]
    return found + [f"{line}: no such target" for line in lines
                    for words in pages.calls(line, "make") if words and words[0] not in targets]


def test_berm_and_make_take_every_command_of_a_block():
    assert complaints({command.text for page in pages.NAMES
                       for command in pages.commands(page)}) == []
    assert len(complaints(["berm run --nmae a ls", "berm db drop", "make tset"])) == 3


def test_berm_and_make_take_every_command_in_the_prose():
    """That may name a flag without its value, or a group of commands."""
    lines = {span for page in pages.NAMES for span in pages.spans(page)
             if re.match("(berm|make) [^A-Z]", span)}
    assert [text for text in complaints(lines)
            if not re.search("needs a value|takes one of", text)] == []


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


def test_the_chart_shows_the_published_figures(world):
    drawn = world.execute(["/usr/bin/python3", "-B", TOP / "bench/chart.py"],
                          input=(TOP / "docs/performance.md").read_text()).stdout
    assert drawn == (TOP / "docs/speed.svg").read_text() and ">bubblewrap<" in drawn
