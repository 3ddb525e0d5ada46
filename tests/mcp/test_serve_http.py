"""`berm mcp serve --listen`: tokens, subjects, and the checks against pages."""

import hashlib
import hmac
import json
import os
import ssl
import time

import pytest

from lab import Authority
from serving import (META, MODERN, Caller, Key, Listening, cancellation, encode,  # noqa: F401
                     issuer_fixture, request)
from world import processes_with, wait_until


def test_a_request_without_a_token_is_led_to_the_issuer(world, issuer):
    server = Listening(world, "--issuer", issuer.url, "--scope", "a b")
    path = "/.well-known/oauth-protected-resource/mcp"
    response = server.send(request("tools/list"))
    assert (response.status, response.headers["WWW-Authenticate"]) == (
        401, f'Bearer resource_metadata="http://127.0.0.1:{server.port}{path}", scope="a b"')
    assert server.send(method="GET", path=path).json.items() >= {
        "resource": server.url, "authorization_servers": [issuer.url],
        "scopes_supported": ["a", "b"]}.items()
    response = server.send(request("ping"), issuer.token(server.url, scope="a bb"))
    assert response.status == 403 and "insufficient_scope" in response.headers["WWW-Authenticate"]
    assert server.status(issuer.token(server.url, scp=["b", "a"])) == 200
    token = issuer.token(server.url, scope="c b a")
    assert server.status(token) == 200 and server.status(path=f"/mcp?access_token={token}") == 401
    assert token.split(".")[2] not in server.end()


def test_only_a_valid_token_of_the_issuer_is_taken(world, issuer):
    issuer.keys = [Key(name) for name in ("RS256", "PS256", "ES256", "EdDSA")]
    good, weak, other_use = issuer.keys[:], Key("RS256", 1024), Key()
    other_use.public["use"] = "enc"
    issuer.keys += [weak, other_use]
    server = Listening(world, "--issuer", issuer.url)
    claims, now, stranger = issuer.claims(server.url), time.time(), Key()
    shared = f"{encode({'alg': 'HS256', 'kid': good[0].id})}.{encode(claims)}"
    mac = hmac.new(json.dumps(good[0].public).encode(), shared.encode(), hashlib.sha256).digest()
    bad = [
        (f"{encode({'alg': 'none'})}.{encode(claims)}.", "algorithm"),
        (f"{shared}.{encode(mac)}", "algorithm"), ("opaque", "not a signed JWT"),
        ("a" * 20000, "longer"), (weak.sign(claims), "no key"), (other_use.sign(claims), "no key"),
        (stranger.sign(claims, kid=good[2].id, jwk=stranger.public), "no key"),
        (good[0].sign(claims, alg="PS256"), "no key"), (good[0].sign(claims, crit=["a"]), "lacks"),
        (good[0].sign(claims, typ="logout+jwt"), "not an access token"),
        *((issuer.token(server.url, **more), why) for more, why in (
            ({"iss": issuer.url + "/"}, "issuer"), ({"aud": server.url + "x"}, "audience"),
            ({"aud": None}, "audience"), ({"exp": now - 60}, "expired"), ({"exp": None}, "expiry"),
            ({"exp": "9999999999"}, "expiry"), ({"nbf": now + 300}, "not valid yet"),
            ({"sub": None}, "subject"), ({"sub": "a\0b"}, "JWT"), ({"cnf": {}}, "bound")))]
    for key in good:
        assert server.status(key.sign(claims)) == 200
        header, _, signature = key.sign(claims).split(".")
        bad += [(f"{header}.{encode({**claims, 'sub': 'second'})}.{signature}", "no key"),
                (f"{header}.{encode(claims)}.", "no key")]
    assert server.status(issuer.token(["other", server.url], nbf=now)) == 200
    for token, why in bad:
        response = server.send(request("tools/call", name="list_files"), token)
        assert response.status == 401, why
        assert 'error="invalid_token"' in response.headers["WWW-Authenticate"]
        assert why in response.headers["WWW-Authenticate"]
    assert world.states() == {}


def test_keys_rotate_and_bad_tokens_cannot_flood_the_issuer(world, issuer):
    issuer.metadata = "/.well-known/openid-configuration"
    server = Listening(world, "--issuer", issuer.url)
    old = issuer.token(server.url)
    assert server.status(old) == 200 and issuer.asked.count("/keys") == 1
    issuer.keys, began = [Key()], time.monotonic()
    assert server.status(issuer.token(server.url)) == 200
    assert {server.status(old) for _ in range(20)} == {401}
    assert issuer.asked.count("/keys") <= 2 + (time.monotonic() - began) // 10


def test_keys_stay_while_the_issuer_is_down(world, issuer):
    server = Listening(world, "--issuer", issuer.url, "--jwks", f"{issuer.url}/keys")
    issuer.shutdown()
    issuer.server_close()
    assert server.status(Key().sign(issuer.claims(server.url))) == 401
    assert server.status(issuer.token(server.url)) == 200
    assert "cannot fetch" in server.end()


def test_a_file_of_keys_is_read_anew_and_tls_works(world, issuer):
    authority, file = Authority(world.top, "root"), world.top / "keys.json"
    file.write_text(json.dumps({"keys": [issuer.keys[0].public]}, indent=1), "utf-8-sig",
                    newline="\r\n")
    server = Listening(world, "--issuer", issuer.url, "--jwks", file, "--audience", "api",
                       "--certificate", authority.issue("127.0.0.1"),
                       context=ssl.create_default_context(cafile=authority.file))
    token = issuer.token("api")
    assert server.url.startswith("https:") and Caller(server, token).sh("echo a") == "a\n"
    file.write_text('{"keys": []}')
    assert server.status(token) == 401
    file.unlink()
    assert server.status(token) == 503 and issuer.asked == []


