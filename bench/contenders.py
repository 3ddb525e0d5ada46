"""The command line that each sandbox wraps around a command, and the clean-up after it."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from processes import Command, Failure, run
from workspaces import TOP, remove

BERM = TOP / "build/berm"
PEERS = TOP / "build/peers/node_modules"

CODEX_CONFIG = """\
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", trace_exporter = "none", metrics_exporter = "none" }
"""
SRT_SETTINGS = {
    "network": {"allowedDomains": [], "deniedDomains": []},
    "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
}
# srt starts the command without waiting for its relay inside to listen, on port 3128 (0C38).
SRT_AWAIT_PROXY = ('for _ in $(seq 1000); do grep -qs ":0C38 " /proc/net/tcp /proc/net/tcp6 && '
                   'break; sleep 0.002; done; exec "$@"')

# Takes a workspace, and gives the words that go before the command.
Contender = Callable[[Path], AbstractContextManager[Command]]


def configure_peers(offline: bool) -> None:
    """Without their settings, srt and Codex count as unable to run."""
    if offline:
        (Path.home() / ".codex").mkdir()
        (Path.home() / ".codex/config.toml").write_text(CODEX_CONFIG)
        (Path.home() / "srt.json").write_text(json.dumps(SRT_SETTINGS))


def peer_program(name: str) -> Path:
    program = PEERS / ".bin" / name
    if not program.exists():
        raise Failure("it is not installed under build/peers")
    if not (Path.home() / "srt.json").exists():
        raise Failure("this machine allows no network namespace to keep it offline")
    return program


@contextmanager
def bare(workspace: Path) -> Iterator[Command]:
    yield []


@contextmanager
def berm(workspace: Path) -> Iterator[Command]:
    yield [BERM, "run", "--rm", "--"]


def berm_with(*flags: str) -> Contender:
    return lambda workspace: nullcontext([BERM, "run", "--rm", *flags, "--"])


@contextmanager
def berm_keeping(workspace: Path, flags: Command = ()) -> Iterator[Command]:
    yield [BERM, "run", *flags, "--"]
    for sandbox in json.loads(run([BERM, "ls", "--json"], workspace).output):
        run([BERM, "discard", sandbox["name"]], workspace)


@contextmanager
def berm_first_time(workspace: Path) -> Iterator[Command]:
    """With a state directory that is set up, but has not seen this workspace."""
    remove(Path.home() / ".local/state/berm/surveys")
    with berm(workspace) as words:
        yield words


@contextmanager
def bubblewrap(workspace: Path) -> Iterator[Command]:
    """Its layer is made and removed off the clock, whereas berm makes its own on the clock."""
    layer = Path.home() / "bubblewrap"
    for name in ("upper", "work"):
        os.makedirs(layer / name)
    try:
        yield ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev",
               "--tmpfs", "/tmp", "--setenv", "TMPDIR", "/tmp", "--overlay-src", workspace,
               "--overlay", layer / "upper", layer / "work", workspace, "--chdir", workspace, "--"]
    finally:
        remove(layer)


@contextmanager
def srt(workspace: Path) -> Iterator[Command]:
    yield [peer_program("srt"), "-s", Path.home() / "srt.json"]


@contextmanager
def codex(workspace: Path) -> Iterator[Command]:
    yield [peer_program("codex"), "sandbox", "-P", ":workspace", "--"]


@contextmanager
def srt_allowing(host: str, workspace: Path) -> Iterator[Command]:
    program = peer_program("srt")
    settings = Path.home() / "srt-allowing.json"
    settings.write_text(json.dumps(
        {**SRT_SETTINGS, "network": {"allowedDomains": [host], "deniedDomains": []}}))
    yield [program, "-s", settings, "--", "sh", "-c", SRT_AWAIT_PROXY, "sh"]


@contextmanager
def codex_allowing(host: str, workspace: Path) -> Iterator[Command]:
    network = f'{{ enabled = true, domains = {{ "{host}" = "allow" }} }}'
    yield [peer_program("codex"), "sandbox", "-c", "features.network_proxy=true",
           "-c", f'permissions.bench={{ extends = ":workspace", network = {network} }}',
           "-c", 'default_permissions="bench"', "-P", "bench", "--"]


def time_in(contender: Contender, workspace: Path, command: Command) -> float:
    with contender(workspace) as words:
        return run([*words, *command], workspace).seconds
