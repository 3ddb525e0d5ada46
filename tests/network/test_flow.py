"""Flow control and early ends: an inspected connection behaves as one that passes through."""

import socket
import struct
import time
from pathlib import Path

import pytest

from lab import SERVER
from world import SANITIZED, wait_until

both_ways = pytest.mark.parametrize("rule", ["api.test", "GET,POST api.test"])

NODE_SERVER = """
const [pem, streams, address] = process.argv.slice(1), key = require("fs").readFileSync(pem);
require("http2").createSecureServer({
    key, cert: key, maxSessionMemory: 1000, settings: {maxConcurrentStreams: +streams},
}).on("stream", (stream, head) => {
    stream.on("error", () => {});
    if (head[":method"] == "POST")
        stream.resume().on("end", () => { stream.respond(); stream.end(); });
    else if (head[":path"] != "/hold")
        stream.respond(), stream.end(Buffer.alloc(8 << 20));
}).listen(443, address)"""

H2_CLIENT = """
import h2.connection, hyperframe.frame, socket, ssl, time
context = ssl.create_default_context()
context.set_alpn_protocols(["h2"])
def connect():
    stream = context.wrap_socket(socket.create_connection(("api.test", 443)), False, True, True,
                                 "api.test")
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    peer = h2.connection.H2Connection()
    peer.initiate_connection()
    return stream, peer
def get(path):
    return [(":method", "GET"), (":scheme", "https"), (":authority", "api.test"), (":path", path)]
"""


def serve_http2(lab, streams):
    lab.start(["node", "-e", NODE_SERVER, lab.authority.issue("api.test"), streams, SERVER], 443)


@both_ways
def test_streams_that_nobody_reads_do_not_stall_the_rest(world, servers, lab, rule):
    serve_http2(lab, 100)
    assert world.berm("run", "--allow", rule, "--", "node", "-e", """
        const session = require("http2").connect("https://api.test");
        session.on("connect", () => session.setLocalWindowSize(1 << 30));
        for (let i = 0; i < 3; i++) session.request({":path": "/"}).pause();
        setTimeout(() => session.request({":path": "/"}).resume().on("end", () => {
            console.log("done");
            process.exit();
        }), 500)""").stdout == "done\n"


@both_ways
def test_more_uploads_at_once_than_the_server_takes(world, servers, lab, rule):
    serve_http2(lab, 4)
    assert world.run("head -c 4000000 /dev/zero > /tmp/f; curl -sZ --data-binary @/tmp/f "
                     "'https://api.test/[1-12]' -w '%{http_code} '",
                     "--allow", rule).stdout == "200 " * 12


@both_ways
def test_a_slow_reader_gets_all_after_the_server_has_gone_away(world, servers, rule):
    (world.top / "big").write_bytes(b"x" * 3000000)
    servers.nginx(f"keepalive_requests 1; root {world.top};")
    assert world.python(H2_CLIENT + """
stream, peer = connect()
peer.update_settings({4: 16 << 20})
peer.increment_flow_control_window(16 << 20)
peer.send_headers(1, get("/big"), end_stream=True)
stream.sendall(peer.data_to_send())
frames, total = stream.makefile("rb"), 0
while head := frames.read(9):
    size = len(frames.read(int.from_bytes(head[:3], "big")))
    if head[3] == 0:
        total += size
        time.sleep(size / 3e6)
        if head[4] & 1:
            break
        try:
            stream.sendall(hyperframe.frame.WindowUpdateFrame(0, size).serialize())
        except OSError:
            pass
print(total)""", "--allow", rule).stdout == "3000000\n"


@pytest.mark.skipif(SANITIZED, reason="ASan keeps what is freed")
def test_cancelled_requests_do_not_pile_up(world, servers, lab):
    serve_http2(lab, 1)
    world.write({"cancel.py": H2_CLIENT + """
stream, peer = connect()
peer.send_headers(1, get("/hold"), end_stream=True)
try:
    for number in range(3, 1800, 2):
        peer.send_headers(number, get("/hold") + [("x", "y" * 3000)] * 20, end_stream=True)
        stream.sendall(peer.data_to_send())
        time.sleep(0.002)
        peer.reset_stream(number)
except OSError:
    pass"""})
    live = world.live("--allow", "GET api.test")
    live.do("/usr/bin/python3 cancel.py")
    status = Path(f"/proc/{live.gateway()}/status").read_text()
    assert int(status.split("VmHWM:")[1].split()[0]) < 40000


@both_ways
@pytest.mark.parametrize("status", [202, 413])
def test_an_answer_that_comes_before_the_end_of_the_upload(world, servers, lab, rule, status):
    sizes = []

    def talk(stream):
        sizes.append(len(stream.recv(4096)))
        stream.sendall(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % status)
        while data := stream.recv(1 << 20):
            sizes.append(len(data))

    servers.tcp(talk, 443, tls=lab.authority.context("api.test"))
    world.write({"up.py": "import http.client\nc = http.client.HTTPSConnection('api.test')\n"
                          "c.request('POST', '/', bytes(40 << 20))\nprint(c.getresponse().status)"})
    assert world.live("--allow", rule).do("/usr/bin/python3 up.py") == f"{status}\n"
    wait_until(lambda: status == 413 or sum(sizes) > 40 << 20, "the whole upload")


@both_ways
def test_a_response_that_is_cut_off_does_not_look_whole(world, servers, lab, rule):
    def talk(stream):
        stream.recv(4096)
        stream.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        time.sleep(0.05)
        stream.sendall(b"x" * 60000)
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    servers.tcp(talk, 443, tls=lab.authority.context("api.test"))
    assert world.run("for n in $(seq 10); do curl -so /dev/null https://api.test/ || echo cut; "
                     "done", "--allow", rule).stdout == "cut\n" * 10


def test_a_failed_look_up_ends_every_connection_that_waits_for_it(world, servers, lab):
    lab.records["api.test"] = []
    assert world.python("""if True:
        import socket
        address = socket.gethostbyname("api.test")
        crowd = [socket.socket() for _ in range(500)]
        for each in crowd:
            each.connect_ex((address, 7))
        for each in crowd:
            each.settimeout(50)
            try:
                assert each.recv(1) == b""
            except ConnectionError:
                pass
        print("ended")""", "--allow", "api.test:7").stdout == "ended\n"
