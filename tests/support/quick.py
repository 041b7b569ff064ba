"""Gives the `quick` marker to the tests that tests/quick.txt lists."""

from pathlib import Path

import pytest

_LINES = (Path(__file__).parents[1] / "quick.txt").read_text().splitlines()
LISTED = tuple(f"tests/{line}" for line in _LINES if line and not line.startswith("#"))
TIER = pytest.StashKey[list[pytest.Function]]()


# This must run before `-m` selects by marker.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    config.stash[TIER] = [item for item in items if item.nodeid.startswith(LISTED)]
    for item in config.stash[TIER]:
        item.add_marker("quick")
