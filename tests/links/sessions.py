"""What a server says of the sessions in one of the tests' databases."""

from tests.support.databases import Postgres

ROWS = 6000


def fill(database, rows=ROWS):
    database.run("CREATE TABLE t (id int PRIMARY KEY, s varchar(200))")
    database.insert("t", [(number, f"{number:0100}") for number in range(rows)])


def sessions(database, waiting_for_a_lock=False):
    """The IDs of all but the one that asks."""
    if isinstance(database, Postgres):
        query = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
        query += " AND pid <> pg_backend_pid()"
        waiting = " AND wait_event_type = 'Lock'"
    else:
        query = "SELECT id FROM information_schema.processlist WHERE db = DATABASE()"
        query += " AND id <> CONNECTION_ID()"
        waiting = " AND state LIKE 'Waiting for table%'"
    if waiting_for_a_lock:
        query += waiting
    return {each for (each,) in database.run(query)}


def lock(database, connection, table):
    """Against readers too, until `connection` is closed."""
    if isinstance(database, Postgres):
        connection.execute(f"BEGIN; LOCK TABLE {table}")
    else:
        connection.query(f"LOCK TABLES {table} WRITE")
