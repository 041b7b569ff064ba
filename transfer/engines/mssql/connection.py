"""Connections through either library, set up alike, with their errors put in the product's terms."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from transfer.engines.mssql import complaints
from transfer.engines.mssql.complaints import Complaint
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

# A server's "user options" could otherwise truncate values or open transactions unasked.
_SETTINGS = (
    "SET NOCOUNT ON; SET XACT_ABORT OFF; SET IMPLICIT_TRANSACTIONS OFF; SET ANSI_WARNINGS ON;"
    " SET ANSI_PADDING ON; SET ANSI_NULLS ON; SET ARITHABORT ON; SET CONCAT_NULL_YIELDS_NULL ON;"
    " SET NUMERIC_ROUNDABORT OFF; SET QUOTED_IDENTIFIER ON; SET TEXTSIZE 2147483647;"
    " SET TRANSACTION ISOLATION LEVEL READ COMMITTED"
)
_END = "end of results"
# A longer one could go as ntext, which a UTF-8 or _SC collation refuses.
_LONGEST_BOUNDED_TEXT = 2000
_NVARCHAR_MAX = (-9, 0, 0)


def quote(name: str) -> str:
    return "[" + name.replace("]", "]]") + "]"


def literal(text: str) -> str:
    if "\0" in text:
        # Some drivers end the statement there.
        return f"CONVERT(nvarchar(max), 0x{text.encode('utf-16-le').hex()})"
    # The server drops a backslash and the line break after it, so it is given a spare of each.
    kept = re.sub(r"\\(\r?\n)", r"\\\\\1\1", text)
    return "N'" + kept.replace("'", "''") + "'"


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
        if said.numbers & complaints.LOCK_TIMED_OUT:
            waited = f"Waited {self.options.lock_timeout} s for a lock in the {self.role}."
            remedy = "Try again when the other transaction has ended, or raise --lock-timeout."
            return (ViewLost if self.role == "source" else Blocked)(waited, remedy)
        if link := said.numbers & complaints.FREETDS_LINK:
            return self.broke_off(f"the connection was lost (FreeTDS error {min(link)})")
        # The last is all that mssql-python says of a cut in the middle of a large value.
        cut = said.state.startswith("08") or said.text.startswith("Error fetching LOB")
        if cut or said.numbers & complaints.RETRIED:
            return self.broke_off(said.text)
        if said.numbers & complaints.NO_ROOM:
            return Failed(f"The {self.role} is full", "Make room, then resume.", said.text)
        is_duplicate = complaints.DUPLICATE_KEY in said.numbers
        kind = Declined if said.numbers & complaints.DECLINED and not is_duplicate else Failed
        what = f"error {min(said.numbers)}" if said.numbers else "an error"
        return kind(f"The {self.role} reports {what}", self._remedy(said), said.text)

    def _remedy(self, said: Complaint) -> str | None:
        user = quote(self._url.username or "user")
        on_table = r"The (\w+) permission was denied on .*object '(.*)', database .*, schema '(.*)'"
        if said.numbers & complaints.DENIED_ON_OBJECT and (found := re.search(on_table, said.text)):
            what, table, schema = found.groups()
            return f"GRANT {what} ON {quote(schema)}.{quote(table)} TO {user};"
        if complaints.DENIED_IN_DATABASE in said.numbers and (
            found := re.search(r"CREATE \w+", said.text)
        ):
            return f"GRANT {found[0]} TO {user};"
        if complaints.NO_SCHEMA in said.numbers and (found := re.search(r'"(.*)"', said.text)):
            return f"GRANT ALTER ON SCHEMA::{quote(found[1])} TO {user};"
        if complaints.MAY_NOT_RESEED in said.numbers:
            return f"ALTER ROLE db_ddladmin ADD MEMBER {user};"
        if complaints.DUPLICATE_KEY in said.numbers:
            return (
                "SQL Server takes keys that differ only in trailing spaces for one key."
                " Change one in the source, then:  transfer verify NAME --repair"
            )
        return None

    def explain_connect(self, error: Exception) -> TransferError:
        said = Complaint(error, self._url.password)
        summary = f"Cannot connect to the {self.role}"
        if said.numbers & complaints.RETRIED:
            return Transient(summary, said=said.text)
        if complaints.CANNOT_OPEN_DATABASE in said.numbers or (
            complaints.LOGIN_FAILED in said.numbers and self._password_may_be_right()
        ):
            # Also what a database that is still recovering from a restart says.
            user = quote(self._url.username or "user")
            return Transient(
                f"The {self.role}'s database {self._url.database} cannot be opened",
                f"Check its name and that it is online, or in it:  CREATE USER {user};",
                said.text,
            )
        if said.numbers & complaints.LOGIN_REFUSED or said.state == "28000":
            return LoginFailed(self.role, said.text)
        if "certificate" in said.text:
            remedy = "To accept it unchecked, add ?TrustServerCertificate=yes to the URL."
            return Failed(summary, remedy, said.text)
        if not isinstance(error, self.driver.library.Error):
            return BadUsage(f"The {self.role} URL is wrong: {said.text}")
        return (Failed if "Can't open lib" in said.text else Transient)(summary, said=said.text)

    def _password_may_be_right(self) -> bool:
        """Most drivers show only the "login failed" that follows "cannot open database"."""
        try:
            self.driver.connect(to_master=True).close()
        except self.driver.library.Error as error:
            said = Complaint(error, self._url.password)
            return not (said.numbers & complaints.LOGIN_REFUSED or said.state == "28000")
        return True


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
            long = [isinstance(p, str) and len(p) > _LONGEST_BOUNDED_TEXT for p in parameters]
            if any(long) and self.server.driver.sends_ntext:
                cursor.setinputsizes([_NVARCHAR_MAX if is_long else None for is_long in long])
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
            summary = f"The {self.server.role} holds text that is not Unicode"
            raise Failed(summary, said=str(error)) from None

    def stream(
        self,
        sql: str,
        parameters: Sequence[object],
        types: Sequence[pa.DataType],
        rows: int,
        converters: Mapping[int, Callable[[Any], object]] | None = None,
    ) -> Generator[list[pa.Array], None, None]:
        """A query's columns, `rows` at a time. `converters` are given each value of their column."""
        received = 0
        with self.cursor() as cursor:
            self._send(cursor, f"{sql}; SELECT ROWCOUNT_BIG()", parameters)
            if self.server.driver.has_arrow and not converters:
                while len(batch := cursor.arrow_batch(rows)):
                    received += len(batch)
                    yield [array.cast(t) for array, t in zip(batch.columns, types, strict=True)]
            else:
                while found := cursor.fetchmany(rows):
                    received += len(found)
                    columns = list(zip(*found, strict=True))
                    for index, convert in (converters or {}).items():
                        columns[index] = tuple(map(convert, columns[index]))
                    yield [pa.array(each, t) for each, t in zip(columns, types, strict=True)]
            # As in `execute`, a cut could otherwise pass for the end of the rows.
            if not cursor.nextset() or cursor.fetchall()[0][0] != received:
                raise self.server.broke_off(f"a result ended early, after {received:,} rows")

    def close(self) -> None:
        with suppress(self.server.driver.library.Error, RuntimeError):
            self._connection.close()
