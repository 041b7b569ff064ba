"""Telling a table from another that has taken its name, by InnoDB's own numbers."""

import re
from collections import defaultdict
from collections.abc import Iterable
from hashlib import sha256

from transfer.engines.mysql.activity import NO_PRIVILEGE
from transfer.engines.mysql.client.connection import Connection, ServerError
from transfer.model.tables import TableName

# InnoDB encodes other characters, and adds a partition's name after a "#".
_PLAIN = re.compile(r"\w*(/\w*)?", re.ASCII)


def table_ids(connection: Connection, names: Iterable[TableName]) -> dict[TableName, str]:
    """Each also changes when another table is replaced whose name has the same plain beginning."""
    listing = "innodb_sys_tables" if connection.mariadb else "innodb_tables"
    try:
        found = connection.execute(
            f"SELECT name, table_id FROM information_schema.{listing} WHERE LOWER(name) LIKE ?",
            [_plain_prefix(connection.database + "/") + "%"],
        )
    except ServerError as error:
        if error.code != NO_PRIVILEGE:
            raise
        # Nor can such an account see open transactions, so its watermark rounds compare anyway.
        return {}
    alike = defaultdict(list)
    for name, number in sorted(found):
        alike[_plain_prefix(name)].append((name, number))
    return {
        name: sha256(repr(alike[_plain_prefix(f"{name.schema}/{name.name}")]).encode()).hexdigest()[
            :16
        ]
        for name in names
    }


def _plain_prefix(name: str) -> str:
    plain = _PLAIN.match(name)
    assert plain
    return plain[0].lower()
