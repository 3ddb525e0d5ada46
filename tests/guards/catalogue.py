"""Reads guards.toml, which describes itself."""

import dataclasses
import tomllib
from pathlib import Path


@dataclasses.dataclass
class Guard:
    guarantee: int
    what: str
    tests: list
    edits: list

    def __str__(self):
        return f"{self.guarantee}: {self.what}"

    def removed(self, top):
        """The text of each file that has a part of the guard, without that."""
        texts = {}
        for name, old, new in self.edits:
            path = top / "src" / name
            text = texts.get(path) or path.read_text()
            if text.count(old) != 1:
                raise ValueError(f"{self}: src/{name} has {old!r} {text.count(old)} times")
            texts[path] = text.replace(old, new)
        return texts


def split(test):
    """The file, the function, and a text that the wanted cases have in their ids."""
    file, _, rest = test.partition("::")
    function, _, case = rest.partition("[")
    return f"tests/{file}", function, case[:-1]


def load():
    listing = tomllib.loads(Path(__file__).with_name("guards.toml").read_text())
    return [Guard(**entry) for entry in listing["guard"]]
