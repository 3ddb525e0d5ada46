"""Makes a fixture: a user's home, as this version of berm leaves it, with a line for each file.

When a stored format gets a new version, add a fixture and leave the earlier ones as they are:

    scripts/as-user env PYTHONPATH=tests /usr/bin/python3 tests/formats/keeping.py \\
        > tests/formats/home-2.jsonl

Records and logs hold absolute paths and user ids, so berm always sees that home in one place.
"""

import base64
import http.server
import json
import os
import shutil
import stat
import tempfile
import threading
from pathlib import Path

from world import TOP, World, wait_until

HOME = "/home/user"

# Caches, scratch space, and git's samples.
LEFT_OUT = ("surveys", "spares", "work-*", ".git/hooks", ".git/info", ".git/description")

POLICY = """\
version: 1
profile: dev
filesystem: {hide: ["*.pem"], protect: [deploy/**]}
env: {pass: [CI], set: {NODE_ENV: test}}
network:
  allow: ["GET api.test:1024-65535 /v1/**", {host: docs.test, methods: [GET]}]
  ask: [ask.test]
  deny: ["DELETE *"]
  hosts: {api.test: 127.0.0.1}
commands: {deny: ["git push *"]}
tools: {allow: ["read_* calls=5"]}
limits: {memory: 1536M, processes: 512, disk: 1G, time: 1h30m}
audit: {level: commands, retain: none}
alerts: {upload: kill 10M}
"""


class Keeper(World):
    def command(self, argv, cwd=None):
        """The programs are shown elsewhere too, since the tree may itself lie in /home."""
        return ["bwrap", "--unshare-user", "--uid", "1000", "--gid", "1000", "--dev-bind", "/", "/",
                "--tmpfs", "/home", "--bind", str(self.home), HOME,
                "--bind", str(TOP), "/home/berm", "--chdir", f"{HOME}/project",
                "--setenv", "HOME", HOME, "--setenv", "PATH", "/usr/bin:/bin",
                *(str(word).replace(str(TOP), "/home/berm") for word in argv)]


def describe(home, path):
    mode = path.lstat().st_mode
    entry = {"path": str(path.relative_to(home))}
    if stat.S_ISLNK(mode):
        return {**entry, "link": os.readlink(path)}
    if stat.S_ISCHR(mode):
        return {**entry, "whiteout": True}
    entry["mode"] = stat.S_IMODE(mode)
    if stat.S_ISDIR(mode):
        return {**entry, "opaque": "user.overlay.opaque" in os.listxattr(path)}
    content = path.read_bytes()
    if content.isascii() and b"\0" not in content:
        return {**entry, "text": content.decode()}
    return {**entry, "base64": base64.b64encode(content).decode()}


def pack(home, dir):
    for path in sorted(dir.iterdir()):
        if path.is_socket() or any(map(path.match, LEFT_OUT)):
            continue
        print(json.dumps(describe(home, path)))
        if path.is_dir() and not path.is_symlink():
            pack(home, path)


def unpack(fixture, home):
    shutil.rmtree(home)
    home.mkdir()
    for entry in map(json.loads, fixture.read_text().splitlines()):
        path = home / entry["path"]
        if "link" in entry:
            path.symlink_to(entry["link"])
        elif "whiteout" in entry:
            os.mknod(path, stat.S_IFCHR)
        elif "opaque" in entry:
            path.mkdir(entry["mode"])
            if entry["opaque"]:
                os.setxattr(path, "user.overlay.opaque", b"y")
        else:
            path.write_bytes(base64.b64decode(entry["base64"]) if "base64" in entry
                             else entry["text"].encode())
            path.chmod(entry["mode"])


class Greeter(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.send_header("Content-Length", "6")
        self.end_headers()
        self.wfile.write(b"hello\n")


def fill(world):
    world.write({".config/berm/policy.yaml": POLICY}, under=world.home)
    server = http.server.HTTPServer(("127.0.0.1", 0), Greeter)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    world.run(f"curl -sS http://api.test:{server.server_port}/v1/greeting | tee greeting",
              "--name", "taped", "--rm", "--record", f"{HOME}/cassette.jsonl")
    world.run("echo applied >> .gitignore", "--name", "applied")
    world.berm("apply", "applied")
    world.run("sed -i 's/line 2$/two/' src/lines.txt; rm README.md; ln -s src link",
              "--name", "box")
    world.berm("snapshot", "box", "first")
    world.run("rm -r docs; mkdir docs; echo new > docs/new.md; echo note > ~/note", "--name", "box")
    record = world.state / "sandboxes/box"
    started = str(json.loads((record / "sandbox.json").read_text())["started"])
    wait_until(lambda: (record / "synced").read_text() == started, "the layer to be synced")


if __name__ == "__main__":
    os.umask(0o022)
    keeper = Keeper(Path(tempfile.mkdtemp()))
    fill(keeper)
    pack(keeper.home, keeper.home)
