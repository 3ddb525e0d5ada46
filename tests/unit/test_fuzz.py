"""A short, seeded run of each fuzz target. `make soak` runs them for longer."""

import pytest

from fuzzing import TARGETS, fuzz
from world import SANITIZED, TOP

# These make files or do much for each input. Seeds and past findings always come first.
RUNS = {"audit": 1500, "image": 2000, "keys": 1000, "moving": 2000, "policy": 1500,
        "settings": 5000, "signing": 8000, "sql": 1000, "stored": 2000, "text": 8000, "wire": 3000,
        "cassette": 4000, "scan": 4000, "share": 5000, "envd": 8000, "http": 8000}


@pytest.mark.skipif(SANITIZED, reason="the fuzzers are a build of their own")
@pytest.mark.parametrize("target", TARGETS)
def test_fuzz(target, tmp_path):
    runs = RUNS.get(target, 20000)
    assert fuzz(target, tmp_path, f"-runs={runs}") == runs


def test_every_target_is_described_and_every_finding_has_its_target():
    described = (TOP / "fuzz/README.md").read_text()
    assert [target for target in TARGETS if f"`{target}`" not in described] == []
    assert {path.name for path in (TOP / "fuzz/findings").iterdir()} <= set(TARGETS)
