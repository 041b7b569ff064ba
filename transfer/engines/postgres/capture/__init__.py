"""Following PostgreSQL through a publication and a logical replication slot."""
