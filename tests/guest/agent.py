"""Runs in a guest: takes one request a line from the host, runs its script, and answers."""

import json
import os
import subprocess
import time


def run(script, uid, cwd, env, cgroups):
    def enter():
        for cgroup in cgroups:
            with open(f"{cgroup}/cgroup.procs", "w") as members:
                members.write("0")
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)

    # Files, not pipes, so that what the script leaves in the background holds nothing up.
    out, err = (open(os.memfd_create(name), "w+", errors="replace") for name in ("out", "err"))
    with out, err:
        status = subprocess.call(["/bin/sh", "-ec", script], cwd=cwd, env=env, preexec_fn=enter,
                                 stdin=subprocess.DEVNULL, stdout=out, stderr=err,
                                 start_new_session=True)
        out.seek(0)
        err.seek(0)
        return {"status": status, "out": out.read(), "err": err.read()}


def main():
    while not (ports := [name for name in os.listdir("/dev") if name.startswith("vport")]):
        time.sleep(0.05)
    port = os.open(f"/dev/{ports[0]}", os.O_RDWR)
    with open(port) as requests, open(port, "w", closefd=False) as answers:
        print("{}", file=answers, flush=True)
        for request in requests:
            print(json.dumps(run(**json.loads(request))), file=answers, flush=True)


main()
