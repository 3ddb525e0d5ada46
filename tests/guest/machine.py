"""A QEMU guest with berm in it, and a user's home and project there.

It is emulated, has no network, and sees nothing of the host but /usr, read-only.
"""

import itertools
import json
import shlex
import shutil
import socket
import subprocess
from collections import namedtuple
from pathlib import Path

from world import BUILD, wait_until

HERE = Path(__file__).resolve().parent
PATIENCE = 300
ROOT, USER, OTHER = 0, 1000, 1001

# With norandmaps, the emulator can reuse its translation of a program from one process to the next.
KERNEL_OPTIONS = ("console=ttyS0 quiet panic=-1 no_timer_check "
                  "norandmaps mitigations=off cryptomgr.notests")

Result = namedtuple("Result", "status out err")

FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nmessagebus:x:100:100::/:/bin/false\n"
                  f"user:x:{USER}:{USER}::/home:/bin/sh\n",
    "etc/group": f"root:x:0:\nmessagebus:x:100:\nuser:x:{USER}:\n",
    "etc/shadow": "root:*:1::::::\n",
    "etc/machine-id": "0123456789abcdef0123456789abcdef\n",
    "etc/gitconfig": "[init]\ndefaultBranch = main\n",
    "etc/systemd/system/agent.service":
        "[Unit]\nDefaultDependencies=no\n[Service]\nExecStart=/usr/bin/python3 -IS /opt/agent.py\n",
    # The guest has no PAM, which would set this.
    "etc/systemd/system/user@.service.d/guest.conf":
        "[Service]\nPAMName=\nEnvironment=XDG_RUNTIME_DIR=/run/user/%i\n",
}

PROJECT = """
git config --global user.name 'Test User'
git config --global user.email user@example.test
git init -q --template= .
mkdir docs
echo 'A project.' >README.md
echo 'How to use it.' >docs/guide.md
git add -A
git commit -qm start
"""


def program(name):
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    assert found, f"{name} is missing; run: scripts/dependencies test"
    return found


def make_initramfs(top, kernel, trees):
    tree = top / "initramfs"
    skeleton = tree / "skeleton"
    for name, text in FILES.items():
        (skeleton / name).parent.mkdir(parents=True, exist_ok=True)
        (skeleton / name).write_text(text)
    (skeleton / "etc/shadow").chmod(0o600)
    for name in ("bin", "sbin", "lib", "lib64"):
        (skeleton / name).symlink_to(f"usr/{name}")
    (skeleton / "opt/berm").mkdir(parents=True)
    for path in BUILD.glob("berm*"):
        if path.is_file():
            shutil.copy(path, skeleton / "opt/berm")
    for name, source in trees.items():
        shutil.copytree(source, skeleton / name, symlinks=True)
    shutil.copy(HERE / "agent.py", skeleton / "opt")
    shutil.copy("/etc/ld.so.cache", skeleton / "etc")
    shutil.copytree(kernel / "modules", tree / "modules")
    shutil.copy(HERE / "init", tree)
    (tree / "bin").mkdir()
    shutil.copy(program("busybox"), tree / "bin")
    (tree / "bin/sh").symlink_to("busybox")
    subprocess.run(f"find . | {program('cpio')} -o --quiet -H newc -R 0:0 >../initrd",
                   shell=True, check=True, cwd=tree)
    shutil.rmtree(tree)


