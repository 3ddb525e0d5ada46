"""Runs the cmocka programs in this directory."""

import collections
import re
import subprocess
from pathlib import Path

import pytest

from world import BUILD, TOP


@pytest.mark.parametrize("unit", sorted(path.stem for path in Path(__file__).parent.glob("*.c")))
def test_unit(unit, tmp_path):
    result = subprocess.run([BUILD / f"unit-{unit}"], capture_output=True, text=True,
                            env={"TMPDIR": str(tmp_path), "UBSAN_OPTIONS": "halt_on_error=1"})
    assert result.returncode == 0 and "[  PASSED  ]" in result.stderr, result.stdout + result.stderr


def test_no_two_files_of_the_archive_define_the_same_function():
    """The linker would take either one without a word."""
    listed = re.findall(r"'(\w+/\w+\.c)'", (TOP / "src/meson.build").read_text())
    names = collections.Counter(
        name for file in set(listed) for name in
        re.findall(r"^(?!.*\bstatic\b)\w[^(=\n]*?(\w+)\([^;{]*\)\n{",
                   (TOP / "src" / file).read_text(), re.M))
    assert len(names) > 500 and [name for name in names if names[name] > 1] == []
