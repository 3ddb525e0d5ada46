"""Commands, terminals, files and ports: through the SDK, and by hand where it has no call."""

import base64
import gzip
import http.client
import json
import socket
import struct

from world import PATIENCE, wait_until

PRELUDE = """
const box = await Sandbox.create({envs: {WIDE: "sandbox"}});
const {commands, files, pty, git} = box;
const out = async (line, options) => (await commands.run(line, options)).stdout;
const until = async (holds) => {
    while (!await holds()) await new Promise((resume) => setTimeout(resume, 10));
};
"""


def test_commands_and_terminals(service):
    name = service.node(PRELUDE + r"""
        const who = "echo $(id -un) $HOME $PWD $WIDE $ONE";
        assert.equal(await out(who), "user /home/user /home/user sandbox\n");
        assert.equal(await out(who, {user: "user", cwd: "~/..", envs: {ONE: "é", WIDE: "call"}}),
                     "user /home/user /home call é\n");
        assert.equal(await out(who, {user: "root", cwd: "/"}), "root /root / sandbox\n");
        assert.equal(await out("sudo id -u; cat; echo piped > /dev/stdout"), "0\npiped\n");
        await assert.rejects(out("true", {user: "stranger"}), e2b.AuthenticationError);
        await assert.rejects(out("true", {cwd: "/none"}), e2b.InvalidArgumentError);
        await assert.rejects(out("echo a; echo b >&2; exit 3"),
                             {exitCode: 3, stdout: "a\n", stderr: "b\n", error: "exit status 3"});
        assert.equal((await out("head -c 3000000 /dev/zero")).length, 3000000);
        await assert.rejects(out("sleep 600", {timeoutMs: 200}), e2b.TimeoutError);
        await until(async () => (await commands.list()).length == 0);

        const cat = await commands.run("cat", {background: true, stdin: true, envs: {A: "b"}});
        // One that timed out may start only after its client has given up.
        assert.deepEqual((await commands.list()).filter(({args}) => args[2] != "sleep 600"),
                         [{pid: cat.pid, cmd: "/bin/bash", args: ["-l", "-c", "cat"],
                           envs: {A: "b"}}]);
        await commands.sendStdin(cat.pid, "first");
        await until(() => cat.stdout == "first");
        await cat.disconnect();
        const again = await commands.connect(cat.pid);
        await commands.sendStdin(cat.pid, "x".repeat(300000));
        await commands.closeStdin(cat.pid);
        assert.equal((await again.wait()).stdout, "x".repeat(300000));
        await assert.rejects(commands.connect(cat.pid), e2b.NotFoundError);

        const sleeper = await commands.run("sleep 600 & wait", {background: true});
        await assert.rejects(commands.sendStdin(sleeper.pid, "a"), /not enabled/);
        assert.equal(await sleeper.kill(), true);
        await assert.rejects(sleeper.wait(), {exitCode: -1, error: "signal: killed"});
        assert.equal(await sleeper.kill(), false);

        let screen = "";
        const shell = await pty.create({cols: 90, rows: 20,
                                        onData: (b) => screen += Buffer.from(b)});
        const type = (keys) => pty.sendInput(shell.pid, Buffer.from(keys));
        await type("stty size\n");
        await until(() => screen.includes("20 90"));
        await pty.resize(shell.pid, {cols: 70, rows: 30});
        await type("sh -c 'echo $((6 * 111)); exec sleep 600'\n");
        await until(() => screen.includes("666\r\n"));
        await type("\x03");
        await until(() => /666\r\n[^]*\$ $/.test(screen));
        await type("stty size; exit 4\n");
        await assert.rejects(shell.wait(), {exitCode: 4});
        assert.match(screen, /30 70/);

        await files.write("repo/a", "b");
        await git.init("repo");
        await git.add("repo");
        await git.commit("repo", "First", {authorName: "A", authorEmail: "a@example.test"});
        assert.equal((await git.status("repo")).isClean, true);
        await commands.run("cat; echo survived", {background: true, stdin: true});
        console.log(box.sandboxId);""").strip()

    service.process.kill()
    service.process.wait(PATIENCE)
    service.start()
    service.node(f"const box = await Sandbox.connect({name!r});" + r"""
        const [{pid}] = await box.commands.list(), held = await box.commands.connect(pid);
        await held.closeStdin();
        assert.equal((await held.wait()).stdout, "survived\n");""")
    log = service.world.berm("log", name, "--json").stdout
    assert "echo survived" in log and "berm-envd" not in log
    service.node(f"const box = await Sandbox.connect({name!r});" + """
        await box.kill();
        assert.equal(await box.isRunning(), false);
        await assert.rejects(box.commands.run("true"), e2b.SandboxNotFoundError);""")


