"""Notice when the config and an earlier copy disagree on whether a ZEROFILL column is hashed with its padding.

A copy's fingerprint ends with the sides that were hashed without padding. When that changes, a table that is not
switched is copied again. A switched table cannot be, so it is blocked until the config matches its rows' placement.
"""

from dataclasses import replace

from shardferry.errors import TableError
from shardferry.model.flow import Stream
from shardferry.planning.catalog import Catalog, TableSpec, reason_of
from shardferry.sharding import Bucketed, Sharded
from shardferry.sharding.rules import KEEP_ZEROS
from shardferry.state import ControlStore, StreamStatus


def block_misplaced(catalog: Catalog, store: ControlStore) -> Catalog:
    """Block each switched table whose rows were not placed as its rules now say."""
    specs = [s for s in catalog.planned.values() if s.idle and any(rule.zerofill for rule in s.plan.sharded_rules)]
    if not specs:
        return catalog
    statuses, entries = store.statuses(catalog.workflow.name), dict(catalog.entries)
    for spec in specs:
        switched = [status for status in _statuses_of(spec, statuses) if status.source in spec.idle]
        errors = (_disagreement(catalog, spec, status.fingerprint) for status in switched if status.fingerprint)
        if error := next(filter(None, errors), None):
            entries[spec.name] = replace(entries[spec.name], spec=None, blocked=reason_of(error))
    return replace(catalog, entries=entries)


def is_source_placement_known(catalog: Catalog, spec: TableSpec, store: ControlStore) -> bool:
    """Whether every stream has read rows under the source's present rule, and found them where it puts them."""
    rule = spec.plan.source_rule
    if not isinstance(rule, Sharded) or not rule.zerofill or isinstance(rule.vindex, Bucketed):
        return True
    agreeing = [
        status
        for status in _statuses_of(spec, store.statuses(catalog.workflow.name))
        if (status.rows or status.state in ("indexing", "live"))
        and ("+source" in status.fingerprint) == rule.drops_zeros
        and KEEP_ZEROS not in (status.error or "")
    ]
    return len(agreeing) == len(spec.plan.streams)


def _statuses_of(spec: TableSpec, statuses: list[StreamStatus]) -> list[StreamStatus]:
    streams = set(spec.plan.streams)
    return [s for s in statuses if s.table == spec.name and Stream(s.source, s.target) in streams]


def _disagreement(catalog: Catalog, spec: TableSpec, fingerprint: str) -> TableError | None:
    workflow, plan = catalog.workflow, spec.plan
    sides = ("+target", workflow.target, plan.target_rule), ("+source", workflow.source, plan.source_rule)
    for mark, keyspace, rule in sides:
        if not isinstance(rule, Sharded) or not rule.zerofill or (mark in fingerprint) == rule.drops_zeros:
            continue
        how, change = ("with", "Add {} to") if rule.drops_zeros else ("without", "Take {} out of")
        return TableError(
            f"it was switched with its rows in keyspace {keyspace.name} placed by {', '.join(rule.zerofill)} {how} the"
            " zeros that ZEROFILL adds, and the config would look for them on other shards",
            remedy=f"{change.format(KEEP_ZEROS)} the params of its rule in that keyspace."
            " See docs/reference/sharding.md.",
        )
    return None
