import os
import subprocess

import pytest

from tests.support import shop
from tests.support.servers import free_port


@pytest.fixture
def shop_file(sqlite):
    shop.fill_dense(sqlite, 5)
    return sqlite.path.rename(sqlite.path.with_name("shop.db"))


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("start j --from nope.sqlite --to out.duckdb", 1, "nope.sqlite does not exist"),
        ("start j --from sqlite:///nope.db --to out.duckdb", 1, "nope.db does not exist"),
        ("start j --from sqlite://shop.db --to out.duckdb", 2, "sqlite:///relative/path"),
        ("start j --from oracle://h/d --to out.duckdb", 2, "oracle:// cannot be a source"),
        ("start j --from postgresql://u:pw@127.0.0.1:port/d --to out.duckdb", 2, "not a valid URL"),
        ("start j --from postgresql:/u:pw@127.0.0.1/d --to out.duckdb", 2, "neither a URL nor"),
        ("start j --from postgresql://127.0.0.1:{port}/d --to out.duckdb", 1, "Connection refused"),
        ("start j --from postgresql://127.0.0.1:{port}/d?x=1 --to out.duckdb", 2, 'option "x"'),
        ("start j --from ${{NOPE}} --to out.duckdb", 2, "${NOPE}, which is not set"),
        ("start j --from notes.txt --to out.duckdb", 2, "not a SQLite or DuckDB file"),
        ("start j --from sqlite:///notes.txt --to out.duckdb", 1, "not a database"),
        ("start j --from shop.db --to duckdb:///notes.txt", 1, "not a DuckDB file"),
        ("start j --from shop.db --to nowhere/out.duckdb", 1, "nowhere does not exist"),
        ("start j --from shop.db --to duckdb:///./shop.db", 2, "same database"),
        ("start j --from shop.db --to out.duckdb --table dnese", 2, "Did you mean dense?"),
        ("start j --from shop.db --to out.duckdb --exclude secrets", 2, "matches no table"),
        ("start j --from shop.db --to out.duckdb --exclude *", 2, "Every table is excluded"),
        ("start j --from shop.db --to out.duckdb --workers 0", 2, '"workers"'),
        ("start j --from shop.db --to out.duckdb --locking none", 2, "update-lock"),
        ("start ../j --from shop.db --to out.duckdb", 2, "a job's name"),
        ("start j --from shop.db", 2, "both --from and --to"),
        ("start j --form shop.db", 2, "--from"),
        ("start nope.toml", 2, "No such file"),
        ("resume j", 2, 'no job named "j"'),
        ("stop j", 2, 'no job named "j"'),
        ("frobnicate", 2, "No such command"),
    ],
)
def test_bad_input_is_named_and_creates_nothing(transfer, shop_file, line, code, words):
    (transfer.folder / "notes.txt").write_text("Not a database, however long it goes on. " * 200)
    before = {path: path.read_bytes() for path in transfer.folder.glob("*.*")}
    result = transfer(*line.format(port=free_port()).split(), "--json", expect=code)
    assert words in result.err
    assert result.json["error"] in result.err
    assert ":pw@" not in result.err + result.out
    assert {path: path.read_bytes() for path in transfer.folder.glob("*.*")} == before


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"wokers = 2", 'unknown key "wokers"; did you mean "workers"?'),
        (b"source = 'x'", 'did you mean "from"?'),
        (b"workers = 'many'", '"workers" should be a valid integer'),
        (b"workers = true", '"workers" must be a number'),
        (b"table = 5", "a name or a list"),
        (b"table = orders", "line 3"),
        (b'table = "C:\\temp\\new"', "single quotes"),
        (b"chunk-rows = 1\nchunk_rows = 2", "twice"),
        (b"# caf\xe9", "not UTF-8"),
        (b"#" * 2**20, "1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_job_file_is_explained(transfer, shop_file, text, words):
    (transfer.folder / "job.toml").write_bytes(b"from = 'shop.db'\nto = 'out.duckdb'\n" + text)
    assert words in transfer("start", "job.toml", expect=2).err


def test_a_job_file_as_windows_saves_it_works_from_any_folder(transfer, shop_file):
    text = (
        "From = 'shop.db '\r\nto = '${OUT}.duckdb'\r\nlocking = 'Update_Lock'\r\nchunk-rows = 2\r\n"
    )
    file = transfer.folder / "Nightly.TOML"
    file.write_bytes(b"\xef\xbb\xbf" + text.encode())
    report = transfer("start", file, "--json", cwd="/", env={"OUT": "a b"}).json
    assert (report["name"], report["locking"], report["rows"]) == ("Nightly", "update-lock", 5)
    assert (transfer.folder / "a b.duckdb").exists()
    assert transfer("status", file, "--json").json["tables"][0]["chunks"] == 3


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "tmpfs", folder]).returncode:
        pytest.skip("mounting a small file system needs root")
    yield folder, lambda: subprocess.run(["mount", "-o", "remount,size=200m", folder], check=True)
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill_randomly(database):
    database.run("PRAGMA journal_mode = WAL", "CREATE TABLE t (id INTEGER PRIMARY KEY, b BLOB)")
    database.insert("t", [(i, os.urandom(2000)) for i in range(4000)])


def test_a_full_disk_under_duckdb_loses_nothing(transfer, sqlite, duck, small_disk):
    folder, make_room = small_disk
    duck.path = folder / "out.duckdb"
    fill_randomly(sqlite)
    assert "disk is full" in transfer.start(sqlite, duck.path, *shop.CHUNKS, expect=1).err
    make_room()
    assert transfer("resume", "job", "--json").json["attempt"]["rows"] < 4000
    assert duck.contents() == sqlite.contents()


def test_a_full_disk_under_the_state_folder_loses_nothing(transfer, sqlite, duck, small_disk):
    folder, make_room = small_disk
    transfer.environment["TRANSFER_HOME"] = str(folder)
    fill_randomly(sqlite)
    transfer.interrupt(sqlite, duck, *shop.CHUNKS)
    subprocess.run(f"cat /dev/zero > {folder}/filler 2> /dev/null", shell=True)
    failed = transfer("resume", "job", expect=1)
    assert "disk" in failed.err or "No space" in failed.err
    make_room()
    transfer("resume", "job")
    assert duck.contents() == sqlite.contents()
