"""The key router of each of a workflow's tables, in each of its keyspaces."""

from collections.abc import Sequence
from dataclasses import replace

from shardferry.errors import ConfigError
from shardferry.model.workflow import Keyspace, Workflow
from shardferry.planning.catalog import OTHER_ROWS, Catalog, build_catalog
from shardferry.planning.key_router import KeyRouter, Value
from shardferry.planning.rebalance import tenant_rows
from shardferry.planning.zerofill import block_misplaced, is_source_placement_known
from shardferry.sharding import Sharded
from shardferry.sharding.moving_buckets import overlap
from shardferry.state import Choice, ControlStore
from shardferry.state.cutovers import Cutover, load_cutover


class KeyRouters:
    """The router of each of a workflow's tables, as the control store had them when this was made."""

    def __init__(self, workflow: Workflow, store: ControlStore) -> None:
        self._workflow, self._store = workflow, store
        facts, switched = store.facts(workflow.name), load_cutover(store, workflow.name)
        # Only which shards are switched matters here: the routes of a cancelled move still hold.
        cutover = Cutover(sources=switched.sources, handover=switched.handover)
        choices = dict.fromkeys(facts, Choice(wanted=True))
        self._entries = build_catalog(workflow, facts, choices, {}, discovered=False, cutover=cutover).entries
        self._known: dict[tuple[str, str], KeyRouter] = {}

    def of(self, table: str, keyspace: Keyspace) -> KeyRouter:
        """Raises ConfigError if the table's rows may not lie where the config's rule puts them."""
        if (table, keyspace.name) not in self._known:
            self._known[table, keyspace.name] = self._read(table, keyspace)
        return self._known[table, keyspace.name]

    def is_tenant(self, table: str, key: Sequence[Value]) -> bool:
        """In a move of tenants. Raises ConfigError if the key does not fit the table's column."""
        spec = self._entries[table].spec if table in self._entries else None
        if spec is None or (moving := spec.plan.moving_rule) is None:
            raise ConfigError("this config has no plan for it", remedy="See `shardferry plan`.")
        if len(key) != 1 or not isinstance(tenant := key[0], int | str | bytes):
            raise ConfigError(f"its tenant is one value of {moving.column}", remedy="Give one int, str or bytes.")
        column = self._entries[moving.links[-1].parent if moving.links else table].facts.find_column(moving.column)
        assert column is not None
        asked = tenant_rows(self._workflow.source.kind, moving.links, column, [tenant])
        return any(overlap(asked, rows) for rows in spec.plan.leaving.values())

    def _read(self, table: str, keyspace: Keyspace) -> KeyRouter:
        entries = {table: self._entries[table]} if table in self._entries else {}
        catalog = block_misplaced(Catalog(self._workflow, entries), self._store)
        spec = catalog.planned.get(table)
        if spec is None:
            reason = catalog.entries[table].blocked if entries else None
            cause = "this config has no plan for it" + (f": {reason}" if reason else "")
            raise ConfigError(cause, remedy="See `shardferry plan`.")
        is_source = keyspace.name == self._workflow.source.name
        if is_source and not is_source_placement_known(catalog, spec, self._store):
            cause = f"no copy has shown whether keyspace {keyspace.name} hashes its ZEROFILL column with the padding"
            raise ConfigError(cause, remedy="Run the workflow, and see `shardferry status`.")
        rule = spec.plan.source_rule if is_source else spec.plan.target_rule
        if not isinstance(rule, Sharded):
            return KeyRouter(keyspace, rule, ())
        root = self._entries[rule.links[-1].parent if rule.links else table].facts
        declared = {} if is_source else {name.lower(): kind for name, kind in root.target_types.items()}
        columns = (replace(column, type=declared.get(column.name.lower(), column.type)) for column in rule.definitions)
        return KeyRouter(keyspace, rule, tuple(columns))


def moves_other_rows(workflow: Workflow, store: ControlStore) -> bool:
    """Whether an edit of the config has changed which rows move since they were switched. Its routes are then wrong."""
    cutover = load_cutover(store, workflow.name)
    if not (cutover.tables and (cutover.moving or workflow.rebalance)):
        return False
    entries = build_catalog(workflow, store.facts(workflow.name), {}, {}, discovered=False, cutover=cutover).entries
    return any(entry.blocked == OTHER_ROWS for entry in entries.values())
