import shutil
from datetime import datetime
from decimal import Decimal

import pytest


def plain(value):
    """SQLite keeps Chinook's prices as floats and its dates as text."""
    if isinstance(value, float):
        return Decimal(repr(value))
    return str(value) if isinstance(value, datetime) else value


@pytest.mark.parametrize("into", ["duckdb", "postgres"])
@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_chinook_arrives_row_for_row(transfer, database, samples, engine, into):
    source, target = database(engine), database(into)
    if engine == "sqlite":
        shutil.copyfile(samples / "chinook/Chinook_Sqlite.sqlite", source.path)
    else:
        script = (samples / "chinook/Chinook_PostgreSql_SerialPKs.sql").read_text("utf-8-sig")
        source.run(script.partition("\\c chinook_serial;")[2])
    assert transfer.start(source, target, "--json", installed=True).json["rows"] == 15_607
    ours, theirs = (
        {
            table: sorted((tuple(map(plain, row)) for row in rows.elements()), key=lambda r: r[:2])
            for table, rows in side.contents().items()
        }
        for side in (source, target)
    )
    assert len(ours) == 11
    assert ours == theirs
    transfer("verify", "job")