def test_a_subject_reaches_only_its_own_sandboxes_even_after_a_restart(world, issuer):
    flags = "--issuer", issuer.url, "--audience", "api", "--sandboxes", "3"
    server = Listening(world, *flags)
    first, second, third = (Caller(server, issuer.token("api", sub=name)) for name in "ab\n")
    first.sh("echo a > a; touch /tmp/a ~/a")
    first.do("snapshot", label="kept")
    first.do("fork", name="fork")
    name = first.do("diff")["review"].split()[-1]
    assert second.sh("ls a /tmp/a ~/a; true") == ""
    for label in ("fork", name, f"{name}.fork"):
        assert second.call("read_file", path="a", sandbox=label)["isError"]
        assert second.call("delete_fork", sandbox=label)["isError"]
    assert "no snapshot" in second.refusal("rewind", label="kept")
    assert [entry["sandbox"] for entry in second.do("list_sandboxes")["sandboxes"]] == ["main"]
    assert "limit" in third.refusal("list_files")
    assert f"berm diff {name} " in server.end()
    assert list(world.states().values()) == ["stopped"] * 3
    token = issuer.token("api", sub="a")
    assert Caller(Listening(world, *flags), token).sh("cat a", sandbox="fork") == "a\n"
    assert Caller(Listening(world, *flags, "--hide", "docs"), token).sh("ls") == "README.md\nsrc\n"


def test_only_its_caller_can_cancel_a_call(world, issuer):
    server = Listening(world, "--issuer", issuer.url)
    token, session = issuer.token(server.url), {"Mcp-Session-Id": "1"}
    command = "touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.05; done"
    call = request("tools/call", name="run_command", arguments={"command": command})
    connection, caller = server.begin(call, token, session), Caller(server, token)
    caller.sh("until [ -e /tmp/began ]; do sleep 0.05; done")
    assert server.send(cancellation(call), issuer.token(server.url, sub="b"), session).status == 202
    assert server.send(cancellation(call), token, {"Mcp-Session-Id": "2"}).status == 202
    caller.sh("sleep 0.3; touch /tmp/go")
    assert json.load(connection.getresponse())["result"]["isError"] is False


def test_a_command_ends_with_the_server(world):
    server, sleep = Listening(world, "--no-auth"), f"sleep 1001.{os.getpid()}"
    connection = server.begin(
        request("tools/call", name="run_command", arguments={"command": sleep}, _meta=META),
        headers={"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call",
                 "Mcp-Name": "=?base64?cnVuX2NvbW1hbmQ=?="})
    wait_until(lambda: processes_with(sleep, "sleep"), "the command")
    server.end()
    connection.close()
    assert not processes_with(sleep, "sleep")


def test_pages_of_other_sites_are_refused(world):
    server = Listening(world, "--no-auth", "--origin", "https://App.test:443/")
    for headers, status in (
            ({"Host": "evil.test"}, 403), ({"Host": "127.0.0.1.evil.test"}, 403),
            ({"Host": "evil.test", "Origin": "http://evil.test"}, 403), ({"Origin": "null"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403), ({"Content-Type": "text/plain"}, 415),
            ({"Content-Type": "text/plain;a=b,application/json"}, 415),
            ({"Host": "LocalHost:9", "Origin": "http://localhost:9"}, 200),
            ({"Host": "[::1]"}, 200),
            ({"Content-Type": "application/json; charset=utf-8"}, 200),
            ({"Origin": "https://app.test"}, 200), ({"MCP-Protocol-Version": "1999"}, 400)):
        assert server.status(headers=headers) == status, headers
    response = server.send(method="OPTIONS", headers={"Origin": "https://app.test"})
    assert response.headers["Access-Control-Allow-Origin"] == "https://app.test"
    assert server.send(method="GET").status == 405 and server.status(path="/") == 404
    assert server.send().status == 400


def test_behind_a_proxy_it_goes_by_its_url(world, issuer):
    url = "https://tools.test/a/b"
    server = Listening(world, "--issuer", issuer.url, "--url", url)
    assert server.status(issuer.token(url), headers={"Host": "tools.test"}, path="/a/b") == 200
    assert server.send(method="GET", path="/.well-known/oauth-protected-resource/a/b").json[
        "resource"] == url


@pytest.mark.parametrize("flags, status, said", [
    ("--listen 0", 2, "without --issuer"),
    ("--listen 0.0.0.0:0 --no-auth", 2, "only for a loopback"),
    ("--no-auth", 2, "needs --listen"), ("--listen 0 --no-auth --scope a", 2, "needs --issuer"),
    ("--listen 0.0.0.0:0 --issuer {}", 2, "--url must"),
    ("--listen 0.0.0.0:0 --issuer {} --url https://a.test", 1, "in the clear"),
    ("--listen 0 --issuer http://a.test --jwks none", 1, "needs https"),
    ("--listen 0 --issuer {}/", 1, "is about the issuer"),
    ("--listen 0 --issuer a", 2, "not an http"),
    ("--listen 0 --issuer {} --jwks README.md", 1, "not a JSON Web Key Set"),
])
def test_it_does_not_listen_unsafely(world, issuer, flags, status, said):
    assert said in world.berm("mcp", "serve", *flags.format(issuer.url).split(),
                              status=status).stderr
