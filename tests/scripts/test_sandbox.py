"""What the two tiers share: the jail, the policy, and berm's other commands."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from world import BERM, child_named, wait_until


@pytest.fixture
def waiting(world):
    """A sandbox named box, whose script waits for its input."""
    world.write({"wait.js": "console.log('up'); readAll();"})
    process = subprocess.Popen([BERM, "run", "--name", "box", "--tier", "js", "wait.js"],
                               cwd=world.project, env=world.env, text=True,
                               stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    world.started.append(process)
    assert process.stdout.readline() == "up\n"
    return process


def test_the_jail_of_a_script_shows_only_it_and_its_engine(world, waiting):
    init = child_named(child_named(waiting.pid, "berm-supervisor"), "berm-init")
    root = Path(f"/proc/{child_named(init, 'qjs')}/root")
    engine = Path(shutil.which("qjs", path=world.env["PATH"])).resolve()
    assert os.listdir(f"{root}{world.home}") == ["project"]
    assert os.listdir(f"{root}{world.project}") == ["wait.js"]
    assert os.listdir(f"{root}{engine.parent}") == ["qjs"]
    assert os.listdir(root / "etc") == ["ld.so.cache"]
    assert not any(os.path.lexists(root / path) for path in ("bin", "usr/bin", "dev/shm"))


def test_the_runtime_can_neither_fork_nor_make_a_socket(world):
    world.write({"qjs.c": """
        #include <stdio.h>
        #include <sys/ptrace.h>
        #include <sys/socket.h>
        #include <sys/mman.h>
        #include <unistd.h>
        int main(void) {
            printf("%d %d %d %ld %d", fork(), socket(AF_UNIX, SOCK_STREAM, 0),
                   socket(AF_INET, SOCK_STREAM, 0), ptrace(PTRACE_TRACEME), memfd_create("", 0));
        }""", "project/a.js": ""}, under=world.home)
    world.host("mkdir ../bin && gcc -D_GNU_SOURCE ../qjs.c -o ../bin/qjs")
    result = world.berm("run", "--tier", "js", "a.js", env={"PATH": str(world.home / "bin")})
    assert result.stdout == "-1 -1 -1 -1 -1"
    assert {event["call"] for event in world.events(kind="syscall", decision="deny")} == {
        "clone", "socket", "ptrace", "memfd_create"}


def test_no_runtime_is_taken_from_where_a_sandbox_could_write(world):
    world.write({"a.js": "write('real')", "../shims/qjs": "#!/bin/sh\necho shim\n"})
    world.host("mkdir bin ../out ../links && cp /bin/echo bin/qjs && cp /bin/echo ../out/qjs && "
               "ln -s ../project/bin/qjs ../links/qjs")
    world.run("true", "--write", world.home / "out")
    path = ":".join([*(f"{world.home}/{name}" for name in ("project/bin", "out", "links", "shims")),
                     "bin", world.env["PATH"]])
    assert world.berm("run", "--tier", "js", "a.js", env={"PATH": path}).stdout == "real"


def test_a_missing_runtime_is_named_with_its_package(world):
    for choice, told in ("wasmer", "conda-forge wasmer"), ("other", "can be wasmer or node"):
        assert told in world.berm("run", "--tier", "wasm", "plain.wasm", status=125,
                                  env={"PATH": "", "BERM_WASM_RUNTIME": choice}).stderr


def test_a_link_or_a_hidden_file_is_not_run(world):
    world.write({"private.js": "write('private')"}, under=world.home)
    (world.project / "link.js").symlink_to(world.home / "private.js")
    assert "link" in world.berm("run", "--tier", "js", "link.js", status=125).stderr
    assert "hidden" in world.berm("run", "--tier", "wasm", "--hide", "*.wasm", "plain.wasm",
                                  status=125).stderr
    assert world.berm("run", "--tier", "js", "../private.js").stdout == "private"


BOTH = {
    "image": "image: debian", "home": "home: work", "caches": "caches: true",
    "databases": "databases: [app]", "devices": "devices: [/dev/null]",
    "sockets": "sockets: [~/socket]", "nesting": "nesting: true",
    "network.allow": "network: {allow: [a.test]}", "network.ask": "network: {ask: [a.test]}",
    "network.unlisted": "network: {unlisted: ask}", "network.ca": "network: {ca: [root.pem]}",
    "network.hosts": "network: {hosts: {a.test: 127.0.0.1}}",
    "network.publish": "network: {publish: [8000]}", "ssh.keys": "ssh: {keys: [~/key.pub]}",
    "secrets": "secrets: {TOKEN: {from: env, hosts: [a.test]}}",
}
JS_ONLY = {
    "filesystem.read": "filesystem: {read: [~/a]}", "env.pass": "env: {pass: [CI]}",
    "filesystem.write": "filesystem: {write: [~/a]}", "env.set": "env: {set: {A: b}}",
}


@pytest.mark.parametrize("tier, keys", [("wasm", BOTH), ("js", BOTH | JS_ONLY)])
def test_a_key_that_the_tier_cannot_honour_stops_the_launch(world, tier, keys):
    for key, policy in keys.items():
        world.write({"policy.yaml": policy}, under=world.home)
        result = world.berm("run", "--tier", tier, "--policy", "../policy.yaml", "plain.wasm",
                            status=125)
        assert f"the {tier} tier cannot enforce {key}:" in result.stderr


def test_keys_that_only_take_away_are_no_obstacle(world):
    world.write({"a.js": "write(1)", "berm.yaml": "network: {deny: [a.test], ask: [b.test]}\n"
                 "commands: {deny: ['git push *']}\nlimits: {upload: 1M}\ncaches: false\n"})
    assert world.berm("run", "--tier", "js", "--audit", "syscalls", "a.js").stdout == "1"


def test_there_are_limits_by_default_which_a_repository_cannot_raise(world):
    world.write({"berm.yaml": "limits: {time: 10h}\n",
                 "a.js": "for (const all = [];;) all.push(new Uint8Array(1e6).fill(1));"})
    complaint = world.berm("run", "--tier", "js", "a.js", status=137).stderr
    assert "limits.time: 10h is not in force" in complaint and "limit of 512M" in complaint
    assert "time: 1m" in world.berm("policy", "show", "--tier", "wasm").stdout


def test_a_continued_sandbox_runs_its_own_version_of_a_file(world):
    world.write({"a.js": "write('host')", "gone.js": ""})
    world.run("echo 'write(42)' > a.js; rm gone.js; mv plain.wasm own.wasm", "--name", "box")
    again = ["run", "--name", "box", "--tier"]
    assert world.berm(*again, "js", "a.js").stdout == "42"
    assert world.berm(*again, "wasm", "own.wasm", "hi", status=2).stdout == "hi\n"
    assert "box has deleted it" in world.berm(*again, "js", "gone.js", status=125).stderr
    assert world.changes() == {"a.js": "modified", "gone.js": "deleted", "own.wasm": "renamed"}


def test_a_workspace_that_needs_a_private_copy_runs_too(world):
    world.write({"a.js": "write(1)", **{f"many/{number}": "" for number in range(2100)}})
    other, *_ = set(os.getgroups()) - {os.getegid()} or pytest.skip("it takes a second group")
    world.host(f"chgrp -R {other} many")
    assert world.berm("run", "--tier", "js", "a.js").stdout == "1"
    result = world.berm("run", "--tier", "wasm", "module.wasm", "put", "many/1", "x")
    assert "private copy" in result.stderr and world.changes() == {"many/1": "modified"}


def test_what_needs_commands_is_refused_and_sync_works(world):
    def refused(*args):
        result = world.berm(*args, status=None)
        return result.returncode != 0 and "wasm tier runs one module" in result.stderr

    assert refused("create", "other", "--tier", "wasm")
    world.berm("run", "--name", "box", "--tier", "wasm", "module.wasm", "put", "new", "x")
    world.berm("fork", "box", "twin")
    assert refused("exec", "box", "true") and refused("cp", "box:new", "copy")
    assert refused("compare", "box", "twin", "--check", "true")
    world.write({"berm.yaml": "tier: wasm\n"})
    world.host("git add -A && git commit -qm more")
    assert "HEAD moved" in world.berm("sync", "box").stderr
    assert refused("apply", "box", "--check", "true") and not world.exists("new")


def test_a_running_script_takes_no_commands_but_can_be_paused_and_killed(world, waiting):
    for args in ("exec", "box", "true"), ("cp", "box:wait.js", "copy"):
        assert "js tier runs one script" in world.berm(*args, status=None).stderr
    world.berm("pause", "box")
    wait_until(lambda: world.states() == {"box": "paused"}, "the pause")
    world.berm("resume", "box")
    world.berm("kill", "box")
    assert waiting.wait() == 137


def test_a_script_on_a_terminal_reads_it_and_ends_on_ctrl_c(world, screen):
    world.write({"ask.js": "console.log('name?'); console.log(`hello ${readLine()}`); for (;;);"})
    screen.type("berm run --tier js ask.js", "name?")
    screen.type("you", "hello you")
    screen.press("C-c")
    screen.prompt()
    screen.type("echo status=$?", "status=130")
