"""The highest value of a watermark column, as a literal that every driver takes."""

import re
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from math import floor, isfinite

from transfer.engines.sql.watermark import earliest_now, not_future

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]|$)")


def max_value(ask: Callable[[str], object], column: str, relation: str, dbms: str) -> str | None:
    """`ask` gives a query's one value. The mark is rounded down where it must be."""
    # SQLite's driver would wrap an integer at 32 bits.
    highest = f"quote(MAX({column}))" if dbms == "SQLite" else f"MAX({column})"
    query = f"SELECT {highest} FROM {relation}"
    value = ask(query)
    if latest := _latest(value.strip("'") if isinstance(value, str) else value):
        value = ask(f"{query} WHERE {not_future(column, latest)}")
    if dbms == "SQLite":
        # Some versions spell infinity as a name.
        return None if value in ("NULL", "Inf", "-Inf") else str(value)
    return _literal(value)


def _latest(found: object) -> str | None:
    """If `found` is a time in the future, give the present in the same form."""
    # Like a file, ODBC has no clock.
    now = earliest_now()
    if isinstance(found, datetime):
        return _literal(now) if found.replace(tzinfo=None) > now else None
    if isinstance(found, date):
        return _literal(now.date()) if found > now.date() else None
    if isinstance(found, str) and (iso := _ISO.match(found)):
        text = now.isoformat(iso[1] or " ", "seconds")
        return _literal(text) if found > text else None
    return None


def _literal(value: object) -> str | None:
    if isinstance(value, datetime):
        return f"{{ts '{value.isoformat(' ', 'seconds')[:19]}'}}"
    if isinstance(value, date):
        return f"{{d '{value}'}}"
    if isinstance(value, str):
        return "'" + re.split(r"['\\]", value)[0] + "'"
    if isinstance(value, int | float | Decimal) and isfinite(value):
        return str(floor(value))
    return None
