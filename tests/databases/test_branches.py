"""What a sandbox gets of a PostgreSQL database, and what it does not."""

import contextlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from postgres import PASSWORD, PROGRAMS, PSQL, SHOWN, Database, add, branch, create, inside
from world import BERM, TOP, child_named, snapshot, wait_until

CLIENTS = TOP / "build/clients/node_modules"
USERS = "SELECT count(*) FROM users"


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rsplit(")")[1].split()[1])


def postmasters(world):
    """The servers whose data directory is in this world. A new child still has its title."""
    parents = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (b"\0-D\0/berm/data" in (process / "cmdline").read_bytes()
                    and str(world.top) in (process / "mountinfo").read_text()):
                parents[int(process.name)] = parent_of(process.name)
    return [pid for pid, parent in parents.items() if parent not in parents]


def test_each_sandbox_has_its_own_and_the_source_is_untouched(world, app):
    before = app.dump()
    assert branch(world, f"DELETE FROM users WHERE id > 5; {USERS}", name="a").stdout == "5\n"
    assert branch(world, USERS, name="b").stdout == "30\n"
    assert branch(world, USERS, name="a").stdout == "5\n"
    assert app.dump() == before and world.states() == {"a": "pending"}
    world.berm("discard", "a")
    assert app.dump() == before and not postmasters(world)


def test_the_url_the_variables_the_socket_and_tcp_all_work_without_a_password(world, app):
    ask = f'{" ".join(PSQL)} -c "SELECT current_user, current_database()"'
    output = world.run(f'{ask}; {ask} "$DATABASE_URL"; {ask} -h localhost; {ask} '
                       f'"$DATABASE_URL_APP"',
                       "--db", "app", *SHOWN).stdout
    assert output == "berm_agent|app\n" * 4


def test_the_agent_is_no_superuser_and_learns_nothing_of_the_source(world, app, cluster):
    for sql in ["COPY log TO PROGRAM 'true'", "SELECT pg_read_file('PG_VERSION')",
                "SET ROLE berm_admin", "SET ROLE postgres; ALTER SYSTEM SET fsync = on",
                "ALTER ROLE berm_agent SUPERUSER", "SELECT lo_import('/etc/passwd')"]:
        assert re.search("denied|must be", branch(world, sql, status=3).stderr), sql
    said = world.run(f'{" ".join(PSQL)} -U berm_admin -c "SELECT 1"', "--db", "app", *SHOWN,
                     status=2)
    assert "pg_hba.conf" in said.stderr
    seen = branch(world, "SELECT * FROM pg_authid; SELECT name, setting FROM pg_settings").stdout
    seen += world.run("env; cat /proc/*/cmdline; ls -R /run", "--db", "app").stdout
    seen += world.berm("db", "ls", "--json").stdout.replace(f":{cluster.port}/", "")
    seen += world.berm("log", "--json").stdout
    assert PASSWORD not in seen and "SCRAM-" not in seen
    # After a quote it would be some number in JSON.
    assert not re.search(rf'(?<!"):{cluster.port}', seen)


def test_the_server_is_in_a_jail_of_its_own(world, app):
    create(world)
    server, = postmasters(world)
    mounts = Path(f"/proc/{server}/mountinfo").read_text()
    assert str(world.project) not in mounts and re.search(r" /berm/base ro", mounts)
    assert len(Path(f"/proc/{server}/net/dev").read_text().splitlines()) == 3
    assert "postgres" not in world.exec("cat /proc/*/comm")


def test_read_only_cannot_be_talked_out_of(world, app):
    assert branch(world, USERS, db="app:ro").stdout == "30\n"
    said = branch(world, "SET default_transaction_read_only = off;\nDELETE FROM log", db="app:ro",
                  status=3).stderr
    assert "permission denied" in said and world.states() == {}


def test_a_repository_cannot_ask_for_one(world, app):
    world.write({"berm.yaml": "databases: [app]\n"})
    assert "not in force" in world.run('test -z "$DATABASE_URL"').stderr
    world.berm("trust")
    world.run('test -n "$DATABASE_URL"')


