"""Read back a lake that is renamed, merged or keeps deleted rows, without shardferry."""

from collections import Counter

from support.readers import with_deltalake


def lake_rows(c, table, *columns, deleted=None, reader=with_deltalake):
    """These columns of each row. `deleted` chooses the rows that have a `_deleted_at`, or those that have none."""
    rows = reader(f"{c.lake}/{table}").to_pylist()
    chosen = (row for row in rows if deleted is None or (row["_deleted_at"] is not None) == deleted)
    return Counter(tuple(row[name] for name in columns) for row in chosen)


def source_rows(c, table, selected="*", where="TRUE"):
    """Each source row, after its shard's name."""
    query = f"SELECT {selected} FROM `{table}` WHERE {where}"
    return Counter((shard, *row) for shard, database in c.sources.items() for row in database.run(query))


def member_rows(c, tables, selected="*"):
    """Each source row of these tables, after its table's and its shard's name."""
    return Counter((table, *row) for table in tables for row in source_rows(c, table, selected).elements())
