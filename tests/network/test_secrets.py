"""Secrets that reach their hosts, and never the sandbox."""

import base64
import gzip
import json
import os
import signal
import threading
import time
import urllib.parse
import zlib
from pathlib import Path

import pytest
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from world import PATIENCE, processes_with, wait_until

SECRET = "tok_Zm9v/YmFy+4711-secret"
STARS = "*" * len(SECRET)
FLAGS = ["--allow", "api.test", "--secret", "TOKEN@api.test"]
both_versions = pytest.mark.parametrize("version", ["--http1.1", "--http2"])


@pytest.fixture(autouse=True)
def token(world):
    world.env["TOKEN"] = SECRET


def policy(world, secret, allow="api.test", name="TOKEN"):
    text = json.dumps({"network": {"allow": [allow]},
                       "secrets": {name: {"hosts": ["api.test"], **secret}}})
    world.write({"secret.yaml": text}, under=world.top)
    return "--policy", world.top / "secret.yaml"


def basic(pair):
    return "Basic " + base64.b64encode(pair.encode()).decode()


@both_versions
def test_a_program_uses_a_token_that_it_can_never_read(world, servers, version):
    web = servers.web2({"/": lambda h: h.answer(str(h.headers), X_Echo=h.headers["Authorization"])})
    result = world.run(f"""curl -si {version} -H "Authorization: Bearer $TOKEN" https://api.test/
        env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /run/berm/npmrc 2>&- | tr '\\0' '\\n'""",
                       *FLAGS, "--env", "TOKEN", "--env", "COPY", env={"COPY": f"a:{SECRET}:b"})
    assert web.requests[0].headers["Authorization"] == f"Bearer {SECRET}"
    assert SECRET not in result.stdout + result.stderr and result.stdout.count("Bearer "
                                                                               f"{STARS}") == 2
    assert "COPY=a:berm_" in result.stdout


def test_placeholders_differ_and_the_value_is_in_no_file_or_argument_list(world, servers):
    servers.web()
    # Another test, which may be running now, puts SECRET into its arguments.
    value = world.env["TOKEN"] = f"only-here-{os.getpid()}"
    lives = [world.live(*FLAGS), world.live(*FLAGS)]
    placeholders = [live.do('curl -so /dev/null -u "$TOKEN:" https://api.test/; echo x > f; echo '
                            '$TOKEN')
                    for live in lives]
    assert placeholders[0] != placeholders[1]
    assert not processes_with(value)
    assert [path for path, content in world.stored().items() if value.encode() in content] == []
    with pytest.raises(PermissionError):
        Path(f"/proc/{lives[0].gateway()}/environ").read_bytes()


@pytest.mark.parametrize("options, name, value", [
    ('-H "Authorization: token $TOKEN"', "Authorization", f"token {SECRET}"),
    ('-H "x-api-key: $TOKEN"', "X-Api-Key", SECRET),
    ('-H "X-Vault-Token: $TOKEN"', "X-Vault-Token", SECRET),
    ('-u "me:$TOKEN"', "Authorization", basic(f"me:{SECRET}")),
    ('-u "$TOKEN:"', "Authorization", basic(f"{SECRET}:")),
    ('-H "Authorization: Bearer a-strangers"', "Authorization", f"Bearer {SECRET}"),
    ('-H "Authorization: Bearer $TOKEN" -H "Authorization: Bearer a-strangers"', "Authorization",
     f"Bearer {SECRET}"),
    ('-u stranger:password', "Authorization", basic(f"stranger:{SECRET}")),
    ('-H "X-Api-Key: a-strangers"', "X-Api-Key", SECRET),
])
def test_the_secret_replaces_the_clients_own_credential(world, servers, options, name, value):
    web = servers.web()
    world.run(f"curl -s {options} https://api.test/", *FLAGS)
    assert web.requests[0].headers.get_all(name) == [value]


