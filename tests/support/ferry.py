"""A workflow named `move`, from source shards of any kind into a lake."""

import pyarrow as pa
from deltalake import DeltaTable

from support.configured import Configured


class LakeReader:
    """The part of a test workflow that reads the lake at `self.lake`, as any Delta reader sees it."""

    def delta(self, table):
        return DeltaTable(f"{self.lake}/{table}")

    def read(self, table):
        return pa.table(self.delta(table).scan())

    def count(self, table):
        return self.read(table).num_rows if DeltaTable.is_deltatable(f"{self.lake}/{table}") else 0


class Ferry(LakeReader, Configured):
    """A workflow from the shards at `urls` into a lake in `folder`."""

    def __init__(self, folder, urls, **workflow):
        self.lake = folder / "lake"
        super().__init__(folder, {"shards": urls}, {"lake": str(self.lake)}, workflow)
