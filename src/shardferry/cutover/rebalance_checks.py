"""What `check` and `switch` look for in the databases that stay in use during a rebalance. It writes nothing."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain

from shardferry.connectors.fence import ids_can_meet
from shardferry.connectors.registry import fencing, open_source
from shardferry.connectors.shared_database import SharedDatabase
from shardferry.connectors.source import SchemaChanged, Selection, Source
from shardferry.cutover.shard_reads import open_primary
from shardferry.cutover.steps import SWITCH_WILL_REFUSE, Steps, listed, warn_of
from shardferry.errors import ShardferryError, TableError, blaming
from shardferry.formatting import shard_text, tenants_text
from shardferry.model.findings import Finding, place_of
from shardferry.model.flow import Stream
from shardferry.model.schema import ForeignKey, rows_of, show_row, values_of
from shardferry.model.workflow import Keyspace
from shardferry.planning.catalog import Catalog, reason_of
from shardferry.planning.move import Move
from shardferry.planning.rebalance import tenant_rows
from shardferry.planning.routing import Route
from shardferry.sharding.moving_buckets import overlap

# For all tables' collisions together, and for one query that may have to scan a table.
_COLLISION_SECONDS, _QUERY_SECONDS = 60.0, 10.0
_PAGE_ROWS = 10_000
_MAX_TENANTS_LOOKED_FOR = 100
_Databases = Mapping[str, SharedDatabase]


def rebalance_findings(move: Move, catalog: Catalog, routes: Mapping[str, Route]) -> Iterator[Finding]:
    """For `check`."""
    with ExitStack() as stack:
        checks = _Checks(catalog, routes, stack)
        yield from chain(checks.before_switch(), checks.before_copy())
    for finding in reference_differences(catalog, _unswitched(catalog)):
        yield replace(finding, level="warning", cause=f"{SWITCH_WILL_REFUSE}: {finding.cause}")


def switch_findings(catalog: Catalog, routes: Mapping[str, Route]) -> list[Finding]:
    """An error among them is a reason not to switch. The copy itself has met any collision."""
    with ExitStack() as stack:
        return [*_Checks(catalog, routes, stack).before_switch(), *reference_differences(catalog, _unswitched(catalog))]


def compare_references_after_switch(move: Move, steps: Steps) -> None:
    """In a shared database no fence covers them, so a write during the switch may have missed the new shards."""
    catalog = move.catalog()
    switched = [stream for stream in catalog.streams if stream.source in catalog.cutover.sources]
    try:
        warn_of(steps, reference_differences(catalog, switched))
    except ShardferryError as error:
        steps.warnings.append(f"the reference tables could not be compared after the switch: {reason_of(error)}")


def _unswitched(catalog: Catalog) -> list[Stream]:
    streams = catalog.streams if catalog.workflow.shares_databases else ()
    return [stream for stream in streams if stream.source not in catalog.cutover.sources]


def reference_differences(catalog: Catalog, streams: list[Stream]) -> Iterator[Finding]:
    """For each reference table that a stream's target has a copy of, or has been given one, how the two differ."""
    workflow, specs = catalog.workflow, catalog.planned
    copied = [name for name, spec in specs.items() if spec.plan.moving_rule is None]
    for stream in streams if workflow.shares_databases else ():
        is_copying = stream.source not in catalog.cutover.sources and not workflow.is_shared(
            workflow.target.shard(stream.target)
        )
        for name in () if is_copying else (*catalog.compared, *copied):
            with (
                open_primary(workflow.source.shard(stream.source)) as ours,
                open_primary(workflow.target.shard(stream.target)) as theirs,
            ):
                # Twice, since the application may be in the middle of writing both.
                if _difference(ours, theirs, name) and (difference := _difference(ours, theirs, name)):
                    cause = f"it is a reference table, and differs from that of {shard_text(stream.source, 'source')}"
                    cause += f": {difference}"
                    remedy = "Make the copies alike: none is overwritten. If they may differ, add it to tables.ignore."
                    yield Finding("error", cause, remedy, shard=place_of("target", stream.target), table=name)


def _difference(ours: Source, theirs: Source, name: str) -> str | None:
    source, target = ours.describe(name), theirs.describe(name)
    if source is None or target is None:
        return None if source is None else "the target has no such table"
    fields = [column.field for column in source.columns]
    if {*fields} != {column.field for column in target.columns}:
        return "the two have other columns"
    expected, found = (
        Counter(
            row for rows in reader.read_all(Selection(table, table.select(fields))) for row in values_of(rows, fields)
        )
        for reader, table in ((ours, source), (theirs, target))
    )
    for rows, how in (
        (expected - found, "is missing or has other values on the target"),
        (found - expected, "is only on the target"),
    ):
        if rows:
            return f"the row with {show_row(rows_of(fields, [next(iter(rows))]), source.key or fields)} {how}"
    return None


