"""What goes wrong with the tracking database, in words."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import URL
from sqlalchemy.exc import DBAPIError, OperationalError

_READ_ONLY = "25006"


class TrackingError(Exception):
    def __init__(self, message: str, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


@contextmanager
def translate_errors(url: URL) -> Iterator[None]:
    try:
        yield
    except (DBAPIError, sqlite3.Error) as error:
        cause = " ".join(str(error.orig if isinstance(error, DBAPIError) else error).split())
        on_file = url.get_backend_name() == "sqlite"
        read_only = getattr(getattr(error, "orig", None), "sqlstate", None) == _READ_ONLY
        dropped = not on_file and (isinstance(error, OperationalError) or read_only)
        host = url.host or url.query.get("host") or "this machine"
        where = url.database if on_file else f"{url.database} on {host}"
        message = f"Cannot use the tracking database {where}: {cause}"
        raise TrackingError(message, dropped) from error
