"""A stand-in for SQL Server that real drivers can log in to.

It speaks TDS, parses T-SQL with sqlglot, keeps its data in PostgreSQL, and rejects whatever it does
not understand. It shares no code with the product. It models what Microsoft documents, so it shows
that the product agrees with the documents, not with a real server.
"""
