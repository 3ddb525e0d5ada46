"""Measures berm beside its peers, and prints Markdown. Run it through scripts/bench."""

import sys
import tempfile
from pathlib import Path

import branches
import build
import cluster
import containers
import contenders
import databases
import guard
import headline
import machine
import memory
import network
import oversight
import processes
import replay
import review
import scan
import scripts
import serve
import start
import tiers
import workspaces

TOPICS = {"headline": headline.measure,
          "start": start.measure, "memory": memory.measure, "build": build.measure,
          "review": review.measure, "network": network.measure, "oversight": oversight.measure,
          "branches": branches.measure, "databases": databases.measure, "scripts": scripts.measure,
          "tiers": tiers.measure, "serve": serve.measure, "guard": guard.measure,
          "scan": scan.measure, "replay": replay.measure, "cluster": cluster.measure}


def main(topics: list[str]) -> int:
    if not set(topics) <= set(TOPICS):
        print(f"Usage: scripts/bench [{' | '.join(TOPICS)}]...", file=sys.stderr)
        return 2
    if not contenders.BERM.exists():
        print("bench: there is no build/berm; run `make bench`", file=sys.stderr)
        return 1
    containers.stay_outside()
    # Whatever its settings say, no peer can then reach a host. All contenders share the namespace.
    offline = processes.leave_network()
    processes.adopt_orphans()
    scratch = Path(tempfile.mkdtemp(prefix="bench."))
    try:
        workspaces.enter_home(scratch)
        contenders.configure_peers(offline)
        machine.describe()
        for topic in topics or TOPICS:
            TOPICS[topic]()
    except processes.Failure as failure:
        print(f"bench: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        processes.kill_descendants()
        processes.settle()
        workspaces.remove(scratch)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
