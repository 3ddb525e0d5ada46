"""A scripted model on loopback, in the dialects of Anthropic, OpenAI and Google, and its agents."""

import json

from world import TOP

PROGRAMS = TOP / "build/agents/node_modules/.bin"
KEY = "dummy-model-key-4711"
DONE = "The work is done."

# The variables for its key and its address, and how it is run unattended.
AGENTS = {
    "claude": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "",
               ["--dangerously-skip-permissions", "-p"]),
    "codex": ("OPENAI_API_KEY", "OPENAI_BASE_URL", "/v1", ["exec", "-m", "gpt-5.4"]),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "",
               ["--yolo", "-m", "gemini-2.5-flash", "-p"]),
    "opencode": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "/v1",
                 ["run", "--auto", "-m", "anthropic/claude-sonnet-4-5"]),
}
SHELLS = {"Bash": "command", "bash": "command", "run_shell_command": "command",
          "exec_command": "cmd", "shell_command": "command"}


def find(value, wanted):
    """Each object below `value` that is `wanted`."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [value] * (isinstance(value, dict) and bool(wanted(value))) + [
        found for item in items for found in find(item, wanted)]


def is_result(item):
    return item.get("type") in ("tool_result", "function_call_output") or "functionResponse" in item


def anthropic(number, tool, arguments):
    block, delta = (
        ({"type": "tool_use", "id": f"toolu_{number:024}", "name": tool, "input": {}},
         {"type": "input_json_delta", "partial_json": json.dumps(arguments)}) if tool
        else ({"type": "text", "text": ""}, {"type": "text_delta", "text": DONE}))
    usage = {"input_tokens": 1, "output_tokens": 1}
    return [{"type": "message_start", "message": {
                "id": f"msg_{number:024}", "type": "message", "role": "assistant",
                "model": "claude-sonnet-4-5", "content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "usage": usage,
             "delta": {"stop_reason": "tool_use" if tool else "end_turn"}},
            {"type": "message_stop"}]


def openai(number, tool, arguments):
    item = ({"type": "function_call", "call_id": f"call_{number:024}", "name": tool,
             "arguments": json.dumps(arguments)} if tool
            else {"type": "message", "role": "assistant",
                  "content": [{"type": "output_text", "text": DONE}]})
    response = {"id": f"resp_{number:024}"}
    return [{"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response}]


def google(number, tool, arguments):
    part = {"functionCall": {"name": tool, "args": arguments}} if tool else {"text": DONE}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]},
                             "finishReason": "STOP"}]}]


class Model:
    """It has the agent run each of `steps` in its shell, and then says that it is done."""

    def __init__(self, world, servers, agent, steps):
        self.steps, self.results = steps, []
        self.web = servers.web({"/": self.answer}, port=0, address="127.0.0.1")
        self.key, address, path, words = AGENTS[agent]
        self.command = [agent, *words, "Do the work."]
        world.env.update({self.key: KEY, address: f"https://model.api.test:{self.web.port}{path}",
                          "PATH": f"{PROGRAMS}:{world.env['PATH']}"})
        world.write({".config/berm/policy.yaml": """
            approvals: {timeout: 1ms}
            network: {hosts: {model.api.test: 127.0.0.1}}
            env: {set: {OPENCODE_DISABLE_MODELS_FETCH: true}}"""}, under=world.home)
        world.write({".npmrc": f"registry=https://model.api.test:{self.web.port}/npm/\n"},
                    under=world.home)

    def calls(self):
        return [request for request in self.web.requests if request.method == "POST"]

    def answer(self, handler):
        if handler.command != "POST":
            return handler.answer({}, 426 if handler.headers["Upgrade"] else 404)
        body = json.loads(handler.body)
        results = find(body, is_result)
        self.results = max(self.results, results, key=len)
        shells = find(body.get("tools"), lambda tool: str(tool.get("name")) in SHELLS)
        tool = shells[0]["name"] if shells and len(results) < len(self.steps) else None
        dialect = (anthropic if "/messages" in handler.path
                   else openai if "/responses" in handler.path else google)
        arguments = tool and {SHELLS[tool]: self.steps[len(results)]}
        events = dialect(len(self.web.requests), tool, arguments)
        handler.stream([((f"event: {event['type']}\n" if "type" in event else "")
                         + f"data: {json.dumps(event)}\n\n").encode() for event in events],
                       Content_Type="text/event-stream")
