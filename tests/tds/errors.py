class SqlError(Exception):
    """Sent to the client under SQL Server's number for it."""

    def __init__(self, number, message):
        super().__init__(message)
        self.number, self.message = number, message


class Unsupported(SqlError):
    def __init__(self, what):
        super().__init__(50000, f"The simulator does not understand: {str(what)[:300]}")


class Cut(Exception):
    """Drop the connection without a word."""
