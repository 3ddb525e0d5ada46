"""Finds the places where a command makes system calls or allocates, and fails one of them."""

import errno
import re
import subprocess
from collections import Counter, namedtuple
from pathlib import Path

from world import BERM, BUILD, PATIENCE

HERE = Path(__file__).resolve().parent
ALLOCATORS = ["malloc", "calloc", "realloc"]

# Linux never refuses these, or, like close and brk, not in a way that the caller could act on.
INFALLIBLE = set("""brk clock_gettime close exit exit_group futex getegid geteuid getgid getpid
    getppid getrandom gettid getuid madvise munmap rt_sigaction rt_sigprocmask rt_sigreturn
    sched_yield set_robust_list umask uname""".split())

# Any other fails with ENOMEM.
ERRORS = {
    errno.EMFILE: "accept4 dup dup2 memfd_create open openat openat2 pipe2 socket socketpair",
    errno.EIO: "fdatasync fstat fsync getdents64 newfstatat pread64 read readlink readlinkat "
               "statx syncfs unlink unlinkat",
    errno.ENOSPC: "copy_file_range fallocate ftruncate link linkat mkdir mkdirat pwrite64 rename "
                  "renameat renameat2 symlinkat write",
}

# A site is told from another by so many of its callers, not counting those in src/base.
CALLERS = 2

Frame = namedtuple("Frame", "function line")
Outcome = namedtuple("Outcome", "status out err failed troubles sites")


class Site(namedtuple("Site", "kind text nth gate call frames path")):
    """The nth call with one stack, which the saboteur knows as `text`."""

    @property
    def callers(self):
        return [frame for frame in self.frames if not frame.line.startswith("base/")]

    @property
    def error(self):
        return next((code for code, calls in ERRORS.items() if self.call in calls.split()),
                    errno.ENOMEM)

    def __str__(self):
        return f"{self.call} {self.path} in " + " < ".join(
            f"{frame.function} ({frame.line})" for frame in self.callers[:3] or self.frames)


def direct_call_ending_at(code, last):
    """Where that instruction starts, or 0 if it is of another kind."""
    distance = int.from_bytes(code[last - 3:last + 1], "little", signed=True)
    return last - 4 if code[last - 4] == 0xe8 and 0 < last + distance < len(code) else 0


class Saboteur:
    def __init__(self, top):
        self.program, self.probe = top / "saboteur", top / "probe"
        self.frames, self.gates = {}, {}
        compiler = ["cc", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-o"]
        subprocess.run([*compiler, self.program, HERE / "saboteur.c", "-ldw"], check=True)
        subprocess.run([*compiler, self.probe, HERE / "probe.c", "-static"], check=True)
        macros = subprocess.check_output(["cc", "-E", "-dM", "-include", "sys/syscall.h", "-xc",
                                          "/dev/null"], text=True)
        self.calls = {int(number): name
                      for name, number in re.findall(r"__NR_(\w+) (\d+)", macros)}

    def run(self, world, words, kind, site=None):
        """Without a site nothing fails, and the outcome lists them."""
        target = [site.text, site.nth, site.error, site.gate] if site else ["list", 0, 0, 0]
        report = world.top / "report"
        seconds = PATIENCE if site else 10 * PATIENCE
        done = world.execute([self.program, report, seconds, kind, *target, BERM, *words],
                             status=None, timeout=2 * seconds)
        lines = report.read_text().splitlines()
        return Outcome(done.returncode, done.stdout, done.stderr, "failed" in lines,
                       [line for line in lines if line.startswith(("crashed", "hung"))],
                       [line.split(" ")[1:] for line in lines if line.startswith("site ")])

    def look_up(self, program, addresses):
        """Learns berm's own functions at each address, with those that were inlined."""
        text = subprocess.check_output(["addr2line", "-afie", BUILD / program], text=True,
                                       input="\n".join(addresses))
        code = (BUILD / program).read_bytes()
        for address, entry in zip(addresses, re.split(r"^0x\w+\n", text, flags=re.M)[1:]):
            self.gates[program, address] = direct_call_ending_at(code, int(address, 16))
            self.frames[program, address] = [
                Frame(function, line) for function, line in
                re.findall(r"^(\w+).*\n.*/\.\./src/(\S+:\d+)", entry, flags=re.M)]

    def sites(self, kind, listing):
        """Every call in the listing that berm's own code led to."""
        stacks = {}
        for text, _ in listing:
            program, _, _, addresses = text.split(":")
            stacks[text] = [(program, address) for address in addresses.split(",")[:-1]]
        unknown = {place for stack in stacks.values() for place in stack} - self.frames.keys()
        for program in {program for program, _ in unknown}:
            self.look_up(program, [address for its, address in unknown if its == program])
        names = self.calls if kind == "calls" else ALLOCATORS
        counts = Counter()
        first_seen = {}
        for text, path in listing:
            counts[text] += 1
            call = names[int(text.split(":")[1])]
            frames = tuple(frame for place in stacks[text] for frame in self.frames[place])
            # Of the calls that lead here, the one that is first made latest.
            _, gate = max([(first_seen.setdefault(place, len(first_seen)), self.gates[place])
                           for place in reversed(stacks[text])
                           if self.frames[place] and self.gates[place]], default=(0, 0))
            if frames and call not in INFALLIBLE:
                yield Site(kind, text, counts[text], gate, call, frames, path)


def identity(site, telling):
    """What makes a site differ from another. Of a loop, only turns on `telling` paths do."""
    if site.frames[0].line.startswith("base/memory.c"):
        # This ends the process, so all that matters is when.
        return site.text.split(":")[0], site.callers[0].function if site.callers else ""
    depth = site.frames.index(site.callers[:CALLERS][-1]) + 1 if site.callers else None
    path = re.search(telling, site.path)
    return site.call, site.frames[:depth], path and path[0]
