"""Runs the cmocka programs in this directory."""

import subprocess
from pathlib import Path

import pytest

from world import BUILD


@pytest.mark.parametrize("unit", sorted(path.stem for path in Path(__file__).parent.glob("*.c")))
def test_unit(unit, tmp_path):
    result = subprocess.run([BUILD / f"unit-{unit}"], capture_output=True, text=True,
                            env={"TMPDIR": str(tmp_path), "UBSAN_OPTIONS": "halt_on_error=1"})
    assert result.returncode == 0 and "[  PASSED  ]" in result.stderr, result.stdout + result.stderr
