"""The target's tables, which are what Dagster's table assets stand for.

The engine and the control store know only source tables. A target table's *members* are the source tables whose rows it
gets: one, or several if it is merged. Its partition on a stream is all its members' flows on that stream.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from shardferry.engine.lifecycle import State
from shardferry.engine.status import BY_URGENCY, StreamView, TableView, table_views
from shardferry.model.flow import Stream
from shardferry.planning.catalog import Catalog, TableSpec
from shardferry.planning.move import Move

HELD = ("blocked", "paused")


@dataclass(frozen=True)
class PartitionView:
    """One target table on one stream."""

    # Its name on the target.
    table: str
    stream: Stream
    # One for each member that has this stream.
    flows: tuple[StreamView, ...]
    # The members that cannot be worked on, whatever the stream. Some have no plan, and so no flows.
    blocked_members: tuple[str, ...] = ()

    @property
    def is_blocked(self) -> bool:
        return bool(self.blocked_members) or any(flow.state == "blocked" for flow in self.flows)

    @property
    def is_copied(self) -> bool:
        """Whether every member is."""
        return not self.blocked_members and not any(flow.is_pending for flow in self.flows)


@dataclass(frozen=True)
class TargetView:
    """One target table, over all its members and streams."""

    name: str
    # Those that are replicated or blocked. If there is none, the others.
    members: tuple[TableView, ...]
    is_merged: bool = False
    # Source tables that would be members, and are dropped, removed or ignored.
    left_out: tuple[TableView, ...] = ()

    @cached_property
    def flows(self) -> tuple[StreamView, ...]:
        return tuple(flow for member in self.members for flow in member.streams)

    @cached_property
    def partitions(self) -> tuple[PartitionView, ...]:
        flows = defaultdict(list)
        for flow in self.flows:
            flows[flow.stream].append(flow)
        blocked = tuple(member.name for member in self.members if member.entry.blocked)
        return tuple(PartitionView(self.name, stream, tuple(each), blocked) for stream, each in flows.items())

    @property
    def specs(self) -> list[TableSpec]:
        return [member.entry.spec for member in self.members if member.entry.spec]

    @property
    def state(self) -> State:
        """The most urgent of its members'."""
        state = min((member.state for member in self.members), key=BY_URGENCY.index)
        return "copying" if state == "waiting" and any(not flow.is_pending for flow in self.flows) else state

    @property
    def percent(self) -> float | None:
        """A large member counts for more than a small one."""
        parts = [(p, max(member.expected_rows, 1)) for member in self.members if (p := member.percent) is not None]
        return sum(p * rows for p, rows in parts) / sum(rows for _, rows in parts) if parts else None

    @property
    def lag(self) -> float | None:
        return max((lag for flow in self.flows if (lag := flow.lag) is not None), default=None)

    @cached_property
    def rows(self) -> int:
        return sum(member.rows for member in self.members)

    @property
    def expected_rows(self) -> int:
        return sum(member.expected_rows for member in self.members)

    @property
    def held(self) -> list[TableView]:
        """The members that are blocked or paused on some stream."""
        return [member for member in self.members if member.state in HELD]

    def only(self, members: Iterable[TableView]) -> Self:
        return replace(self, members=tuple(members), left_out=())

    def without_held(self) -> Self:
        """The members that go on, or all if none does."""
        return self.only([member for member in self.members if member.state not in HELD] or self.members)


# Every source table's target table, by its name on the target.
Tables = Mapping[str, TargetView]


def read_tables(move: Move) -> Tables:
    rename, sources = move.workflow.rename, defaultdict(list)
    for view in table_views(move):
        sources[rename.target_of(view.name).name].append(view)
    tables = {}
    for name, views in sources.items():
        chosen = tuple(view for view in views if view.entry.chosen)
        left_out = tuple(view for view in views if not view.entry.chosen) if chosen and name in rename.merged else ()
        tables[name] = TargetView(name, chosen or tuple(views), name in rename.merged, left_out)
    return tables


def source_views(tables: Tables) -> list[TableView]:
    return [member for table in tables.values() for member in table.members]


def flows_of(tables: Tables) -> list[StreamView]:
    """Those of the source tables that can be worked on."""
    return [flow for view in source_views(tables) if not view.entry.blocked for flow in view.streams]


def partitions_of(tables: Tables) -> list[PartitionView]:
    return [partition for table in tables.values() for partition in table.partitions]


def members_of(catalog: Catalog, targets: Collection[str]) -> set[str]:
    """The source tables, replicated or blocked, that go to these target tables."""
    return {name for name in catalog.chosen if catalog.target_of(name).name in targets}


def count_states(views: Iterable[TableView | TargetView]) -> str:
    """As in `1 blocked, 63 live`."""
    counts = Counter(view.state for view in views)
    return ", ".join(f"{counts[state]:,} {state}" for state in BY_URGENCY if counts[state])
