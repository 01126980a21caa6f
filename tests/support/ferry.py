"""A workflow named `move`, from source shards of any kind into a lake."""

import pyarrow as pa
from deltalake import DeltaTable

from shardferry.engine.sync import sync
from support.configured import Configured


class Ferry(Configured):
    def __init__(self, folder, urls, **workflow):
        self.lake = folder / "lake"
        super().__init__(folder, {"shards": urls}, {"lake": str(self.lake)}, workflow)

    def try_sync(self):
        """Returns the reason for each blocked table."""
        with self.move() as move:
            self.outcomes = sync(move)
        blocked = {name: view.reason for name, view in self.views().items() if view.state == "blocked"}
        assert not [o for o in self.outcomes if o.result not in ("done", "paused") and o.table not in blocked]
        return blocked

    def sync(self):
        assert self.try_sync() == {}

    def read(self, table):
        """As any Delta reader sees it."""
        return pa.table(DeltaTable(self.lake / table).scan())

    def count(self, table):
        return self.read(table).num_rows if DeltaTable.is_deltatable(str(self.lake / table)) else 0
