"""For applications: which shard takes a row's writes now.

with Routes.open("reshard") as routes:
    shard = routes.shard_for("orders", customer_id)
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from shardferry.config import Endpoint, Keyspace, Workflow, load_config
from shardferry.connectors.registry import fencing
from shardferry.errors import ConfigError, ShardferryError
from shardferry.model.schema import Column, rows_of
from shardferry.planning.catalog import build_catalog
from shardferry.planning.zerofill import block_misplaced, is_source_placement_known
from shardferry.sharding import KeyRange, Rule, Sharded
from shardferry.spans.keys import pieces, table_span, workflow_span
from shardferry.state import Choice, ControlStore
from shardferry.state.blocks import load_blocks
from shardferry.state.cutovers import Cutover, load_cutover
from shardferry.state.routes import route_store
from shardferry.suggestions import did_you_mean

__all__ = ["Route", "Routes"]


@dataclass(frozen=True)
class Route:
    """The shard that takes the writes of one keyrange of a table. In a hand-sharded keyspace there is none to name."""

    table: str
    keyrange: KeyRange
    keyspace: str
    shard: str | None
    # The shard's primary: host, port, user, password and database.
    endpoint: Endpoint | None


class Routes:
    """A workflow's routing rules, for an application. It is safe to share between threads.

    Every call reads the control store, so keep an answer until a write is refused.
    """

    def __init__(self, workflow: Workflow, store: ControlStore) -> None:
        if not workflow.target.capabilities.is_routable:
            raise ConfigError(
                f"its target is {workflow.target.capabilities.title}, so it has no routes", workflow=workflow.name
            )
        self._workflow, self._store = workflow, store
        self._spans = route_store(store, workflow.name)
        self._rules: dict[tuple[str, str], tuple[int, tuple[Rule | None, list[Column]]]] = {}

    @classmethod
    def open(cls, workflow: str, config: str | Path | None = None) -> Self:
        """The config is found as the command line finds it."""
        loaded = load_config(config)
        chosen, store = loaded.workflow(workflow), ControlStore(loaded.state_url)
        try:
            return cls(chosen, store)
        except BaseException:
            store.close()
            raise

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def all(self, table: str | None = None) -> list[Route]:
        """The routes of one table or of each, in keyspace order. Write a reference table on all its routes."""
        name = self._workflow.name
        if reason := next((block.reason for block in load_blocks(self._store, name) if block.kind == "routes"), None):
            raise ShardferryError(f"its routes cannot be trusted: {reason}", workflow=name)
        routes = []
        for entry in self._spans.get([workflow_span(name) if table is None else table_span(name, table)]):
            place, owner = pieces(entry.span), entry.config
            assert place is not None
            primary = None if owner.shard is None else self._keyspace(owner.keyspace).shard(owner.shard).primary
            routes.append(Route(place.table, place.keyrange, owner.keyspace, owner.shard, primary))
        return routes

    def shard_for(self, table: str, *key: int | str | bytes) -> Route:
        """`key` has the row's value for each of the table's sharding columns, in the keyspace that takes its writes."""
        routes = self.all(table)
        if not routes:
            known = {route.table for route in self.all()}
            remedy = did_you_mean(table, known) or "A table has routes once `shardferry run` or `start` has seen it."
            raise self._refusal(table, "it has no routes", remedy)
        if routes[0].shard is None:
            raise self._refusal(
                table, f"keyspace {routes[0].keyspace} is sharded by hand", "Choose the shard yourself."
            )
        if len(routes) == 1:
            return routes[0]
        # Both keyspaces take writes only if they shard alike, so either one's rule will do.
        rule, columns = self._rule(table, routes[0].keyspace)
        if not isinstance(rule, Sharded):
            raise self._refusal(table, "no key picks one of its shards", "Use `all` to list them.")
        if len(key) != len(rule.columns) or not all(isinstance(v, int | str | bytes) for v in key):
            raise self._refusal(table, f"it is sharded by {rule}", "Give one int, str or bytes for each column.")
        stored_text = fencing(self._workflow.target.kind).stored_text
        try:
            stored = [stored_text(column, value) for column, value in zip(columns, key)]
        except ConfigError as error:
            raise error.at(workflow=self._workflow.name, table=table) from None
        # Number the columns, since a rule may name one twice. Add one more, since a pinned table's rule names none.
        numbered = [replace(column, name=str(index)) for index, column in enumerate(columns)]
        row = rows_of([*(column.field for column in numbered), "row"], [(*stored, None)])
        found = rule.ids_of(numbered, row)[0].as_py()
        if found is None:
            raise self._refusal(table, f"the key cannot be mapped by {rule}", "Give a value of the column's type.")
        return next(route for route in routes if route.keyrange.contains(found))

    def _rule(self, table: str, keyspace: str) -> tuple[Rule | None, list[Column]]:
        """The sharding rule and its columns in that keyspace. Cached until the tables, and so the types, change."""
        revision = self._store.workflow(self._workflow.name).revision
        known = self._rules.get((table, keyspace))
        if known is None or known[0] != revision:
            known = self._rules[table, keyspace] = revision, self._read_rule(table, keyspace)
        return known[1]

    def _read_rule(self, table: str, keyspace: str) -> tuple[Rule | None, list[Column]]:
        workflow, store = self._workflow, self._store
        facts = {name: found for name, found in store.facts(workflow.name).items() if name == table}
        choices, cutover = {table: Choice(wanted=True)}, load_cutover(store, workflow.name)
        # Only which shards are switched matters here: the routes of a cancelled move still hold.
        cutover = Cutover(sources=cutover.sources, handover=cutover.handover)
        catalog = block_misplaced(build_catalog(workflow, facts, choices, {}, discovered=False, cutover=cutover), store)
        spec = catalog.planned.get(table)
        if spec is None:
            reason = catalog.entries[table].blocked if table in catalog.entries else None
            cause = "this config has no plan for it" + (f": {reason}" if reason else "")
            raise self._refusal(table, cause, "See `shardferry plan`.")
        is_source = keyspace == workflow.source.name
        if is_source and not is_source_placement_known(catalog, spec, store):
            cause = f"no copy has shown whether keyspace {keyspace} hashes its ZEROFILL column with the padding"
            raise self._refusal(table, cause, "Run the workflow, and see `shardferry status`.")
        rule = spec.plan.source_rule if is_source else spec.plan.target_rule
        declared = {} if is_source else {name.lower(): kind for name, kind in facts[table].target_types.items()}
        columns = {c.name: replace(c, type=declared.get(c.name.lower(), c.type)) for c in facts[table].columns}
        return rule, [columns[name] for name in rule.columns] if isinstance(rule, Sharded) else []

    def _keyspace(self, name: str) -> Keyspace:
        for keyspace in (self._workflow.source, self._workflow.target):
            if keyspace.name == name:
                return keyspace
        cause = f"its routes lead to keyspace {name}, which is neither its source nor its target"
        raise ConfigError(cause, remedy="Restore the config.", workflow=self._workflow.name)

    def _refusal(self, table: str, cause: str, remedy: str) -> ShardferryError:
        return ConfigError(cause, remedy=remedy, workflow=self._workflow.name, table=table)
