"""What the server itself counted."""


def rows_read(database, table):
    where = f"OBJECT_SCHEMA = '{database.name}' AND OBJECT_NAME = '{table}'"
    sql = f"SELECT COALESCE(SUM(COUNT_FETCH), 0) FROM performance_schema.table_io_waits_summary_by_table WHERE {where}"
    return int(database.value(sql))


def statements(database, like):
    """How many statements of this shape ran with the database as their default."""
    where = f"SCHEMA_NAME = '{database.name}' AND DIGEST_TEXT LIKE '{like}'"
    sql = (
        f"SELECT COALESCE(SUM(COUNT_STAR), 0) FROM performance_schema.events_statements_summary_by_digest WHERE {where}"
    )
    return int(database.value(sql))


def reset_statements(database):
    """The server keeps a bounded number of shapes."""
    database.run("TRUNCATE performance_schema.events_statements_summary_by_digest")


def rows_written(database, table):
    where = f"OBJECT_SCHEMA = '{database.name}' AND OBJECT_NAME = '{table}'"
    counts = "COALESCE(SUM(COUNT_INSERT + COUNT_UPDATE + COUNT_DELETE), 0)"
    return int(database.value(f"SELECT {counts} FROM performance_schema.table_io_waits_summary_by_table WHERE {where}"))
