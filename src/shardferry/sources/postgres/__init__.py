"""PostgreSQL as a source: rows by COPY, and changed keys from a logical replication slot."""