class _Checks:
    """The checks of the shards that are not yet switched. `routes` has the tables that can be copied."""

    def __init__(self, catalog: Catalog, routes: Mapping[str, Route], stack: ExitStack) -> None:
        self._catalog, self._workflow = catalog, catalog.workflow
        workflow, self._streams = catalog.workflow, _unswitched(catalog)
        self._routes = {name: route for name, route in routes.items() if route.spec.plan.moving_rule}
        self._all_routes = routes
        # The tables that have had an error, of which further checks would only say the same.
        self._refused: set[str] = set()

        def open_all(keyspace: Keyspace, names: set[str]) -> _Databases:
            shards = (shard for shard in keyspace.shards if shard.name in names)
            return {s.name: stack.enter_context(closing(fencing(s.kind).open_shared(workflow, s))) for s in shards}

        self._sources = open_all(workflow.source, {stream.source for stream in self._streams})
        shared = {shard.name for shard in workflow.taking.shards if workflow.is_shared(shard)}
        self._targets = open_all(workflow.target, {stream.target for stream in self._streams} & shared)

    def before_switch(self) -> Iterator[Finding]:
        yield from chain(self._unfit_tables(), self._rows_across(), self._absent_tenants(), self._shared_ids())

    def before_copy(self) -> Iterator[Finding]:
        yield from chain(self._missing_indexes(), self._unchecked_parents(), self._collisions())

    def _unfit_tables(self) -> Iterator[Finding]:
        for name, route in self._all_routes.items():
            for side, databases in (("source", self._sources), ("target", self._targets)):
                for shard, database in databases.items():
                    try:
                        with blaming(name):
                            if side == "source":
                                database.require_no_trigger(name)
                            if name in self._routes and side == "source":
                                database.require_movable(route.table)
                            elif name in self._routes and name not in self._refused:
                                database.require_fit(route.destination(shard))
                    except TableError as error:
                        self._refused.add(name)
                        yield replace(Finding.of(error), shard=place_of(side, shard))

    def _rows_across(self) -> Iterator[Finding]:
        for name, route in self._routes.items():
            for key in route.table.foreign_keys if name not in self._refused else ():
                if not key.parent_schema and key.parent in self._routes and not self._moves_together(route, key):
                    yield from self._row_across(route, key)

    def _moves_together(self, route: Route, key: ForeignKey) -> bool:
        """Whether the rules alone make a row move if, and only if, its parent by this key does."""
        ours, theirs = route.spec.plan.moving_rule, self._routes[key.parent].spec.plan.moving_rule
        assert ours is not None and theirs is not None
        if ours.links:
            return ours.links[0].is_by(key)
        joined = {down.lower(): up.lower() for down, up in zip(key.columns, key.parent_columns)}
        return (
            not theirs.links
            and joined.get(ours.column.lower()) == theirs.column.lower()
            and ours == replace(theirs, column=ours.column)
        )

    def _row_across(self, route: Route, key: ForeignKey) -> Iterator[Finding]:
        for shard, moving in route.spec.plan.leaving.items():
            parent = self._routes[key.parent].spec.plan.leaving[shard]
            for is_child_moving in (True, False) if shard in self._sources else ():
                ours, theirs = ("moves", "stays") if is_child_moving else ("stays", "moves")
                where = place_of("source", shard)
                try:
                    row = self._sources[shard].row_across(
                        route.table, moving, key, parent, is_child_moving=is_child_moving, seconds=_QUERY_SECONDS
                    )
                except TimeoutError:
                    cause = f"the search for a row that {ours}, and whose parent by {key} {theirs}, did not finish"
                    yield Finding("warning", cause, "Make sure that there is none.", shard=where, table=route.name)
                    continue
                if row:
                    cause = f"the row with {row} {ours}, and its parent by {key} {theirs}"
                    effect = (
                        f", so {key.actions} would reach across the fence" if key.actions else ", so it will have none"
                    )
                    remedy = "Give the two the same sharding value, or drop the key."
                    yield Finding(
                        "error" if key.actions else "warning", cause + effect, remedy, shard=where, table=route.name
                    )

    def _absent_tenants(self) -> Iterator[Finding]:
        """A tenant with no row is most likely misspelled, or lies on another shard than the config says."""
        workflow, absent = self._workflow, []
        roots = [route for route in self._routes.values() if not route.spec.plan.ancestry]
        for tenant in workflow.tenants[:_MAX_TENANTS_LOOKED_FOR] if roots else ():
            found = [self._has_tenant(route, tenant) for route in roots[:1]]
            if found != [None] and not (found[0] or any(self._has_tenant(route, tenant) for route in roots[1:])):
                absent.append(tenant)
        if absent:
            cause = f"the source has no row of {tenants_text(absent)}"
            yield Finding("warning", cause, "Check `tenants`, and the source's `sharding`: such a move takes no row.")

    def _has_tenant(self, route: Route, tenant: str) -> bool | None:
        """None if its shard has been switched."""
        plan = route.spec.plan
        assert plan.moving_rule is not None
        rows = tenant_rows(self._workflow.source.kind, (), route.table.column(plan.moving_rule.column), [tenant])
        for shard in (name for name, moving in plan.leaving.items() if name in self._sources and overlap(rows, moving)):
            try:
                return self._sources[shard].has_rows(route.name, rows, _QUERY_SECONDS)
            except TimeoutError:
                return True  # The table has no index for it, which has a warning of its own.
        return None

    def _shared_ids(self) -> Iterator[Finding]:
        workflow = self._workflow
        for stream in self._streams:
            source, target = workflow.source.shard(stream.source), workflow.target.shard(stream.target)
            if not workflow.is_shared(target) and not workflow.is_shared(source):
                continue
            with closing(fencing(target.kind).open_shared(workflow, target)) as theirs:
                can_meet = ids_can_meet(self._sources[stream.source].id_series(), theirs.id_series())
                tables = theirs.numbered_tables([route.table for route in self._routes.values()])
            if tables and can_meet:
                when = (
                    "during the copy, and in reverse replication"
                    if workflow.is_shared(target)
                    else "in reverse replication"
                )
                yield Finding(
                    "warning",
                    f"{shard_text(stream.source, 'source')} and {shard_text(stream.target, 'target')} hand out the same"
                    f" AUTO_INCREMENT ids for {listed(sorted(tables))}, so new rows will collide {when}",
                    "Give their servers one auto_increment_increment and different auto_increment_offsets, or have the"
                    " application choose the ids.",
                )

    def _unchecked_parents(self) -> Iterator[Finding]:
        for name, route in self._routes.items():
            ancestry = route.spec.plan.ancestry
            if self._streams and ancestry and not any(map(ancestry.links[0].is_by, route.table.foreign_keys)):
                cause = (
                    f"no foreign key leads to {ancestry.links[0].parent}, and a closed fence refuses any new row whose"
                    " parent is not there, since that parent may be on the other side"
                )
                yield Finding(
                    "warning", cause, "Have the application write each parent before its children.", table=name
                )

    def _missing_indexes(self) -> Iterator[Finding]:
        for name, route in self._routes.items():
            plan = route.spec.plan
            for side, databases, by_shard in (
                ("source", self._sources, plan.leaving),
                ("target", self._targets, plan.arriving),
            ):
                for shard in sorted(databases.keys() & by_shard.keys()) if name not in self._refused else ():
                    if not databases[shard].is_indexed(name, by_shard[shard]):
                        columns = ", ".join(by_shard[shard].own_columns)
                        cause = f"no index begins with ({columns}), so finding its moving rows reads the whole table"
                        yield Finding("warning", cause, "Add such an index.", shard=place_of(side, shard), table=name)

    def _collisions(self) -> Iterator[Finding]:
        deadline, unsearched = time.monotonic() + _COLLISION_SECONDS, set()
        for shard in dict.fromkeys(stream.source for stream in self._streams if stream.target in self._targets):
            with closing(open_source(self._workflow.source.shard(shard), self._workflow)) as source:
                for name in (name for name in self._routes if name not in self._refused):
                    try:
                        with blaming(name):
                            if not self._search(source, self._routes[name], shard, deadline):
                                unsearched.add(name)
                    except TableError as error:
                        self._refused.add(name)
                        yield Finding.of(error)
        if unsearched:
            cause = f"the search for collisions with resident rows did not finish for {listed(sorted(unsearched))}"
            yield Finding("warning", cause, "The copy blocks a table at its first collision, and names both rows.")

    def _search(self, source: Source, known: Route, shard: str, deadline: float) -> bool:
        """Raises the TableError that the copy would meet. Returns False if time ran out first."""
        table = source.describe(known.name) or known.table
        route, cursor = Route(self._catalog, known.spec, table, shard), None
        targets = [name for name in known.spec.plan.targets_of(shard) if name in self._targets]
        unique = {name for target in targets for name in self._targets[target].unique_columns(table.name)}
        own = table.select(known.spec.plan.arriving[targets[0]].own_columns)
        selection = route.select([*route.placing, *own, *(c for c in table.columns if c.name in unique)])
        while True:
            try:
                chunk = source.read_chunk(selection, cursor, _PAGE_ROWS, (), 0)
            except SchemaChanged:
                return False
            for target, batches in route.split(chunk.rows, targets).items():
                for rows in batches:
                    self._targets[target].require_no_collision(route.destination(target), rows)
            if chunk.is_last or time.monotonic() > deadline:
                return chunk.is_last
            cursor = chunk.cursor
