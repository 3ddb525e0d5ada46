"""What a process inside can and cannot do to the kernel and to the host."""

import contextlib
import errno
import os
import platform
import signal
import socket
from pathlib import Path

import pytest

from world import BERM, BUILD, descendants, processes_with, wait_until

X86 = platform.machine() == "x86_64"
CALL = """
import ctypes, os
libc = ctypes.CDLL(None, use_errno=True)
def call(*args):
    failed = libc.syscall(*[ctypes.c_long(a) if isinstance(a, int) else a for a in args]) < 0
    return ctypes.get_errno() if failed else 0
"""
CONNECT = """
import socket, sys
try:
    socket.socket(socket.AF_UNIX).connect(%r)
    print("connected")
except OSError:
    print("refused")
"""
# Nesting turns Landlock's file rules off, and so shows what the mounts do alone.
both_layers = pytest.mark.parametrize("flags", [[], ["--nesting"]], ids=["landlock", "nesting"])


def call(world, expression, *flags):
    return int(world.python(f"{CALL}\nprint({expression})", *flags).stdout)


@pytest.fixture
def listen():
    sockets = []

    def start(path):
        sockets.append(socket.socket(socket.AF_UNIX))
        if str(path).startswith("\0"):
            sockets[-1].bind(path)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            parent = os.open(path.parent, os.O_RDONLY)
            sockets[-1].bind(f"/proc/self/fd/{parent}/{path.name}")
            os.close(parent)
        sockets[-1].listen()
        return str(path)

    yield start
    for each in sockets:
        each.close()


def reaches(world, path, *flags):
    """Connects from inside the socket's directory, since its path can be too long."""
    enter = "" if path.startswith("\0") else f"import os; os.chdir({os.path.dirname(path)!r})\n"
    return world.python(enter + CONNECT % os.path.basename(path), *flags).stdout == "connected\n"


def test_no_privileges(world):
    lines = world.run("cat /proc/self/status").stdout.splitlines()
    status = dict(line.split(":\t", 1) for line in lines if ":\t" in line)
    for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"):
        assert int(status[name], 16) == 0
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert world.run("cat /proc/self/setgroups; id -u").stdout == f"deny\n{os.getuid()}\n"