@pytest.mark.parametrize("words, status, message", [
    (["run", "--db", "ap", "true"], 125, "did you mean app?"),
    (["run", "--db", f"postgres://a:{PASSWORD}@db.test/x", "true"], 125, "and no URL"),
    (["db", "add", "app", "postgres:///x"], 1, "already"),
    (["db", "add", "x", f"mysql://a:{PASSWORD}@db.test/x"], 1, "and no mysql"),
    (["db", "add", "x", f"postgres://a:{PASSWORD}%zz@/x"], 1, "no connection string"),
    (["db", "add", "x"], 2, "usage"),
    (["db", "refresh", "other"], 1, "no database named other"),
    (["db", "refresh", "app", "--mask", "users"], 2, "TABLE.COLUMN"),
])
def test_errors_name_the_cause_and_no_password(world, app, words, status, message):
    said = world.berm(*words, status=status).stderr
    assert message in said and PASSWORD not in said and world.states() == {}


def test_a_wrong_password_adds_nothing(world, source):
    assert "authentication failed" in add(world, source.url.replace(PASSWORD, "no"),
                                          status=1).stderr
    assert world.json("db", "ls") == []


def test_no_secret_of_the_source_is_in_an_argument_list(world, source):
    programs = world.top / "bin"
    world.write({"pg_dump": f"""#!/bin/sh
        echo "$@" > {world.top}/arguments; cat $PGSERVICEFILE > {world.top}/service
        {PROGRAMS}/pg_dump "$@" && echo dumped >&2; exit 1"""}, under=programs)
    (programs / "postgres").symlink_to(f"{PROGRAMS}/postgres")
    assert "dumped" in world.berm("db", "add", "app", f"{source.url}?sslpassword=s3cret%20too",
                                  env={"BERM_POSTGRES_BIN": programs}, status=1).stderr
    assert "s3cret" not in (world.top / "arguments").read_text()
    assert "sslpassword=s3cret too\n" in (world.top / "service").read_text()


def test_refresh_and_rm_leave_live_branches_alone(world, app):
    create(world)
    inside(world, "DELETE FROM users WHERE id = 30")
    app.sql("INSERT INTO users (email, age) VALUES ('a', 1), ('b', 1)")
    world.berm("db", "refresh", "app", env={"BERM_POSTGRES_BIN": PROGRAMS})
    assert branch(world, USERS, name="new").stdout == "32\n"
    world.berm("db", "rm", "app")
    world.berm("stop", "box")
    world.berm("gc", "--all")
    assert inside(world, USERS) == "29"
    world.berm("apply", "box")
    assert app.sql(USERS) == "31"


def test_a_base_backup_has_one_database_and_no_superuser(world, app, cluster):
    admin = Database(cluster, "app", "postgres")
    admin.sql("CREATE TABLE admins (id serial PRIMARY KEY); CREATE UNLOGGED TABLE cache (n int)")
    add(world, admin.url, "--backup", name="whole")
    output = branch(world, """INSERT INTO admins DEFAULT VALUES; ALTER TABLE admins ADD name text;
        SELECT datname FROM pg_database; SELECT rolname FROM pg_authid
        WHERE rolsuper OR rolpassword IS NOT NULL""", db="whole").stdout
    assert output == "app\nberm_admin\n"
    world.berm("apply")
    assert admin.sql("TABLE admins") == "1|"


@pytest.mark.parametrize("stopped", [False, True])
def test_snapshots_rewinds_and_forks_cover_files_and_rows(world, app, stopped):
    create(world)
    inside(world, "DELETE FROM users WHERE id > 20")
    world.exec("echo one > file")
    if stopped:
        world.berm("stop", "box")
    world.berm("snapshot", "box", "twenty")
    world.berm("fork", "box", "other")
    inside(world, "DELETE FROM users WHERE id > 10")
    world.exec("echo two > file")
    since, = world.json("diff", "box", "--from", "twenty")["databases"]
    assert [(each["table"], each["deleted"]) for each in since["tables"]] == [("public.users", 10)]
    compared = world.json("compare", "box", "other", "--check",
                          f'test "$({" ".join(PSQL)} -c "{USERS}")" = 20')
    assert [(row["check"]["passed"], row["databases"][0]["tables"][0]["deleted"])
            for row in compared] == [(False, 20), (True, 10)]
    world.berm("rewind", "box", "twenty")
    assert (inside(world, USERS), world.exec("cat file")) == ("20", "one\n")
    world.berm("rewind", "box", "before-rewind-1")
    assert inside(world, USERS) == "10"


