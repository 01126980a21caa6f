"""A workflow named `move`, from source shards of any kind into a lake."""

from contextlib import contextmanager

import pyarrow as pa
import yaml
from deltalake import DeltaTable

from shardferry.config import load_config
from shardferry.state import ControlStore
from shardferry.workflow.move import Move
from shardferry.workflow.status import table_views
from shardferry.workflow.sync import sync


class Ferry:
    """`workflow` is plain data: change it, and the next run sees the change."""

    def __init__(self, folder, urls, **workflow):
        self.folder, self.lake = folder, folder / "lake"
        self.workflow = {"source": "old", "target": "new", "retry_seconds": 20, **workflow}
        keyspaces = {"old": {"shards": urls}, "new": {"lake": str(self.lake)}}
        self.config = {"dagster": {"url": None}, "keyspaces": keyspaces, "workflows": {"move": self.workflow}}

    @property
    def path(self):
        path, text = self.folder / "shardferry.yaml", yaml.safe_dump(self.config, sort_keys=False)
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
        return path

    @contextmanager
    def move(self):
        config = load_config(self.path)
        with ControlStore(config.state_url) as store:
            yield Move(config.workflow("move"), store)

    def try_sync(self):
        """Returns the reason for each blocked table."""
        with self.move() as move:
            self.outcomes = sync(move)
        blocked = {name: view.reason for name, view in self.views().items() if view.state == "blocked"}
        assert not [o for o in self.outcomes if o.result not in ("done", "paused") and o.table not in blocked]
        return blocked

    def sync(self):
        assert self.try_sync() == {}

    def views(self):
        with self.move() as move:
            return {view.name: view for view in table_views(move)}

    def copies(self, table):
        """Identifies the table's present copy on each stream: it changes with a re-copy, and only then."""
        return [view.status.copy_began_at for view in self.views()[table].streams]

    def read(self, table):
        """As any Delta reader sees it."""
        return pa.table(DeltaTable(self.lake / table).scan())

    def count(self, table):
        return self.read(table).num_rows if DeltaTable.is_deltatable(str(self.lake / table)) else 0
