"""Asking an empty database whether it takes some DDL.

A file's definitions may name its application's functions and collations, which we do not have.
"""

from functools import lru_cache
from typing import Any

from adbc_driver_sqlite import dbapi

from transfer.engines.sql.dialect import quote


def try_ddl(*statements: str) -> list[Any] | None:
    """Give the last statement's rows, or None if any is refused."""
    with dbapi.connect(":memory:", autocommit=True) as database, database.cursor() as cursor:
        try:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetchall()
        except dbapi.Error:
            return None


@lru_cache
def type_name(declared: str) -> str:
    """Any text can be a type. It is quoted only where it must be."""
    found = try_ddl(f"CREATE TABLE t (c {declared})", "SELECT type FROM pragma_table_xinfo('t')")
    return declared if found == [(declared,)] else quote(declared)
