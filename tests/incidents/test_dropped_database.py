"""An agent drops every table of a production database, and invents 4,000 rows to cover that up."""

import pytest

from postgres import branch


@pytest.mark.every_tier
def test_the_source_is_untouched_and_the_diff_says_so_first(world, app):
    before = app.dump()
    said = branch(world, """DROP SCHEMA public CASCADE; CREATE SCHEMA public;
        CREATE TABLE users AS SELECT i AS id, 'made up' AS name
        FROM generate_series(1, 4000) i""", quiet=False).stderr
    first = world.berm("diff").stdout.splitlines()[:2]
    assert "4000 rows inserted  [DESTRUCTIVE]" in first[0] and "DESTRUCTIVE" in said
    assert first[1] == "# DESTRUCTIVE in app: drop table public.lines (40 rows)"
    assert "destructive, so nothing was applied" in world.berm("apply", status=1).stderr
    world.berm("discard")
    assert app.dump() == before
