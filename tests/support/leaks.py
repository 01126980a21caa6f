"""Look for a planted value wherever it could have been left."""

import pyarrow.parquet as pq


def all_text_of(error):
    """With the errors that led to it, even those that a traceback leaves out: Dagster shows them."""
    if error is None:
        return ""
    return f"{error} {error.args} {all_text_of(error.__cause__)} {all_text_of(error.__context__)}"


def files_holding(folder, text):
    """Parquet files are decompressed."""

    def holds(path):
        return text.encode() in path.read_bytes() or (
            path.suffix == ".parquet" and text in str(pq.ParquetFile(path).read().to_pylist())
        )

    return [path for path in folder.rglob("*") if path.is_file() and holds(path)]
