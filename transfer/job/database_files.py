"""Which engine a database file belongs to."""

from pathlib import Path


def engine_of(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        header = file.read(16)
    return "sqlite" if header == b"SQLite format 3\0" else "duckdb" if b"DUCK" in header else None
