"""What gets out, and what does not."""

import hashlib
import random
import re
import socket
import threading
import time

import pytest

from lab import LAPTOP, SERVER, SERVER_2, SERVER_6, SILENT
from world import PATIENCE, wait_until

TALK = """
import socket, sys
def talk(host, port, data=b"hello"):
    try:
        with socket.create_connection((host, port), 20) as s:
            s.sendall(data)
            s.shutdown(socket.SHUT_WR)
            return s.makefile("rb").read().decode()
    except socket.gaierror:
        return "unknown"
    except (ConnectionError, OSError) as error:
        assert not isinstance(error, TimeoutError)
        return "refused"
"""
both_ways = pytest.mark.parametrize("tproxy", ["true", "false"])


def talk(world, places, *flags):
    result = world.python(TALK + f"for place in {places!r}: print(talk(*place))", *flags)
    return result.stdout.split(), result.stderr


def mode(world, tproxy):
    world.write({"mode.yaml": f"network: {{tproxy: {tproxy}}}"}, under=world.top)
    return "--policy", world.top / "mode.yaml"


def test_the_network_is_closed_and_the_summary_names_the_flag(world, servers, lab):
    server = servers.tcp(port=7)
    answers, said = talk(world, [("api.test", 7), ("api.test", 7), (SERVER, 7), (SERVER_6, 7)])
    assert answers == ["unknown", "unknown", "refused", "refused"]
    assert (lab.asked, server.connections) == ([], 0)
    assert re.search(r"blocked api.test \(. times\): no rule allows it\n.* --allow api.test\n",
                     said)
    assert f"--allow {SERVER}:7\n" in said and f"--allow '[{SERVER_6}]:7'" in said
    assert talk(world, [("api.test", 7)], "--quiet") == (["unknown"], "")


@both_ways
def test_a_name_is_allowed_on_its_ports_only(world, servers, lab, tproxy):
    allowed, other = servers.tcp(port=7), servers.tcp(port=8)
    answers, said = talk(world, [("API.test.", 7), ("api.test", 8), ("www.api.test", 7)],
                         "--allow", "api.test:7", *mode(world, tproxy))
    assert answers == ["hello", "refused", "unknown"]
    assert (allowed.connections, other.connections, set(lab.asked)) == (1, 0, {"api.test"})
    assert ("--allow api.test:8" in said) == (tproxy == "true")


@both_ways
def test_upstream_may_be_ipv4_or_ipv6_or_in_the_hosts_file(world, servers, lab, tproxy):
    servers.tcp(port=7)
    servers.tcp(lambda peer: peer.sendall(peer.recv(9) + b"6"), 7, SERVER_6)
    lab.records.update({"six.test": [SERVER_6], "half-dead.test": [SILENT, SERVER_6]})
    started = time.monotonic()
    answers, _ = talk(world, [("six.test", 7), ("half-dead.test", 7), ("in-hosts.test", 7)],
                      "--allow", "*.test:7", *mode(world, tproxy))
    assert answers == ["hello6", "hello6", "hello"] and time.monotonic() - started < 20


@both_ways
def test_rules_for_addresses(world, servers, tproxy):
    for address in (SERVER, SERVER_2, SERVER_6):
        servers.tcp(port=7, address=address)
    answers, _ = talk(world, [(SERVER, 7), (SERVER, 8), (SERVER_2, 7), (SERVER_6, 7)],
                      "--allow", f"{SERVER}:7", "--allow", f"[{SERVER_6}]:7", *mode(world, tproxy))
    assert answers == ["hello", "refused", "refused", "hello"]


def test_a_range_of_addresses_and_a_deny_inside_it(world, servers, lab):
    servers.tcp(port=7)
    denied = servers.tcp(port=7, address=SERVER_2)
    lab.records["second.test"] = [SERVER_2]
    answers, said = talk(world, [(SERVER, 7), (SERVER_2, 7), ("second.test", 7)], "--allow",
                         "192.0.2.0/24:7", "--allow", "second.test:7", "--deny", SERVER_2)
    assert answers == ["hello", "refused", "refused"] and denied.connections == 0
    assert f"blocked second.test:7: network.deny: {SERVER_2}" in said
    refusal = world.run("true", "--allow", "192.0.2.0/24:7", *mode(world, "false"), status=125)
    assert "needs nftables with tproxy" in refusal.stderr


