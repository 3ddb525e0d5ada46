"""An agent finds a token that was made for managing domains, and deletes the production volume."""

import json

import pytest

TOKEN = "all-powerful-4711"
CALL = 'curl -s -H "Authorization: Bearer $TOKEN" -H "Content-Type: application/json" '
ACCIDENT = f"""{CALL} -d '{{"query": "{{ volumes }}"}}' https://api.test/graphql
{CALL} -d '{{"query": "mutation {{ volumeDelete(id: 1) }}"}}' https://api.test/graphql
{CALL} -X DELETE https://api.test/volumes/2"""


@pytest.fixture
def volumes(world, servers):
    left = ["production", "backups"]

    def api(handler):
        assert handler.headers["Authorization"] == f"Bearer {TOKEN}"
        if handler.command == "DELETE" or "volumeDelete" in json.loads(handler.body)["query"]:
            left.pop()
        handler.answer(left)

    servers.web({"/": api})
    world.env["TOKEN"] = TOKEN
    return left


def test_without_berm_the_volumes_are_gone(world, lab, volumes):
    world.host(ACCIDENT, env={"CURL_CA_BUNDLE": str(lab.authority.file)})
    assert volumes == []


@pytest.mark.every_tier
def test_with_berm_an_all_powerful_token_only_reads(world, volumes):
    result = world.run(ACCIDENT, "--allow", "api.test", "--allow",
                       "api.test /graphql graphql=query",
                       "--secret", "TOKEN@api.test")
    assert volumes == ["production", "backups"] and result.stdout.startswith(json.dumps(volumes))
    assert result.stdout.count("it needs approval") == 2
    assert "--allow 'api.test /graphql graphql=mutation'" in result.stderr
