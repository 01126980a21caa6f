"""Which foreign keys the target gets, and why it does not get the others. Pure: from the catalog.

A key can hold only where each row's parent is on the row's own shard. The sharding rules alone can make sure of that.
Otherwise, if the two tables share their sharding columns, it depends on the rows: see `foreign_key_scans.py`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from shardferry.connectors.constraints import Link
from shardferry.model.schema import ForeignKey
from shardferry.planning.catalog import Catalog, TableSpec
from shardferry.planning.fingerprints import digest
from shardferry.sharding import Reference, Sharded
from shardferry.state.foreign_key_scans import ForeignKeyScan


@dataclass(frozen=True)
class ForeignKeyPlan:
    """What becomes of one foreign key on the target."""

    # It has `shared_columns` if the rows decide.
    link: Link
    # It reads on from "is dropped, since".
    why_dropped: str | None = None
    # Whether the rows decide, and have not been scanned to the end. Until then the target does not get the key.
    is_undecided: bool = False
    # Whether the rules alone put every parent that the source has on its children's target shards.
    is_certain: bool = False

    @property
    def is_kept(self) -> bool:
        return self.why_dropped is None and not self.is_undecided


def plan_foreign_keys(catalog: Catalog) -> Iterator[ForeignKeyPlan]:
    """For each foreign key of the workflow's tables, as of the last discovery."""
    for name, spec in catalog.planned.items():
        yield from (plan_foreign_key(catalog, spec, key) for key in catalog.entries[name].facts.foreign_keys)


def plan_foreign_key(catalog: Catalog, child: TableSpec, key: ForeignKey) -> ForeignKeyPlan:
    link = Link(child.name, key)
    if reason := _why_incomplete(catalog, child, key):
        return ForeignKeyPlan(link, reason)
    parent = catalog.planned[key.parent]
    theirs, ours = parent.plan.target_rule, child.plan.target_rule
    # Each target shard reads one of a source's reference copies, which need not be the one beside the child.
    is_whole = not isinstance(parent.plan.source_rule, Reference)
    if not isinstance(theirs, Sharded):
        return ForeignKeyPlan(link, is_certain=is_whole)
    if not isinstance(ours, Sharded):
        return ForeignKeyPlan(
            link, f"{child.name} is a reference table, and each shard has only a part of {parent.name}"
        )
    differently = f"{child.name} is sharded by {ours}"
    if parent.name != child.name:
        differently += f" and {parent.name} by {theirs}"
    if ours.links and ours.links[0].is_by(key):
        return ForeignKeyPlan(link, is_certain=is_whole)
    if ours.links or theirs.links:
        return ForeignKeyPlan(link, f"a row and its parent can lie on different shards: {differently}")
    if (ours.vindex, ours.keeps_zeros) != (theirs.vindex, theirs.keeps_zeros):
        return ForeignKeyPlan(link, differently + (" with other parameters" if str(ours) == str(theirs) else ""))
    joined = {down.lower(): up.lower() for down, up in zip(key.columns, key.parent_columns)}
    pairs = [(down.lower(), up.lower()) for down, up in zip(ours.columns, theirs.columns)]
    if not (unjoined := [(down, up) for down, up in pairs if joined.get(down) != up]):
        # Under a collation, 'Ann' can refer to 'ann', which a vindex may put on another shard.
        is_text = any(c.collation and c.name in ours.columns for c in catalog.entries[child.name].facts.columns)
        return ForeignKeyPlan(link, is_certain=is_whole and not is_text)
    # Where the key joins a sharding column to some other column, an equal name is a coincidence, as with `id`.
    is_coincidence = any(down != up or down in joined or up in joined.values() for down, up in unjoined)
    if is_coincidence or (ours.null_shard != theirs.null_shard and any(c.nullable for c in ours.definitions)):
        return ForeignKeyPlan(link, f"a row and its parent can lie on different shards: {differently}")
    return _by_rows(catalog, child, replace(link, shared_columns=ours.columns))


def scan_id(link: Link) -> str:
    """What a scan is stored under. An answer holds for these tables and columns, whatever the key's name."""
    return digest([link.table, link.key.columns, link.key.parent, link.key.parent_columns, link.shared_columns])


def _why_incomplete(catalog: Catalog, child: TableSpec, key: ForeignKey) -> str | None:
    """Why the target lacks rows or columns that the key needs, however it is sharded."""
    if key.parent_schema:
        return f"{key.parent} is in another database"
    if (parent := catalog.planned.get(key.parent)) is None:
        return f"{key.parent} is not moved"
    if merged := next((each for each in map(catalog.target_of, (child.name, key.parent)) if each.member), None):
        return f"{merged.member} is merged into {merged.name}"
    if parent.conditions:
        return f"{key.parent} is filtered"
    for spec, columns in ((child, key.columns), (parent, key.parent_columns)):
        if excluded := [column for column in columns if column.lower() in spec.excluded]:
            return f"{spec.name}.{excluded[0]} is {spec.fate_of(excluded[0])}"
    return None


def _by_rows(catalog: Catalog, child: TableSpec, link: Link) -> ForeignKeyPlan:
    key, shared = link.key, ", ".join(link.shared_columns)
    if child.conditions and key.actions:
        reason = f"{child.name} is filtered, and with a cascading key its switch could not be reversed"
        return ForeignKeyPlan(Link(child.name, key), reason)
    retyped = {name.lower() for name in catalog.entries[key.parent].facts.target_types}
    if retyped & {name.lower() for name in (*key.parent_columns, *link.shared_columns)}:
        return ForeignKeyPlan(
            Link(child.name, key), f"the target's {key.parent} has other column types than the source's"
        )
    scan = catalog.foreign_key_scans.get(scan_id(link), ForeignKeyScan())
    if scan.ended_at is None:
        return ForeignKeyPlan(link, is_undecided=True)
    if scan.apart is not None:
        return ForeignKeyPlan(link, f"the row with {scan.apart} has no parent with the same {shared}")
    if not scan.rows:
        return ForeignKeyPlan(link, f"no row has a parent yet, to show that the two have the same {shared}")
    return ForeignKeyPlan(link)