def test_files_watches_and_signed_urls(service):
    service.node(PRELUDE + r"""
        const big = require("node:crypto").randomBytes(1500000);
        assert.deepEqual({...await files.write("d/é a.txt", "text")},
                         {path: "/home/user/d/é a.txt", name: "é a.txt", type: "file",
                          metadata: undefined});
        await files.write([{path: "~/d/e/empty", data: ""},
                           {path: "/etc/big", data: new Blob([big])}]);
        await files.write("zipped", new Blob([big]).stream(), {gzip: true});
        await files.write("/etc/streamed", new Blob([big]).stream(), {user: "root"});
        for (const path of ["/etc/big", "zipped", "/etc/streamed"])
            assert.ok(big.equals(await files.read(path, {format: "bytes", gzip: true})));
        const stream = await files.read("d/é a.txt", {format: "stream"});
        assert.equal(await new Response(stream).text(), "text");
        assert.equal(await files.read("d/e/empty"), "");
        assert.match(await files.read("/proc/self/status"), /^Name:/);
        await assert.rejects(files.read("none"), e2b.FileNotFoundError);
        await assert.rejects(files.read("d"), e2b.InvalidArgumentError);
        await assert.rejects(files.write("d", new Blob([big])), e2b.InvalidArgumentError);
        await assert.rejects(files.read("d", {user: "stranger"}), e2b.AuthenticationError);

        await out("ln -s e d/link; touch -d @86400 d/e/empty");
        const paths = async (depth) => (await files.list("d",
                                                         {depth})).map((e) => e.path.slice(13));
        assert.deepEqual(await paths(1), ["e", "link", "é a.txt"]);
        assert.deepEqual(await paths(2), ["e", "e/empty", "link", "é a.txt"]);
        assert.deepEqual(await files.getInfo("d/e/empty"), {
            name: "empty", type: "file", path: "/home/user/d/e/empty", size: 0, mode: 0o644,
            permissions: "-rw-r--r--", owner: "user", group: "user",
            modifiedTime: new Date(86400000),
            symlinkTarget: undefined, metadata: undefined});
        assert.equal((await files.getInfo("d/link")).symlinkTarget, "/home/user/d/e");
        const marked = files.write("marked", "a", {metadata: {Kind: "b"}});
        if (process.env.TIER == "process") assert.deepEqual((await marked).metadata, {kind: "b"});
        else await marked.catch((e) => assert.match(e.message, /not supported/));
        assert.deepEqual([await files.makeDir("m/n"), await files.makeDir("m/n")], [true, false]);
        assert.equal((await files.rename("d", "m/o/d")).type, "dir");
        await assert.rejects(files.rename("d", "e"), e2b.FileNotFoundError);
        await files.remove("m/o");
        await files.remove("m/o/d");
        assert.deepEqual([await files.exists("m/o"), await files.exists("m")], [false, true]);

        const seen = new Set();
        const watch = await files.watchDir("m",
                                           (e) => seen.add(`${e.type} ${e.name} ${e.entry?.type}`),
                                           {recursive: true, includeEntry: true});
        await files.write("m/n/new/f", "a");
        await until(() => seen.has("create n/new/f file"));
        await out("cd m/n/new; echo >> f; chmod 600 f; mv f g; rm g");
        await until(() => seen.has("remove n/new/g undefined"));
        for (const event of ["write n/new/f", "chmod n/new/f", "rename n/new/f", "create n/new/g"])
            assert.ok([...seen].some((told) => told.startsWith(event)), event);
        await watch.stop();
        await assert.rejects(files.watchDir("none", () => {}), e2b.FileNotFoundError);

        const body = new FormData();
        body.append("file", new Blob(["<script>"]), "ignored");
        const upload = await box.uploadUrl("a.html", {useSignatureExpiration: 600});
        assert.equal((await fetch(upload, {method: "POST", body})).status, 200);
        const several = async (...names) => {
            const form = new FormData();
            names.forEach((name) => form.append("file", new Blob([name]), name));
            return (await fetch(await box.uploadUrl(), {method: "POST", body: form})).json();
        };
        assert.deepEqual((await several("z", "y", "x")).map((e) => e.name), ["z", "y", "x"]);
        assert.match((await several("z", "y", "z")).message, /twice in one upload/);
        const url = await box.downloadUrl("a.html"), page = await fetch(url);
        assert.deepEqual([await page.text(), page.headers.get("content-security-policy"),
                          page.headers.get("x-content-type-options")],
                          ["<script>", "sandbox", "nosniff"]);
        for (const [range, status, text] of [["1-3", 206, "scr"], ["-2", 206, "t>"], ["8-", 416]]) {
            const part = await fetch(url, {headers: {range: "bytes=" + range}});
            assert.deepEqual([part.status, text && await part.text()], [status, text]);
        }
        for (const wrong of [upload, url.replace("a.html", "zipped"), url + "&username=root",
                             await box.downloadUrl("a.html", {useSignatureExpiration: -5})])
            assert.equal((await fetch(wrong)).status, 401);
        assert.equal((await fetch(url, {method: "POST", body})).status, 401);""",
                 env={"TIER": service.world.tier})


