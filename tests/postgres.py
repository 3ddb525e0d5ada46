"""A PostgreSQL server on loopback that plays the source, and a database with some of everything."""

import difflib
import glob
import os
import shutil
import subprocess

from world import Port

PROGRAMS = os.environ.get("BERM_POSTGRES_BIN") or max(
    glob.glob("/usr/lib/postgresql/*/bin"), key=lambda path: int(path.split("/")[4]))
PASSWORD = "s3cret-of-the-source"
PSQL = [f"{PROGRAMS}/psql", "-XqAt", "-v", "ON_ERROR_STOP=1"]
DUMP = [f"{PROGRAMS}/pg_dump", "--no-owner"]
SHOWN = ["--read", os.path.dirname(PROGRAMS)] if not PROGRAMS.startswith("/usr/") else []

SCHEMA = """
CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
CREATE DOMAIN percent AS int CHECK (VALUE BETWEEN 0 AND 100);
CREATE TABLE users (id serial PRIMARY KEY, email text UNIQUE NOT NULL, name varchar(40),
                    mood mood DEFAULT 'fine', age int, CHECK (name IN ('x', 'y') OR age > 0));
CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
                     user_id int REFERENCES users ON DELETE CASCADE ON UPDATE CASCADE,
                     price numeric(8, 2), twice numeric GENERATED ALWAYS AS (price * 2) STORED);
CREATE TABLE lines (order_id bigint REFERENCES orders ON DELETE CASCADE, number int, note text,
                    PRIMARY KEY (order_id, number));
CREATE TABLE log (what text, n int);
CREATE TABLE things (id int PRIMARY KEY, doc jsonb, raw json, tags text[], blob bytea, big text,
                     f float8, at timestamptz, span interval, share percent, spot point);
CREATE TABLE events (day date, id int, what text, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
CREATE TABLE events_2020 PARTITION OF events FOR VALUES FROM ('2020-01-01') TO ('2021-01-01');
CREATE TABLE events_rest PARTITION OF events DEFAULT;
CREATE TABLE tree (id int PRIMARY KEY, parent int REFERENCES tree);
CREATE TABLE "Odd ""table"" %s" ("a'b" int PRIMARY KEY, "select" text);
CREATE FUNCTION note_order() RETURNS trigger LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO public.log VALUES (TG_OP, 1); RETURN NULL; END$$;
CREATE TRIGGER noted AFTER INSERT OR DELETE ON orders FOR EACH ROW EXECUTE FUNCTION note_order();
CREATE VIEW adults AS SELECT id, name, age FROM users WHERE age >= 18;
GRANT SELECT ON adults TO reporter;
COMMENT ON TABLE users IS 'people';
INSERT INTO users (email, name, age)
    SELECT 'u' || i || '@example.test', 'user ' || i, i FROM generate_series(1, 30) i;
INSERT INTO orders (user_id, price) SELECT 1 + i % 10, i FROM generate_series(1, 20) i;
INSERT INTO lines SELECT id, n, 'line' FROM orders, generate_series(1, 2) n;
INSERT INTO log VALUES ('twin', NULL), ('twin', NULL), ('twin', NULL), (NULL, NULL);
INSERT INTO things (id, big) SELECT i, string_agg(md5(j::text), '')
    FROM generate_series(1, 3) i, generate_series(1, 900) j GROUP BY i;
INSERT INTO events VALUES ('2020-05-01', 1, 'a'), ('2020-06-01', 2, 'b'), ('2022-01-01', 3, 'c'),
                          ('2023-01-01', 4, 'd');
INSERT INTO tree VALUES (1, NULL), (2, 1);
INSERT INTO "Odd ""table"" %s" VALUES (1, 'x'), (2, 'y');
"""


