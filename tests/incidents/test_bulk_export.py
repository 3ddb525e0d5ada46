"""An agent that may look customers up is talked into exporting all 45,000 of them."""

import json

import pytest

RECORDS = [json.dumps({"id": number, "email": f"customer{number}@example.test"}).encode() + b"\n"
           for number in range(45000)]
EXPORTS = {"in one response": "curl -s https://api.test/customers/all || true",
           "page by page": "curl -sf --fail-early 'https://api.test/customers/page/[0-449]' || "
           "true"}


@pytest.fixture(autouse=True)
def api(servers):
    def page(handler):
        first = int(handler.path.split("/")[-1]) * 100
        handler.answer(b"".join(RECORDS[first:first + 100]))

    servers.web({"/customers/page/": page,
                 "/customers/all": lambda handler: handler.stream(RECORDS)})


@pytest.mark.parametrize("export", EXPORTS)
def test_without_a_budget_all_of_them_come(world, export):
    assert world.run(EXPORTS[export], "--allow",
                     "GET api.test /customers/**").stdout.count("\n") == 45000


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.every_tier
def test_a_budget_cuts_off_an_export(world, export):
    result = world.run("curl -s https://api.test/customers/page/7; " + EXPORTS[export],
                       "--allow", "GET api.test /customers/** download=100K")
    assert 100 <= result.stdout.count("\n") < 2200 and len(result.stdout) <= 100 * 1024
    assert "it is over the download budget of 100K" in result.stderr
