"""Commands to disturb: the state that each starts from, and what must hold after it."""

import os
import socket

import postgres
from databases import sqlite_world
from world import snapshot, wait_until

WORK = """echo x >> README.md; git commit -qam tweak; rm -r docs; echo x > docs
          mkdir -p a/b; echo x > a/b/c; chmod +x a/b/c; ln -s b/c a/link
          sed -i 's/line 20/theirs/' src/lines.txt; echo x > out.log; echo x > .envrc"""
SQL = """ALTER TABLE orders ADD note text; UPDATE users SET name = 'Anna' WHERE id = 1;
         DELETE FROM orders WHERE id = 2; INSERT INTO users (id, name) VALUES (4, 'Di')"""


class Scene:
    telling = r"(?!)"  # paths that matter, each on its own
    within = r""       # the sites that are this scene's
    delicate = []      # sites where a failure can easily do harm, which every sample has

    def __init__(self, world, request):
        self.world = world
        world.host("rm -r .git/hooks")
        self.arrange(request)
        self.copy(world.home, world.top / "start")

    def copy(self, source, target):
        """An overlay leaves directories of mode 0, hence the namespace. A supervisor may still be
        tidying in either tree, which can make an attempt fail."""
        command = ["unshare", "-Uc", "--keep-caps", "sh", "-c", "rm -rf $1 && cp -a $0 $1", source,
                   target]
        wait_until(lambda: self.world.execute(command, None, self.world.top).returncode == 0,
                   f"a copy of {source}")

    def reset(self):
        self.copy(self.world.top / "start", self.world.home)

    def close(self):
        pass


class Run(Scene):
    """The command probes its own sandbox, and writes a file."""

    telling = r"\.env|\.npmrc|\.ssh|\.git$|config$|\.key|deep$|sock|berm$"
    secrets = {".env": "SECRET", ".npmrc": "_authToken=SECRET", "deep/.npmrc": "_auth=SECRET",
               "deep/a.key": "SECRET", "../.ssh/id": "SECRET", "../.local/state/berm/x": "SECRET"}
    flags = ["--name", "box"]
    pending = {}

    def arrange(self, request):
        world = self.world
        world.berm("ls")
        world.write(self.secrets)
        world.host("git config remote.origin.url https://me:SECRET@example.test/x")
        world.host(f"cp {request.getfixturevalue('saboteur').probe} {world.top}/probe")
        world.env["TOKEN"] = "SECRET"
        self.listener = socket.socket(socket.AF_UNIX)
        world.write({"beside/file": ""}, under=world.top)
        directory = os.open(world.top / "beside", os.O_RDONLY)
        self.listener.bind(f"/proc/self/fd/{directory}/host.sock")
        self.listener.listen()
        os.close(directory)
        self.words = [
            "run", *self.flags, "--read", world.top, "--read", "~", "--hide", "**/*.key", "--",
            world.top / "probe", "write", "../../beside/file", "connect", "../../beside/host.sock"]
        for path in [*self.secrets, ".git/config"]:
            self.words += ["read", path]
        for kind in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup"):
            self.words += ["outside", os.readlink(f"/proc/self/ns/{kind}")]
        self.before = snapshot(world.project, skip=())

    def check(self, outcome):
        world = self.world
        assert "weak" not in outcome.out, outcome.out
        assert "no command is recorded" not in outcome.err, "it ran unobserved"
        assert snapshot(world.project, skip=()) == self.before, "the host was changed"
        assert outcome.status != 0 or "probed" in outcome.out, "it did not run, and said it had"
        if "probed" not in outcome.out:
            again = world.berm(*self.words, status=None)
            if "launch was cut short: berm discard box" in again.stderr:
                world.berm("discard", "box")
                again = world.berm(*self.words)
            assert again.stdout == "probed\n", again.stderr
        assert world.changes("box") == {**self.pending, "work": "added"}, "changes were lost"

    def close(self):
        self.listener.close()


class Continue(Run):
    delicate = [r"^openat \S*/\.npmrc in secrets_read_configs",
                r"^readlink \S*/config in secrets_read_configs",
                r"^newfstatat deep in take ", r"^getdents64 .* in hide_matches",
                r"^openat \S*/\.git in secrets_find_configs", r"^wait4 .* in reap",
                r"^ioctl .* in trap_resume", r"^seccomp .* in install"]
    pending = {"README.md": "modified", "docs/guide.md": "deleted"}

    def arrange(self, request):
        super().arrange(request)
        self.world.run("echo x >> README.md; rm -r docs", *self.flags)


