"""Connections through either library, set up alike, with their errors put in the product's terms."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from transfer.engines.mssql.drivers import driver_for
from transfer.engines.protocols import Options
from transfer.errors import (
    BadUsage,
    Blocked,
    Declined,
    Failed,
    LoginFailed,
    TransferError,
    Transient,
    ViewLost,
)
from transfer.job.urls import Endpoint

APPLICATION_LOCK_TIMED_OUT = 51222
NO_IDENTITY = 51223

# A server's "user options" could otherwise truncate values or open transactions unasked.
_SETTINGS = (
    "SET NOCOUNT ON; SET XACT_ABORT OFF; SET IMPLICIT_TRANSACTIONS OFF; SET ANSI_WARNINGS ON;"
    " SET ANSI_PADDING ON; SET ANSI_NULLS ON; SET ARITHABORT ON; SET CONCAT_NULL_YIELDS_NULL ON;"
    " SET NUMERIC_ROUNDABORT OFF; SET QUOTED_IDENTIFIER ON; SET TEXTSIZE 2147483647;"
    " SET TRANSACTION ISOLATION LEVEL READ COMMITTED"
)
# Drivers disagree about the class and SQLSTATE of an error, but not about its number.
_MOVED_SCAN, _KILLED, _DEADLOCK, _DDL_UNDER_SNAPSHOT, _VERSION_GONE = 601, 596, 1205, 3961, 3958
_TRANSIENT = {_MOVED_SCAN, _KILLED, _DEADLOCK, _DDL_UNDER_SNAPSHOT, _VERSION_GONE, 6005}
_AZURE_BUSY = {10928, 10929, 40197, 40501, 40613, 49918, 49919, 49920}
_FREETDS_LINK = {20003, 20004, 20006, 20009, 20017, 20047}
_DRIVERS_WORDS = r"^Executing parameters: |(^|(?<=[;:] ))(\[[^\]]*\] ?)+| \(SQL\w+\)"
_END = "end of results"
_NO_ROOM = {1101, 1105, 9002}
_DUPLICATE_KEY, _MAY_NOT_RESEED = 1505, 2557
_DECLINED = {
    # A column that no index can hold, too many of them, or too long a key.
    *(1904, 1911, 1919, 1944, 1946, 1975, 2729, 2799, 10609),
    # A foreign key between unlike columns, with no key to refer to, or with an action it cannot have.
    *(1715, 1753, 1757, 1761, 1762, 1764, 1765, 1776, 1778, 1785, 1788),
    # Rows that break a constraint; a name that is taken; a function that this server lacks.
    *(547, 1913, 2714, 195, 4121),
    # Too long a comment; no permission to alter the table.
    *(15097, 1088, NO_IDENTITY),
}


def quote(name: str) -> str:
    return "[" + name.replace("]", "]]") + "]"


def literal(text: str) -> str:
    if "\0" in text:
        # Some drivers end the statement there.
        return f"CONVERT(nvarchar(max), 0x{text.encode('utf-16-le').hex()})"
    # The server drops a backslash and the line break after it, so it is given a spare of each.
    kept = re.sub(r"\\(\r?\n)", r"\\\\\1\1", text)
    return "N'" + kept.replace("'", "''") + "'"


class Complaint:
    """A driver's exception, taken apart."""

    def __init__(self, error: Exception, password: str | None) -> None:
        self.state = str(getattr(error, "sqlstate", None) or "")
        text = str(getattr(error, "ddbc_error", None) or error)
        if type(error).__module__ == "pyodbc" and len(error.args) == 2:
            self.state, text = map(str, error.args)
        # pyodbc has the number only in the text, after a message that may quote a user's value.
        found = re.findall(r"\((\d+)\)(?= \(SQL\w+\)|; \[|$)", text)
        self.numbers = {int(number) for number in found} | {getattr(error, "native_error", 0) or 0}
        text = re.sub(_DRIVERS_WORDS, "", text)
        text = " ".join(text.split())
        self.text = text.replace(f"={password}", "=***") if password else text


