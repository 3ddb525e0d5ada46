"""The server itself: keys, hosts, bad requests, overload, TLS and its end."""

import signal
import socket
import ssl

from lab import Authority
from service import Service
from world import wait_until

LIST = "/v2/sandboxes"


def connect(service):
    return socket.create_connection(("127.0.0.1", service.port), timeout=20)


def exchange(service, data):
    with connect(service) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def test_a_key_is_always_needed_is_stored_hashed_and_ends_when_revoked(world, service):
    assert len(service.key) == 44 and service.key.startswith("e2b_")
    assert not [path for path in world.state.rglob("*")
                if path.is_file() and service.key[4:].encode() in path.read_bytes()]
    assert service.request("GET", "/health", key=None).data == {"status": "ok"}
    for wrong in (None, "e2b_" + "0" * 40, service.key[:-1], "../first"):
        assert service.request("GET", LIST, key=wrong, status=401).data["code"] == 401
    service.request("GET", LIST, key=None, headers={"Authorization": f"Bearer {service.key}"})
    assert "already" in world.berm("key", "create", "first", status=1).stderr
    assert [key["label"] for key in world.json("key", "ls")] == ["first"]
    world.berm("key", "revoke", "first")
    service.request("GET", LIST, status=401)
    assert service.key not in service.log.read_text() and world.json("key", "ls") == []


def test_a_keys_policy_is_checked_when_it_is_made(world):
    for text, why in (("netwrok: {}", 'did you mean "network"'), ("tier: js", "runs commands"),
                      ("filesystem: {read: [data]}", "only absolute paths")):
        world.write({"key.yaml": text})
        assert why in world.berm("key", "create", "a", "--policy", "key.yaml", status=1).stderr
    assert "--rate" in world.berm("key", "create", "a", "--rate", "0", status=2).stderr


def test_another_host_or_origin_is_refused(service):
    for fields in ({"Host": "rebound.test"}, {"Origin": "http://other.test"}, {"Origin": "null"},
                   {"Origin": f"http://3000-abc.localhost:{service.port}"}):
        service.request("GET", LIST, headers=fields, status=403)
    service.request("GET", LIST, headers={"Origin": service.url})
    service.request("GET", LIST, headers={"Host": "API.localhost:1"})


def test_malformed_and_oversized_requests_get_their_status_and_others_go_on(service):
    host, key = b"Host: localhost\r\n", f"X-API-Key: {service.key}\r\n".encode()
    post = b"POST /v2/sandboxes HTTP/1.1\r\n" + host + key
    for data, status in (
            (b"nonsense\r\n\r\n", 400), (b"GET /health HTTP/1.1\r\n\r\n", 400),
            (b"GET /" + b"a" * 9000 + b" HTTP/1.1\r\n" + host + b"\r\n", 414),
            (b"GET /health HTTP/1.1\r\n" + host + b"A: " + b"b" * 200_000, 431),
            (post + b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
            (post + b"Content-Length: 9999999999\r\n\r\n", 413),
            (post + b"Content-Length: 3\r\n\r\n{]}", 400),
            (b"PATCH /v2/sandboxes HTTP/1.1\r\n" + host + key + b"\r\n", 405),
            (b"GET /nothing HTTP/1.1\r\n" + host + b"\r\n", 404)):
        assert exchange(service, data).startswith(b"HTTP/1.1 %d " % status), data[:60]
    unread = b"POST /health HTTP/1.1\r\n" + host + b"Content-Length: 4\r\n\r\nGET "
    assert exchange(service, unread * 3).count(b"HTTP/1.1 200") == 3
    assert service.events("crash") == []


def test_overload_gives_429_and_the_metrics_count_it(world):
    service = Service(world, "--connections", "2")
    try:
        slow = [connect(service) for _ in range(2)]
        assert service.request("GET", LIST, status=429).getheader("Retry-After") == "1"
        for connection in slow:
            connection.close()
        wait_until(lambda: service.request("GET", LIST, status=None).status == 200, "room")
        hasty = service.new_key("hasty", "--rate", "1")
        wait_until(lambda: "1 requests a second" in str(
            service.request("GET", LIST, key=hasty, status=None).data), "the key's rate")
        watcher = service.new_key("watcher", "--monitor")
        text = wait_until(lambda: (answer := service.request(
            "GET", "/metrics", key=watcher, status=None)).status == 200 and answer.data, "metrics")
        values = dict(line.split() for line in text.decode().splitlines() if line[0] != "#")
        assert int(values["berm_overloads_total"]) >= 2 and values["berm_sandboxes"] == "0"
        wait_until(lambda: service.request("GET", "/metrics", status=None).status == 403, "a 403")
    finally:
        service.close()


def test_sigterm_lets_a_request_finish_and_takes_no_new_one(world, service):
    assert "running on" in world.berm("serve", "--tier", "process", "--listen", "0",
                                      status=1).stderr
    with connect(service) as idle, connect(service) as busy:
        busy.sendall(f"POST {LIST} HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {service.key}\r\n"
                     "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n".encode())
        assert busy.recv(99).startswith(b"HTTP/1.1 100")
        service.process.send_signal(signal.SIGTERM)
        assert idle.recv(1) == b""
        with socket.socket() as late:
            assert late.connect_ex(("127.0.0.1", service.port)) != 0
        busy.sendall(b"[]")
        assert b"not a JSON object" in busy.makefile("rb").read()
    assert service.process.wait(20) == 0


def test_it_speaks_tls(world):
    authority = Authority(world.top, "root")
    service = Service(world, "--certificate", authority.issue("localhost"))
    try:
        context = ssl.create_default_context(cafile=authority.file)
        with context.wrap_socket(connect(service), server_hostname="localhost") as connection:
            connection.sendall(b"GET /health HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
            assert connection.makefile("rb").read().endswith(b'{"status":"ok"}')
    finally:
        service.close()
    assert "No such file" in world.berm("serve", "--tier", "process", "--certificate", "none.pem",
                                        status=1).stderr


def test_beyond_loopback_it_needs_tls_and_unless_told_it_shares_no_kernel(world, servers):
    assert "in the clear" in world.berm("serve", "--tier", "process", "--listen", "0.0.0.0:0",
                                        status=1).stderr
    world.env["BERM_ACCEL"] = "tcg"
    service = Service(world, tier=False)
    service.close()
    assert service.events("listening")[0]["tier"] == "gvisor"