def test_it_is_sound_after_load_and_kill_9_and_the_base_never_changes(world, source, cluster):
    pgbench = f"{PROGRAMS}/pgbench"
    subprocess.run([pgbench, "-iq", source.url], check=True, capture_output=True)
    Database(cluster, "app", "postgres").sql(
        "CREATE EXTENSION amcheck; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA public TO keeper")
    add(world, source.url)
    base = snapshot(world.state / "layers")
    create(world)
    balanced = """SELECT (SELECT sum(abalance) FROM pgbench_accounts) = sum(delta), count(*)
                  FROM pgbench_history"""
    done = 0
    for victim in ("server", "supervisor"):
        world.berm("exec", "box", "--detach", "--", pgbench, "-n", "-c", "3", "-T", "30")
        wait_until(lambda: int(inside(world, balanced).split("|")[1]) > done + 300, "some load")
        done = int(inside(world, balanced).split("|")[1])
        server, = postmasters(world)
        while victim == "supervisor" and not child_named(server, "berm-database"):
            server = parent_of(server)
        os.kill(server, signal.SIGKILL)
        wait_until(lambda: server not in postmasters(world) and (
            victim == "server" or world.states()["box"] == "stopped"), "its end")
        sound, count = inside(world, balanced).split("|")
        assert sound == "t" and int(count) >= done
    assert inside(world, """SELECT bt_index_parent_check('pgbench_accounts_pkey', true, true);
        SELECT count(*) FROM pg_class, verify_heapam(oid) WHERE relkind = 'r'""") == "\n0"
    assert snapshot(world.state / "layers") == base
    world.berm("apply", "box")
    assert source.sql(balanced) == inside(world, balanced)


def test_a_run_takes_a_warm_branch_and_the_pool_fills_again(world, app):
    try:
        world.berm("db", "warm", "app", "1")
        spare, = postmasters(world)
        assert branch(world, f"DELETE FROM users WHERE id > 28; {USERS}").stdout == "28\n"
        wait_until(lambda: world.json("db", "ls")[0]["warm"] == 1, "another spare")
        assert spare not in postmasters(world)
        app.sql("DELETE FROM users WHERE id = 20")
        world.berm("db", "refresh", "app", env={"BERM_POSTGRES_BIN": PROGRAMS})
        assert branch(world, USERS, name="second").stdout == "29\n"
        wait_until(lambda: world.json("db", "ls")[0]["warm"] == 1, "another spare")
    finally:
        world.berm("db", "warm", "app", "0")
    assert not postmasters(world)
    world.berm("apply", "box")
    assert app.sql(USERS) == "27"


def test_it_works_for_root_whom_the_server_refuses(world, app):
    ran = world.execute(["unshare", "--map-root-user", BERM, "run", "--db", "app", "--apply",
                         *SHOWN,
                         "--", *PSQL, "-c", f"DELETE FROM users WHERE id = 30; {USERS}"])
    assert ran.stdout == "29\n" and app.sql(USERS) == "29"


def test_a_branch_takes_little_room(world, app):
    create(world)
    assert int(world.host(f"du -sk {world.state}/sandboxes/box/layer-0").split()[0]) < 5 * 1024


def test_node_postgres_uses_the_url(world, app):
    program = """const client = new (require('pg').Client)(process.env.DATABASE_URL);
        client.connect().then(() => client.query('UPDATE users SET age = $1 WHERE id = 1', [77]))
              .then(result => console.log(JSON.stringify(result.rowCount))).finally(() =>
        client.end())"""
    ran = world.berm("run", "--db", "app", "--apply", "--read", CLIENTS,
                     "--env", f"NODE_PATH={CLIENTS}", "--", "node", "-e", program)
    assert json.loads(ran.stdout) == 1 and app.sql("SELECT age FROM users WHERE id = 1") == "77"


def test_alembic_migrates_and_backfills(world, app):
    world.write({
        "alembic.ini": "[alembic]\nscript_location = migrations\n",
        "migrations/env.py": """import os, sqlalchemy
from alembic import context
with sqlalchemy.create_engine(os.environ["DATABASE_URL"]).connect() as connection:
    context.configure(connection=connection)
    with context.begin_transaction():
        context.run_migrations()
""",
        "migrations/versions/one.py": """import sqlalchemy as sa
from alembic import op
revision, down_revision = "one", None
def upgrade():
    op.add_column("users", sa.Column("handle", sa.String(20)))
    op.execute("UPDATE users SET handle = split_part(email, '@', 1)")
    op.alter_column("users", "handle", nullable=False)
    op.create_index("by_handle", "users", ["handle"], unique=True)
    op.alter_column("lines", "note", new_column_name="remark")
"""})
    world.run("/usr/bin/python3 -B -c 'import alembic.config as c; c.main()' upgrade head",
              "--db", "app")
    world.berm("apply")
    assert app.sql("""TABLE alembic_version; SELECT handle FROM users WHERE id = 7;
                      SELECT max(remark) FROM lines""") == "one\nu7\nline"