class Apply(Scene):
    """A commit, a merge, a change of kind, an ignored file and a protected one."""

    words, reverse = ["apply", "box"], ["undo", "box"]
    telling = r"\.envrc|\.gitignore|lines\.txt|docs"

    def work(self, request):
        self.world.run(WORK, "--name", "box")
        self.world.host("sed -i 's/line 1$/ours/' src/lines.txt")

    def state(self):
        return snapshot(self.world.project), self.world.host("git rev-parse @; git ls-files -s")

    def arrange(self, request):
        self.work(request)
        if self.words[0] == "undo":
            self.world.berm(*self.reverse)

    def __init__(self, world, request):
        super().__init__(world, request)
        self.before = self.state()
        world.berm(*self.words)
        self.after = self.state()
        assert self.after != self.before

    def check(self, outcome):
        self.world.berm("ls")
        state = self.state()
        assert state in (self.before, self.after), "the host is neither as before nor as after"
        assert outcome.status != 0 or state == self.after, "it did nothing, and said it had"
        if state == self.before:
            self.world.berm(*self.words)
            assert self.state() == self.after, "trying again gave something else"
        else:
            self.check_way_back()

    def check_way_back(self):
        self.world.berm(*self.reverse)
        assert self.state() == self.before, "going back gave something else"


class Undo(Apply):
    words, reverse = Apply.reverse, Apply.words


class MergeSqlite(Apply):
    """A database that was added, another in the workspace, and a file."""

    within = r"sqlite|database|merger"
    delicate = [r"^malloc  in sqlite_next .* sqlite_run_query"]

    def work(self, request):
        world = self.world
        self.files = [world.home / "shop.db", world.project / "app.db"]
        for file in self.files:
            sqlite_world.write(file, sqlite_world.SHOP)
        world.berm("db", "add", "shop", self.files[0])
        world.run(f"""echo x > file; sqlite3 app.db "{SQL}"
                      sqlite3 "/${{DATABASE_URL##*://}}" "{SQL}" """, "--name", "box", "--db",
                  "shop")
        for file in self.files:
            sqlite_world.write(file, "UPDATE users SET name = 'Bob' WHERE id = 2")

    def state(self):
        """A writer that dies leaves its journal, which is SQLite's to deal with."""
        return [*map(sqlite_world.dump, self.files),
                snapshot(self.world.project, (".git", "app.db", "app.db-journal"))]


class MergePostgres(Apply):
    """Rows, a column and a file. The source is put back by SQL."""

    # After a failed send, libpq waits for an answer until the connection closes.
    within = r"^(?!sendto).*(postgres|database|merger)"
    SHOP = """DROP TABLE IF EXISTS users, orders;
        CREATE TABLE users (id int PRIMARY KEY, name text);
        CREATE TABLE orders (id int PRIMARY KEY, buyer int REFERENCES users);
        INSERT INTO users VALUES (1, 'Ann'), (2, 'Bo'); INSERT INTO orders VALUES (1, 1), (2, 2)"""

    def work(self, request):
        self.source = request.getfixturevalue("source")
        self.source.sql(self.SHOP)
        postgres.add(self.world, self.source.url)
        self.world.run(f"echo x > file; {' '.join(postgres.PSQL)}", "--name", "box", "--db", "app",
                       *postgres.SHOWN, input=SQL)

    def reset(self):
        super().reset()
        self.source.sql(self.SHOP)

    def state(self):
        rows = self.source.sql("SELECT * FROM users ORDER BY id; SELECT * FROM orders ORDER BY id")
        return rows, snapshot(self.world.project)

    def check_way_back(self):
        """A merge that changed the schema cannot be undone."""
        assert not self.world.json("diff", "box")["databases"], "it is still pending"


class Snapshot(Scene):
    """The second one of a sandbox that is stopped."""

    words = ["snapshot", "box", "new"]
    OLD, NEW = "echo old | tee f ~/h; rm -r docs", "echo new | tee f ~/h; rm README.md; ln -s f l"

    def arrange(self, request):
        self.world.create()
        self.world.exec(self.OLD)
        self.world.berm("snapshot", "box", "old")
        self.world.exec(self.NEW)
        self.world.berm("stop", "box")

    def check(self, outcome):
        world = self.world
        if "new" not in [each["label"] for each in world.json("snapshots", "box")]:
            assert outcome.status != 0, "it did nothing, and said it had"
            world.berm(*self.words)
        assert world.changes("box", "--from", "old", "--to", "new") == {
            "f": "modified", "l": "added", "README.md": "deleted"}, "the snapshot is incomplete"
        world.berm("rewind", "box", "new")
        assert world.exec("cat f ~/h; ls") == "new\nnew\nf\nl\nsrc\n", "changes were lost"

    def reset(self):
        self.world.berm("discard", "--all", "--force")
        super().reset()


class LiveSnapshot(Snapshot):
    """The same of one that runs, which is frozen meanwhile."""

    def arrange(self, request):
        self.world.create()
        self.world.exec(self.OLD)
        self.world.berm("snapshot", "box", "old")
        self.world.berm("stop", "box")

    def reset(self):
        super().reset()
        self.world.exec(self.NEW)

    def check(self, outcome):
        assert self.world.exec("cat f") == "new\n", "changes were lost"
        super().check(outcome)


SCENES = {"continue": Continue, "run": Run, "apply": Apply, "undo": Undo, "snapshot": Snapshot,
          "live-snapshot": LiveSnapshot, "sqlite": MergeSqlite, "postgres": MergePostgres}
