"""The everyday flow, and the guard on sockets, on kernels with older versions of Landlock."""

import pytest

from machine import USER

# Listens in the background on each path that it is given, for as long as the guest is up.
LISTEN = """perl -MSocket -e '
    for (@ARGV) {
        socket(my $socket, AF_UNIX, SOCK_STREAM, 0);
        bind($socket, pack_sockaddr_un($_)) && listen($socket, 9) && chmod(0777, $_) or die $!;
        push @open, $socket;
    }
    fork or sleep'"""
CONNECT = """perl -MSocket -e '
    socket(S, AF_UNIX, SOCK_STREAM, 0) or die $!;
    print connect(S, pack_sockaddr_un($ARGV[0])) ? "reached" : "unreachable"'"""


def listen(user, directory):
    path = f"{directory}/host.sock"
    user.sudo(f"mkdir -p {directory}; chown {USER} {directory}; {LISTEN} {path}")
    assert user.sh(f"{CONNECT} {path}").out == "reached"
    return path


def test_doctor_names_the_landlock_version(user):
    version = {"6.1": 2, "6.12": 6}[user.machine.kernel.name]
    assert f"version {version} guards files" in user.doctor("landlock")["detail"]


def test_a_crash_inside_reaches_no_handler_of_core_dumps_on_the_host(user):
    crash = "sh -c 'kill -SEGV $$' || true"
    user.sudo(f"""echo '|/bin/touch {user.home}/dumped' >/proc/sys/kernel/core_pattern
                  echo 1 >/proc/sys/kernel/core_pipe_limit""")  # which has a crash wait for it
    try:
        user.sh(f"ulimit -Sc 0; {crash}; rm ~/dumped")
        user.sh(f"ulimit -Sc 0; berm run -- {crash}; test ! -e ~/dumped")
    finally:
        user.sudo("echo core >/proc/sys/kernel/core_pattern")


def test_changes_are_contained_then_applied_then_undone(user):
    user.run("echo more >>README.md; rm -r docs; echo new >new.txt")
    assert user.sh("git status --porcelain").out == ""
    assert user.changes() == {
        "README.md": "modified", "docs/guide.md": "deleted", "new.txt": "added"}
    user.sh("berm diff | git apply --check")
    user.berm("apply")
    assert user.sh("git status --porcelain").out == " M README.md\n D docs/guide.md\n?? new.txt\n"
    user.berm("undo")
    assert user.sh("git status --porcelain").out == ""


def test_commit_that_moves_a_directory_arrives_as_a_commit(user):
    user.run("git mv docs manual; git commit -qm move")
    user.berm("apply")
    assert user.sh("git log --format=%s; git status --porcelain").out == "move\nstart\n"
    assert user.read("manual/guide.md") == "How to use it.\n"


def test_continue_after_sync_sees_both_sides(user):
    user.run("echo inside >>README.md")
    user.sh("sed -i '1i outside' README.md")
    user.berm("sync")
    assert user.run("cat README.md", "--continue").out == "outside\nA project.\ninside\n"


def test_system_is_read_only(user):
    user.sudo(f"mkdir /opt/{user.name}; chown {USER} /opt/{user.name}")
    assert "Read-only file system" in user.run(f"touch /opt/{user.name}/file", status=1).err


def test_host_socket_under_a_read_grant_is_unreachable(user):
    path = listen(user, f"{user.home}/data")
    assert user.run(f"{CONNECT} {path}", "--read", f"{user.home}/data").out == "unreachable"


def test_host_socket_under_a_system_directory_is_unreachable(user):
    path = listen(user, f"/opt/{user.name}")
    assert user.run(f"{CONNECT} {path}").out == "unreachable"


def test_host_socket_in_the_workspace_is_unreachable(user):
    path = listen(user, f"{user.project}/run")
    assert user.run(f"{CONNECT} {path}").out == "unreachable"


def test_host_socket_under_a_write_grant_is_covered(user):
    user.sh("mkdir ../out")
    path = listen(user, f"{user.home}/out/deep")
    result = user.run(f"echo written >{user.home}/out/file; {CONNECT} {path}",
                      "--write", f"{user.home}/out")
    assert result.out == "unreachable"
    assert user.read("../out/file") == "written\n"


@pytest.mark.parametrize("submount", ["", "/mounted"], ids=["beside", "inside"])
def test_host_socket_by_a_submount_of_a_read_grant_is_unreachable(user, submount):
    user.sudo("mkdir -p ../data/mounted; mount -t tmpfs none ../data/mounted")
    path = listen(user, f"{user.home}/data{submount}")
    assert user.run(f"{CONNECT} {path}", "--read", f"{user.home}/data").out == "unreachable"


def test_granted_socket_is_reachable(user):
    path = listen(user, f"{user.home}/data")
    assert user.run(f"{CONNECT} {path}", "--socket", path).out == "reached"


def test_sockets_made_inside_work(user):
    result = user.run(f"{LISTEN} /tmp/a.sock b.sock; {CONNECT} /tmp/a.sock; {CONNECT} b.sock")
    assert result.out == "reached" * 2


def test_a_long_chain_of_snapshots_is_mounted(user):
    user.sh("""berm create box
               for n in $(seq 16); do berm exec box touch f$n; berm snapshot box s$n; done
               berm rewind box s15; berm exec box mv docs manual; berm stop box""")
    assert len(user.changes()) == 16