class Machine:
    def __init__(self, top, series, cgroups="v2", options="", trees=None, patience=PATIENCE):
        """`trees` are copied in, as {path in the guest: directory on the host}."""
        self.top = top
        self.kernel = BUILD / "guest" / series
        self.cgroups = cgroups
        self.options = options
        self.patience = patience
        self.numbers = itertools.count()
        self.qemu = None
        assert self.kernel.exists(), f"{self.kernel} is missing; run: tests/guest/prepare"
        make_initramfs(top, self.kernel, trees or {})
        subprocess.run([program("mke2fs"), "-qt", "ext4", "-E", "lazy_itable_init=0", top / "disk",
                        "1G"], check=True, stdout=subprocess.DEVNULL)

    def __enter__(self):
        self.boot()
        return self

    def __exit__(self, *_):
        self.cut_power()
        (self.top / "disk").unlink()

    def boot(self):
        ours, theirs = socket.socketpair()
        with ours, theirs, open(self.top / "console", "w") as console:
            # QEMU goes with this process, even when that is killed.
            self.qemu = subprocess.Popen([
                program("setpriv"), "--pdeathsig", "KILL", program("qemu-system-x86_64"),
                "-accel", "tcg", "-m", "1G", "-nodefaults", "-nic", "none", "-display", "none",
                "-no-reboot", "-sandbox", "on", "-serial", "stdio",
                "-kernel", self.kernel / "image", "-initrd", "initrd",
                "-append", f"{KERNEL_OPTIONS} cgroups={self.cgroups} {self.options}",
                "-drive", "file=disk,format=raw,if=virtio,cache=unsafe",
                "-virtfs", "local,path=/usr,mount_tag=usr,security_model=none,readonly=on,"
                           "multidevs=remap",
                "-chardev", f"socket,id=agent,fd={theirs.fileno()}",
                "-device", "virtio-serial", "-device", "virtserialport,chardev=agent",
            ], cwd=self.top, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, stdout=console,
                stderr=console)
            ours.settimeout(self.patience)
            self.channel = ours.makefile("rw")
        self.receive()

    def cut_power(self):
        """What the guest has not yet sent to its disk is lost."""
        self.qemu.kill()
        self.qemu.wait()
        self.channel.close()

    def receive(self):
        try:
            return json.loads(self.channel.readline())
        except (OSError, ValueError) as error:
            self.cut_power()
            console = (self.top / "console").read_text(errors="replace")
            raise AssertionError(f"the guest did not answer; its console:\n{console}") from error

    def sh(self, script, status=0, uid=ROOT, cwd="/", home="/root", cgroups=()):
        """Runs a shell script, and checks its exit status unless that is None."""
        assert self.qemu.poll() is None, "the guest is down"
        env = {"PATH": "/opt/berm:/usr/bin:/usr/sbin", "HOME": home}
        request = {"script": script, "uid": uid, "cwd": cwd, "env": env, "cgroups": cgroups}
        print(json.dumps(request), file=self.channel, flush=True)
        result = Result(**self.receive())
        assert status in (None, result.status), \
            f"{script}\nended with {result.status}:\n{result.out}{result.err}"
        return result

    def wait_until(self, script):
        wait_until(lambda: self.sh(script, status=None).status == 0, script, PATIENCE / 5)


class Account:
    """A fresh home with a git repository in it."""

    def __init__(self, machine, uid=USER):
        self.machine = machine
        self.uid = uid
        self.name = f"test{next(machine.numbers)}"
        self.home = f"/home/{self.name}"
        self.project = f"{self.home}/project"
        self.cgroups = []  # where its commands start
        if self.name == "test0":
            machine.sh("mkdir -p /home/template/project")
            machine.sh(PROJECT, cwd="/home/template/project", home="/home/template")
        machine.sh(f"cp -a /home/template {self.home}; chown -R {uid}:{uid} {self.home}")

    def sh(self, script, status=0):
        return self.machine.sh(script, status, self.uid, self.project, self.home, self.cgroups)

    def sudo(self, script):
        return self.machine.sh(script, cwd=self.project)

    def berm(self, *args, status=0):
        return self.sh(shlex.join(["exec", "berm", *map(str, args)]), status)

    def run(self, script, *flags, status=0):
        """Runs a shell script in a sandbox."""
        return self.berm("run", *flags, "--", "sh", "-ec", script, status=status)

    def read(self, path):
        return self.sh(f"cat {path}").out

    def json(self, *args, status=0):
        return json.loads(self.berm(*args, "--json", status=status).out)

    def changes(self):
        return {file["path"]: file["change"] for file in self.json("diff")["files"]}

    def doctor(self, name, status=0):
        checks = self.json("doctor", status=status)["checks"]
        return next(check for check in checks if check["name"] == name)