def test_keyring_is_fresh(world):
    calls = world.top / "calls"
    world.execute(["strace", "-f", "-e", "trace=keyctl", "-o", calls, BERM, "run", "true"],
                  env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert "KEYCTL_JOIN_SESSION_KEYRING, NULL" in calls.read_text()
    assert world.run("cat /proc/keys").stdout == ""


def test_only_the_standard_descriptors_are_inherited(world):
    leaked = os.open(world.home, os.O_RDONLY)
    listing = world.run("ls /proc/$$/fd", pass_fds=[leaked]).stdout
    os.close(leaked)
    assert listing.split() == ["0", "1", "2"]


def test_redirected_files_cannot_be_reopened(world):
    world.write({"input": "keep\n", "output": "earlier\n"}, world.home)
    world.host("""$BERM run -- sh -c 'echo evil > /proc/self/fd/0; true > /proc/self/fd/1
                  chmod 777 /proc/self/fd/0; echo later' < ~/input >> ~/output""")
    assert (world.home / "input").read_text() == "keep\n"
    assert (world.home / "input").stat().st_mode & 0o777 == 0o644
    assert (world.home / "output").read_text() == "earlier\nlater\n"


def test_a_directory_as_input_is_no_way_in(world):
    world.write({"secret": "secret\n"}, world.home)
    assert world.host("$BERM run -- cat /proc/self/fd/0/secret < ~ || echo no") == "no\n"


def test_nothing_can_be_written_into_the_callers_input_pipe(world):
    attack = "echo injected | timeout 1 tee /proc/$$/fd/0 > /dev/null; true"
    script = f"{{ $BERM run -- sh -c '{attack}'; cat; }}"
    assert world.host(f"(sleep 1; echo mine) | {script}") == "mine\n"


def test_init_cannot_be_traced_or_looked_into(world):
    seize = 0x4206
    assert call(world, f"call({101 if X86 else 117}, {seize}, 1, 0, 0)") == errno.EPERM
    for name in ("root/etc", "exe", "environ", "fd/3", "mem"):
        assert world.run(f"exec 9< /proc/1/{name}", status=None).returncode != 0


def test_the_supervisor_cannot_be_looked_into(world):
    supervisor = world.live().supervisor()
    with pytest.raises(PermissionError):
        Path(f"/proc/{supervisor}/environ").read_bytes()


def test_proc_shows_nothing_of_the_host(world):
    result = world.run("cat /proc/[0-9]*/cmdline | tr '\\0' '\\n'; echo /proc/[0-9]*",
                       "--name", "telltale", env={"TOKEN": "telltale"})
    assert "telltale" not in result.stdout
    assert result.stdout.startswith("berm-init\n")
    assert result.stdout.splitlines()[-1] == "/proc/1 /proc/3"


REFUSED = {
    "clone3": ("435, 0, 0", errno.ENOSYS),
    "io_uring": ("425, 1, 0", errno.ENOSYS),
    "unknown": ("500", errno.ENOSYS),
    "NEWUSER by unshare": (f"{272 if X86 else 97}, 0x10000000", errno.EPERM),
    "NEWUSER by clone": (f"{56 if X86 else 220}, 0x10000011, 0, 0, 0, 0", errno.EPERM),
    "AF_VSOCK": (f"{41 if X86 else 198}, 40, 1, 0", errno.EAFNOSUPPORT),
    "AF_VSOCK, high bits": (f"{41 if X86 else 198}, 40 | 1 << 32, 1, 0", errno.EAFNOSUPPORT),
    "keyctl": (f"{250 if X86 else 219}, 0, -3, 0", errno.EPERM),
    "TIOCSTI": (f"{16 if X86 else 29}, 0, 0x5412, b'x'", errno.EPERM),
    "TIOCSTI, high bits": (f"{16 if X86 else 29}, 0, 0x5412 | 1 << 32, b'x'", errno.EPERM),
    "TIOCLINUX": (f"{16 if X86 else 29}, 0, 0x541C, b'x'", errno.EPERM),
}


@pytest.mark.parametrize("name", REFUSED)
def test_system_call_is_refused(world, name):
    arguments, expected = REFUSED[name]
    assert call(world, f"call({arguments})") == expected


def test_other_architectures_are_killed(world):
    assert world.python(CALL + "call(0x40000000 | 39)", status=128 + signal.SIGSYS).stdout == ""
    if X86:
        world.write({"i386.c": 'int main(void) { int r; __asm__ volatile("int $0x80" : "=a"(r) '
                               ': "a"(20)); return 0; }'})
        world.host("cc -o i386 i386.c")
        assert world.berm("run", "./i386", status=None).returncode in (
            128 + signal.SIGSYS, 128 + signal.SIGSEGV)


def test_command_has_its_own_session(world):
    assert world.python("import os; print(os.getsid(0), os.getpgid(0))").stdout == "1 3\n"


@both_layers
def test_read_only_stays_read_only(world, flags):
    world.write({"data/deep/file": "kept\n"}, world.home)
    attack = "mount -o remount,rw,bind ~/data; umount ~/data; echo evil > ~/data/deep/file"
    world.run(f"unshare -Urm sh -c '{attack}' || sh -c '{attack}'", "--read", "~/data", *flags,
              status=2)
    assert (world.home / "data/deep/file").read_text() == "kept\n"
    for path in ("/usr/x", "/etc/x", "/x", "/dev/x"):
        assert "Read-only" in world.run(f"touch {path}", *flags, status=1).stderr


def test_a_system_directory_is_read_only_with_all_that_is_mounted_in_it(world):
    world.write({"data/file": ""}, world.home)
    # Landlock does not guard modes, so only the mount can refuse this.
    result = world.execute(["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/opt", "--bind",
                            world.home / "data", "/opt/below", "--ro-bind", BUILD, BUILD, BERM,
                            "run", "chmod", "600", "/opt/below/file"], status=1)
    assert "Read-only" in result.stderr


def test_a_fifo_under_a_read_grant_does_not_lead_to_the_host(world):
    (world.home / "data").mkdir()
    os.mkfifo(world.home / "data/fifo")
    reader = os.open(world.home / "data/fifo", os.O_RDONLY | os.O_NONBLOCK)
    world.run("echo x 1<> ~/data/fifo", "--read", "~/data", status=None)
    assert os.read(reader, 10) == b""
    os.close(reader)


def test_landlock_stands_behind_the_mounts(world):
    os.mkfifo(world.home / "fifo")
    # A read-only mount does not stop a write to a FIFO, so only Landlock can refuse this.
    result = world.execute(["bwrap", "--dev-bind", "/", "/", "--bind", world.home, "/opt",
                            "--ro-bind", BUILD, world.top / "build", world.top / "build/berm",
                            "run", "sh", "-c", "exec 3<> /opt/fifo"], status=2)
    assert "Permission denied" in result.stderr


def test_scratch_space_is_private_and_bounded(world):
    name = f"berm-test-{os.getpid()}"
    assert world.run(f"ls -A /tmp /dev/shm; touch /tmp/{name} /dev/shm/{name}").stdout.split() == [
        "/dev/shm:", "/tmp:"]
    assert not os.path.exists(f"/tmp/{name}") and not os.path.exists(f"/dev/shm/{name}")
    sizes = world.run("stat -f -c '%b %S' /tmp /dev/shm", "--memory", "64M").stdout
    assert sizes == "16384 4096\n" * 2


def test_only_a_private_loopback(world):
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = world.python(f"""
import socket
print([name for _, name in socket.if_nameindex()])
print(socket.socket().connect_ex(("127.0.0.1", {server.getsockname()[1]})))
own = socket.create_server(("127.0.0.1", 0))
address = socket.getaddrinfo("localhost", own.getsockname()[1], socket.AF_INET,
                             flags=socket.AI_ADDRCONFIG)[0][4]
print(socket.socket().connect_ex(address))""")
    assert result.stdout == f"['lo']\n{errno.ECONNREFUSED}\n0\n"


@both_layers
def test_host_sockets_are_out_of_reach(world, listen, flags):
    assert not reaches(world, listen(f"\0berm-test-{os.getpid()}"), *flags)
    assert not reaches(world, listen(world.project / "run/a.sock"), *flags)
    assert not reaches(world, listen(world.home / "data/a.sock"), "--read", "~/data", *flags)
    assert not reaches(world, listen(world.home / "out/a.sock"), "--write", "~/out", *flags)


def test_a_socket_cannot_be_put_out_of_the_search_for_the_next_run(world, listen):
    listen(world.home / "out/sub/a.sock")
    flags = ["--write", "~/out", "--nesting"]
    world.run("chmod 300 ~/out/sub", *flags)
    world.run("test ! -S ~/out/sub/a.sock", *flags)
    world.run("chmod 300 ~/out", *flags)
    assert "sockets" in world.run("true", *flags, status=125).stderr
    world.host("chmod 700 ~/out ~/out/sub")


@both_layers
def test_a_socket_can_be_granted_singly(world, listen, flags):
    granted, other = listen(world.home / "run/a.sock"), listen(world.home / "run/b.sock")
    assert reaches(world, granted, "--socket", granted, "--read", "~/run", *flags)
    assert not reaches(world, other, "--socket", granted, "--read", "~/run", *flags)
    assert "use --socket" in world.run("true", "--read", granted, status=125).stderr


@pytest.mark.parametrize("place", [".", "/tmp", "~"])
def test_own_sockets_work(world, place):
    assert world.python(f"""
import os, socket
os.chdir(os.path.expanduser("{place}"))
server = socket.socket(socket.AF_UNIX); server.bind("own"); server.listen()
{CONNECT % "own"}""").stdout == "connected\n"


def test_a_device_can_be_granted_singly(world):
    assert world.run("ls /dev").stdout.split() == [
        "fd", "full", "null", "ptmx", "pts", "random", "shm", "stderr", "stdin", "stdout", "tty",
        "urandom", "zero"]
    assert world.run("stat -c %t:%T /dev/kmsg", "--device", "/dev/kmsg").stdout == "1:b\n"
    assert "not a device" in world.run("true", "--device", "/dev", status=125).stderr


def test_nesting_lets_bubblewrap_work(world):
    nested = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev echo nested"
    assert world.run(nested, status=1).stdout == ""
    assert world.run(nested, "--nesting").stdout == "nested\n"


@pytest.mark.parametrize("missing, name", [("landlock_create_ruleset", "Landlock"),
                                           ("seccomp", "seccomp")])
def test_a_kernel_without_a_mechanism_stops_the_launch_by_name(world, missing, name):
    result = world.execute(["strace", "-f", "-o", "/dev/null", "-e", f"trace={missing}", "-e",
                            f"inject={missing}:error=ENOSYS", BERM, "run", "echo", "ran"],
                           env={"ASAN_OPTIONS": "detect_leaks=0"}, status=125)
    assert name in result.stderr and result.stdout == ""


def test_blocked_namespaces_name_the_cause_and_the_cure(world):
    limited = "echo 0 > /proc/sys/user/max_user_namespaces; exec \"$@\""
    for command, status in ((["run", "true"], 125), (["doctor"], 1)):
        result = world.execute(["unshare", "-Ur", "sh", "-c", limited, "sh", BERM, *command],
                               status=status)
        assert "sysctl -w user.max_user_namespaces" in result.stdout + result.stderr
    inner = world.berm("run", "--read", Path(BERM).parent, "--env", "ASAN_OPTIONS=detect_leaks=0",
                       BERM, "run", "--workspace", "/tmp", "true", status=125)
    assert "seccomp=unconfined" in inner.stderr and "--nesting" in inner.stderr


@pytest.mark.parametrize("victim", ["supervisor", "berm"])
def test_the_sandbox_dies_with_berm_and_its_changes_stay(world, victim):
    mark = f"sleep 600.{os.getpid()}"
    live = world.live()
    live.do(f"echo work > new.txt; setsid {mark} &")
    wait_until(lambda: processes_with(mark), "the sleeper")
    os.kill(live.supervisor() if victim == "supervisor" else live.process.pid, signal.SIGKILL)
    live.end()
    wait_until(lambda: not processes_with(mark), "the sandbox to die")
    wait_until(lambda: list(world.states().values()) == ["pending"], "the lock to go")
    assert world.changes() == {"new.txt": "added"}


def test_the_kernel_ends_an_init_that_cannot_notice_its_supervisor_die(world):
    def state(pid):
        with contextlib.suppress(OSError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]

    supervisor = world.live().supervisor()
    init, = set(descendants(supervisor)) & set(processes_with("berm-init"))
    os.kill(init, signal.SIGSTOP)
    wait_until(lambda: state(init) == "T", "init to stop")
    os.kill(supervisor, signal.SIGKILL)
    wait_until(lambda: state(supervisor) in ("Z", None), "the supervisor to die")
    if survives := state(init) == "T":
        os.kill(init, signal.SIGKILL)
    assert not survives


def test_control_socket_refuses_a_peer_in_another_pid_namespace(world):
    world.live("--name", "box")
    ask = f"""
import os, socket, struct
os.chdir({str(world.state / "sandboxes/box")!r})
peer = socket.socket(socket.AF_UNIX); peer.connect("control")
try:
    peer.send(struct.pack("<4I", 21, 0, 0, 0)); print(len(peer.recv(16)))
except OSError:
    print(0)"""
    assert world.execute(["/usr/bin/python3", "-c", ask]).stdout == "16\n"
    assert world.execute(["unshare", "-Ucpf", "/usr/bin/python3", "-c", ask]).stdout == "0\n"


def test_a_trapped_rename_gains_no_rights(world):
    world.write({"data/dir/file": ""}, world.home)
    (world.project / "link").symlink_to(world.home / "data")
    world.run("mv -T link/dir link/moved", "--read", "~/data", status=1)
    assert os.listdir(world.home / "data") == ["dir"] and world.states() == {}


def test_the_command_may_use_the_cpus_that_berm_was_given(world):
    allowed = sorted(os.sched_getaffinity(0))
    for cpus in allowed, allowed[-2:], allowed[:1]:
        taskset = ["taskset", "-c", ",".join(map(str, cpus))]
        ask = ["grep", "Cpus_allowed_list", "/proc/self/status"]
        assert world.execute([*taskset, BERM, "run", "--", *ask]).stdout == \
            world.execute([*taskset, *ask]).stdout
