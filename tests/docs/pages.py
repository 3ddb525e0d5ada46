"""The README and the other pages, as prose, code blocks and commands."""

import re
import shlex
from dataclasses import dataclass, field

from world import TOP

NAMES = sorted(str(path.relative_to(TOP)) for path in [*TOP.glob("*.md"), *TOP.glob("docs/*.md")])
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^ *```$", re.M | re.S)
SHELL = ("sh", "console")


@dataclass
class Command:
    text: str
    output: list = field(default_factory=list)


def source(page):
    return (TOP / page).read_text()


def prose(page):
    return FENCE.sub("", source(page))


def all_blocks(page):
    """Each as its language and its text."""
    return [(language, re.sub(f"(?m)^{indent}", "", text))
            for indent, language, text in FENCE.findall(source(page))]


def blocks(page, *languages):
    return [text for language, text in all_blocks(page) if language in languages]


def commands(page):
    """In `sh` each line is one. In `console` those after "$ " are, and the rest is their output."""
    found = []
    for language, text in all_blocks(page):
        for line in text.replace("\\\n", "").splitlines() if language in SHELL else []:
            if language == "console" and not line.startswith("$ "):
                found[-1].output.append(line)
            elif line.strip() and not line.startswith("#"):
                found.append(Command(line.removeprefix("$ ")))
    return found


def spans(page):
    """What the prose has between backquotes."""
    return [" ".join(span.replace("\\|", "|").split())
            for span in re.findall("`([^`]+)`", prose(page))]


def calls(line, program):
    """The arguments of each call of `program` in a line of shell."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    simple = [[]]
    for word in lexer:
        if word and not word.strip(lexer.punctuation_chars):
            simple.append([])
        elif simple[-1] or not re.fullmatch(r"sudo|[A-Z_0-9]+=.*", word):
            simple[-1].append(word)
    return [words[1:] for words in simple if words[:1] == [program]]


def anchors(page):
    """As GitHub makes them."""
    found = []
    for heading in re.findall("^#+ (.*)", prose(page), re.M):
        name = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        found.append(next(anchor for count in range(len(found) + 1)
                          if (anchor := f"{name}-{count}" if count else name) not in found))
    return found


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub("`[^`]+`", "", prose(page)))
