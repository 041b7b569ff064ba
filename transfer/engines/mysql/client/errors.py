"""The server's error codes, and ways to handle some of them."""

from collections.abc import Iterator
from contextlib import contextmanager

from transfer.engines.errors import reports
from transfer.errors import Failed, TransferError

LOCK_TIMEOUT, NO_SUCH_TABLE, NO_PRIVILEGE = 1205, 1146, 1227
TABLE_REBUILT = 1412
"""A table was made or rebuilt after the snapshot began."""
DENIED = (1044, 1142, 1143)
"""The account lacks a privilege on a database, a table or a column."""
BAD_LOGIN, DISK_FULL, READ_ONLY = (1045, 1698), (1021, 1114), (1290, 1792, 1836)
TOO_MANY_CONNECTIONS = (1040, 1203, 1226)
"""The last is also given when an account has used up its statements for the hour."""
TRANSIENT = {
    *(0, 1152, 1158, 1159, 1160, 1161, 2003, 2006, 2013, 4031),  # the network
    *(1053, 1213, 1317, 1927),  # a shutdown, a deadlock or a kill
    *(1047, 3032, 3100, 3101),  # a cluster's node that is not ready, or has lost a conflict
    *TOO_MANY_CONNECTIONS,
}


class ServerError(Failed):
    """An error from the server, with its code for callers that can say more about it."""

    def __init__(self, role: str, code: int, said: str, remedy: str | None = None) -> None:
        super().__init__(reports(role, code), remedy, said)
        self.code = code


@contextmanager
def ignoring(*codes: int) -> Iterator[None]:
    try:
        yield
    except ServerError as error:
        if error.code not in codes:
            raise


@contextmanager
def raising(instead: TransferError, *codes: int) -> Iterator[None]:
    try:
        yield
    except ServerError as error:
        raise (instead if error.code in codes else error) from None


def code_and_text(error: Exception) -> tuple[int, str]:
    """Take apart a driver's error. The code is 0 if the server never answered."""
    match error.args:
        case (int(code), str(said)) if not isinstance(error, OSError):
            return code, " ".join(said.split())
    return 0, " ".join(str(error).split())