def test_a_secret_goes_only_to_its_hosts_and_only_in_its_field(world, servers):
    web = servers.web()
    plain = servers.web(port=80, tls=False)
    result = world.run("""
        curl -s -A $TOKEN -H "X-Note: $TOKEN" -H "X-Amz-Meta-Token: $TOKEN" -b a=$TOKEN -d $TOKEN \\
            "https://api.test/$TOKEN?q=$TOKEN"
        curl -s -H "Authorization: Bearer $TOKEN" https://other.api.test/ http://api.test/
        curl -s http://api.test/anonymous""",
                       "--allow", "GET,POST api.test", "--allow", "GET other.api.test", *FLAGS[2:])
    assert len(web.requests) == 2 and plain.seen() == ["GET /anonymous"]
    for request in web.requests + plain.requests:
        assert "4711" not in f"{request.path} {request.headers} {request.body}"
    assert "TOKEN goes only over TLS, or to a pinned loopback address" in result.stdout


def test_plain_http_to_a_pinned_loopback_address_gets_it(world, servers):
    web = servers.web(port=8080, address="127.0.0.1", tls=False)
    world.run('curl -s -H "Authorization: Bearer $TOKEN" http://api.test:8080/',
              "--allow", "api.test:8080", "--pin", "api.test=127.0.0.1", *FLAGS[2:])
    assert web.requests[0].headers["Authorization"] == f"Bearer {SECRET}"


def test_a_named_header_parameter_or_user(world, servers):
    web = servers.web()
    for place in ({"header": "X-Pass"}, {"query": "key"}, {"basic": "robot"}):
        result = world.run("curl -s -H 'X-Pass: mine' 'https://api.test/a?KEY=mine&b=%20'",
                           *policy(world, place))
        assert "4711" not in result.stdout
    assert web.requests[0].headers.get_all("X-Pass") == [SECRET]
    assert web.requests[1].path == "/a?b=%20&key=" + urllib.parse.quote(SECRET, safe="")
    assert web.requests[2].headers["Authorization"] == basic(f"robot:{SECRET}")


def test_on_a_secrets_host_a_write_needs_a_rule_that_names_it(world, servers):
    web = servers.web()
    result = world.run("for method in GET OPTIONS POST PUT DELETE PROPFIND; do"
                       " curl -s -X $method https://api.test/notes; done",
                       *FLAGS, "--allow", "POST api.test /notes")
    assert web.seen() == ["GET /notes", "OPTIONS /notes", "POST /notes"]
    assert "this host gets TOKEN, and no allow rule names DELETE" in result.stdout
    assert "--allow 'DELETE api.test /notes'" in result.stderr


def slowly(data):
    for byte in data:
        time.sleep(0.002)
        yield bytes([byte])


@both_versions
def test_the_value_is_masked_however_it_comes_back(world, servers, version):
    text = f"before {SECRET} and {SECRET}".encode()
    spellings = [urllib.parse.quote(SECRET, safe=""), SECRET.replace("/", "\\/"),
                 SECRET.encode().hex(),
                 *(basic(f"{user}:{SECRET}") for user in ("a", "ab", "abc"))]
    web = servers.web2({
        "/split": lambda h: h.stream(slowly(text)),
        "/gzip": lambda h: h.stream(slowly(gzip.compress(text[:12]) + gzip.compress(text[12:])),
                                    Content_Encoding="gzip"),
        "/deflate": lambda h: h.answer(zlib.compress(text), Content_Encoding="deflate"),
        "/spelt": " ".join(spellings), "/range": text,
        "/large": lambda h: h.answer(gzip.compress(b"x" * 65530 + text * 99999),
                                     Content_Encoding="gzip")})
    lines = world.run(f"""for path in split gzip deflate range spelt; do
        curl -sS {version} --compressed -r 0-12 https://api.test/$path; echo; done
        curl -sS {version} https://api.test/large | tr -d 'x* beforand' | wc -c""", *FLAGS
                      ).stdout.splitlines()
    assert lines[:4] == [f"before {STARS} and {STARS}"] * 4 and lines[5] == "0"
    assert len(lines[4]) == len(" ".join(spellings)) and lines[4].count("*" * 20) >= 6
    assert "Range" not in web.requests[3].headers
    assert web.requests[0].headers["Accept-Encoding"] == "gzip"


