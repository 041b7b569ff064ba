"""Other clients' open transactions, which InnoDB shows to an account with PROCESS."""

from time import sleep
from typing import NamedTuple
from uuid import uuid4

from transfer.engines.mysql.connection import Connection, Rejected

_NO_PRIVILEGE = 1227
_TRIES, _CACHE_SECONDS = 10, 0.11
_OPEN = """
    SELECT '{mark}', t.trx_mysql_thread_id = CONNECTION_ID(), LOCATE('{mark}', t.trx_query),
           t.trx_mysql_thread_id, t.trx_started, t.trx_rows_modified, p.user,
           IFNULL(p.db = DATABASE(), TRUE)
    FROM information_schema.innodb_trx t
    LEFT JOIN information_schema.processlist p ON p.id = t.trx_mysql_thread_id"""


class Open(NamedTuple):
    connection: int
    started: object
    rows: int
    user: str | None
    nearby: bool
    """Its session is not using another database. The server does not say which tables it wrote."""

    def __str__(self) -> str:
        who = f"connection {self.connection} ({self.user})" if self.user else "an XA transaction"
        return f"{who} has uncommitted writes, begun at {self.started}"


def transactions(connection: Connection) -> list[Open] | None:
    """None if the server will not tell. The connection must be in a transaction."""
    for _ in range(_TRIES):
        try:
            found = connection.execute(_OPEN.format(mark=uuid4().hex))
        except Rejected as error:
            if error.code != _NO_PRIVILEGE:
                raise
            return None
        # The list is kept until nobody has read it for a while. A new one shows this very query.
        if any(own and fresh for _, own, fresh, *_ in found):
            return [Open(*rest) for _, own, _, *rest in found if not own]
        sleep(_CACHE_SECONDS)
    return None
