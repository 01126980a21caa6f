"""A lake's path as deltalake must be given it, and the paths at which it cannot keep a table."""

import os
import re
from urllib.parse import quote, unquote

from deltalake import DeltaTable

from shardferry.errors import ServerError

# deltalake writes a table's log to the path as it is, and reads it back from the path taken as a URL: with `%20` as a
# space, and `\` as `/`. It then finds no log, or another table's. It resolves a link to the lake first.
_MISREAD = re.compile(r"%[0-9A-Fa-f]{2}|[\\\x00-\x1f\x7f]")
# In a URL, the first two end the path, and deltalake's scans fail on the others.
_TO_ESCAPE = re.compile(r"[#?\[\]|]")


def lake_uri(lake: str) -> str:
    """A folder is named as it is. In an s3:// URL, escapes such as `%20` are decoded. May raise ServerError."""
    if "://" not in lake:
        real = os.path.realpath(lake)
        # It does work if a link leads there from the path that deltalake reads.
        if unquote(real) == real or os.path.realpath(unquote(real)) != real:
            _require_readable(real)
        return lake
    try:
        _require_readable(unquote(lake, errors="strict"))
    except UnicodeDecodeError:
        raise ServerError(
            f"the lake {lake} has a % escape that is not UTF-8", remedy="Choose another prefix."
        ) from None
    return _TO_ESCAPE.sub(lambda found: quote(found[0]), lake)


def _require_readable(path: str) -> None:
    if found := _MISREAD.search(path):
        raise ServerError(
            f"a lake cannot be at {path!r}, since deltalake cannot read a table with {found[0]!r} in its path",
            remedy="Set `lake` to a path without that, or see docs/reference/lake-tables.md. Spaces are fine.",
        )


def require_no_misplaced_table(lake: str) -> None:
    """Earlier releases took a `#` or `?` for the end of an s3:// URL, and wrote every table to what comes before it."""
    before = re.split("[#?]", lake)[0]
    if "://" in lake and before != lake and DeltaTable.is_deltatable(before):
        raise ServerError(
            f"there is a Delta table at {before}, where an earlier release wrote every table of the lake {lake}",
            remedy="If the workflow has one table, move those objects into a folder of its name under the lake's whole"
            " prefix. If it has more, they have overwritten each other: delete the objects, to copy the tables anew.",
        )
