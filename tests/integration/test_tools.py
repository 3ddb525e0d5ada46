"""Everyday programs work untouched."""

import json

import pytest

from world import snapshot


def test_git_add_commit_and_mv(world):
    world.run("echo x > new; git add -A; git commit -qm one; git mv docs manual; "
              "git commit -qm two; git gc -q; git fsck; test -z \"$(git status --short)\"")
    world.berm("apply")
    assert world.host("git log --format=%s; git status --short; git fsck") == "two\none\nstart\n"
    assert world.exists("manual/guide.md") and not world.exists("docs")


@pytest.mark.parametrize("argv", [
    ["/usr/bin/python3", "-c", "import os; os.rename('src', 'docs/moved')"],
    ["/usr/bin/python3", "-c", "import os; d = os.open('docs', 0); "
                               "os.rename('../src/', 'moved', src_dir_fd=d, dst_dir_fd=d)"],
    ["node", "-e", "fs.renameSync(process.cwd() + '/src', 'docs/moved')"],
])
def test_renaming_a_directory(world, argv):
    world.write({"src/a/b/deep": "deep", "src/run": "#!/bin/sh\n"})
    world.host("ln -s nowhere src/link; mkdir src/empty; chmod 750 src/a")
    expected = snapshot(world.project / "src")
    world.berm("run", *argv)
    world.berm("apply")
    assert snapshot(world.project / "docs/moved") == expected
    assert (world.project / "docs/moved/a").stat().st_mode & 0o777 == 0o750
    assert not world.exists("src")


def test_a_rename_that_fails_leaves_the_directory_whole(world):
    world.python("""
import os
try:
    os.rename("src", "docs")
except OSError as error:
    assert error.errno == 39 and sorted(os.listdir()) == [
        ".git", ".gitignore", "README.md", "docs", "src"] and os.listdir("src") == ["lines.txt"]
""")
    assert world.states() == {}


def test_cloning_the_workspace(world):
    assert world.run("git clone -q . build/copy; ln README.md twin; cat build/copy/README.md"
                     ).stdout == "A project.\n"


def test_commit_in_a_linked_worktree(world):
    world.host("git worktree add -q ../linked")
    linked = world.home / "linked"
    world.run("echo x >> README.md; git commit -qam linked; test ! -e ../project/README.md",
              cwd=linked)
    assert world.host("git log --format=%s linked") == "start\n"
    world.berm("apply", cwd=linked)
    assert world.host("git log --format=%s; git status --short", cwd=linked) == "linked\nstart\n"
    assert world.host("git log --format=%s main") == "start\n"


@pytest.fixture
def with_submodule(world):
    world.host("""git init -q ~/library; cd ~/library; echo v1 > lib; git add lib
                  git commit -qm v1; cd ~/project; git submodule -q add ~/library vendor/library
                  git commit -qm submodule""")


def test_commits_in_a_submodule_arrive_too(world, with_submodule):
    world.run("cd vendor/library; echo v2 > lib; git commit -qam v2; cd -; git commit -qam bump")
    world.berm("apply")
    assert world.host("git status --short; git -C vendor/library log --format=%s") == "v2\nv1\n"
    world.berm("undo")
    assert world.host("git status --short; git -C vendor/library log --format=%s") == "v1\n"


def test_a_submodule_as_the_workspace(world, with_submodule):
    inside = world.project / "vendor/library"
    world.run("echo v2 > lib; git commit -qam v2", cwd=inside)
    world.berm("apply", cwd=inside)
    assert world.host("git status --short; git log --format=%s", cwd=inside) == "v2\nv1\n"


def test_make_builds_and_then_has_nothing_to_do(world):
    world.write({"main.c": '#include <stdio.h>\nint main(void) { puts("built"); }\n',
                 "Makefile": "build/app: main.c\n\tmkdir -p build && cc -o $@ $<\n"})
    assert world.run("make -s && build/app", "--name", "box").stdout == "built\n"
    world.run("make -q", "--name", "box")


def test_venv(world):
    result = world.run("/usr/bin/python3 -m venv build/env; build/env/bin/pip --version")
    assert f"{world.project}/build/env" in result.stdout


def test_npm_installs_a_tarball(world):
    world.write({"package.json": '{"name": "app"}', ".gitignore": "node_modules\n"})
    world.write({"package/package.json": '{"name": "dep", "version": "1.0.0"}',
                 "package/index.js": "console.log('installed')"}, world.top)
    world.host(f"tar -czf dep.tgz -C {world.top} package")
    result = world.run("npm install --offline --no-audit --no-fund --no-update-notifier "
                       "--silent ./dep.tgz; node -r dep -e ''")
    assert result.stdout == "installed\n"
    assert world.changes() == {"package.json": "modified", "package-lock.json": "added"}


def test_mktemp_and_multiprocessing(world):
    assert world.run("f=$(mktemp); echo x > $f; cat $f; touch /var/tmp/x").stdout == "x\n"
    assert world.python("""
import multiprocessing as mp
with mp.Manager() as manager, mp.Pool(2) as pool:
    print(manager.list(pool.map(abs, [-1, -2])))""").stdout == "[1, 2]\n"


def test_a_watcher_sees_changes(world):
    watch = """const w = fs.watch('src', (_, name) => { console.log(name); process.exit() });
               child_process.exec('echo x >> src/lines.txt')"""
    assert world.berm("run", "--time", "60", "node", "-e", watch).stdout == "lines.txt\n"


def test_a_debugger_can_trace_its_child(world):
    assert "execve(" in world.run("strace -e trace=execve true").stderr


def test_headless_chromium_as_playwright_starts_it(world):
    # Playwright talks to it over descriptors 3 and 4, and turns its own sandbox off.
    world.write({"browse.py": """
import json, os, subprocess
commands, answers = os.pipe(), os.pipe()
browser = subprocess.Popen(
    f"exec chromium --headless --no-sandbox --remote-debugging-pipe --user-data-dir=/tmp/profile"
    f" --no-first-run --disable-background-networking --disable-component-update --disable-sync"
    f" --disable-quic --no-startup-window 3<&{commands[0]} 4>&{answers[1]}",
    shell=True, executable="bash", pass_fds=(commands[0], answers[1]))
os.close(answers[1])
reader = os.fdopen(answers[0])
def ask(method, session=None, **params):
    request = {"id": 1, "method": method, "params": params}
    os.write(commands[1], json.dumps({**request, **(session or {})}).encode() + b"\\0")
    while True:
        answer = json.loads("".join(iter(lambda: reader.read(1) or exit(1), "\\0")))
        if "id" in answer:
            return answer["result"]
page = ask("Target.attachToTarget", flatten=True, **ask("Target.createTarget", url="about:blank"))
value = ask("Runtime.evaluate", page, expression="document.body.innerText = 6 * 7")
picture = ask("Page.captureScreenshot", page)["data"]
print(json.dumps([value["result"]["value"], picture[:5]]))
"""})
    assert json.loads(world.run("/usr/bin/python3 browse.py").stdout) == [42, "iVBOR"]
