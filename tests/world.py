"""A scratch home, state directory and git repository, and berm run against them."""

import contextlib
import json
import os
import re
import socket
import stat
import subprocess
import time
from pathlib import Path

TOP = Path(__file__).resolve().parent.parent
BUILD = TOP / os.environ.get("BERM_BUILD", "build")
BERM = str(BUILD / "berm")
SANITIZED = "sanitize" in BUILD.name
EMULATED = "berm: the machine is emulated (BERM_ACCEL=tcg), which is no security boundary\n"
PATIENCE = int(os.environ.get("BERM_PATIENCE", 120))


def wait_until(condition, what, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.01)
    return result


def snapshot(top, skip=(".git",)):
    """Everything that a user would notice about a tree."""
    found = {}
    for root, dirs, files in os.walk(top):
        dirs[:] = [name for name in dirs if name not in skip]
        for name in dirs + [name for name in files if name not in skip]:
            path = Path(root, name)
            mode = path.lstat().st_mode
            found[str(path.relative_to(top))] = (
                ("link", os.readlink(path)) if stat.S_ISLNK(mode)
                else ("file", stat.S_IMODE(mode), path.read_bytes()) if stat.S_ISREG(mode)
                else ("dir" if stat.S_ISDIR(mode) else "special",))
    return found


