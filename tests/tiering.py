"""Runs a test in a tier. One that is marked `every_tier` runs in each that takes commands.

BERM_TIER=NAME runs all others in that one, to see how it differs.
"""

import fcntl
import os
import shutil

from world import TOP, World

TIERS = ["process", "gvisor", "microvm"]
USUAL = os.environ.get("BERM_TIER", "process")
MACHINE = {"BERM_ACCEL": "tcg", "BERM_POOL": "0", "BERM_KERNEL": str(TOP / "build/guest/package")}


def booted_machines(shared):
    """The one of the usual shape, made by whichever worker needs it first."""
    with open(shared / "machines.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (shared / "machines").exists():
            shutil.rmtree(shared / "maker", ignore_errors=True)
            maker = World(shared / "maker")
            maker.berm("run", "--rm", "--tier", "microvm", "true", env=MACHINE)
            (maker.state / "machines").rename(shared / "machines")
    return shared / "machines"


def enter(world, tier, shared):
    world.tier = tier
    if tier == "microvm":
        world.env.update(MACHINE)
        world.berm("ls")
        shutil.copytree(booted_machines(shared), world.state / "machines", copy_function=os.link)
