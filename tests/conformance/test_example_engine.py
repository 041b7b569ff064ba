"""What the suite cannot ask of every engine. These also fail in CI if the example is not installed."""

from importlib.metadata import entry_points

import pytest

from tests.support import shop
from tests.support.command import start_line
from tests.support.servers import missing


@pytest.fixture
def feather(database):
    if "feather" not in entry_points(group="transfer.conformance").names:
        missing("the example engine is not installed; scripts/setup dev installs it")
    source = database("feather")
    shop.fill_dense(source)
    return source


@pytest.mark.parametrize("in_place", [False, True])
def test_a_replaced_file_is_read_as_it_was_and_a_rewritten_one_ends_the_snapshot(
    transfer, feather, sqlite, in_place
):
    moment, file = feather.contents(), feather.folder / "dense.feather"
    line = start_line(feather, sqlite, *shop.CHUNKS, "--workers", 1, "--retry-seconds", 0)
    runner = transfer.spawn(*line, fail="after-commit:1:freeze")
    runner.wait_until_frozen()
    if in_place:
        file.write_bytes(b"no longer Arrow")
    else:
        feather.run("UPDATE dense SET n = -1")
    runner.thaw()
    if in_place:
        assert "rewritten" in runner.wait(1).err
        assert "Cannot read" in transfer("resume", "job", expect=1).err
    else:
        runner.wait()
        assert sqlite.contents() == moment