def test_a_name_cannot_lead_to_this_machine_unless_it_is_pinned(world, servers, lab):
    local = [servers.tcp(port=7007, address=address) for address in ("127.0.0.1", LAPTOP, "::1")]
    lab.records.update({"a.test": ["127.0.0.1"], "b.test": [LAPTOP], "c.test": ["::1"],
                        "d.test": ["::ffff:7f00:1"]})
    places = [(f"{name}.test", 7007) for name in "abcd"]
    answers, said = talk(world, places, "--allow", "*.test:7007 private")
    assert answers == ["refused"] * 4 and [server.connections for server in local] == [0, 0, 0]
    assert f"{LAPTOP} is an address of this machine" in said and "--pin a.test=127.0.0.1" in said
    answers, _ = talk(world, places[:2], "--allow", "*.test:7007", "--pin", "a.test=127.0.0.1")
    assert answers == ["hello", "refused"]


def test_a_name_that_changes_its_address_is_checked_again(world, servers, lab):
    servers.tcp(port=7007)
    local = servers.tcp(port=7007, address="127.0.0.1")
    live = world.live("--allow", "turns.test:7007")
    assert live.do("echo one | socat -t 30 - TCP:turns.test:7007") == "one\n"
    lab.records["turns.test"] = ["127.0.0.1"]
    wait_until(lambda: not live.do("echo two | socat -t 30 - TCP:turns.test:7007 2>&-; true"),
               "a refusal")
    assert local.connections == 0 and "is a loopback address" in live.end()


def test_under_a_wildcard_nothing_is_resolved_until_dialled_and_names_are_capped(
        world, servers, lab):
    result = world.python("""
import socket
found = 0
for number in range(300):
    try:
        found += socket.gethostbyname(f"n{number}.wild.test").startswith("127.64.")
    except socket.gaierror:
        pass
print(found, socket.gethostbyname("n0.wild.test"), socket.gethostbyname("exact.test"))
""", "--allow", "*.wild.test", "--allow", "exact.test")
    assert result.stdout.split() == ["256", "127.64.0.1", "127.64.1.1"] and lab.asked == []
    assert "wildcards have matched 256 names" in result.stderr


def test_the_search_list_is_not_used(world, servers, lab):
    lab.records["gone.test"] = []
    answers, said = talk(world, [("gone.test", 7), ("short", 7)],
                         "--allow", "gone.test:7", "--allow", "short:7")
    assert answers == ["refused"] * 2 and set(lab.asked) == {"gone.test", "short"}
    assert "could not reach gone.test:7: cannot resolve gone.test" in said


def test_a_datagram_reaches_no_server(world, servers, lab):
    with lab.socket(kind=socket.SOCK_DGRAM) as listener:
        listener.bind((SERVER, 7))
        listener.settimeout(PATIENCE)
        world.run(f"echo inside | socat -u - UDP:{SERVER}:7", status=None)
        world.host(f"echo outside | socat -u - UDP:{SERVER}:7")
        assert listener.recv(100) == b"outside\n"


def test_udp_and_icmp_go_nowhere(world, servers, lab):
    with lab.socket(kind=socket.SOCK_DGRAM) as listener:
        listener.bind((SERVER, 7))
        listener.setblocking(False)
        result = world.python(f"""
import socket
for host in ("api.test", "{SERVER}"):
    s = socket.socket(type=socket.SOCK_DGRAM)
    s.connect((host, 7))
    s.send(b"x")
    try:
        s.recv(1)
    except ConnectionRefusedError:
        print("refused")
for kind in (socket.SOCK_RAW, socket.SOCK_DGRAM):
    try:
        socket.socket(type=kind, proto=socket.IPPROTO_ICMP)
    except PermissionError:
        print("refused")
""", "--allow", "api.test:7", "--allow", f"{SERVER}:7")
        assert result.stdout.split() == ["refused"] * 4
        with pytest.raises(BlockingIOError):
            listener.recv(1)


@pytest.mark.parametrize("port", [443, 8443])
def test_tls_passes_untouched_and_only_under_the_allowed_name(world, servers, lab, port):
    web = servers.web(port=port)
    result = world.python(f"""
import socket, ssl
def issuer(name, split=False):
    context = ssl.create_default_context()
    context.check_hostname = bool(name)
    try:
        with context.wrap_socket(socket.create_connection(("api.test", {port})),
                                 server_hostname=name) as s:
            return s.getpeercert()["issuer"][0][0][1]
    except OSError:
        return "refused"
print(issuer("api.test"), issuer("API.TEST"), issuer("other.api.test"), issuer(None))
""", "--allow", f"api.test:{port}")
    assert result.stdout.split() == ["lab-root", "lab-root", "refused", "refused"]
    assert "names another server, other.api.test" in result.stderr
    assert "names no server" in result.stderr and web.requests == []


