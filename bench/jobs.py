"""Everyday work to time in a sandbox. None of it needs a network."""

import io
import json
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

from processes import Command, Failure
from workspaces import SMALL, own_sources, repository

# Unless it is told the compiler, Meson uses a ccache that it finds.
BUILD = "CC=cc meson setup build && ninja -C build berm-init"
TESTS = ["test_json", "test_csv", "test_glob", "test_tempfile", "test_configparser", "test_zipapp"]


@dataclass(frozen=True)
class Job:
    workspace: Path
    command: Command
    leftovers: tuple[str, ...] = ()


def c_build() -> Job:
    return Job(own_sources(), ["env", "CC=gcc", "sh", "-c", BUILD], ("build",))


def pack(package: Path, archive: Path) -> None:
    """Without its dependencies, which npm would look for in a registry."""
    manifest = json.loads((package / "package.json").read_text())
    text = json.dumps({key: manifest[key] for key in ("name", "version")}).encode()
    with tarfile.open(archive, "w:gz", dereference=True) as output:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(text)
        output.addfile(entry, io.BytesIO(text))
        for path in package.iterdir():
            if path.name not in ("package.json", "node_modules"):
                output.add(path, f"package/{path.name}")


def npm_install() -> Job:
    """Installs the packages that npm itself is made of, from archives."""
    npm = Path(shutil.which("npm") or "").resolve()
    packages = sorted(path.parent for path in npm.parent.parent.glob("node_modules/*/package.json"))
    if not packages:
        raise Failure("npm install needs an npm that has a node_modules of its own")
    workspace = repository(SMALL, "npm")
    for package in packages:
        pack(package, workspace / f"{package.name}.tgz")
    (workspace / "package.json").write_text(json.dumps(
        {"dependencies": {each.name: f"file:{each.name}.tgz" for each in packages}}))
    (workspace / ".gitignore").write_text("node_modules\ncache\n")
    return Job(workspace, ["npm", "install", "--offline", "--cache=cache", "--no-audit",
                           "--no-fund", "--no-update-notifier"],
               ("node_modules", "cache", "package-lock.json"))


def test_suite() -> Job:
    script = f"mkdir scratch && TMPDIR=$PWD/scratch /usr/bin/python3 -m test {' '.join(TESTS)}"
    return Job(repository(SMALL, "tests"), ["sh", "-c", script], ("scratch",))