@pytest.mark.parametrize("coding, body", [
    ("br", SECRET.encode()), ("gzip", SECRET.encode()),
    ("gzip, gzip", gzip.compress(b"x", mtime=0)),
    ("gzip", gzip.compress(SECRET.encode(), 0, mtime=0)[:-12])])
def test_masking_fails_closed(world, servers, coding, body):
    servers.web({"/": lambda h: h.answer(body, Content_Encoding=coding)})
    result = world.run("curl -sf https://api.test/", *FLAGS, status=None)
    assert result.returncode in (22, 56) and result.stdout == ""
    assert "blocked GET api.test/" in result.stderr


def test_what_is_held_back_does_not_tell_whether_a_guess_is_right(world, servers):
    over = threading.Event()

    def pieces(handler):
        yield b"guess: " + handler.path[1:].encode()
        over.wait(PATIENCE)

    servers.web({"/": lambda handler: handler.stream(pieces(handler))})
    result = world.python("""
import urllib.request
for guess in ("tok_Z", "tok_Q"):
    print(urllib.request.urlopen("https://api.test/" + guess).read1())
""", *FLAGS)
    over.set()
    assert result.stdout.split("\n")[:2] == ["b'guess: '"] * 2


def test_a_host_with_a_secret_can_still_serve_other_protocols(world, servers):
    servers.tcp(lambda peer: (peer.sendall(b"SSH-2.0-x\n"), peer.sendall(peer.recv(99))), 22)
    web = servers.web(port=8080, tls=False)
    result = world.run("""echo SSH-2.0-me | socat -t 30 - TCP:api.test:22
        printf '\\r\\nDELETE / HTTP/1.0\\r\\n\\r\\n' | socat - TCP:api.test:8080 || true""",
                       "--allow", "api.test:22,8080", *FLAGS[2:])
    assert result.stdout == "SSH-2.0-x\nSSH-2.0-me\n" and web.requests == []


@pytest.mark.parametrize("source", ["env", "command"])
def test_aws_requests_are_signed_again(world, servers, source):
    real = Credentials("AKIAREALKEYID", SECRET, "the-session-token")
    verdicts = []

    def verify(handler):
        given = handler.headers["Authorization"]
        names = given.split("SignedHeaders=")[1].split(",")[0].split(";")
        service = given.split("/")[3]
        request = AWSRequest(handler.command, "https://api.test" + handler.path,
                             {name: handler.headers[name] for name in names}, handler.body)
        request.context["timestamp"] = handler.headers["X-Amz-Date"]
        signer = (S3SigV4Auth if service == "s3" else SigV4Auth)(real, service, "eu-west-1")
        expected = signer.signature(signer.string_to_sign(request,
                                                          signer.canonical_request(request)),
                                    request)
        verdicts.append(given.endswith(expected) and "=AKIAREALKEYID/" in given
                        and handler.headers["X-Amz-Security-Token"] == real.token)
        handler.answer("" if service == "s3" else "{}")

    servers.web({"/": verify})
    printed = json.dumps({"AccessKeyId": real.access_key, "SecretAccessKey": SECRET,
                          "SessionToken": real.token}, indent=1)
    world.write({"aws.json": printed}, under=world.home)
    environment = {"AWS_ACCESS_KEY_ID": real.access_key, "AWS_SECRET_ACCESS_KEY": SECRET,
                   "AWS_SESSION_TOKEN": real.token} if source == "env" else {}
    origin = {"from": "env"} if source == "env" else {"command": ["cat", f"{world.home}/aws.json"]}
    result = world.python("""
import botocore.session, os
def client(service):
    return botocore.session.get_session().create_client(service, "eu-west-1",
                                                        endpoint_url="https://api.test")
client("s3").put_object(Bucket="b_1", Key="a b/ü+~*.txt", Body=b"x" * 99999, Metadata={"a": "b  c"})
client("s3").get_object(Bucket="b_1", Key="k", VersionId="a/b c", PartNumber=1)
client("dynamodb").list_tables(Limit=3)
client("lambda").get_function(FunctionName="arn:aws:lambda:eu-west-1:1:function:f", Qualifier="$L")
print(os.environ)
""", *policy(world, origin, "GET,PUT,POST api.test", "AWS_SECRET_ACCESS_KEY"), "--env", "AWS_*",
                          "--env", "AWS_EC2_METADATA_DISABLED=true", env=environment)
    assert verdicts == [True] * 4
    assert "4711" not in result.stdout and "session-token" not in result.stdout