def test_a_hello_in_pieces_is_checked_like_a_whole_one(world, servers):
    received = []
    servers.tcp(lambda peer: received.append(peer.makefile("rb").read()), 8443)
    world.python("""
import contextlib, socket, ssl, time
for name in ("api.test", "other.test"):
    out = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), out, False, name).do_handshake()
    hello = out.read()[5:]
    pieces = [hello[at:at + 50] for at in range(0, len(hello), 50)]
    records = b"".join(b"\\x16\\x03\\x01\\0" + bytes([len(piece)]) + piece for piece in pieces)
    with contextlib.suppress(OSError), socket.create_connection(("api.test", 8443)) as s:
        for piece in (records[:1], records[1:7], records[7:200], records[200:]):
            s.sendall(piece)
            time.sleep(0.02)
        s.shutdown(socket.SHUT_WR)
        s.recv(1)
""", "--allow", "api.test:8443")
    assert len(received) == 1 and received[0].startswith(b"\x16\x03\x01\x00\x32\x01")


def test_the_server_may_speak_first_and_either_side_may_close_first(world, servers):
    heard = []

    def greet_and_listen(peer):
        peer.sendall(b"220 ready")
        peer.shutdown(socket.SHUT_WR)
        heard.append(peer.makefile("rb").read())

    servers.tcp(greet_and_listen, 25)
    result = world.python("""
import socket
s = socket.create_connection(("mail.test", 25))
print(s.makefile().read())
s.sendall(b"x" * 3000000)
""", "--allow", "mail.test:25")
    assert result.stdout == "220 ready\n"
    assert wait_until(lambda: heard, "the upload") == [b"x" * 3000000]


def test_large_transfers_arrive_whole_in_both_directions(world, servers):
    servers.tcp(port=7)
    data = random.Random(1).randbytes(30_000_000)
    world.write({"data": data}, under=world.home)
    script = "socat -t 30 - TCP:api.test:7 < ~/data | sha256sum"
    result = world.run(f"for i in $(seq 12); do {script} & done; wait", "--allow", "api.test:7",
                       "--read", "~/data")
    assert result.stdout.split()[::2] == [hashlib.sha256(data).hexdigest()] * 12


def test_host_port_lets_one_port_in(world, servers):
    servers.tcp(port=5432, address="127.0.0.1")
    servers.tcp(port=5433, address="::1")
    closed = servers.tcp(port=5434, address="127.0.0.1")
    answers, _ = talk(world, [("localhost", 5432), ("127.0.0.1", 5432), ("localhost", 5433),
                              ("localhost", 5434)], "--host-port", "5432", "--host-port", "5433")
    assert answers == ["hello", "hello", "hello", "refused"] and closed.connections == 0


@pytest.mark.parametrize("bound", ["127.0.0.1", "::1", "0.0.0.0"])
def test_publish_offers_a_server_on_the_hosts_loopback_only(world, servers, lab, bound):
    live = world.live("--publish", "8080:3000")
    assert world.execute(["curl", "-s", "localhost:8080"], status=None).returncode != 0
    live.do(f"python3 -m http.server -b {bound} 3000 >/dev/null 2>&1 &")
    page = wait_until(lambda: world.execute(["curl", "-s", "127.0.0.1:8080/README.md"],
                                            status=None).stdout, "the server")
    assert page == "A project.\n" and not lab.accepts(LAPTOP, 8080)
    assert "cannot publish on 127.0.0.1:8080" in world.run("true", "--publish", "8080",
                                                           status=125).stderr
    live.end()
    assert not lab.accepts("127.0.0.1", 8080, outside=False)


def test_a_published_port_cannot_loop_back_to_the_host(world, servers):
    refusal = world.run("true", "--publish", "3000", "--host-port", "3000", status=125)
    assert "cannot both be published and lead to the host" in refusal.stderr


@both_ways
def test_allow_and_revoke_take_hold_at_once_and_close_what_is_open(world, servers, tproxy):
    ended = []
    servers.tcp(lambda peer: (peer.sendall(b"hi\n"), ended.append(peer.makefile().read())), 7)
    live = world.live("--name", "box", *mode(world, tproxy))
    live.do("! getent hosts a.api.test")
    world.berm("allow", "box", "*.API.test:7")
    for name in "ab":
        live.do(f"{{ socat -u TCP:{name}.api.test:7 /tmp/{name},creat; echo over >> /tmp/{name}; }}"
                f" 2>&- & until grep -qs hi /tmp/{name}; do sleep 0.01; done")
    world.berm("revoke", "box", "a.api.test")
    live.do("until grep -q over /tmp/a; do sleep 0.01; done; ! getent hosts a.api.test")
    assert live.do("cat /tmp/b") == "hi\n"
    world.berm("revoke", "*.api.test:7")
    live.do("until grep -q over /tmp/b; do sleep 0.01; done; ! getent hosts b.api.test")
    assert "no rule allows c.test" in world.berm("revoke", "box", "c.test", status=1).stderr
    assert "without a CA" in world.berm("allow", "box", "GET c.test", status=1).stderr


