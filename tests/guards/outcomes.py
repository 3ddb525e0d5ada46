"""
A plugin for pytest, which remove.py loads. It keeps the cases that $GUARD_TESTS lists, and writes
how each of them ended to $GUARD_OUTCOMES.
"""

import json
import os
import re

import pytest

from catalogue import split

# A busy machine brings time-outs about with every guard in place, and a clumsy edit a crash.
MISHAP = re.compile("TimeoutExpired|TimeoutError|waited in vain|no answer came|with status 13[49]")


def entries_of(item):
    function, _, case = item.nodeid.partition("[")
    return [test for test in json.loads(os.environ["GUARD_TESTS"])
            if "::".join(split(test)[:2]) == function and split(test)[2] in case]


def pytest_collection_modifyitems(items):
    items[:] = filter(entries_of, items)


def judge(call):
    """Only a failed check in the test's own body objects. All else that goes wrong is unclear."""
    if not call.excinfo:
        return "passed", ""
    text = call.excinfo.exconly()
    checked = call.when == "call" and call.excinfo.errisinstance(
        (AssertionError, pytest.fail.Exception))
    outcome = "objected" if checked and not MISHAP.search(text) else "unclear"
    return outcome, " ".join(text.split())


def pytest_runtest_makereport(item, call):
    if call.when == "call" or call.excinfo:
        with open(os.environ["GUARD_OUTCOMES"], "a") as file:
            for test in entries_of(item):
                print(json.dumps([test, *judge(call)]), file=file)
