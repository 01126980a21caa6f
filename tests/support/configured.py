"""What the tests' workflows share, whatever their sources and targets."""

from contextlib import contextmanager

import yaml

from shardferry.config import load_config
from shardferry.engine.run import Engine
from shardferry.engine.status import table_views
from shardferry.planning.move import Move
from shardferry.state import ControlStore
from support.engine import result, sync, tuning


class Configured:
    """One workflow, named `move`. `config` and `workflow` are plain data: change them, and the next run sees it."""

    def __init__(self, folder, old, new, workflow):
        self.folder, self.workflow = folder, {"source": "old", "target": "new", "retry_seconds": 20, **workflow}
        keyspaces = {"old": old, "new": new}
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
            yield Move(config.workflow("move"), store, others=config.workflows.values())

    @contextmanager
    def engine(self, observer=None, clock=None):
        """`observer` gets each status in the thread that has just recorded it, so it can act between two chunks."""
        with self.move() as move:
            yield Engine(move, tuning=tuning(), clock=clock, observer=observer)

    def try_sync(self):
        """Runs the workflow in this process. Returns the reason for each blocked table."""
        with self.engine() as engine:
            self.outcomes = sync(engine)
            blocked = {view.name: view.reason for view in table_views(engine.move) if view.state == "blocked"}
        assert not [o for o in self.outcomes if result(o) not in ("done", "paused") and o.table not in blocked]
        return blocked

    def sync(self):
        assert not (blocked := self.try_sync()), blocked

    def views(self):
        with self.move() as move:
            return {view.name: view for view in table_views(move)}

    def copies(self, table):
        """Identifies the table's present copy on each stream: it changes with a re-copy, and only then."""
        return [view.status.copy_began_at for view in self.views()[table].streams]
