"""Every program that is installed has the compiler's and the linker's defences."""

import json
import shlex
from pathlib import Path

import pytest

from shipping import lacking_hardening, readelf
from world import BUILD

pytestmark = pytest.mark.once


def test_every_installed_program_is_position_independent_with_full_relro(world):
    targets = json.loads((BUILD / "meson-info/intro-targets.json").read_text())
    names = [Path(target["filename"][0]).name for target in targets
             if target["installed"] and target["type"] in ("executable", "shared module")]
    assert {"berm", "berm-init", "berm-shim.so"} < set(names)
    for name in names:
        assert lacking_hardening(world, BUILD / name) == [], name
        assert "__stack_chk_fail" in readelf(world, BUILD / name, "--symbols"), name


def test_every_source_is_compiled_fortified_and_with_stack_protection():
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    assert len(entries) > 300
    for entry in entries:
        words = shlex.split(entry["command"])

        def last(*starts):
            return [word for word in words if word.startswith(starts)][-1:]

        assert last("-D_FORTIFY", "-U_FORTIFY") == ["-D_FORTIFY_SOURCE=2"], entry["file"]
        assert last("-O") == ["-O2"], entry["file"]
        assert last("-fstack-prot", "-fno-stack") == ["-fstack-protector-strong"], entry["file"]
        assert "-fstack-clash-protection" in words, entry["file"]


def test_a_program_without_them_is_noticed(world):
    world.write({"weak.c": "int main(void) { return 0; }\n"})
    world.host("gcc -no-pie -Wl,-z,norelro,-z,lazy,-z,execstack weak.c -o weak")
    assert len(lacking_hardening(world, world.project / "weak")) == 4