class Box:
    def __init__(self, service, **options):
        made = service.request("POST", "/sandboxes",
                               {"templateID": "base", "secure": True, **options},
                               status=201).data
        self.service, self.made, self.id = service, made, made["sandboxID"]

    def request(self, method, path, body=None, status=200, **headers):
        fields = {"E2b-Sandbox-Id": self.id, "X-Access-Token": self.made["envdAccessToken"],
                  **{name.replace("_", "-"): value for name, value in headers.items()}}
        return self.service.request(method, path, body, key=None, status=status, headers=fields)

    def call(self, name, status=200, **message):
        return self.request("POST", name, message, status).data

    def start(self, message):
        """The bytes of a request that starts a command."""
        text = json.dumps(message).encode()
        head = (f"POST /process.Process/Start HTTP/1.1\r\nHost: 49983-{self.id}.localhost\r\n"
                f"X-Access-Token: {self.made['envdAccessToken']}\r\nKeepalive-Ping-Interval: 1\r\n"
                f"Content-Type: application/connect+json\r\n"
                f"Content-Length: {len(text) + 5}\r\n\r\n")
        return head.encode() + struct.pack(">BI", 0, len(text)) + text

    def stream(self, name, *messages, **headers):
        texts = [json.dumps(message).encode() for message in messages]
        rest = self.request("POST", name,
                            b"".join(struct.pack(">BI", 0, len(t)) + t for t in texts),
                            Content_Type="application/connect+json", **headers).data
        answers = []
        while rest:
            end = 5 + struct.unpack(">I", rest[1:5])[0]
            answers.append(json.loads(rest[5:end]))
            rest = rest[end:]
        return answers


def hears(client, word):
    """Whether it comes in the response, however that is cut into chunks."""
    with http.client.HTTPResponse(client) as response:
        response.begin()
        heard = b""
        while word not in heard and (piece := response.read1()):
            heard = heard[-len(word):] + piece
    return word in heard


