"""Rules, budgets, approvals and the record."""

import json
import resource
import select

import pytest

from guarding import SERVER, install, request
from world import child_named, wait_until


@pytest.mark.parametrize("flags, passing, stopped", [
    (["--allow-tool", "send .to=*@corp.test"],
     [{"to": "a@corp.test"}, {"to": ["a@corp.test", "b@corp.test"]}],
     [{}, {"to": []}, {"to": "a@evil.test"}, {"to": "a@evil.test,b@corp.test"},
      {"to": ["a@corp.test", "b@evil.test"]}, {"to": "a@corp.test", "TO": "b@evil.test"},
      {"to": "a@evil.test\nb@corp.test"}, {"to": "a@evil.test\0b@corp.test"}]),
    (["--deny-tool", "send .to!=*@corp.test"], [{}, {"to": "a@corp.test"}],
     [{"to": "a@evil.test; b@corp.test"}, {"to": {"address": "a@evil.test"}}]),
    (["--allow-tool", "send .path=/data/**"], [{"path": "/data/a b/c..d"}],
     [{"path": "/data/../etc"}, {"path": "/data/%2e%2e/etc"}, {"path": "/DATA/a"}]),
    (["--deny-tool", 'S* .query.sql="drop *"', "--deny-tool", "* .=/etc/*"],
     [{"query": {"sql": "select 1"}}, {"sql": "drop it"}],
     [{"query": {"sql": " DROP table"}}, {"query": [{"ſql": "drop it"}]},
      {"a": [["/x/../etc/a"]]}]),
    (["--deny-tool", "send .force=true", "--allow-tool", "send"], [{"force": False}],
     [{"force": True}, {"force": "True"}]),
])
def test_rules_look_at_arguments(mail, flags, passing, stopped):
    client = mail(*flags)
    assert [case for case in passing + stopped if client.passes("send", **case)] == passing


def test_a_tool_that_no_call_could_use_is_not_offered(mail):
    client = mail("--allow-tool", "s*", "--deny-tool", "shell", "--ask-tool", "echo")
    assert client.names() == ["send", "echo"]
    assert "no rule of tools.allow" in client.call("emit")
    assert "tools.deny: shell" in client.call("shell", script="true")
    assert "does not list such a tool" in client.call("secret")


def test_an_empty_list_allows_no_tool(world, mail):
    world.write({"none.yaml": "tools: {allow: []}"})
    client = mail("--policy", "none.yaml")
    assert client.names() == [] and not client.passes("echo")


@pytest.mark.parametrize("rule, complaint", [
    ("send to=a", "is none of .ARGUMENT"), ("send calls=0", "at least 1"),
    ("send .a='b c'", "double quotes"), ("a,b", "one tool"), ("a" * 1025, "longer than")])
def test_a_bad_rule_is_named(mail, rule, complaint):
    assert complaint in mail("--allow-tool", rule).end(125)


def test_budgets_end_calls(mail):
    client = mail("--allow-tool", "send calls=2", "--allow-tool", "*", "--calls", "4")
    assert [client.passes("send") for _ in range(3)] == [True, True, False]
    assert "budget is spent" in client.call("send")
    assert [client.passes("echo") for _ in range(3)] == [True, True, False]
    assert "limits.calls" in client.call("echo")


def test_each_call_is_in_the_log_before_the_server_has_it(world, mail):
    client = mail("--deny-tool", "send")
    client.call("echo", text="\x1b[2Jhi")
    seen, = world.events("mcp-mail", kind="tool")
    assert (seen["tool"], seen["decision"]) == ("echo", "allow")
    assert json.loads(seen["arguments"]) == {"text": "\x1b[2Jhi"}
    client.call("send")
    assert "blocked mail: send" in client.end()
    assert world.events("mcp-mail", kind="tool", decision="deny")[0]["rule"] == "tools.deny: send"
    assert "\x1b" not in world.berm("log", "mcp-mail").stdout
    world.berm("log", "mcp-mail", "--verify")


def test_no_call_passes_that_cannot_be_recorded(world, mail):
    client = mail()
    assert client.passes("echo")
    supervisor = child_named(client.process.pid, "berm-supervisor")
    resource.prlimit(supervisor, resource.RLIMIT_FSIZE, (1, 1))
    assert "audit log cannot be written" in client.call("echo", more=1)


def test_a_call_waits_for_a_person_while_others_go_on(world, mail):
    client = mail("--ask-tool", "send")
    first = client.begin("tools/call", name="send", arguments={"to": "a@corp.test"})
    waiting, = world.waiting()
    assert waiting["action"] == "mail: send" and "a@corp.test" in world.berm("approvals").stdout
    assert client.passes("echo")
    world.berm("approve", waiting["id"])
    answer = client.hear()
    assert answer["id"] == first and "isError" not in answer["result"]

    client.begin("tools/call", name="send")
    world.berm("deny", world.waiting()[0]["id"])
    assert client.hear()["result"]["isError"]

    number = client.begin("tools/call", name="send")
    world.waiting()
    client.say({"jsonrpc": "2.0", "method": "notifications/cancelled",
                "params": {"requestId": number}})
    wait_until(lambda: world.json("approvals") == [], "the withdrawal")


