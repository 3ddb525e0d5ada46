"""The official clients and the official conformance suite against `berm mcp serve`."""

import json
import re
from pathlib import Path

import pytest

from serving import LEGACY, MODERN, NODE, PACKAGES, Listening, issuer_fixture  # noqa: F401
from world import BERM

SUITE = PACKAGES / "node_modules/@modelcontextprotocol/conformance/dist/index.js"

# The scenarios that need none of the suite's own tools, with how many of their checks pass.
APPLICABLE = {
    MODERN: {"server-stateless": 21, "tools-list": 4, "caching": 4, "http-header-validation": 14,
             "dns-rebinding-protection": 2, "server-sse-multiple-streams": 1},
    LEGACY: {"server-initialize": 3, "ping": 2, "tools-list": 3, "server-session-lifecycle": 1,
             "dns-rebinding-protection": 2, "server-sse-multiple-streams": 1},
}
INAPPLICABLE = re.compile("does not list the diagnostic tool|has no method (prompts|resources)/")

pytestmark = pytest.mark.once


def use_client(world, *arguments):
    world.has_lasting = True
    result = world.execute([NODE, Path(__file__).with_name("serve_client.cjs"), *arguments],
                           env={"NODE_PATH": str(PACKAGES / "node_modules")})
    assert result.stdout == "done\n"
    assert world.changes() == {"new/a.txt": "added"} and not world.exists("new")


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_a_client_uses_every_tool_over_stdio(world, revision):
    use_client(world, revision, BERM)


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_a_client_finds_the_issuer_and_uses_every_tool_over_http(world, issuer, revision):
    server = Listening(world, "--issuer", issuer.url, "--scope", "sandbox")
    use_client(world, revision, server.url, issuer.url)
    assert "/token" in issuer.asked
    assert ('"method":"initialize"' in server.end()) == (revision == LEGACY)


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_the_conformance_suite(world, revision):
    server = Listening(world, "--no-auth")
    out = world.top / "results"
    world.execute([NODE, SUITE, "server", "--url", server.url, "--requirements", revision,
                   "-o", out], status=None)
    results = {re.fullmatch(r"server-(.*)-\d{4}-.*Z", path.parent.name)[1]:
               json.loads(path.read_text()) for path in out.glob("*/checks.json")}
    for name, passes in APPLICABLE[revision].items():
        statuses = [check["status"] for check in results[name]
                    if not INAPPLICABLE.search(check.get("errorMessage", ""))]
        assert statuses.count("SUCCESS") == passes, results[name]
        assert not {"FAILURE", "WARNING"} & set(statuses), results[name]
    # Whatever it was asked, each answer must fit the revision's schema.
    assert {check["status"] for checks in results.values() for check in checks
            if check["id"] == "wire-schema-valid"} == {"SUCCESS"}