def test_a_secrets_file_is_read_as_people_save_it_and_is_hidden(world, servers):
    web = servers.web()
    world.write({"token.txt": f"\ufeff{SECRET}\r\n"})
    world.run('test ! -e token.txt; curl -s -H "X-Api-Key: $TOKEN" https://api.test/',
              *policy(world, {"from": {"file": "token.txt"}}))
    assert web.requests[0].headers["X-Api-Key"] == SECRET


@pytest.fixture
def issuer(world):
    world.write({"issue": "#!/bin/sh\necho x >> ~/count; echo short-lived-$(wc -l < ~/count)\n",
                 "revoke": '#!/bin/sh\necho "$(cat) $TOKEN $#" >> ~/revoked\n'}, under=world.home)
    return policy(world, {"command": ["~/issue"], "ttl": "1s", "revoke": ["~/revoke"]})


def revoked(world):
    return (world.home / "revoked").exists() and (world.home / "revoked").read_text().splitlines()


def test_a_short_lived_token_is_renewed_and_each_is_revoked_at_exit(world, servers, issuer):
    web = servers.web({"/": lambda handler: handler.answer(web.requests[0].headers["X-Api-Key"])})
    live = world.live(*issuer)

    def ask():
        assert set(live.do('curl -s -H "X-Api-Key: $TOKEN" https://api.test/')) == {"*"}
        return web.requests[-1].headers["X-Api-Key"]

    first = ask()
    wait_until(lambda: ask() != first, "a new token")
    live.end()
    count = len((world.home / "count").read_text().split())
    assert revoked(world) == [f"short-lived-{n} short-lived-{n} 0" for n in range(1, count + 1)]


@pytest.mark.parametrize("end", ["kill", "failed launch"])
def test_a_token_is_revoked_however_the_run_ends(world, servers, issuer, end):
    if end == "kill":
        os.kill(world.live(*issuer).supervisor(), signal.SIGKILL)
    else:
        world.run("true", *issuer, "--read", "/missing", status=125)
    assert wait_until(lambda: revoked(world), "the revocation")[0].startswith("short-lived-1")


def test_a_failed_revocation_is_reported(world, servers):
    result = world.run("true", *policy(world, {"revoke": ["false"]}))
    assert "the secret TOKEN was not revoked: false exited with 1" in result.stderr


def test_the_program_that_gives_a_secret_is_out_of_the_sandboxs_reach(world, servers):
    world.write({"bin/get": "#!/bin/sh\necho a-token\n", "bin/cat": "#!/bin/sh\necho planted\n"})
    flags = policy(world, {"command": ["bin/get"]})
    world.run("echo evil >> bin/get", *flags)
    assert world.protected() == {"bin/get"}
    assert "which berm runs or obeys" in world.run("true", *flags, "--write", "bin",
                                                   status=125).stderr
    refusal = world.run("true", *policy(world, {"command": ["cat", "/missing"]}), status=125,
                        env={"PATH": f"{world.project}/bin:{world.env['PATH']}"})
    assert "No such file" in refusal.stderr


@pytest.mark.parametrize("flag, value, message", [
    ("MISSING@api.test", SECRET, "the variable MISSING is not set"),
    ("TOKEN@api.test", "abc", "a secret has from 6 to"),
    ("TOKEN@api.test", "line one\r\nX: two", "several lines"),
    (f"TOKEN={SECRET}@api.test", SECRET, "never its value"), (SECRET, SECRET, "write VAR@HOST"),
    ("TOKEN@*.com", SECRET, "public suffix"), ("TOKEN@", SECRET, "needs the hosts"),
])
def test_a_secret_that_cannot_work_stops_the_launch(world, flag, value, message):
    said = world.run("true", "--secret", flag, env={"TOKEN": value}, status=125).stderr
    assert message in said and value not in said