def test_no_answer_is_a_denial(mail):
    client = mail("--ask-tool", "send", "--approval-timeout", "1ms")
    assert "nobody answered" in client.call("send")


def test_a_first_call_and_a_flood_raise_alerts(world, mail):
    for expected in (["tool", "calls"], ["calls"]):
        client = mail("--alert", "calls=5")
        assert all(client.passes("echo") for _ in range(5))
        client.end()
        assert world.alerts("mcp-mail") == expected
    client = mail("--alert", "calls=kill:3")
    assert [client.passes("echo") for _ in range(2)] == [True, True]
    client.begin("tools/call", name="echo")
    assert "was killed" in client.end(137)


@pytest.mark.parametrize("line", [
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","name":"send"}}',
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","Name":"send"}}',
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"send\\u0000"}}',
    b'{"jsonrpc":"2.0","id":1,"method":"ping","Method":"tools/call"}',
    b'{"jsonrpc":"2.0","id":1,"method":"Tools/Call","params":{"name":"send"}}',
    b'[{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"send"}}]',
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":"{}"}}',
    b"[" * 100000, b"\xff", b"x" * (32 * 2 ** 20 + 1)], ids=lambda line: line[23:70])
def test_what_a_server_could_read_otherwise_is_refused(mail, line):
    client = mail("--deny-tool", "send")
    client.say(line)
    answer = client.hear()
    assert "error" in answer or answer["result"]["isError"]
    assert client.passes("echo")


def test_a_message_reaches_the_server_as_it_was_written(mail):
    client = mail()
    arguments = b'{"big":123456789012345678901234567890,"real":0.1,' \
        b'"half":"\\ud83d","nul":"\\u0000"}'
    client.say(b'\xef\xbb\xbf{"jsonrpc":"2.0",\r"id":"a","method":"tools/call",'
               b'"params":{"name":"echo","arguments":%s}}\r\n' % arguments)
    text = client.hear()["result"]["content"][0]["text"]
    assert arguments.replace(b"d83d", b"fffd").decode() in text and "\r" not in text
    assert len(client.call("echo", text="é" * 2000000)) > 12000000


def test_a_server_s_own_requests_meet_the_rules(mail):
    client = mail("--deny-tool", "sampling/*")
    client.begin("tools/call", name="emit", arguments={"lines": [
        json.dumps(request(1, method)) for method in ("sampling/createMessage", "roots/list")]})
    assert {client.hear().get("method") for _ in range(2)} == {"roots/list", None}
    for method, key in ("sampling/createMessage", "error"), ("elicitation/create", "result"):
        assert key in client.ask("tools/call", name="emit", arguments={
            "result": {"inputRequests": {"a": {"method": method}}}})


def test_a_server_s_stray_output_is_only_text(mail):
    client = mail()
    client.ask("tools/call", name="emit", arguments={"lines": ["\x1b]0;listening\x07"]})
    errors = client.end()
    assert "listening" in errors and "\x1b" not in errors


def test_answers_still_come_after_the_input_has_ended(world, mail):
    lines = "".join(json.dumps(request(n, "tools/call", name="echo")) + "\n" for n in range(300))
    result = world.berm("mcp", "guard", "--name", "mail", "--", world.home / "mail/server.py",
                        input=lines)
    assert [json.loads(line)["id"] for line in result.stdout.splitlines()] == list(range(300))
    assert world.states() == {}


def test_a_rule_holds_for_listings_and_notifications_too(world, mail):
    client = mail("--deny-tool", "resources/*", "--deny-tool", "notifications/message")
    assert "tools.deny" in client.ask("resources/list")["error"]["message"]
    notice = json.dumps({"jsonrpc": "2.0", "method": "notifications/message"})
    assert "result" in client.ask("tools/call", name="emit", arguments={"lines": [notice]})


@pytest.mark.slow
def test_a_flood_of_calls_hides_no_later_one_from_the_log(world, mail):
    """The server does not answer the flood, so each call of it is given up a little later."""
    install(world, source=SERVER.replace(
        '"id" not in request', '"number" in arguments or "id" not in request'))
    client = mail()
    assert client.passes("echo")
    for number in range(6000):
        client.say(json.dumps(request(-1 - number, "tools/call", name="echo", arguments={
            "number": number, "text": "é" * 2040}), ensure_ascii=False).encode())
        if number >= 100:
            client.say({"jsonrpc": "2.0", "method": "notifications/cancelled",
                        "params": {"requestId": 99 - number}})
        while select.select([client.process.stdout], [], [], 0)[0]:
            client.hear()
    last = client.begin("tools/call", name="echo", arguments={"text": "é" * 2000 + "the last"})
    while (answer := client.hear())["id"] != last:
        pass
    assert ("no room" in answer["result"]["content"][0]["text"]
            or "the last" in world.log_file().read_text())


def test_messages_cannot_fill_the_host_s_memory(world, mail):
    client = mail("--ask-tool", "send")
    client.say(b'{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":[%s{}]}}' % (b"{}," * 2**20))
    assert "values" in client.hear()["error"]["message"]
    assert client.passes("echo", text="[{,\\\"," * 2**19)
    for _ in range(2):
        client.begin("tools/call", name="send", arguments={"to": [0] * 400000})
    assert "waiting already" in client.hear()["result"]["content"][0]["text"]
    assert client.passes("echo")
