"""PostgreSQL: ADBC reads Arrow; psycopg2 runs statements and COPY."""
