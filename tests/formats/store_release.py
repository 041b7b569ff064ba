"""Stores a job of each kind as this version leaves it. Run it once, for a release:

    pytest tests/formats/store_release.py

It is written as tests to have their servers. Its name keeps it out of the suite.
"""

from importlib.metadata import version
from pathlib import Path

import pytest

from tests.formats import cases, servers, stored
from tests.support.command import KILLED


@pytest.mark.parametrize(
    ("case", "newer"), [pytest.param(case, case.newer, id=case.name) for case in cases.CASES]
)
def test_store(case, transfer, database):
    source, target = (servers.make(database, getattr(case, r), r) for r in ("source", "target"))
    first, later = cases.schema_and_rows(case.source), []
    source.run(*first)
    cases.enable_feed(case, source)
    (transfer.folder / "job.toml").write_text(cases.job_text(case, source, target))
    if case.feed:
        transfer("start", "job.toml")
        later = cases.FIRST_CHANGES
        for statement in later:
            source.run(statement)
        if case.feed == "cdc":
            source.controls.capture.scan()
        transfer("sync", "job")
    else:
        transfer("start", "job.toml", fail="after-commit:4", expect=KILLED)
    folder = Path(__file__).parent / version("bulk-transfer") / case.name
    stored.save(folder, case, transfer, source, target, [first, later])
