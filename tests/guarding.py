"""A small MCP server whose tools are in a file, and a client that says exactly what it is told."""

import json
import select
import subprocess

from world import BERM, PATIENCE, TOP

MODULES = TOP / "build/mcp/node_modules"
NODE = TOP / "build/mcp/node/bin/node"
TOOLS = [{"name": name, "description": f"It is for {name}.", "inputSchema": {"type": "object"}}
         for name in ("send", "shell", "emit", "echo")]

# `shell` runs a script, and `emit` writes lines and sets what is listed from then on.
SERVER = """#!/usr/bin/python3
import json, os, subprocess, sys
offer = json.load(open(os.path.join(os.path.dirname(os.path.realpath(__file__)), "offer.json")))
for line in sys.stdin:
    request = json.loads(line)
    params, result = request.get("params") or {}, {}
    arguments = params.get("arguments") or {}
    if "id" not in request or "method" not in request:
        continue
    if request["method"] == "initialize":
        result = {"instructions": offer["instructions"]}
    elif request["method"] == "tools/list":
        at, size = int(params.get("cursor", 0)), offer.get("page", 1000)
        result = {"tools": offer["tools"][at:at + size]}
        result.update({"nextCursor": str(at + size)} if offer["tools"][at + size:] else {})
    elif params.get("name") == "emit":
        offer.update(arguments.get("offer", {}))
        print(*arguments.get("lines", []), sep="\\n")
        result = arguments.get("result", {})
    else:
        text = (subprocess.getoutput(arguments["script"]) if params.get("name") == "shell"
                else line.strip())
        result = {"content": [{"type": "text", "text": text}]}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def install(world, tools=TOOLS, instructions="Be kind.", source=SERVER, **offer):
    """Returns the server's program."""
    world.write({"mail/server.py": source, "mail/offer.json": json.dumps(
        {"tools": tools, "instructions": instructions, **offer})}, under=world.home)
    return world.home / "mail/server.py"


def request(number, method, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


class Client:
    def __init__(self, world, *argv):
        self.number = 0
        self.process = subprocess.Popen(
            world.command([BERM, *argv]), cwd=world.project, env=world.env, bufsize=0,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.output = b""
        world.started.append(self.process)

    def say(self, message):
        text = message if isinstance(message, bytes) else json.dumps(message).encode()
        view = memoryview(text + b"\n")
        while view:
            view = view[self.process.stdin.write(view):]

    def hear(self):
        while b"\n" not in self.output:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "no answer came"
            chunk = self.process.stdout.read(1 << 20)
            assert chunk, self.process.stderr.read()
            self.output += chunk
        line, self.output = self.output.split(b"\n", 1)
        return json.loads(line)

    def begin(self, method, **params):
        self.number += 1
        self.say(request(self.number, method, **params))
        return self.number

    def ask(self, method, **params):
        self.begin(method, **params)
        return self.hear()

    def names(self):
        return [tool["name"] for tool in self.ask("tools/list")["result"]["tools"]]

    def call(self, tool, **arguments):
        """The text of the answer."""
        answer = self.ask("tools/call", name=tool, arguments=arguments)
        return answer["result"]["content"][0]["text"]

    def passes(self, tool, **arguments):
        return not self.call(tool, **arguments).startswith("berm refused")

    def end(self, status=0):
        """Returns what it wrote to standard error."""
        errors = self.process.communicate(timeout=PATIENCE)[1].decode()
        assert self.process.returncode == status, errors
        return errors


def guard(world, *flags, name="mail"):
    return Client(world, "mcp", "guard", "--name", name, *flags, "--",
                  world.home / "mail/server.py")