def name_of(pid):
    """None if it has gone, as a supervisor's chore may at any moment."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text().removesuffix("\n")


def processes_with(text, name=None):
    """The ids of the live processes whose command line has `text`.

    A supervisor has the command line of its run, and outlives that. A `name` leaves it out.
    """
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if text.encode() in (entry / "cmdline").read_bytes().replace(b"\0", b" "):
                found.append(int(entry.name))
        except OSError:
            pass
    return [pid for pid in found if not name or name_of(pid) == name]


def descendants(pid):
    found = []
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            found += map(int, (task / "children").read_text().split())
    return found + [below for child in found for below in descendants(child)]


def child_named(pid, name):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return next((int(child) for child in children if name_of(child) == name), None)


class Port:
    """One on loopback that only a server which names it can get, even while that is down."""

    def __init__(self):
        self.holder = socket.socket()
        self.holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.holder.bind(("127.0.0.1", 0))
        self.number = self.holder.getsockname()[1]

    def __del__(self):
        self.holder.close()


class Live:
    """A sandbox with a shell in it that takes one command at a time."""

    def __init__(self, world, *flags):
        self.state = world.state
        self.process = subprocess.Popen(
            world.command([BERM, "run", *flags, "--", "sh"]), cwd=world.project, env=world.env,
            text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.do("true")

    def do(self, script):
        self.process.stdin.write(f"{script}\necho \"<done $?>\"\n")
        self.process.stdin.flush()
        output = ""
        while "<done " not in (line := self.process.stdout.readline()):
            assert line, self.process.stderr.read()
            output += line
        assert line.endswith("<done 0>\n"), f"{script}: {line}"
        return output + line[:line.index("<done ")]

    def supervisor(self):
        pid = self.process.pid
        return child_named(pid, "berm-supervisor")

    def runtime(self):
        """Every process that serves it. A machine's holder is nobody's child."""
        tops = [self.supervisor(), *processes_with(f"berm-machine restore {self.state} ")]
        return tops + [pid for top in tops for pid in descendants(top)]

    def gateway(self):
        return child_named(self.supervisor(), "berm-gateway")

    def end(self):
        """Lets the shell exit, and returns what berm said."""
        return self.process.communicate(timeout=PATIENCE)[1]


class World:
    def __init__(self, top):
        self.top = top
        self.home = top / "home"
        self.project = self.home / "project"
        self.state = self.home / ".local/state/berm"
        self.lives = []
        self.started = []
        self.has_lasting = False
        self.entrance = []
        self.tier = "process"
        self.project.mkdir(parents=True)
        report = f"log_path={top}/sanitizer"
        self.env = {
            "HOME": str(self.home), "USER": "tester", "LANG": "C.UTF-8", "TERM": "xterm",
            "PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1",
            "ASAN_OPTIONS": report, "UBSAN_OPTIONS": f"{report}:print_stacktrace=1",
        }
        (self.home / ".gitconfig").write_text(
            "[user]\n\tname = Test User\n\temail = user@example.test\n"
            "[init]\n\tdefaultBranch = main\n[protocol \"file\"]\n\tallow = always\n")
        self.write({
            "README.md": "A project.\n",
            ".gitignore": "build/\n*.log\n.env\n",
            "docs/guide.md": "How to use it.\n",
            "src/lines.txt": "".join(f"line {number}\n" for number in range(1, 21)),
        })
        self.host("git init -q && git add -A && git commit -qm start")

    def write(self, files, under=None):
        for name, content in files.items():
            path = (under or self.project) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
            if path.read_bytes().startswith(b"#!"):
                path.chmod(0o755)

    def read(self, name):
        return (self.project / name).read_text()

    def exists(self, name):
        return os.path.lexists(self.project / name)

    def command(self, argv, cwd=None):
        """With an entrance, everything runs on the lab's laptop."""
        if self.tier != "process" and list(argv[:2]) in ([BERM, "run"], [BERM, "create"]):
            argv = [*argv[:2], "--tier", self.tier, *argv[2:]]
        before = self.entrance and [*self.entrance, "env", "-C", cwd or self.project]
        return [str(word) for word in (*before, *argv)]

    def execute(self, argv, status=0, cwd=None, env=None, **options):
        """Runs a program, and checks its exit status unless that is None."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        if options.pop("text", True):
            options.update(encoding="utf-8", errors="surrogateescape")
        options.setdefault("stdout", subprocess.PIPE)
        options.setdefault("timeout", PATIENCE)
        result = subprocess.run(
            self.command(argv, cwd), cwd=cwd or self.project, stderr=subprocess.PIPE,
            env={**self.env, **(env or {})}, **options)
        if isinstance(result.stderr, str) and self.tier == "microvm":
            result.stderr = result.stderr.replace(EMULATED, "")
        assert status in (None, result.returncode), (argv, result.stdout, result.stderr)
        return result

    def host(self, script, **options):
        """Runs a shell script outside any sandbox, with berm as $BERM."""
        options["env"] = {"BERM": BERM, **options.get("env", {})}
        return self.execute(["sh", "-ec", self.in_tier(script)], **options).stdout

    def in_tier(self, script):
        flag = "" if self.tier == "process" else f"--tier {self.tier} "
        return re.sub(r"(\$BERM|\bberm) run ", lambda found: found[0] + flag, script)

    def berm(self, *args, **options):
        return self.execute([BERM, *args], **options)

    def run(self, script, *flags, **options):
        """Runs a shell script in a sandbox."""
        return self.berm("run", *flags, "--", "sh", "-ec", script, **options)

    def python(self, program, *flags, **options):
        return self.berm("run", *flags, "--", "/usr/bin/python3", "-c", program, **options)

    def create(self, name="box", *flags, **options):
        self.has_lasting = True
        return self.berm("create", name, *flags, **options)

    def exec(self, script, name="box", *flags, **options):
        """Runs a shell script in a sandbox that is stored, and returns its output."""
        self.has_lasting = True
        return self.berm("exec", name, *flags, "--", "sh", "-ec", script, **options).stdout

    def live(self, *flags):
        self.lives.append(Live(self, *flags))
        return self.lives[-1]

    def start(self, script, *flags):
        """Like run, but it returns the process at once."""
        self.started.append(subprocess.Popen(
            self.command([BERM, "run", *flags, "--", "sh", "-ec", script]), cwd=self.project,
            env=self.env, text=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
            stderr=subprocess.PIPE))
        return self.started[-1]

    def events(self, *args, kind=None, **fields):
        """Those of a log that are of this kind and have these fields."""
        fields.update({"event": kind} if kind else {})
        events = map(json.loads, self.berm("log", "--json", *args).stdout.splitlines())
        return [event for event in events if fields.items() <= event.items()]

    def alerts(self, *args):
        return [event["detector"] for event in self.events(*args, kind="alert")]

    def log_file(self, name="*"):
        file, = self.state.glob(f"audit/*/*-{name}.jsonl")
        return file

    def stored(self):
        """The files in the state directory, which a supervisor may still be tidying."""
        found = {}
        for root, _, names in os.walk(self.state):
            for path in (Path(root, name) for name in names):
                with contextlib.suppress(OSError):
                    if path.is_file():
                        found[path] = path.read_bytes()
        return found

    def waiting(self, count=1):
        """The approvals, as soon as there are so many."""
        return wait_until(lambda: len(found := self.json("approvals")) == count and found,
                          f"{count} approvals")

    def json(self, *args, **options):
        return json.loads(self.berm(*args, "--json", **options).stdout)

    def changes(self, *args, **options):
        """The diff as {path: change}, without ignored files."""
        files = self.json("diff", *args, **options)["files"]
        return {file["path"]: file["change"] for file in files if not file["ignored"]}

    def protected(self):
        return {file["path"] for file in self.json("diff")["files"] if file["protected"]}

    def states(self):
        return {entry["name"]: entry["state"] for entry in self.json("ls", "--all")}

    def close(self):
        for live in self.lives:
            if live.process.returncode is None:
                live.process.kill()
                live.end()
        for process in self.started:
            if process.returncode is None:
                process.kill()
                process.communicate()
        if self.has_lasting:
            self.berm("kill", "--all", status=None)
        reports = [path.read_text() for path in self.top.glob("sanitizer.*")]
        assert not reports, "\n".join(reports)
