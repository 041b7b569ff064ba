"""Reading and building keys, indexes, constraints and types in PostgreSQL."""
