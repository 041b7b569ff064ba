"""Any database with an ODBC driver, through catalog calls and plain SELECT."""
