"""Says what the figures were measured on."""

import json
import os
import platform
import re
from pathlib import Path

import report
from contenders import BERM, PEERS
from processes import Command, Failure, run


def version(command: Command) -> str:
    try:
        found = re.search(r"\d+(\.\d+)+", run(command, Path.home()).output)
    except Failure:
        return "missing"
    return found[0] if found else "unknown"


def package_version(name: str) -> str:
    manifest = PEERS / name / "package.json"
    return str(json.loads(manifest.read_text())["version"]) if manifest.exists() else "missing"


def describe() -> None:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    versions = {
        "berm": version([BERM, "--version"]),
        "bubblewrap": version(["bwrap", "--version"]),
        "srt": package_version("@anthropic-ai/sandbox-runtime"),
        "Codex": package_version("@openai/codex"),
        **{name: version([name, "--version"])
           for name in ("runc", "node", "git", "cc", "meson")},
    }
    report.table(["Machine", ""], [
        ["CPU", model[1] if model else platform.machine()],
        ["cores", str(len(os.sched_getaffinity(0)))],
        ["kernel", f"Linux {platform.release()}"],
        ["file system", run(["findmnt", "-no", "FSTYPE", "-T", "."], Path.home()).output.strip()],
        ["load at the start", f"{os.getloadavg()[0]:.2f}"],
        ["versions", ", ".join(f"{name} {number}" for name, number in versions.items())],
    ])