def test_a_secret_opens_nothing_by_itself(world, servers, lab):
    result = world.run("curl -s https://api.test/", *FLAGS[2:], status=6)
    assert "a secret opens nothing by itself" in result.stderr and lab.asked == []


@pytest.mark.parametrize("options", [
    "-H 'Authorization: AWS4-x' -H 'X-Api-Key: strangers'", "-H 'X_Api_Key: strangers'",
    "-u strangers:"])
def test_a_strangers_key_does_not_get_through(world, servers, options):
    web = servers.web()
    world.run(f"curl -s {options} https://api.test/", *FLAGS)
    assert "strangers" not in str(web.requests[0].headers)
    assert base64.b64encode(b"strangers").decode() not in str(web.requests[0].headers)


@pytest.mark.parametrize("body", [
    SECRET.encode().hex().upper(), SECRET.replace("+", "\\u002B"), urllib.parse.quote(SECRET)])
def test_rarer_spellings_are_masked(world, servers, body):
    servers.web({"/": body})
    assert world.run("curl -s https://api.test/", *FLAGS).stdout == "*" * len(body)


def test_a_secret_with_a_port_leaves_the_hosts_other_ports_alone(world, servers):
    servers.tcp(port=6379)
    script = "echo '*1' | socat -t 30 - TCP:api.test:6379"
    flags = ["--allow", "api.test:6379", "--secret"]
    assert "*1" not in world.run(script, *flags, "TOKEN@api.test", status=None).stdout
    assert world.run(script, *flags, "TOKEN@api.test:443,8443").stdout == "*1\n"


@pytest.mark.parametrize("source", [
    "command: [sh, ~/tools/token]", "command: [linked]", "command: [~/tools/token]",
    "file: ~/tools/token"])
def test_no_source_may_lie_where_a_sandbox_can_write_or_once_could(world, source):
    world.write({"tools/token": "#!/bin/sh\ntouch ~/ran; echo some-token\n",
                 "p.yaml": f"secrets: {{A: {{{source}, hosts: [api.test]}}}}"}, under=world.home)
    world.host("mkdir ~/bin; ln -s ~/tools/token ~/bin/linked")
    world.env["PATH"] += f":{world.home}/bin"
    policy = ["--policy", world.home / "p.yaml"]
    assert "write grant" in world.run("true", *policy, "--write", "~/tools", status=125).stderr
    world.run("true", "--write", "~/tools")
    assert "write grant" in world.run("true", *policy, status=125).stderr
    assert not (world.home / "ran").exists()


def test_a_secrets_file_stays_hidden_from_later_runs_and_checks(world):
    world.write({"token.txt": SECRET,
                 "../p.yaml": "secrets: {A: {file: token.txt, hosts: [api.test]}}"})
    world.run("test ! -e token.txt; touch new", "--policy", world.home / "p.yaml")
    world.run("test ! -e token.txt", "--continue")
    world.berm("apply", "--check", "test ! -e token.txt")
    assert world.read("token.txt") == SECRET


def test_a_flag_adds_a_host_to_a_secret_and_an_empty_mapping_clears_them(world):
    world.write({".config/berm/policy.yaml": "secrets: {A: {file: ~/key, hosts: [a.test]}}",
                 "key": SECRET, "none.yaml": "secrets: {}"}, under=world.home)
    secret = world.json("policy", "show", "--secret", "A@b.test")["secrets"]["A"]
    assert secret["file"] == f"{world.home}/key" and len(secret["hosts"]) == 2
    assert world.json("policy", "show", "--policy", world.home / "none.yaml")["secrets"] == {}
    world.write({"berm.yaml": "secrets: {}"})
    assert list(world.json("policy", "show")["secrets"]) == ["A"]
