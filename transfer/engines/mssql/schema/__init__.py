"""Reading and building keys, indexes and constraints in SQL Server."""
