"""Find the tables whose changes an earlier release misread, since its watches knew of no hidden columns.

The lost changes lie behind the saved position, so no event will ever point to them.
"""

from functools import cache, partial

from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.generated_keys import GENERATED_KEY
from shardferry.connectors.mysql.source.hidden_columns import tables_with_hidden_columns
from shardferry.connectors.mysql.source.watches import Watch, from_notes
from shardferry.model.schema import Table


class OldWatches:
    """A test for the watches under which an earlier release may have missed changes."""

    def __init__(self, connection: Connection) -> None:
        self._is_mariadb = connection.is_mariadb
        self._with_hidden_columns = cache(partial(tables_with_hidden_columns, connection))

    def why_misread(self, table: Table) -> str | None:
        """Why the table needs a new copy, worded to follow "copying again, since"; or None."""
        for watch in from_notes(table.notes):
            if self._could_misread(watch) and watch.table in self._with_hidden_columns(watch.schema):
                what = "system versioning" if self._is_mariadb else f"hidden key {GENERATED_KEY}"
                return f"an earlier release overlooked the {what} of {watch.table}, and may have missed changes"
        return None

    def _could_misread(self, watch: Watch) -> bool:
        if watch.epochs[-1].trailing is not None or not watch.names:
            return False
        if self._is_mariadb:
            return bool(watch.child_columns)
        # A watch without columns decodes no rows.
        return bool(watch.columns) and GENERATED_KEY not in watch.names
