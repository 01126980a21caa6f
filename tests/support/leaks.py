"""Look for a planted value wherever it could have been left."""

from io import BytesIO

import pyarrow.parquet as pq


def all_text_of(error):
    """With the errors that led to it, even those that a traceback leaves out: Dagster shows them."""
    if error is None:
        return ""
    return f"{error} {error.args} {all_text_of(error.__cause__)} {all_text_of(error.__context__)}"


def files_holding(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and holds(path.read_bytes(), text)]


def holds(content, text):
    """A whole Parquet file is also decompressed."""
    is_parquet = content[:4] == content[-4:] == b"PAR1"
    return text.encode() in content or (is_parquet and text in str(pq.ParquetFile(BytesIO(content)).read().to_pydict()))
