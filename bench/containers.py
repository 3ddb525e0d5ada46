"""Times a command in runc and in firejail, which cannot be given as words before it."""

import json
import multiprocessing
import os
from pathlib import Path

import processes
from processes import Command, Failure, run
from workspaces import remove

SYSTEM = ["/bin", "/etc", "/lib", "/lib64", "/opt", "/sbin", "/usr"]
FIREJAIL = ["firejail", "--quiet", "--noprofile", "--net=none", "--seccomp", "--caps.drop=all",
            "--nonewprivs", "--private-dev", "--keep-var-tmp", "--writable-var", "--"]

requests, served = multiprocessing.Pipe()


def time_runc(workspace: Path, command: Command) -> float:
    """Its rootless defaults and no network. The bundle is made and removed off the clock."""
    bundle = Path.home() / "runc"
    (bundle / "rootfs").mkdir(parents=True)
    try:
        run(["runc", "spec", "--rootless"], bundle)
        spec = json.loads((bundle / "config.json").read_text())
        spec["process"].update(terminal=False, args=list(map(str, command)), cwd=str(workspace),
                               env=[f"PATH={os.environ['PATH']}", "HOME=/tmp", "LANG=C.UTF-8"])
        spec["linux"]["namespaces"].append({"type": "network"})
        shown = {path: "ro" for path in SYSTEM + os.environ["PATH"].split(":")[:1]
                 if os.path.exists(path)} | {str(workspace): "rw"}
        spec["mounts"] = [
            *(mount for mount in spec["mounts"] if not mount["destination"].startswith("/sys")),
            {"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"},
            *({"destination": path, "source": path, "options": ["rbind", mode]}
              for path, mode in shown.items())]
        (bundle / "config.json").write_text(json.dumps(spec))
        return run(["runc", "--root", bundle / "state", "run", "bench"], bundle).seconds
    finally:
        remove(bundle)


def stay_outside() -> None:
    """firejail is set-uid, so it needs a parent that has not entered a user namespace."""
    child = os.fork()
    if child:
        processes.in_background.add(child)
        served.close()
        return
    try:
        requests.close()
        while True:
            environment, workspace, command = served.recv()
            os.environ.clear()
            os.environ.update(environment)
            try:
                served.send(run(command, workspace).seconds)
            except Failure as failure:
                served.send(failure)
    finally:
        os._exit(0)


def time_firejail(workspace: Path, command: Command) -> float:
    requests.send((dict(os.environ), workspace, [*FIREJAIL, *command]))
    answer = requests.recv()
    if isinstance(answer, Failure):
        raise answer
    return float(answer)
