"""For applications: which shard takes a row's writes now.

with Routes.open("reshard") as routes:
    shard = routes.shard_for("orders", customer_id)
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from shardferry.config import Endpoint, Keyspace, Workflow, load_config
from shardferry.errors import ConfigError, ShardferryError
from shardferry.planning.catalog import OTHER_ROWS
from shardferry.planning.key_router import KeyRouter, Value
from shardferry.planning.key_routers import KeyRouters, moves_other_rows
from shardferry.sharding import Bucketed, KeyRange, Sharded
from shardferry.spans.keys import pieces, table_span, workflow_span
from shardferry.state import ControlStore
from shardferry.state.blocks import load_blocks
from shardferry.state.routes import route_store
from shardferry.suggestions import did_you_mean

__all__ = ["Route", "Routes"]


@dataclass(frozen=True)
class Route:
    """The shard that takes the writes of a part of a table. In a hand-sharded keyspace there is none to name."""

    table: str
    # None for a shard that owns buckets.
    keyrange: KeyRange | None
    keyspace: str
    shard: str | None
    # The shard's primary: host, port, user, password and database.
    endpoint: Endpoint | None
    # Its buckets, as the config has them: values, ranges and "*". None for a shard that has a keyrange.
    owns: tuple[str, ...] | None = field(default=None, repr=False, compare=False)
    # In a move of tenants: all of the workflow's. Its routes say nothing of any other row.
    tenants: tuple[str, ...] | None = field(default=None, repr=False, compare=False)
    # `table` is the source's name. This is its name in `keyspace`, if `rename` gives it another there.
    renamed_to: str | None = field(default=None, repr=False, compare=False)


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
        self._cached: tuple[int, KeyRouters] | None = None
        self._checked_revision: int | None = None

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
        revision, checked = self._store.workflow(name).revision, self._checked_revision
        if revision != checked and moves_other_rows(self._workflow, self._store):
            raise ConfigError(f"its routes cannot be trusted: {OTHER_ROWS}", workflow=name)
        self._checked_revision = revision
        routes, tenants = [], self._workflow.tenants or None
        for entry in self._spans.get([workflow_span(name) if table is None else table_span(name, table)]):
            place, owner = pieces(entry.span), entry.config
            assert place is not None
            if owner.shard is None:
                routes.append(Route(place.table, place.keyrange, owner.keyspace, None, None))
                continue
            shard = self._keyspace(owner.keyspace).shard(owner.shard)
            keyrange = shard.possible_ids if shard.owns is None else None
            there = shard.renames.target_of(place.table).name
            details = shard.owns, tenants, None if there == place.table else there
            routes.append(Route(place.table, keyrange, owner.keyspace, owner.shard, shard.primary, *details))
        return routes

    def shard_for(self, table: str, *key: Value) -> Route:
        """`key` has the row's value for each of the table's sharding columns, in the keyspace that takes its writes.

        For a table that is placed with its parent, those are the columns of its root ancestor.
        """
        routes = self.all(table)
        if not routes:
            known = {route.table for route in self.all()}
            if (original := self._workflow.rename.on_source(table)) in known:
                raise self._refusal(table, "routes go by the source's names", f"Ask for {original}.")
            remedy = did_you_mean(table, known) or "A table has routes once `shardferry run` or `start` has seen it."
            raise self._refusal(table, "it has no routes", remedy)
        if routes[0].shard is None:
            raise self._refusal(
                table, f"keyspace {routes[0].keyspace} is sharded by hand", "Choose the shard yourself."
            )
        try:
            self._require_tenant(table, key)
            if len(routes) == 1 and routes[0].owns is None:
                return routes[0]
            return self._route_of(key, routes)
        except ConfigError as error:
            raise error.at(workflow=self._workflow.name, table=table) from None

    def _require_tenant(self, table: str, key: Sequence[Value]) -> None:
        if self._workflow.tenants and not self._routers().is_tenant(table, key):
            remedy = "Look other tenants up in the application's own directory."
            raise ConfigError("the key is none of the workflow's `tenants`, so it has no route for it", remedy=remedy)

    def _route_of(self, key: Sequence[Value], routes: list[Route]) -> Route:
        """While a move is half switched, each keyspace has a shard for the key, and one of the two has a route.

        One key serves both, since a table that they shard by different values joins all their shards in one group.
        """
        known, names = self._routers(), dict.fromkeys(route.keyspace for route in routes)
        routers = [known.of(routes[0].table, self._keyspace(name)) for name in names]
        if len(routes) == 1 and not isinstance(routers[0].rule, Sharded):
            return routes[0]
        shards = {router.keyspace.name: router.shard_of(key) for router in routers}
        found = [route for route in routes if route.shard == shards[route.keyspace]]
        if len(found) == 1:
            return found[0]
        if unmapped := [router for router in routers if shards[router.keyspace.name] is None]:
            raise _unmapped(unmapped[0])
        places = " and ".join(f"shard {shard} of keyspace {name}" for name, shard in shards.items())
        raise ConfigError(
            f"the key belongs on {places}, and {'both take' if found else 'no such shard takes'} writes",
            remedy="Restore the `sharding` and `owns` that the config had at the switch.",
        )

    def _routers(self) -> KeyRouters:
        """Cached until the tables, and so the types, change."""
        revision, cached = self._store.workflow(self._workflow.name).revision, self._cached
        if cached is None or cached[0] != revision:
            cached = self._cached = revision, KeyRouters(self._workflow, self._store)
        return cached[1]

    def _keyspace(self, name: str) -> Keyspace:
        for keyspace in (self._workflow.source, self._workflow.target):
            if keyspace.name == name:
                return keyspace
        cause = f"its routes lead to keyspace {name}, which is neither its source nor its target"
        raise ConfigError(cause, remedy="Restore the config.", workflow=self._workflow.name)

    def _refusal(self, table: str, cause: str, remedy: str) -> ShardferryError:
        return ConfigError(cause, remedy=remedy, workflow=self._workflow.name, table=table)


def _unmapped(router: KeyRouter) -> ConfigError:
    cause = f"the key cannot be mapped by {router.describe()}"
    if isinstance(router.rule, Sharded) and isinstance(router.rule.vindex, Bucketed):
        remedy = "Give a value that the vindex takes, and whose bucket is in a shard's `owns`."
        return ConfigError(f"{cause}: no shard of keyspace {router.keyspace.name} owns it", remedy=remedy)
    return ConfigError(cause, remedy="Give a value of the column's type.")
