"""Rules that look at requests, in HTTP/1.1 and HTTP/2."""

import hashlib
import json
import random
import socket
import threading

import pytest

from lab import SERVER, Authority

both_versions = pytest.mark.parametrize("version", ["--http1.1", "--http2"])
RAW = """
import socket, ssl
def send(data, host="api.test"):
    s = ssl.create_default_context().wrap_socket(socket.create_connection((host, 443), 20),
                                                 server_hostname=host)
    s.sendall(data)
    return s.makefile("rb")
def raw(*args, **more):
    return send(*args, **more).read()
"""


def statuses(world, requests, *flags):
    """Each request is arguments for curl."""
    script = "\n".join(f"curl -s -o /dev/null -w '%{{http_code}} ' {request}"
                       for request in requests)
    return list(map(int, world.run(script, *flags).stdout.split()))


@both_versions
def test_methods_and_paths_decide_and_the_agent_is_told_why(world, servers, version):
    web = servers.web2()
    flags = ["--allow", "GET,POST api.test /v1/**", "--deny", "api.test /v1/admin/**",
             "--ask", "DELETE api.test /v1/**"]
    result = world.run(f"""c="curl -s {version} -w %{{http_code}}:%{{http_version}}\\n"
        $c https://api.test/v1/items?page=2; $c -d x https://api.test/v1
        $c https://api.test/v2/items; $c https://api.test/v1/admin/users
        $c -X DELETE https://api.test/v1/items/7""", *flags)
    number = version[6:]
    assert web.seen() == ["GET /v1/items?page=2", "POST /v1"]
    assert web.requests[0].headers["X-Protocol"].startswith(f"HTTP/{number}")
    assert result.stdout.count(f"200:{number}") == 2 and result.stdout.count(f"403:{number}") == 3
    for text in (result.stdout, result.stderr):
        assert "blocked GET api.test/v2/items: no rule allows it" in text
        assert "--allow 'GET api.test /v2/items'" in text
        assert "network.deny: api.test /v1/admin/**" in text
        assert "network.ask: DELETE api.test /v1/**" in text and "needs approval" in text


@both_versions
def test_paths_are_normalised_before_they_are_matched_and_sent(world, servers, version):
    web = servers.web2()
    paths = {"/public/a/../b": 200, "/%70ublic/./c": 200, "/public/../admin": 403,
             "/public/%2e%2e/admin": 403, "/public/..%2fadmin": 400, "/public/..;/admin": 400,
             "/public/%252e%252e/admin": 400, "/public/..%5cadmin": 400, "/public/%00": 400,
             "/public//keys": 403, "/public/KEYS/": 403, "/public/keys;x": 403,
             "/public/keys%2fa": 403, "/public/%zz": 400, "/PUBLIC/a": 403}
    assert statuses(world, [f"{version} --path-as-is 'https://api.test{path}'" for path in paths],
                    "--allow", "api.test /public/**", "--deny", "api.test /public/keys/**"
                    ) == list(paths.values())
    assert web.seen() == ["GET /public/b", "GET /public/c"]


@both_versions
def test_each_requests_host_must_be_the_allowed_one(world, servers, version):
    web = servers.web2()
    hosts = {"API.test.": 200, "api.test:443": 200, "other.test": 403, "api.test:8443": 403,
             SERVER: 403}
    assert statuses(world, [f"{version} -H 'Host: {host}' https://api.test/" for host in hosts],
                    "--allow", "GET api.test", "--allow", "other.test") == list(hosts.values())
    assert [request.headers["Host"] for request in web.requests] == ["api.test", "api.test:443"]


def test_plain_http_on_port_80_is_always_looked_at(world, servers):
    web = servers.web(port=80, tls=False)
    assert statuses(world, ["http://api.test/", "-H 'Host: other.test' http://api.test/",
                            "--http2 http://api.test/upgrade", "-0 http://api.test/old"],
                    "--allow", "api.test") == [200, 403, 200, 200]
    assert "Upgrade" not in web.requests[1].headers


