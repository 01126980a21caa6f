"""Copy `orders` into one Parquet file with DuckDB's MySQL reader. Arguments: a port, a database, and the file."""

import sys
from importlib.resources import files

import duckdb

port, database, path = sys.argv[1:]
connection = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
[extension] = files("duckdb_extension_mysql_scanner").rglob("*.duckdb_extension")
connection.load_extension(str(extension))
connection.execute(f"ATTACH 'host=127.0.0.1 user=root port={port} database={database}' AS old (TYPE mysql, READ_ONLY)")
connection.table("old.orders").to_parquet(path, compression="zstd")
