"""What each release left behind, killed in mid-load, must still resume."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

RELEASES = sorted(path for path in Path(__file__).parent.glob("[0-9]*"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_job_stored_by_an_earlier_release_resumes(transfer, release):
    transfer.home.mkdir()
    files = {name: transfer.folder / f"{name}.sqlite" for name in ("source", "target")}
    for name, path in (files | {"tracking": transfer.home / "tracking.sqlite"}).items():
        dump = (release / f"{name}.sql").read_text().replace("{folder}", str(transfer.folder))
        with closing(sqlite3.connect(path)) as database:
            database.executescript(dump)

    assert transfer.status()["state"] == "crashed"
    report = transfer("resume", "job", "--json").json

    assert (report["rows"], report["attempt"]["rows"]) == (12, 4)
    source, target = (
        sqlite3.connect(path).execute("SELECT * FROM dense ORDER BY id").fetchall()
        for path in files.values()
    )
    assert source == target
