"""SQL Server's error numbers. Drivers agree about these, but not about classes or SQLSTATEs."""

import re

# Our own SQL throws these two.
APPLICATION_LOCK_TIMED_OUT, NO_IDENTITY = 51222, 51223

LOCK_TIMED_OUT = {1222, APPLICATION_LOCK_TIMED_OUT}
FREETDS_LINK = {20003, 20004, 20006, 20009, 20017, 20047}
NOT_READY = {
    # The database is recovering, being restored or offline, or it has its single user.
    *(921, 922, 924, 927, 942, 945, 952, 3429),
    # The replica is not the primary, or is changing its role.
    *(954, 955, 976, 978, 979, 982, 983, 988, 3906, 3908, 4221, 22117),
    # The server is starting, stopping, paused, being upgraded or in single-user mode.
    *(6005, 17142, 17187, 18401, 18461),
    # Azure is moving the database, or is busy.
    *(40143, 40197, 40501, 40540, 40613, 42108, 42109, 49918, 49919, 49920),
}
NO_MORE_CONNECTIONS = {17809, 17810, 10928, 10929, 10936}
RETRIED = {
    # The session was killed or deadlocked, a scan's rows moved, or DDL or tempdb ended the snapshot.
    *(596, 601, 1205, 3961, 3958),
    # Memory-optimized tables have numbers of their own for such conflicts.
    *(41301, 41302, 41305, 41325, 41839),
    *NOT_READY,
    *NO_MORE_CONNECTIONS,
}
NO_ROOM = {1101, 1105, 9002, 40544}
CANNOT_OPEN_DATABASE, LOGIN_FAILED = 4060, 18456
# The domain is untrusted, or the account is disabled, locked out or must change its password.
LOGIN_REFUSED = {LOGIN_FAILED, 18452, 18470, 18486, 18487, 18488}
DENIED_ON_OBJECT, DENIED_IN_DATABASE, NO_SCHEMA = {229, 230}, 262, 2760
DUPLICATE_KEY, MAY_NOT_RESEED = 1505, 2557
DDL_REJECTED = {
    # No index can hold the column, or the key has too many columns or bytes.
    *(1904, 1911, 1919, 1944, 1946, 1975, 2729, 2799, 10609),
    # The foreign key joins unlike columns, refers to no key, or has an action that it cannot have.
    *(1715, 1753, 1757, 1761, 1762, 1764, 1765, 1776, 1778, 1785, 1788),
    # Rows break the constraint, its name is taken, or this server lacks a function that it calls.
    *(547, 1913, 2714, 195, 4121),
    # The constraint's name begins with #.
    8166,
    # The comment is too long, the user may not alter the table, or the column is no identity.
    *(15097, 1088, NO_IDENTITY),
}

_DRIVER_PREFIXES = r"^Executing parameters: |(^|(?<=[;:] ))(\[[^\]]*\] ?)+| \(SQL\w+\)"


class DriverError:
    """This holds the numbers, the SQLSTATE and the text of either library's exception."""

    def __init__(self, error: Exception, password: str | None) -> None:
        self.state = str(getattr(error, "sqlstate", None) or "")
        text = str(getattr(error, "ddbc_error", None) or error)
        found = [getattr(error, "native_error", None) or 0]
        if type(error).__module__ == "pyodbc" and len(error.args) == 2:
            self.state, text = map(str, error.args)
            # pyodbc has the number only in the text, after a message that may quote a user's value.
            found = re.findall(r"\((\d+)\)(?= \(SQL\w+\)|; \[|$)", text)
        self.numbers = {int(number) for number in found} - {0}
        self.login_refused = bool(self.numbers & LOGIN_REFUSED) or self.state == "28000"
        text = " ".join(re.sub(_DRIVER_PREFIXES, "", text).split())
        self.text = text.replace(f"={password}", "=***") if password else text