@pytest.mark.parametrize("rest, status", [
    (b"Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
    (b"Content-Length: 3\r\nContent-Length: 4\r\n\r\nabcd", 400),
    (b"Content-Length: +3\r\n\r\nabc", 400),
    (b"Content_Length: 3\r\n\r\nabc", 400),
    (b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 400),
    (b"Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n", 400),
    (b"Transfer-Encoding: identity\r\n\r\n", 400),
    (b"Host: other.test\r\nConnection: close\r\n\r\n", 400),
    (b"X: a\0b\r\n\r\n", 400),
    (b"X: y\r\n" * 300 + b"\r\n", 400),
    (b"X: " + b"y" * 70000 + b"\r\n\r\n", 400),
], ids=lambda value: str(value)[:30])
def test_ambiguous_framing_is_refused(world, servers, rest, status):
    web = servers.web()
    request = b"POST / HTTP/1.1\r\nHost: api.test\r\n" + rest
    result = world.python(RAW + f"""
answer = send({request!r})
print(status := int(answer.readline()[9:12]))
if status == {status}:
    answer.read()  # What follows such a request cannot be told apart, so the connection must end.
""", "--allow", "POST api.test")
    assert int(result.stdout) == status and web.requests == []


def test_what_a_refusal_quotes_stays_text_in_its_header(world, servers):
    servers.web()
    request = b"GET / HTTP/1.1\r\nHost: a\xc2\x9b2J\r\nConnection: close\r\n\r\n"
    result = world.python(RAW + f"print(raw({request!r}).hex())", "--allow", "GET api.test")
    head = bytes.fromhex(result.stdout).split(b"\r\n\r\n")[0]
    assert b'Berm-Rule: "a' in head and head.isascii()


def test_nothing_skips_a_rule(world, servers):
    web = servers.web()
    requests = [
        b"delete /x HTTP/1.1\r\n\r\n", b"FROB /x HTTP/1.1\r\n\r\n", b"SSH-2.0-OpenSSH\r\n",
        b"CONNECT other.test:443 HTTP/1.1\r\nConnection: close\r\n\r\n", b"DELETE /x\r\n\r\n",
        b"GET https://other.test/ HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n\r\n",
        b"POST /x HTTP/1.0\r\nX-HTTP-Method-Override: delete\r\n\r\n",
        b"POST /x HTTP/1.0\r\nX_HTTP_METHOD: DELETE\r\n\r\n",
        b"POST /x?_method=DELETE HTTP/1.0\r\n\r\n",
        b"GET /first HTTP/1.1\r\nUpgrade: h2c\r\nConnection: upgrade\r\n\r\nDELETE /x HTTP/1.0\r\n"
        b"\r\n",
    ]
    result = world.python(RAW + f"for r in {requests!r}: print(b'berm blocked' in raw(r))",
                          "--allow", "api.test", "--deny", "DELETE api.test")
    assert result.stdout.split() == ["True"] * len(requests) and web.seen() == ["GET /first"]


def test_a_body_that_a_server_ignores_cannot_become_a_request(world, servers):
    heard = []

    def careless(peer):
        lines = peer.makefile("rb")
        while head := b"".join(iter(lambda: lines.readline().rstrip(b"\r\n"), b"")):
            heard.append(head.split()[0])
            peer.sendall(b"HTTP/1.1 204 Fine\r\n\r\n")
            if b"Connection: close" in head:
                return

    servers.tcp(careless, 80)
    world.run("printf 'DELETE / HTTP/1.1\\r\\n\\r\\n' | curl -X GET --data-binary @- api.test",
              "--allow", "GET api.test")
    assert heard == [b"GET"]


@pytest.mark.parametrize("fault, reason", [
    ("stranger", "unable to get local issuer"), ("name", "hostname mismatch"),
    ("old", "has expired")])
def test_the_servers_certificate_is_always_verified(world, servers, lab, fault, reason):
    issuer = Authority(world.top, "stranger") if fault == "stranger" else lab.authority
    web = servers.web(tls=issuer.context("other.test" if fault == "name" else "api.test",
                                         days=-1 if fault == "old" else 2))
    result = world.run("curl -sk -w %{http_code} https://api.test/", "--allow", "GET api.test")
    assert result.stdout.endswith("502") and reason in result.stdout and web.requests == []
    assert "could not reach GET api.test/: its certificate does not verify" in result.stderr


@pytest.mark.parametrize("form", ["crlf", "der", "with key"])
def test_a_companys_root_is_trusted_upstream_and_inside(world, servers, lab, form):
    servers.web()
    del world.env["SSL_CERT_FILE"]
    pem = lab.authority.file.read_bytes()
    world.write({"root": b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n") if form == "crlf" else
                 pem + lab.authority.issue("x.test").read_bytes()}, under=world.home)
    if form == "der":
        world.host(f"openssl x509 -in {lab.authority.file} -outform der -out ~/root")
    result = world.run("curl -s https://api.test/a https://b.api.test/b; ! grep -r PRIVATE "
                       "/run/berm",
                       "--allow", "GET api.test", "--allow", "b.api.test", "--ca", "~/root")
    assert result.stdout == "GET /a\nGET /b\n"
    assert "holds no certificate" in world.run("true", "--ca", "README.md", status=125).stderr


def test_each_sandbox_has_a_ca_of_its_own_whose_key_stays_outside(world, servers):
    script = "openssl x509 -noout -pubkey -in $NODE_EXTRA_CA_CERTS; ! grep -rl 'PRIVATE KEY' /run"
    keys = {world.run(script, "--allow", "GET api.test").stdout for _ in range(4)}
    assert len(keys) == 4
    live = world.live("--allow", "GET api.test", "--read", "/")
    assert list((world.state / "sandboxes").rglob("key.pem")) == []
    live.do(f"! ls {world.state} 2>&-")
    assert world.run("ls /run/berm 2>&-", "--allow", "api.test", env={"SSL_CERT_FILE": ""},
                     status=2).stdout == ""


def test_a_program_that_distrusts_the_ca_is_named_in_the_summary(world, servers, lab):
    servers.web()
    result = world.run(f"curl -s --capath /none --cacert {lab.authority.file} https://api.test/",
                       "--allow", "GET api.test", "--read", lab.authority.file, status=60)
    assert "does not trust the sandbox's CA" in result.stderr


@both_versions
def test_bodies_stream_through_whole(world, servers, version):
    data = random.Random(2).randbytes(20_000_000)
    web = servers.web2({"/sized": data, "/echo": lambda h: h.stream([h.body[:9], h.body[9:]])})
    world.write({"data": data}, under=world.home)
    result = world.run(f"""c="curl -sS {version}"
        $c https://api.test/sized | sha256sum
        $c --data-binary @$HOME/data https://api.test/echo | sha256sum
        $c -T - https://api.test/echo < ~/data | sha256sum
        $c -I https://api.test/sized https://api.test/sized | grep -ic 'length: 20000000'
        $c -Z --no-progress-meter -o '/tmp/#1' 'https://api.test/n[1-150]'; cat /tmp/[0-9]* | wc -l
        """, "--allow", "api.test /**", "--deny", "DELETE api.test", "--read", "~/data")
    assert result.stdout.replace("-", "").split() == [hashlib.sha256(data).hexdigest()] * 3 + [
        "2", "150"]
    assert len(web.requests) == 155


@both_versions
@pytest.mark.parametrize("secret", [[], ["--secret", "TOKEN@api.test"]])
def test_server_sent_events_arrive_one_by_one(world, servers, version, secret):
    seen = threading.Semaphore(0)

    def events():
        for number in range(3):
            yield b"data: %d\n\n" % number
            assert seen.acquire(timeout=20)

    servers.web2({"/events": lambda h: h.stream(events(), Content_Type="text/event-stream"),
                  "/seen": lambda h: (seen.release(), h.answer(""))})
    result = world.run(f"""curl -sN {version} https://api.test/events |
        while read -r line && read -r _; do echo $line; curl -s https://api.test/seen; done""",
                       "--allow", "GET api.test", *secret, env={"TOKEN": "data-is-secret"})
    assert result.stdout == "data: 0\ndata: 1\ndata: 2\n"


@pytest.mark.parametrize("response, outcome", [
    (b"HTTP/1.0 200 OK\r\n\r\nuntil the end", "until the end 200 0"),
    (b"HTTP/1.1 103 Hints\r\nA: b\r\n\r\nHTTP/1.1 200\r\nContent-Length: 2\r\n\r\nok", "ok 200 0"),
    (b"HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n", " 304 0"),
    (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort", " 56"),
    (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n", " 56"),
    (b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok", " 502 0"),
    (b"HTTP/1.1 101 Go\r\nUpgrade: x\r\nConnection: upgrade\r\n\r\n", " 502 0"),
    (b"nonsense\r\n\r\n", " 502 0"), (b"", " 502 0"),
], ids=lambda value: str(value)[:30])
def test_odd_and_broken_responses(world, servers, response, outcome):
    servers.tcp(lambda peer: (peer.recv(9999), peer.sendall(response)), 80)
    result = world.run("curl -s -w ' %{http_code} %{exitcode}' api.test", "--allow", "api.test",
                       status=None)
    assert result.stdout.endswith(outcome)


def test_keep_alive_pipelining_and_a_server_that_closes_between_requests(world, servers):
    def last(handler):
        # The answer and the end leave together, so both are there before the next request.
        handler.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        handler.answer("last\n")
        handler.connection.shutdown(socket.SHUT_RDWR)

    web = servers.web({"/last": last})
    result = world.python(RAW + """
import http.client, time
print(raw(b"GET /1 HTTP/1.1\\r\\n\\r\\nPUT /no HTTP/1.1\\r\\nContent-Length: 2\\r\\n\\r\\nab"
          b"GET /2 HTTP/1.1\\r\\nConnection: close\\r\\n\\r\\n").count(b"HTTP/1.1 "))
client = http.client.HTTPSConnection("api.test")
for path in ("/last", "/after"):
    client.request("GET", path)
    print(client.getresponse().status)
    client._HTTPConnection__response.read()
    time.sleep(0.3)
""", "--allow", "GET api.test")
    assert result.stdout.split() == ["3", "200", "200"]
    assert web.seen() == ["GET /1", "GET /2", "GET /last", "GET /after"] and web.connections == 3


@both_versions
def test_a_refused_upload_gets_its_answer(world, servers, version):
    web = servers.web2()
    upload = f"{version} --data-binary @/tmp/big https://api.test/"
    script = "head -c 9000000 /dev/zero > /tmp/big\n" + "\n".join(
        f"curl -s -o /dev/null -w '%{{http_code}} ' {extra} {upload}"
        for extra in ("", "-H Expect:"))
    assert world.run(script, "--allow", "GET api.test").stdout == "403 403 " and web.requests == []


def test_a_graphql_query_is_told_from_a_mutation(world, servers):
    web = servers.web2()
    bodies = [({"query": "query Q($a: Int = 1) { a(x: \"}mutation{\") } # mutation"}, 200),
              ([{"query": "{ a }"}, {"query": "{ b }", "variables": {"mutation": 1}}], 200),
              ({"query": "mutation { drop }"}, 403),
              ([{"query": "{ a }"}, {"query": "mutation{b}"}], 403),
              ({"query": "query A { a } mutation B { b }", "operationName": "B"}, 403),
              ({"query": "{ a }", "Query": "mutation { b }"}, 403), ({"id": "stored"}, 403),
              ({"query": "{ a }", "variables": {"pad": "x" * 1100000}}, 403)]
    world.write({f"{number}.json": json.dumps(body) for number, (body, _) in enumerate(bodies)})
    post = "-H 'Content-Type: application/json' -d @{}.json 'https://api.test/graphql{}'"
    requests = [f"{version} " + post.format(number, "") for version in ("--http1.1", "--http2")
                for number in range(len(bodies))]
    requests += [post.format(0, "?query=mutation%7Bb%7D"), "-d @0.json https://api.test/graphql"]
    assert statuses(world, requests, "--allow", "api.test /graphql graphql=query") == [
        status for _, status in bodies] * 2 + [403, 403]
    assert [json.loads(request.body) for request in web.requests] == [bodies[0][0],
                                                                      bodies[1][0]] * 2


@both_versions
def test_budgets_of_a_rule_and_of_the_sandbox(world, servers, version):
    web = servers.web2({"/big": b"x" * 200000})
    world.write({"body": "x" * 20000})
    requests = ["https://api.test/rare"] * 3 + [
        "https://api.test/big", "-d @body https://api.test/up", "-T - https://api.test/up < body",
        "-d x https://api.test/up"]
    assert statuses(world, [f"{version} {request}" for request in requests],
                    "--allow", "api.test", "--allow", "api.test /rare requests=2",
                    "--allow", "POST,PUT api.test /up upload=10K", "--download", "100K"
                    ) == [200, 200, 429, 403, 403, 403, 200]
    assert max(len(request.body) for request in web.requests) < 10240
