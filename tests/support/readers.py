"""Read a Delta table on a disk with three independent readers."""

from importlib.resources import files

import pyarrow as pa
from deltalake import DeltaTable


def with_deltalake(path, version=None):
    return pa.table(DeltaTable(path, version=version).scan())


def with_duckdb(path):
    import duckdb

    # The extension comes from its package on PyPI, and DuckDB may download nothing.
    [extension] = files("duckdb_extension_delta").rglob("*.duckdb_extension")
    with duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}) as database:
        database.load_extension(str(extension))
        return pa.table(database.execute("FROM delta_scan(?)", [str(path)]).arrow())


def with_polars(path):
    import polars

    return polars.read_delta(str(path)).to_arrow()


READERS = with_deltalake, with_duckdb, with_polars
