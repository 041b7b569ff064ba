from collections import Counter
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import shop
from tests.support.command import KILLED, start_line
from transfer.engines.parquet.folder import Folder


@pytest.fixture
def lake(database):
    return database("parquet")


def ids(lake):
    files = lake.path.rglob("*.parquet")
    return Counter(id_ for file in files for id_ in pq.read_table(file)["id"].to_pylist())


def test_a_reader_sees_only_whole_committed_files_once(transfer, sqlite, lake):
    shop.fill_dense(sqlite)
    runner = transfer.spawn(*start_line(sqlite, lake, "--chunk-rows", 5), fail="before-commit:60")
    while runner.poll() is None:
        assert set(ids(lake).values()) <= {1}
    runner.wait(KILLED)
    assert ids(lake).total() <= sum(rows for *_, rows in lake.ledger_chunks()) < 300
    transfer("resume", "job")
    assert ids(lake) == Counter(range(1, 601))
    assert list((lake.path / "_transfer_pending").iterdir()) == []


def test_a_crash_between_commit_and_publishing_is_made_good(tmp_path, monkeypatch):
    with closing(Folder(tmp_path, "run", True, 1)) as folder:
        monkeypatch.setattr(folder, "_publish", lambda: None)
        with folder.transaction():
            (pending := folder.new_file()).write_text("rows")
            folder.put(pending, tmp_path / "t/a.parquet")
    with closing(Folder(tmp_path, "run", False, 1)) as looking:
        looking.sweep()
        assert looking.files(tmp_path / "t") == {tmp_path / "t/a.parquet": pending}
    Folder(tmp_path, "run", True, 1).close()
    assert (tmp_path / "t/a.parquet").read_text() == "rows"


def test_a_tables_name_cannot_leave_the_folder_and_a_stray_file_is_named(transfer, sqlite, lake):
    sqlite.run('CREATE TABLE "../up" AS SELECT 1 AS id', 'CREATE TABLE "_hidden" AS SELECT 2 AS id')
    transfer.start(sqlite, lake)
    assert lake.contents() == sqlite.contents()
    assert not (lake.path.parent / "up").exists()
    pq.write_table(pa.table({"other": [1]}), lake.path / "%5Fhidden/stray.parquet")
    assert 'stray.parquet has no column "id"' in transfer("verify", "job", expect=1).err
