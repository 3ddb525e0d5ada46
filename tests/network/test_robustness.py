"""The gateway under crashes, crowds, and peers that stall or talk nonsense."""

import os
import resource
import signal
import socket
import threading
import time
from pathlib import Path

import pytest

from world import SANITIZED, wait_until

CROWD = """
import resource, socket, ssl, sys, time
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
count, port, kind = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
address = socket.gethostbyname("api.test")
context = ssl.create_default_context()
crowd = []
for _ in range(count):
    s = socket.socket()
    s.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    s.connect((address, port))
    if kind == "https":
        s = context.wrap_socket(s, server_hostname="api.test")
    s.sendall({"hello": b"\\x16\\x03\\x01\\x10\\x00\\x01",
               "head": b"GET / HTTP/1.1\\r\\nX: " + b"y" * 9000
               }.get(kind, b"GET /endless HTTP/1.1\\r\\n\\r\\n"))
    crowd.append(s)
print("ready", flush=True)
time.sleep(120)
"""


def status_of(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(field))


def test_a_crash_of_the_gateway_leaves_the_network_closed(world, servers, lab):
    server = servers.tcp(port=7)
    live = world.live("--allow", "api.test:7")
    assert live.do("echo up | socat -t 30 - TCP:api.test:7") == "up\n"
    address = live.do("getent hosts api.test").split()[0]
    os.kill(live.gateway(), signal.SIGKILL)
    wait_until(lambda: not live.gateway(), "the gateway to be reaped")
    live.do(f"! getent hosts api.test; ! echo x | socat - TCP:{address}:7 2>&-")
    assert server.connections == 1 and not live.gateway()
    assert "the gateway has died" in world.berm("allow", "other.test", status=1).stderr
    assert "the network is closed for the rest of this run" in live.end()


def test_the_gateway_starts_at_the_first_packet_and_dies_with_the_supervisor(world, servers):
    live = world.live("--allow", "api.test")
    assert live.gateway() is None
    live.do("getent hosts api.test")
    gateway = live.gateway()
    porter = int(Path(f"/proc/{gateway}/task/{gateway}/children").read_text())
    os.kill(live.supervisor(), signal.SIGKILL)

    def gone(pid):
        try:
            return status_of(pid, "State") == "Z"
        except OSError:
            return True

    wait_until(lambda: gone(gateway) and gone(porter), "both to end")


@pytest.mark.skipif(SANITIZED, reason="a sanitizer cannot work in confinement")
def test_the_gateway_is_confined(world, servers):
    live = world.live("--host-port", "7007")
    assert [status_of(live.gateway(), field) for field in ("NoNewPrivs", "Seccomp:", "CapEff")
            ] == ["1", "2", "0" * 16]


@pytest.fixture
def flooders(servers, lab):
    """Servers that answer without end, to as many clients as come, in one thread each."""
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    over = threading.Event()

    def flood(peer):
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        if b"/endless" in peer.recv(9999):
            peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n" + b"x" * 400000)
            over.wait(120)
        else:
            peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nserved")

    threading.stack_size(256 * 1024)
    servers.tcp(flood, 8080)
    servers.tcp(flood, 443, tls=lab.authority.context("api.test"))
    threading.stack_size(0)
    yield
    over.set()


@pytest.mark.parametrize("rule, port, kind, count, mebibytes", [
    ("api.test:443,8080", 8080, "http", 2000, 20),
    ("GET api.test:443,8080", 8080, "http", 2000, 160),
    ("GET api.test:443,8080", 443, "https", 300, 80), ("api.test:443,8080", 443, "hello", 2000, 20),
    ("GET api.test:443,8080", 8080, "head", 2000, 80)])
def test_stalled_crowds_keep_memory_bounded_and_others_served(world, flooders, rule, port, kind,
                                                              count,
                                                              mebibytes):
    count //= 10 if SANITIZED else 1
    world.write({"crowd.py": CROWD})
    live = world.live("--allow", rule)
    live.do(f"/usr/bin/python3 crowd.py {count} {port} {kind} > /tmp/said 2>&1 &"
            " until [ -s /tmp/said ]; do sleep 0.05; done; grep ready /tmp/said")
    time.sleep(1)
    assert live.do("curl -s -m 50 https://api.test/ http://api.test:8080/") == "servedserved"
    assert SANITIZED or int(status_of(live.gateway(), "VmHWM")) < mebibytes * 1024
    assert "blocked" not in live.end()


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_long_download_to_a_slow_reader_is_not_buffered(world, servers, version):
    servers.web2({"/": lambda h: h.stream(b"x" * 1000000 for _ in range(300))})
    live = world.live("--allow", "GET api.test")
    assert live.do(f"curl -s {version} https://api.test/ | {{ sleep 1; wc -c; }}") == "300000000\n"
    assert SANITIZED or int(status_of(live.gateway(), "VmHWM")) < 20 * 1024


def test_nonsense_from_inside_does_not_stop_the_gateway(world, servers):
    servers.web2()
    result = world.python("""
import contextlib, random, socket, ssl, urllib.request
dice = random.Random(3)
context = ssl.create_default_context()
context.set_alpn_protocols(["h2"])
starts = [b"", b"\\x16\\x03\\x01\\0\\x40\\1", b"GET / HTTP/1.1\\r\\n",
          b"PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n"]
for number in range(200):
    noise = dice.choice(starts) + dice.randbytes(dice.randrange(300))
    socket.socket(type=socket.SOCK_DGRAM).sendto(noise, ("127.255.255.254", 53))
    with contextlib.suppress(OSError):
        s = socket.create_connection(("api.test", dice.choice([80, 443])))
        with context.wrap_socket(s, server_hostname="api.test") if number % 4 == 0 else s as s:
            s.sendall(noise)
print(urllib.request.urlopen("https://api.test/still").read().decode())
""", "--allow", "GET api.test")
    assert "GET /still" in result.stdout and "has died" not in result.stderr


def test_what_a_sandbox_asks_for_stays_text_in_the_summary(world, servers):
    servers.web()
    result = world.run("""curl -s -o /dev/null "https://api.test/a'\\$(id)*%1b%0a"; i=0
        while [ $((i += 1)) -lt 60 ]; do getent hosts n$i.test || true; done""", "--allow",
                       "PUT api.test")
    assert "--allow 'GET api.test /a%27%24%28id%29%2A%1B%0A'" in result.stderr
    assert len(result.stderr.splitlines()) < 30 and "blocked 48 more" in result.stderr
