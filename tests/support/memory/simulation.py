"""A workflow between in-memory servers, whose engine runs on a fake clock."""

from itertools import pairwise

from shardferry.config import load_config
from shardferry.engine.run import Engine, Stopped
from shardferry.engine.status import table_views
from shardferry.engine.tuning import Tuning
from shardferry.planning.discovery import discover
from shardferry.planning.move import Move, StoredCatalog
from shardferry.planning.span_settings import set_spans
from shardferry.sharding import KeyRange
from shardferry.state import ControlStore
from support.clock import FakeClock
from support.configured import Configured
from support.engine import result
from support.memory import memory_server

# The threads of a follower with one source shard: its CDC worker, its copy loop, and its watch for a switch.
_FOLLOWER_THREADS = 3


class Simulation:
    """One source shard and its targets. Every chunk and every batch of changes is one row, and so one commit.

    A table's first copy makes a commit to begin, one for each row, and one for the catch-up that makes it live.
    """

    def __init__(self, folder, closing, tables, *, targets=("-",), is_discovered=True, **workflow):
        """`tables` gives each table's number of rows, and `workflow` has keys of the config."""
        self.clock = FakeClock()
        self.source = closing.enter_context(memory_server(self.clock))
        self.targets = {name: closing.enter_context(memory_server(self.clock)) for name in targets}
        self.target = self.targets[targets[0]]
        for name, rows in tables.items():
            self.create(name, rows)
        new = {
            "shards": {name: server.url for name, server in self.targets.items()},
            "sharding": {"*": {"vindex": "hash", "column": "id"}},
        }
        config = Configured(folder, {"url": self.source.url}, new, {"spans": [{"chunk_bytes": 1}], **workflow})
        workflow, store = load_config(config.path).workflow("move"), closing.enter_context(ControlStore("sqlite://"))
        self.move = Move(workflow, store, catalogs=StoredCatalog(workflow, store, self.clock))
        if is_discovered:
            discover(self.move)
            self.source.calls.clear()

    def create(self, table, rows):
        self.source.create(table)
        self.source.put(table, [(id, 0, "first") for id in range(rows)])

    def change(self, table):
        """Update the table's first row."""
        self.source.put(table, [(0, len(self.source.log), "changed")])

    def set_span(self, table, **settings):
        set_spans(self.move, table, KeyRange(), settings)

    def set_at(self, time, server, **faults):
        """At this time, set these attributes of the server."""
        for name, value in faults.items():
            assert hasattr(server, name)
            self.clock.at(time, lambda name=name, value=value: setattr(server, name, value))

    def engine(self, observer=None, **tuning):
        """With the intervals of production, unless `tuning` gives others."""
        return Engine(self.move, tuning=Tuning(**tuning), clock=self.clock, observer=observer)

    def run(self, until, *, stop_at=None, observer=None, **tuning):
        """Returns each flow's result in a word: by table, or by (table, target) where there are several targets."""
        engine = self.engine(observer, **tuning)
        if stop_at is not None:
            self.clock.at(stop_at, engine.stop.set)
        outcomes = engine.outcomes(until=until)
        self.outcomes = {(o.table, o.stream.target) if len(self.targets) > 1 else o.table: o for o in outcomes}
        return {key: result(outcome) for key, outcome in self.outcomes.items()}

    def follow(self, *, stop_at, **tuning):
        self.clock.threads = _FOLLOWER_THREADS
        try:
            return self.run(Stopped(), stop_at=stop_at, **tuning)
        finally:
            self.clock.threads = 1

    def shown(self, table):
        """The state and the reason that `status` shows now."""
        return next((view.state, view.reason) for view in table_views(self.move) if view.name == table)

    def shown_at(self, time, table):
        """A list that gets what `status` shows at this time."""
        shown = []
        self.clock.at(time, lambda: shown.extend(self.shown(table)))
        return shown

    def commit_times(self, table, target=None):
        return [each.time for each in (target or self.target).committed if each.table == table]

    def arrival_of_change(self, table):
        """When the target first committed a log position that is past the table's last change."""
        position = max(at for at, (name, _) in enumerate(self.source.log, 1) if name == table)
        commits = (each for each in self.target.committed if each.table == table)
        return next(each.time for each in commits if int(each.checkpoint.position) >= position)


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]
