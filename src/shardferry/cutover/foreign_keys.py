"""Before a switch: decide the target's foreign keys by the rows as they are now, and say what it will not enforce."""

import time
from collections.abc import Collection, Iterator
from dataclasses import replace

from shardferry.connectors.constraints import Link, links_in
from shardferry.cutover.command import Command
from shardferry.cutover.sides import ShardSet
from shardferry.cutover.steps import listed, warn_of
from shardferry.model.findings import Finding
from shardferry.model.workflow import Shard, Workflow
from shardferry.planning.catalog import Catalog
from shardferry.planning.foreign_key_scans import misdirected_keys, scan_again, update_target_foreign_keys
from shardferry.planning.foreign_keys import plan_foreign_keys, scan_id
from shardferry.planning.move import Move
from shardferry.planning.orphan_search import open_constraints
from shardferry.planning.split_changes import dropped_key
from shardferry.state.cutovers import Handover


def decide_foreign_keys(command: Command, move: Move, handover: Handover) -> Catalog:
    """Returns the catalog with the new answers. Call it before the reverse streams note which keys cascade."""
    catalog, steps = move.catalog(), command.steps
    # A table in use is never altered.
    filled = tuple(shard.name for shard in move.workflow.filled_shards if shard.name in handover.targets)
    if not filled:
        return catalog
    handover, plans = replace(handover, targets=filled), list(plan_foreign_keys(catalog))
    # A dry run scans too, since it must name the keys that are dropped.
    for link in _due(catalog):
        scan_again(move, link, [s.name for s in move.workflow.giving.shards if s.name not in catalog.cutover.sources])
    catalog = move.catalog()
    if any(not plan.is_certain for plan in plans) or _has_misdirected_keys(catalog, filled):
        what = f"keep on {ShardSet(command.sides.target, handover.targets)} only the foreign keys that hold there"
        steps.warnings += steps.take(what, update_target_foreign_keys, move, catalog, handover.targets) or []
    if plans:
        warn_of(steps, _missing_keys(catalog, handover, is_decided=not steps.dry_run))
    return catalog


def _has_misdirected_keys(catalog: Catalog, shards: Collection[str]) -> bool:
    workflow, wanted = catalog.workflow, [plan.link for plan in plan_foreign_keys(catalog)]
    for name in shards if wanted else ():
        with open_constraints(workflow, workflow.target.shard(name), on_primary=True) as constraints:
            if misdirected_keys(wanted, links_in(constraints)):
                return True
    return False


def keys_on(workflow: Workflow, shard: Shard) -> set[Link]:
    """The foreign keys that a shard has now, `unnamed`."""
    with open_constraints(workflow, shard, on_primary=True) as constraints:
        return set(map(unnamed, links_in(constraints)))


def unnamed(link: Link) -> Link:
    """Equal for keys that do the same. A table that the user made may give them other names."""
    return Link(link.table, replace(link.key, name=""))


def _due(catalog: Catalog) -> Iterator[Link]:
    for plan in plan_foreign_keys(catalog):
        # A key that one part of the keyspace was switched without cannot hold for the whole.
        if not plan.link.shared_columns or (catalog.cutover.sources and not plan.is_kept):
            continue
        scan = catalog.foreign_key_scans.get(scan_id(plan.link))
        # An answer that is younger than its scan was long, as after a dry run, is as good as a new one.
        if not (scan and scan.ended_at and scan.shows_together and 0 <= time.time() - scan.ended_at < scan.seconds):
            yield plan.link


def _missing_keys(catalog: Catalog, handover: Handover, *, is_decided: bool) -> Iterator[Finding]:
    """The keys that the plan keeps and the target lacks all the same, as a table that the user made does."""
    present = {name: keys_on(catalog.workflow, catalog.workflow.target.shard(name)) for name in handover.targets}
    for plan in plan_foreign_keys(catalog):
        lacking = [name for name, keys in present.items() if unnamed(plan.link) not in keys]
        if lacking and plan.is_kept and (is_decided or not plan.link.shared_columns):
            shards = f" on shard {listed(lacking)}" if len(catalog.workflow.target.shards) > 1 else ""
            yield dropped_key(replace(plan, why_dropped=f"the target's table does not have it{shards}"))
