"""Which characters a database that is not in UTF-8 can hold."""

from collections.abc import Iterable
from contextlib import closing

from transfer.engines.postgres.driver.connection import Connection, Server
from transfer.errors import Failed

_SUPPORTED: dict[str, dict[str, bool]] = {}
"""Whether a character can be stored, by encoding and then character."""


def lacking(server: Server, encoding: str, characters: Iterable[str]) -> set[str]:
    """The server is asked, since Python's codecs of the same names have other repertoires."""
    supported = _SUPPORTED.setdefault(encoding, {})
    unusual = {each for each in set(characters) if not each.isascii()}
    if unknown := "".join(each for each in unusual if each not in supported):
        # The session that asks may be in the middle of a COPY, and so cannot be used.
        with closing(Connection(server)) as connection:
            _learn(connection, unknown, supported)
    return {each for each in unusual if not supported[each]}


def _learn(connection: Connection, characters: str, supported: dict[str, bool]) -> None:
    try:
        # Some characters are taken, but come back as others.
        kept = connection.execute("SELECT ?::text", [characters]) == [(characters,)]
    except Failed:
        kept = False
    if kept or len(characters) == 1:
        supported.update(dict.fromkeys(characters, kept))
    else:
        half = len(characters) // 2
        _learn(connection, characters[:half], supported)
        _learn(connection, characters[half:], supported)