SERVER = r"""
import http.server, json
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/garbage":
            return self.wfile.write(b"HTTP/1.1 200 OK\r\nA\0: b\r\n\r\n")
        if self.path == "/upgrade":
            self.wfile.write(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n"
                             b"Connection: Upgrade\r\n\r\nhi ")
            return self.wfile.write(self.rfile.read().upper())
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\nSet-Cookie: a=b\r\n"
                         b"Set-Cookie: c=d; Domain=localhost\r\n\r\n"
                         + json.dumps(dict(self.headers)).encode())
http.server.HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""


def test_the_calls_that_the_sdk_lacks_and_other_ports(service):
    box = Box(service, envVars={"A": "b"}, network={"allowPublicTraffic": False})
    process, filesystem = "/process.Process/", "/filesystem.Filesystem/"
    box.request("GET", "/envs", status=401, X_Access_Token="wrong")
    box.request("GET", "/", status=401, X_Access_Token="wrong", E2b_Sandbox_Port="49999")
    box.request("GET", "/health", status=204)
    box.request("GET", "/health", status=502, E2b_Sandbox_Id="none")
    box.request("GET", "/health", status=400, E2b_Sandbox_Port="65536")
    assert box.request("GET", "/envs").data["A"] == "b"
    assert box.request("GET", "/metrics").data["mem_used"] > 0

    watcher = box.call(filesystem + "CreateWatcher", path="~")
    box.request("POST", "/files?path=f", b"a" * 5000, Content_Type="application/octet-stream")
    assert {"name": "f", "type": "EVENT_TYPE_CREATE"} in box.call(
        filesystem + "GetWatcherEvents", **watcher)["events"]
    assert box.call(filesystem + "GetWatcherEvents", **watcher) == {"events": []}
    box.call(filesystem + "RemoveWatcher", **watcher)
    assert box.call(filesystem + "RemoveWatcher", 404, **watcher)["code"] == "not_found"
    packed = box.request("GET", "/files?path=f", Accept_Encoding="gzip").data
    assert gzip.decompress(packed) == b"a" * 5000
    box.request("POST", "/files?path=f", b"no gzip", 400, Content_Encoding="gzip",
                Content_Type="application/octet-stream")

    start = {"process": {"cmd": "sh",
                         "args": ["-c", "exec python3 -c \"$(head -c $0)\"", str(len(SERVER))]},
             "tag": "web"}
    with socket.create_connection(("127.0.0.1", service.port), PATIENCE) as client:
        client.sendall(box.start(start))
        assert hears(client, b"keepalive")
    web = {"process": {"tag": "web"}}
    data = {"input": {"stdin": base64.b64encode(SERVER.encode()).decode()}}
    assert box.stream(process + "StreamInput", {"start": web}, {"data": data}) == [{}, {}]
    answers = box.stream(process + "Connect", web, Connect_Timeout_Ms="50")
    assert answers[-1]["error"]["code"] == "deadline_exceeded"

    host = f"8000-{box.id}.localhost"
    token = box.made["trafficAccessToken"]
    by_host = {"Host": host, "E2B-Traffic-Access-Token": token}
    service.request("GET", "/", headers={"Host": host}, status=403)
    wait_until(lambda: service.request("GET", "/", headers=by_host, status=None).status == 200,
               "the port")
    page = service.request("GET", "/",
                           headers={**by_host, "Authorization": f"Bearer {service.key}"})
    assert page.data["Host"] == host
    assert service.key not in str(page.data) and token not in str(page.data)
    assert page.getheader("Set-Cookie") == "a=b" and not page.getheader("Content-Security-Policy")
    page = box.request("GET", "/", E2b_Sandbox_Port="8000", E2B_Traffic_Access_Token=token,
                       Cookie="a=b")
    assert "Cookie" not in page.data
    assert not page.getheader("Set-Cookie")
    assert page.getheader("Content-Security-Policy") == "sandbox"
    odd = {**by_host, "Connection": "content-length", "Transfer_Encoding": "chunked"}
    seen = service.request("GET", "/", b"", headers=odd).data
    assert seen["Content-Length"] == "0" and "chunked" not in str(seen)
    service.request("GET", "/garbage", headers=by_host, status=502)
    closed = service.request("GET", "/", headers={**by_host, "Host": "9" + host[1:]}, status=502)
    assert closed.data["port"] == 9000
    with socket.create_connection(("127.0.0.1", service.port), PATIENCE) as client:
        client.sendall(f"GET /upgrade HTTP/1.1\r\nHost: {host}\r\n"
                       f"E2B-Traffic-Access-Token: {token}\r\n"
                       "Upgrade: websocket\r\nConnection: Upgrade\r\n\r\n".encode())
        answer = client.makefile("rb")
        assert b" 101 " in answer.readline()
        client.sendall(b"there")
        client.shutdown(socket.SHUT_WR)
        assert answer.read().endswith(b"\r\n\r\nhi THERE")
    box.call(process + "SendSignal", signal="SIGNAL_SIGTERM", **web)
    wait_until(lambda: box.call(process + "List") == {"processes": []}, "its end")


def test_what_is_granted_to_a_sandbox_is_not_public(service):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        policy = service.world.top / "key.yaml"
        policy.write_text(f"network:\n  allow: ['localhost:{port}']\n")
        service.key = service.new_key("granted", "--policy", str(policy))
        box = Box(service)
        line = {"cmd": "bash", "args": ["-c", f"echo inside > /dev/tcp/127.0.0.1/{port}"]}
        answers = box.stream("/process.Process/Start", {"process": line})
        assert answers[-2]["event"]["end"]["exitCode"] == 0
        listener.settimeout(PATIENCE)
        listener.accept()[0].close()
        refusal = box.request("GET", "/", status=502, E2b_Sandbox_Port=str(port))
        assert "not open" in refusal.data["message"]


def test_a_reader_that_stalls_holds_up_its_command_and_nothing_else(service):
    box = Box(service)
    with socket.create_connection(("127.0.0.1", service.port), PATIENCE) as client:
        client.sendall(box.start({"process": {"cmd": "yes"}, "tag": "flood"}))
        wait_until(lambda: box.call("/process.Process/List")["processes"], "its start")
        pid = box.call("/process.Process/List")["processes"][0]["pid"]
        status = f"/files?path=/proc/{pid}/status"
        wait_until(lambda: b"(sleeping)" in box.request("GET", status).data, "its stall")
        box.call("/process.Process/SendSignal", signal="SIGNAL_SIGKILL", process={"tag": "flood"})
        assert hears(client, b"signal: killed")
