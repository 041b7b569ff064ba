"""PostgreSQL: psycopg runs statements and COPY, whose rows compiled loops turn into Arrow."""
