"""Connections to PostgreSQL through psycopg, and the SQL text that is sent over them."""
