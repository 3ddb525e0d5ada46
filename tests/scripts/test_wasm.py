"""The wasm tier, on both of its runtimes."""

import os

import pytest

from world import snapshot


def runtime_of(world):
    command, = world.events(kind="command")
    return os.path.basename(command["program"])


def test_a_module_has_its_arguments_streams_status_and_the_policys_variables(world, wasm):
    words = ["--help", "--", "two words", "", "ü$(x)"]
    odd = ["NODE_OPTIONS=--version", "LD_PRELOAD=/none.so", "LOG_FORMAT=a=b", "EMPTY="]
    result = wasm(["echo", *words], "cat", "cat missing", "env", "exit 7", input="fed\n", status=7,
                  flags=["--env=CI", *(f"--env={entry}" for entry in odd)],
                  env={"CI": "passed-on", "OTHER": "1"})
    lines = result.stdout.splitlines()
    assert lines[:6] == [*words, "fed"]
    assert {line for line in lines[6:] if not line.startswith(("BERM_", "HOME=/tmp"))} == {
        *odd, "CI=passed-on", f"PWD={world.project}"}
    assert "cat missing: No such file" in result.stderr and "none.so" not in result.stderr
    start, command = world.events(kind="start") + world.events(kind="command")
    assert start["argv"][0] in command["argv"] and "passed-on" not in str(command)
    assert runtime_of(world) == wasm.runtime
    assert not world.events(kind="syscall")


def test_its_changes_wait_for_apply(world, wasm):
    before = snapshot(world.project)
    top = world.project
    result = wasm("cat README.md", f"put {top}/README.md changed", f"put {top}/new new",
                  f"mkdir {top}/src/more", f"put {top}/src/more/file more",
                  f"rm {top}/docs/guide.md", f"mv {top}/src/lines.txt {top}/src/moved.txt")
    assert result.stdout == "A project.\n" and snapshot(world.project) == before
    assert world.changes() == {
        "README.md": "modified", "new": "added", "src/more/file": "added",
        "docs/guide.md": "deleted", "src/moved.txt": "renamed"}
    world.berm("apply", "--check", "grep -q changed README.md")
    assert world.read("README.md") == "changed" and world.read("src/more/file") == "more"


def test_relative_paths_start_where_the_user_is(world):
    result = world.berm("run", "--tier", "wasm", "../module.wasm", "cat", "guide.md", ",", "put",
                        "new", "x", ",", "cat", world.project / "README.md",
                        cwd=world.project / "docs")
    assert result.stdout == "How to use it.\nA project.\n"
    assert world.changes() == {"docs/new": "added"}


def test_a_module_can_rename_a_directory_of_the_host(world):
    world.berm("run", "--tier", "wasm", "module.wasm", "mv", "docs", "manual")
    assert world.changes() == {"manual/guide.md": "renamed"}


def test_it_gets_the_grants_and_nothing_else(world, wasm):
    home = world.home
    world.write({"data/set": "set\n", "one/file": "file\n", "one/other": "private\n",
                 "out/old": "", "notes": "private\n"}, under=home)
    world.write({".env": "KEY=private\n"})
    (home / "linked").symlink_to("data")
    (world.project / "way-out").symlink_to(home)
    refused = [f"cat {home}/one/other", f"cat {home}/notes", "cat ../notes", "cat way-out/notes",
               "cat .env", "cat /etc/passwd", "ls /proc/self", "ls /usr/lib",
               f"put {home}/data/new x", f"put {home}/one/file x"]
    result = wasm(f"cat {home}/linked/set", f"cat {home}/one/file", f"put {home}/out/new made",
                  *refused, flags=["--read", home / "linked", "--read", home / "one/file",
                                   "--write", home / "out"])
    if wasm.runtime == "wasmer":
        assert "cannot open read-only grants" in result.stderr and "private" not in result.stdout
    else:
        assert result.stdout == "set\nfile\n"
    for action in refused:
        assert " ".join(action.split()[:2]) + ": " in result.stderr
    assert (home / "out/new").read_text() == "made"
    assert (home / "one/file").read_text() == "file\n" and not (home / "data/new").exists()


def test_a_trap_fails_with_a_trace(wasm):
    result = wasm("trap", status=None)
    assert result.returncode not in (0, 125) and "RuntimeError: unreachable" in result.stderr


def test_the_limits_end_a_module(wasm):
    assert "limits.time" in wasm("spin", flags=["--time", "300ms"], status=124).stderr
    assert "limits.memory" in wasm("hog", flags=["--memory", "100M"], status=137).stderr


def test_the_strict_profile_launches(wasm):
    flags = ["--profile", "strict", "--enforce", "best-effort"]
    assert wasm("cat README.md", flags=flags).stdout == "A project.\n"


def test_wasmer_comes_first_unless_the_module_works_with_files(world):
    assert world.berm("run", "--tier", "wasm", "plain.wasm", "hello", status=2).stdout == "hello\n"
    assert runtime_of(world) == "wasmer"
    world.berm("run", "--tier", "wasm", "module.wasm")
    assert runtime_of(world) == "node"


def test_a_link_leads_to_nothing_of_the_runtimes_that_can_be_written(world, wasm):
    (world.project / "self").symlink_to("/proc/self")
    assert "self/comm: " in wasm(f"put {world.project}/self/comm other").stderr


@pytest.mark.parametrize("name, content, complaint", [
    ("python/python", None, "cannot be found"),
    ("docs", None, "not a regular file"),
    ("empty.wasm", b"", "not a WebAssembly module"),
    ("package.wasm", b"\0webc003" + bytes(40), "not a WebAssembly module"),
    ("component.wasm", b"\0asm\x0d\0\1\0", "is a component"),
])
def test_what_is_no_module_never_reaches_a_runtime(world, name, content, complaint):
    world.write({} if content is None else {name: content})
    assert complaint in world.berm("run", "--tier", "wasm", name, status=125).stderr


def test_a_damaged_module_is_the_runtimes_to_refuse(world, wasm):
    world.write({"module.wasm": (world.project / "module.wasm").read_bytes()[:300]})
    result = wasm(status=None)
    assert result.returncode in (1, 126) and "module.wasm" in result.stderr
