"""Every policy in the pages loads, and decides as its page says."""

import pytest

import pages
from reader import NOT_FOLLOWED

NO_POLICIES = {*NOT_FOLLOWED, "docs/ci.md"}
POLICIES = [(page, number) for page in pages.NAMES if page not in NO_POLICIES
            for number in range(len(pages.blocks(page, "yaml")))]

RULINGS = {
    ("docs/policy.md", 0): [
        "allow GET https://docs.example.com/", "deny POST https://docs.example.com/",
        "allow GET https://npm.test/tiny", "ask POST https://api.github.com/gists"],
    ("docs/network.md", 0): [
        "allow GET https://raw.github.com/", "deny GET https://github.com/",
        "deny GET https://gist.github.com/", "deny GET https://raw.github.com:8443/",
        "allow POST https://api.example.com:8443/v1/a/b",
        "deny PUT https://api.example.com:8443/v1/a", "deny GET https://api.example.com:8443/v2"],
    ("docs/oversight.md", 0): [
        "allow GET https://api.example.com/mail", "ask POST https://api.example.com/mail",
        "ask DELETE https://api.example.com/mail", "ask GET https://unlisted.test/"],
    ("docs/secrets.md", 0): ["deny GET https://maps.example.com/"],
    ("docs/secrets.md", 1): [
        "allow GET https://api.example.com/v1/issues", "ask POST https://api.example.com/v1/issues",
        "allow POST https://api.example.com/v1/comments",
        "ask DELETE https://api.example.com/v1/comments",
        "allow POST https://git.example.com/a.git/git-upload-pack",
        "deny POST https://git.example.com/a.git/git-receive-pack"],
}


@pytest.mark.parametrize("page, number", sorted({*POLICIES, *RULINGS}))
def test_a_policy_loads_and_decides_as_its_page_says(world, servers, page, number):
    world.write({"datasets/a": "", "out/a": "", "team/rules/a.yar": "", "keys/maps": "a-dummy-key",
                 "bin/revoke-token": "#!/bin/sh\n", ".npmrc": "registry=https://npm.test/\n",
                 ".config/berm/policy.yaml": pages.blocks(page, "yaml")[number]}, under=world.home)
    shown = world.berm("policy", "show")
    assert "policy.yaml" in shown.stdout and shown.stderr == ""
    for ruling in RULINGS.get((page, number), []):
        decision, method, url = ruling.split()
        said = world.berm("policy", "check", "--method", method, url, status=None)
        assert said.stdout.split()[:1] == [decision], (ruling, said)
    assert servers.lab.asked == []