class Server:
    """How to reach one database."""

    def __init__(self, endpoint: Endpoint, options: Options) -> None:
        self.role, self.options, self._url = endpoint.role, options, endpoint.url
        self.driver = driver_for(endpoint)

    def broke_off(self, why: str) -> Transient:
        kind = ViewLost if self.role == "source" else Transient
        return kind(f"The {self.role} broke off", said=why)

    def explain(self, error: Exception) -> TransferError:
        said = Complaint(error, self._url.password)
        if said.numbers & {1222, APPLICATION_LOCK_TIMED_OUT}:
            waited = f"Waited {self.options.lock_timeout} s for a lock in the {self.role}."
            remedy = "Try again when the other transaction has ended, or raise --lock-timeout."
            return (ViewLost if self.role == "source" else Blocked)(waited, remedy)
        if link := said.numbers & _FREETDS_LINK:
            return self.broke_off(f"the connection was lost (FreeTDS error {min(link)})")
        # The last is all that mssql-python says of a cut in the middle of a large value.
        cut = said.state.startswith("08") or said.text.startswith("Error fetching LOB")
        if cut or said.numbers & (_TRANSIENT | _AZURE_BUSY):
            return self.broke_off(said.text)
        if said.numbers & _NO_ROOM:
            return Failed(f"The {self.role} is full", "Make room, then resume.", said.text)
        declined = said.numbers & _DECLINED and _DUPLICATE_KEY not in said.numbers
        kind = Declined if declined else Failed
        what = f"error {min(said.numbers)}" if said.numbers else "an error"
        return kind(f"The {self.role} reports {what}", self._remedy(said), said.text)

    def _remedy(self, said: Complaint) -> str | None:
        user = quote(self._url.username or "user")
        on_table = r"The (\w+) permission was denied on .*object '(.*)', database .*, schema '(.*)'"
        if denied := re.search(on_table, said.text):
            what, table, schema = denied.groups()
            return f"GRANT {what} ON {quote(schema)}.{quote(table)} TO {user};"
        if denied := re.search(r"(CREATE \w+) permission denied", said.text):
            return f"GRANT {denied[1]} TO {user};"
        if 2760 in said.numbers and (denied := re.search(r'"(.*)"', said.text)):
            return f"GRANT ALTER ON SCHEMA::{quote(denied[1])} TO {user};"
        if _MAY_NOT_RESEED in said.numbers:
            return f"ALTER ROLE db_ddladmin ADD MEMBER {user};"
        if _DUPLICATE_KEY in said.numbers:
            return (
                "SQL Server takes keys that differ only in trailing spaces for one key."
                " Change one in the source, then:  transfer verify NAME --repair"
            )
        return None

    def explain_connect(self, error: Exception) -> TransferError:
        said = Complaint(error, self._url.password)
        message = f"Cannot connect to the {self.role}: {said.text}"
        if 4060 in said.numbers or "Cannot open database" in said.text:
            # Also what a database that is still recovering from a restart says.
            user = quote(self._url.username or "user")
            return Transient(message, f"Check its name, or in it:  CREATE USER {user};")
        if 18456 in said.numbers or said.state == "28000" or "Login failed" in said.text:
            return LoginFailed(self.role, said.text)
        if "certificate" in said.text:
            remedy = "To accept it unchecked, add ?TrustServerCertificate=yes to the URL."
            return Failed(message, remedy)
        if not isinstance(error, self.driver.library.Error):
            return BadUsage(f"The {self.role} URL is wrong: {said.text}")
        return (Failed if "Can't open lib" in said.text else Transient)(message)


class Connection:
    """One whose transactions are begun and ended by hand."""

    def __init__(self, server: Server) -> None:
        self.server = server
        try:
            self._connection = server.driver.connect()
        except Exception as error:
            # mssql-python raises ValueError, RuntimeError and classes of its own here.
            raise server.explain_connect(error) from None
        self.execute(f"{_SETTINGS}; SET LOCK_TIMEOUT {server.options.lock_timeout * 1000}")

    @contextmanager
    def cursor(self) -> Iterator[Any]:
        errors = (self.server.driver.library.Error, RuntimeError)
        try:
            cursor = self._connection.cursor()
            try:
                yield cursor
            finally:
                with suppress(*errors):
                    cursor.close()
        except errors as error:
            raise self.server.explain(error) from None

    def _send(self, cursor: Any, sql: str, parameters: Sequence[object]) -> None:
        if parameters:
            cursor.execute(sql, list(parameters))
        elif self.server.driver.has_arrow:
            # A SET in a prepared statement would end with it.
            cursor.execute(sql, use_prepare=False)
        else:
            cursor.execute(sql)

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        """The last result's rows."""
        # mssql-python can end a result early, with no error, when the connection is cut.
        ends_marked = sql.lstrip().startswith(("SELECT", "DELETE"))
        results: list[list[tuple[Any, ...]]] = [[]]
        with self.cursor() as cursor:
            self._send(cursor, f"{sql}; SELECT '{_END}'" if ends_marked else sql, parameters)
            # An error in a later statement shows only when its result is reached.
            more = True
            while more:
                if cursor.description:
                    results.append(self._fetched(cursor))
                more = cursor.nextset()
        if ends_marked and results.pop() != [(_END,)]:
            raise self.server.broke_off("a result ended early")
        return results[-1]

    def _fetched(self, cursor: Any) -> list[tuple[Any, ...]]:
        try:
            return [tuple(row) for row in cursor.fetchall()]
        except UnicodeError as error:
            raise Failed(
                f"The {self.server.role} holds text that is not Unicode: {error}"
            ) from None

    def stream(
        self, sql: str, parameters: Sequence[object], types: Sequence[pa.DataType], rows: int
    ) -> Generator[list[pa.Array], None, None]:
        """A query's columns, `rows` at a time."""
        received = 0
        with self.cursor() as cursor:
            self._send(cursor, f"{sql}; SELECT ROWCOUNT_BIG()", parameters)
            if self.server.driver.has_arrow:
                while len(batch := cursor.arrow_batch(rows)):
                    received += len(batch)
                    yield [array.cast(t) for array, t in zip(batch.columns, types, strict=True)]
            else:
                while found := cursor.fetchmany(rows):
                    received += len(found)
                    columns = zip(*found, strict=True)
                    yield [pa.array(each, t) for each, t in zip(columns, types, strict=True)]
            # As in `execute`, a cut could otherwise pass for the end of the rows.
            if not cursor.nextset() or cursor.fetchall()[0][0] != received:
                raise self.server.broke_off(f"a result ended early, after {received:,} rows")

    def close(self) -> None:
        with suppress(self.server.driver.library.Error, RuntimeError):
            self._connection.close()
