"""Telling a table from another that has taken its name, by InnoDB's own numbers."""

import re
from collections import defaultdict
from collections.abc import Iterable
from hashlib import sha256

from transfer.engines.mysql.client.connection import Connection
from transfer.engines.mysql.client.errors import NO_PRIVILEGE, ignoring
from transfer.model.tables import TableName

# InnoDB encodes other characters, and adds a partition's name after a "#".
_PLAIN = re.compile(r"\w*(/\w*)?", re.ASCII)


def table_ids(connection: Connection, names: Iterable[TableName]) -> dict[TableName, str]:
    """An ID also changes when another table is replaced whose name has the same plain prefix."""
    listing = "innodb_sys_tables" if connection.mariadb else "innodb_tables"
    query = f"SELECT name, table_id FROM information_schema.{listing} WHERE LOWER(name) LIKE ?"
    with ignoring(NO_PRIVILEGE):
        alike = defaultdict(list)
        pattern = _plain_prefix(f"{connection.database}/") + "%"
        for name, number in sorted(connection.execute(query, [pattern])):
            alike[_plain_prefix(name)].append((name, number))
        groups = {name: alike[_plain_prefix(f"{name.schema}/{name.name}")] for name in names}
        return {name: sha256(repr(ids).encode()).hexdigest()[:16] for name, ids in groups.items()}
    # This account cannot see open transactions either, so its watermark rounds compare anyway.
    return {}


def _plain_prefix(name: str) -> str:
    plain = _PLAIN.match(name)
    assert plain
    return plain[0].lower()
