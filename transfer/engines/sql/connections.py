"""What engines do with a connection in the same way."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, Protocol, TypeVar

from transfer.errors import TransferError


class _Closable(Protocol):
    def close(self) -> None: ...


_Connection = TypeVar("_Connection", bound=_Closable)
Execute = Callable[[str], object]


@contextmanager
def closed_on_error(connection: _Connection) -> Iterator[_Connection]:
    """Guard a connection until the snapshot or session that will own it has been made."""
    try:
        yield connection
    except BaseException:
        connection.close()
        raise


@contextmanager
def transaction(
    execute: Execute, begin: str = "BEGIN", commit: str = "COMMIT", rollback: str = "ROLLBACK"
) -> Iterator[None]:
    execute(begin)
    try:
        yield
        execute(commit)
    except BaseException:
        # The server may have rolled back already, or be gone.
        with suppress(TransferError):
            execute(rollback)
        raise


def answers(execute: Execute) -> bool:
    """This is `Snapshot.alive` where a snapshot lasts as long as its connection."""
    try:
        execute("SELECT 1")
    except TransferError:
        return False
    return True


class LazyConnection(Generic[_Connection]):
    """Calling it gives the connection, which is made at the first call and again after `close`."""

    def __init__(self, connect: Callable[[], _Connection]) -> None:
        self._connect = connect
        self._connection: _Connection | None = None

    def __call__(self) -> _Connection:
        if self._connection is None:
            self._connection = self._connect()
        return self._connection

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()
