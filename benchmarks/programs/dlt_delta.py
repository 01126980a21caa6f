"""Copy `orders` into a Delta table with dlt. Arguments: a MySQL URL, a folder, and the backend."""

import sys

import dlt
from dlt.sources.sql_database import sql_table

url, folder, backend = sys.argv[1:]
orders = sql_table(
    url.replace("mysql://", "mysql+pymysql://"),
    "orders",
    backend=backend,
    backend_kwargs={"conn": url} if backend == "connectorx" else {"tz": "UTC"},
    chunk_size=100_000,
)
destination = dlt.destinations.filesystem(folder)
pipeline = dlt.pipeline("copy", pipelines_dir=f"{folder}/work", destination=destination, dataset_name="lake")
pipeline.run(orders, table_format="delta")
