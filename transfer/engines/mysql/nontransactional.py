"""What no snapshot covers: tables that cannot roll back, and views that read one."""

import re
from contextlib import closing

from transfer.engines.mysql.catalog import Relation
from transfer.engines.mysql.client.connection import Connection, Server
from transfer.engines.mysql.client.quoting import qualified
from transfer.model.tables import TableName

# A transaction's state is eight letters after their count. The second marks a read of such a table.
_READ_ONE = re.compile(rb"\x08[TI_]r[R_][w_][W_][s_][S_][L_]")


def beyond_snapshot(server: Server, relations: list[Relation]) -> list[str]:
    """Describe each table or view that a snapshot would not cover, with the reason."""
    found = [
        f"{r.table.name} ({r.engine})" for r in relations if r.is_table and not r.transactional
    ]
    if views := [relation.table.name for relation in relations if not relation.is_table]:
        with closing(Connection(server, tracked=True)) as connection:
            connection.execute("SET session_track_transaction_info = 'STATE'")
            why = "it reads a table with no transactions, such as MyISAM"
            found += [f"{view} ({why})" for view in views if _reads_one(connection, view)]
    return found


def _reads_one(connection: Connection, view: TableName) -> bool:
    """The server says so even of tables that the login cannot see, or that a function reads."""
    opening = f"DO (SELECT 1 FROM {qualified(view)} LIMIT 0)"
    # Loading a function reads the server's own tables, but only the first time.
    connection.execute(opening)
    connection.execute("START TRANSACTION READ ONLY")
    state = connection.state_after(opening)
    connection.execute("ROLLBACK")
    return bool(_READ_ONE.search(state))