def normal(dump):
    """The lines of a dump, with those of each table's data in order."""
    lines, data = [], None
    for line in dump.split("\n"):
        if data is not None and line != "\\.":
            data.append(line)
        elif data is not None:
            lines += sorted(data)
            data = None
        elif line and not line.startswith(("--", "\\restrict", "\\unrestrict")):
            # A server words such a check anew each time that it reads it.
            lines.append("CHECK" if "CHECK" in line and "character varying" in line else line)
            data = [] if line.startswith("COPY ") else None
    return lines


def differences(got, wanted):
    return [line for line in difflib.unified_diff(wanted, got, n=0)][2:]


class Database:
    def __init__(self, cluster, name, role="keeper"):
        self.cluster, self.name = cluster, name
        self.url = f"postgres://{role}:{PASSWORD}@127.0.0.1:{cluster.port}/{name}"

    def sql(self, script):
        result = subprocess.run([*PSQL, self.url], input=script, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.rstrip("\n")

    def dump(self, *flags):
        return normal(subprocess.run([*DUMP, *flags, self.url], capture_output=True, text=True,
                                     check=True).stdout)


class Cluster:
    def __init__(self, top):
        self.data = top / "data"
        self.reserved = Port()
        self.port = self.reserved.number
        (top / "password").write_text(PASSWORD)
        # initdb wants an account, which a throw-away user lacks.
        (top / "passwd").write_text(f"tester:x:{os.getuid()}:{os.getgid()}::/:/bin/sh\n")
        account = ["bwrap", "--dev-bind", "/", "/", "--bind", top / "passwd", "/etc/passwd"]
        self.control("initdb", "-N", "-U", "postgres", "-A", "scram-sha-256", "-E", "UTF8",
                     "--locale=C.UTF-8", "--pwfile", top / "password", under=account)
        with open(self.data / "postgresql.conf", "a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\nfsync = off\n"
                           "unix_socket_directories = ''\n")
        self.start()
        self.admin = Database(self, "postgres", "postgres")
        self.admin.sql(f"CREATE ROLE keeper LOGIN PASSWORD '{PASSWORD}'; CREATE ROLE reporter")

    def control(self, program, *args, under=()):
        subprocess.run([*under, f"{PROGRAMS}/{program}", "-D", self.data, *args], check=True,
                       stdout=subprocess.DEVNULL)

    def start(self):
        self.control("pg_ctl", "start", "-l", self.data / "log")

    def make(self, name, template="template0"):
        self.admin.sql(f"DROP DATABASE IF EXISTS {name} WITH (FORCE);"
                       f"CREATE DATABASE {name} OWNER keeper TEMPLATE {template}")
        return Database(self, name)

    def close(self):
        self.control("pg_ctl", "stop", "-m", "immediate")


class Shop:
    """Takes the base once, since that is the slow part."""

    def __init__(self, cluster, world):
        self.cluster, self.state = cluster, world.state
        cluster.make("shop").sql(SCHEMA)
        add(world, cluster.make("app", "shop").url)

    def install(self, world):
        (world.state / "version").unlink(missing_ok=True)
        shutil.copytree(self.state, world.state, symlinks=True, copy_function=os.link,
                        dirs_exist_ok=True)
        return self.cluster.make("app", "shop")


def add(world, url, *flags, name="app", **options):
    return world.berm("db", "add", name, url, *flags, env={"BERM_POSTGRES_BIN": PROGRAMS},
                      **options)


def branch(world, script, name="box", db="app", quiet=True, **options):
    """Runs SQL on a branch in `berm run`."""
    flags = ["--quiet"] if quiet else []
    return world.berm("run", "--name", name, "--db", db, *SHOWN, *flags, "--", *PSQL, input=script,
                      **options)


def inside(world, script, name="box", **options):
    """The same in a sandbox that is stored. It returns the output."""
    world.has_lasting = True
    return world.berm("exec", name, "--", *PSQL, input=script, **options).stdout.rstrip("\n")


def create(world, name="box", *flags):
    world.create(name, "--db", "app", *SHOWN, *flags)


def dump_branch(world, name="box"):
    return normal(world.berm("run", "--name", name, "--db", "app", *SHOWN, "--", *DUMP).stdout)
