"""Makes the scratch home and the repositories that are measured."""

import functools
import os
import shutil
import subprocess
import time
from pathlib import Path

from processes import run

TOP = Path(__file__).resolve().parent.parent
SMALL = 10
LARGE = 100_000

GITCONFIG = """\
[user]
    name = Bench
    email = bench@example.invalid
[init]
    defaultBranch = main
[gc]
    auto = 0
"""


def enter_home(scratch: Path) -> None:
    """Leaves none of the user's settings, state or credentials in the environment."""
    home, temporary = scratch / "home", scratch / "tmp"
    home.mkdir()
    temporary.mkdir()
    (home / ".gitconfig").write_text(GITCONFIG)
    # These two lead berm to the systemd user manager, which is part of a launch on a desktop.
    kept = {name: value for name, value in os.environ.items()
            if name in ("PATH", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")}
    os.environ.clear()
    os.environ.update(kept, HOME=str(home), TMPDIR=str(temporary), USER="bench", LANG="C.UTF-8")


def remove(path: Path) -> None:
    """Also removes the directories of mode 0 that an overlay leaves."""
    if subprocess.run(["rm", "-rf", path], stderr=subprocess.DEVNULL).returncode != 0:
        subprocess.run(["chmod", "-R", "u+rwX", path], check=True)
        subprocess.run(["rm", "-rf", path], check=True)


def file_name(number: int) -> str:
    """Fifty files to a directory, three directories deep."""
    return f"d{number // 5000}/d{number // 500 % 10}/d{number // 50 % 10}/f{number}.txt"


def file_text(number: int) -> str:
    """Most are empty: under `discard`, freeing a block for each would take many minutes."""
    if number >= SMALL and number % 10 != 0:
        return ""
    return "".join(f"line {line} of file {number}\n" for line in range(10))


def age(workspace: Path) -> None:
    """Neither git nor berm trusts a fresh time stamp, and real checkouts are not seconds old."""
    os.sync()
    time.sleep(2.1)
    run(["git", "update-index", "--really-refresh", "--force-write-index"], workspace)


@functools.cache
def repository(files: int, name: str = "repository") -> Path:
    """A clean checkout with packed objects, as a clone has. Topics share it."""
    path = Path.home() / f"{name}-{files}"
    run(["git", "init", path], Path.home())
    stream = ["commit refs/heads/main\ncommitter Bench <bench@example.invalid> 0 +0000\ndata 0\n"]
    for number in range(files):
        text = file_text(number)
        stream.append(f"M 644 inline {file_name(number)}\ndata {len(text)}\n{text}")
    subprocess.run(["git", "fast-import", "--quiet"], input="".join(stream), text=True, cwd=path,
                   check=True)
    run(["git", "reset", "--hard"], path)
    age(path)
    return path


def loose_files(count: int) -> Path:
    path = Path.home() / f"files-{count}"
    for number in range(count):
        file = path / file_name(number)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(file_text(number))
    return path


@functools.cache
def own_sources(directory: str = "sources") -> Path:
    path = Path.home() / directory
    for folder in TOP.iterdir():
        if folder.is_dir() and not folder.name.startswith((".", "build", "tests")):
            shutil.copytree(folder, path / folder.name)
    for name in ("meson.build", "meson_options.txt", ".gitignore"):
        shutil.copy(TOP / name, path)
    for words in (["init"], ["add", "-A"], ["commit", "-m", "Sources"]):
        run(["git", *words], path)
    age(path)
    return path
