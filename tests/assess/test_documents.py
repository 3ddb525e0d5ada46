"""The readers and the editor of settings files, against Python's own."""

import copy
import datetime
import json
import math
import random
import subprocess
import tomllib

import pytest

from world import BUILD

TOML = [
    'a = 1\nb.c = "x\\u00e9\\n" # note\n"d e".\'f\' = -0.5e3\n\n[t]\ng = [1, [2], {h = true},\n]\n',
    '[a.b.c]\nd = 0x1_f\n[a]\ne = 0o17\nf.g = 0b1\n[a.f.h]\n[[l]]\nm = +1\n[l.n]\n[[l]]\no = inf',
    's = """\na\\\n  b""""\nt = \'\'\'c\'\'\'\'\'\nu = {v.w = 1, v.x = 2, y = {}}\r\n',
    'd = 2024-02-29T01:02:03.5+01:00\ne = 2023-12-31\nf = 23:59:00\ng = 2000-01-01 00:00:00Z\n',
]


def drive(requests):
    output = subprocess.run([BUILD / "edit-document"], check=True, capture_output=True, text=True,
                            input="\n".join(map(json.dumps, requests))).stdout
    replies = [json.loads(line) for line in output.splitlines()]
    assert len(replies) == len(requests)
    return replies


def same(ours, theirs):
    if isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(same(ours[key], theirs[key]) for key in ours)
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    if isinstance(theirs, (datetime.date, datetime.time)) or (
            isinstance(theirs, float) and not math.isfinite(theirs)):
        return repr(tomllib.loads(f"a = {ours}")["a"]) == repr(theirs)
    return type(ours) is type(theirs) and ours == theirs


def test_toml_is_read_as_tomllib_reads_it():
    chance = random.Random(1)
    texts = list(TOML)
    for _ in range(8000):
        text = chance.choice(TOML)
        for _ in range(chance.randint(1, 2)):
            at, other = chance.randrange(len(text)), chance.randrange(len(text))
            piece = chance.choice([*"\"'[]{}.,=#_-+019eabl\\ \t\n\r", "", text[other:other + 9]])
            text = text[:at] + piece + text[at + chance.randint(0, 2):]
        texts.append(text)
    valid = 0
    for text, reply in zip(texts, drive([{"name": ".toml", "text": text} for text in texts])):
        try:
            expected = tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            assert reply.get("error", "").startswith("line "), text
        else:
            assert "value" in reply and same(reply["value"], expected), (text, reply)
            valid += 1
    assert valid > 1000


def tables(value, path=()):
    yield path, value
    for key, member in value.items():
        if isinstance(member, dict):
            yield from tables(member, (*path, key))


@pytest.mark.parametrize("name, load, texts", [
    (".toml", tomllib.loads, TOML[:3] + ["", "# only this"]),
    (".json", json.loads, ["{}"] + [json.dumps({"a": {"b": [1], "c": {}}, "d": "é"}, indent=indent)
                                    for indent in (None, 2, "\t")])])
def test_any_key_can_be_set(name, load, texts):
    requests = [{"name": name, "text": text, "path": [*path, *keys], "value": value}
                for text in texts for path, table in tables(load(text))
                for keys in (*([key] for key in table), ["new"], ["new one", "deep.er"])
                for value in ('"\\\n\x7f', [1, {"a b": False}], {"c": 0.5})]
    for request, reply in zip(requests, drive(requests)):
        table = expected = copy.deepcopy(load(request["text"]))
        for key in request["path"][:-1]:
            table = table.setdefault(key, {})
        table[request["path"][-1]] = request["value"]
        assert load(reply["text"]) == expected, request


@pytest.mark.parametrize("name, before, path, value, after", [
    (".json", '\ufeff{\r\n\t"a": 1 // one\r\n}', ["b"], 2,
     '\ufeff{\r\n\t"a": 1, // one\r\n\t"b": 2\r\n}'),
    (".json", '{"a": 1,}', ["b", "c"], 2, '{"a": 1, "b": { "c": 2 },}'),
    (".json", '{\n  "a": [\n    1\n  ]\n}', ["a"], [2, 3], '{\n  "a": [\n    2,\n    3\n  ]\n}'),
    (".json", '{\n  "a": 1, /* x */\n  "b": 2\n}', ["b"], None, '{\n  "a": 1 /* x */\n}'),
    (".json", "", ["a"], 1, '{\n  "a": 1\n}\n'),
    (".toml", "[a]\r\nb = 1 # one\r\n\r\n[c]\r\n", ["a", "d"], 2,
     "[a]\r\nb = 1 # one\r\nd = 2\r\n\r\n[c]\r\n"),
    (".toml", "\ufeff[a]\n", ["b"], 1, "\ufeffb = 1\n[a]\n"),
    (".toml", "[a]\nb = 1\n# kept\n[a.c]\nd = 2\n", ["a", "c"], None, "[a]\nb = 1\n# kept\n"),
])
def test_an_edit_follows_the_files_style(name, before, path, value, after):
    reply, = drive([{"name": name, "text": before, "path": path,
                     **({} if value is None else {"value": value})}])
    assert reply["text"] == after


@pytest.mark.parametrize("name, text, error", [
    (".json", '{\n"a": 1\n"b": 2}', "line 3: expected , or }"),
    (".json", '{"a":' + "[" * 5000, "line 1: nested more than 100 deep"),
    (".json", "{} /* ", "line 1: a comment does not end"),
    (".toml", "a." * 5000 + "b = 1", "line 1: nested more than 100 deep"),
    (".toml", "[a]\n[a]", "line 2: a table is defined twice"),
], ids=range(5))
def test_a_fault_is_named_with_its_line(name, text, error):
    assert drive([{"name": name, "text": text}]) == [{"error": error}]