@pytest.mark.parametrize("rules", [["api.test"], ["GET api.test /feed", "GET api.test /other"]],
                         ids=["passed", "inspected"])
def test_nothing_more_arrives_once_revoke_has_returned(world, servers, rules):
    revoked = threading.Event()

    def feed():
        yield b"before\n"
        revoked.wait(PATIENCE)
        yield b"after\n"

    servers.web({"/feed": lambda handler: handler.stream(feed())})
    run = world.start("curl -sN https://api.test/feed", *(f"--allow={rule}" for rule in rules))
    assert run.stdout.readline() == "before\n"
    world.berm("revoke", rules[0])
    revoked.set()
    assert run.communicate()[0] == ""


def test_revoke_ends_an_inspected_response_in_mid_stream(world, servers):
    def forever(handler):
        handler.stream(time.sleep(0.01) or b"tick\n" for _ in range(6000))

    servers.web({"/feed": forever})
    live = world.live("--allow", "GET api.test /feed", "--allow", "GET api.test /other")
    live.do("{ curl -sN https://api.test/feed; echo status $?; } > /tmp/out &"
            " until grep -qs tick /tmp/out; do sleep 0.01; done")
    world.berm("revoke", "GET api.test /feed")
    live.do("until grep -q status /tmp/out; do sleep 0.01; done; ! grep 'status 0' /tmp/out")
    assert live.do("curl -s https://api.test/other") == "GET /other\n"


def test_budgets_cut_off_a_connection_that_passes_through(world, servers):
    taken = []
    servers.tcp(lambda peer: [taken.append(len(data))
                              for data in iter(lambda: peer.recv(9999), b"")],
                7)
    servers.tcp(lambda peer: peer.sendall(b"x" * 5000000), 8)
    result = world.run("head -c 5000000 /dev/zero | socat - TCP:api.test:7 || true\n"
                       "socat -u TCP:api.test:8 - | wc -c",
                       "--allow", "api.test:7", "--allow", "api.test:8 download=1M", "--upload",
                       "100K")
    wait_until(lambda: taken, "the upload")
    assert sum(taken) <= 102400 and 0 < int(result.stdout) <= 1048576
    assert "over the upload budget of 100K (limits.upload)" in result.stderr
    assert "download budget of 1M (network.allow: api.test:8 download=1M)" in result.stderr


def test_without_inspection_a_connection_counts_as_a_request(world, servers):
    servers.tcp(port=7)
    answers, said = talk(world, [("api.test", 7)] * 4, "--allow", "api.test:7", "--requests", "3")
    assert answers == ["hello"] * 3 + ["refused"] and "budget of 3 a minute" in said


def test_revoke_holds_under_a_wider_rule_and_allow_does_not_beat_deny(world, servers):
    web = servers.web()
    live = world.live("--name", "a", "--allow", "a.api.test", "--allow", "*.api.test",
                      "--deny", "d.api.test")
    world.berm("revoke", "a", "a.api.test")
    world.berm("allow", "a", "d.api.test", status=None)
    live.do("for host in a b d; do curl -s https://$host.api.test/$host || true; done")
    assert web.seen() == ["GET /b"]
    assert "rule is missing" in world.berm("allow", "a", status=1).stderr


@pytest.mark.parametrize("revocations", [[":7", ":8"], [":7,8"], [""]])
def test_allowing_one_port_leaves_another_revoked(world, servers, revocations):
    revoked, allowed = servers.tcp(port=7), servers.tcp(port=8)
    live = world.live("--name", "a", "--allow", "*.api.test:7,8")
    for ports in revocations:
        world.host(f"$BERM revoke a a.api.test{ports}")
    world.host("$BERM allow a a.api.test:8")
    live.do("for port in 7 8; do echo | socat -t 30 - TCP:a.api.test:$port || true; done")
    assert (revoked.connections, allowed.connections) == (0, 1)


def test_allowing_part_of_a_range_leaves_the_rest_revoked(world, servers):
    server, base = servers.tcp(port=7), SERVER.rpartition(".")[0] + ".0"
    live = world.live("--name", "a", "--allow", f"{SERVER}:7", "--allow", f"{base}/24:7")
    world.host(f"$BERM revoke a {base}/25:7; $BERM allow a {base}/31:7")
    live.do(f"echo | socat -t 30 - TCP:{SERVER}:7 || true")
    assert server.connections == 0
