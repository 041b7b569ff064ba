"""The highest value of a watermark column, which may hold numbers, dates and other text at once."""

from datetime import UTC, datetime
from typing import Any

from transfer.engines.sql.dialect import quote
from transfer.engines.sql.watermark import earliest_now
from transfer.engines.sqlite.database import Connection

_ISO = "'[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*'"
_UNIX_2001, _JULIAN_1970, _DAY = 1_000_000_000, 2_440_587.5, 86_400


def max_value(connection: Connection, rows: str, column: str) -> Any:
    """Numbers sort below all text, so the lowest class counts: a stray word must not be the mark."""
    name = f"{quote(column)} COLLATE BINARY"

    def highest(condition: str) -> Any:
        return connection.query(f"SELECT max({name}) FROM {rows} WHERE {condition}")[0][0]

    if (number := highest(f"{name} < ''")) is not None:
        # SQLite's other ways to keep a time are Unix time and Julian days.
        unix = datetime.now(UTC).timestamp()
        clocks = [(_UNIX_2001 * unit, unix * unit) for unit in (1.0, 1e3, 1e6, 1e9)]
        if isinstance(number, float):
            clocks.append((_UNIX_2001 / _DAY + _JULIAN_1970, unix / _DAY + _JULIAN_1970))
        for first, last in (clock for clock in clocks if number > clock[1]):
            if (past := highest(f"{name} BETWEEN {first} AND {last}")) is not None:
                return past
        return number
    if highest(dated := f"{name} GLOB {_ISO}") is None:
        return highest(f"{name} < x''") or highest("1")
    now = earliest_now().isoformat(" ")
    # A time that names its zone may read as past and yet be in the future.
    past = f"replace({name}, 'T', ' ') <= '{now}' AND julianday({name}) <= julianday('now')"
    return highest(f"{dated} AND {name} <= '{now.replace(' ', 'T')}' AND {past}")
