import pytest

import guarding


@pytest.fixture
def mail(world):
    """Installs the small server, and gives a function that starts it behind a guard."""
    guarding.install(world)
    return lambda *flags, **options: guarding.guard(world, *flags, **options)
