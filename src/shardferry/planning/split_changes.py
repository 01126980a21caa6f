"""What the target will not enforce as the source does. `check`, `plan` and `switch` all report it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from shardferry.model.findings import Finding
from shardferry.model.schema import ForeignKey
from shardferry.planning.catalog import Catalog, TableSpec
from shardferry.planning.foreign_keys import ForeignKeyPlan, plan_foreign_key
from shardferry.sharding import Reference, Sharded

_SHOWN_OF_A_KIND = 20
# Findings of one kind share their remedy, by which the output groups them.
_DROPPED = "The target does not check these keys, so the application must see to it that each row's parent exists."
_CASCADED = (
    "The target neither checks these keys nor cascades through them, so the application must delete or update the"
    " child rows itself. `reverse` reports the orphans that it leaves."
)
_NULLED = (
    "The routes look for such a row where the rule puts NULLs, so the application must move it there, or look on every"
    " shard."
)
_UNDECIDED = "`shardferry run` scans the source's rows for this, and `switch` does so again."
_UNIQUE = "The application must keep the values unique across shards, or the index must include the sharding columns."
_REFERENCE = (
    "Write every shard's copy alike, or not at all. Reverse replication reads only one copy for each source shard."
)


def split_changes(catalog: Catalog) -> list[Finding]:
    """A warning for each dropped foreign key, each index that is unique only within a shard, each reference table."""
    return [finding for spec in catalog.planned.values() for finding in table_changes(catalog, spec)]


def table_changes(catalog: Catalog, spec: TableSpec) -> Iterator[Finding]:
    """One table's part of `split_changes`."""
    target = catalog.workflow.target
    if not (target.capabilities.cuts_over and catalog.workflow.filled_shards):
        return
    for key in catalog.entries[spec.name].facts.foreign_keys:
        if not (plan := plan_foreign_key(catalog, spec, key)).is_kept:
            yield dropped_key(plan)
        elif column := _placing_column_set_to_null(spec, key):
            cause = f"{key} can set {column} to NULL, and after the switch the row then stays on its shard"
            yield Finding("warning", cause, _NULLED, table=spec.name)
    rule = spec.plan.target_rule
    if isinstance(rule, Sharded):
        yield from _unique_within_a_shard(catalog, spec, rule)
    elif isinstance(rule, Reference) and catalog.workflow.mode == "stream":
        cause = f"it is a reference table, whose {len(target.shards):,} copies can drift apart after the switch"
        yield Finding("warning", cause, _REFERENCE, table=spec.name)


def _placing_column_set_to_null(spec: TableSpec, key: ForeignKey) -> str | None:
    rule = spec.plan.target_rule
    if not isinstance(rule, Sharded) or "SET NULL" not in (key.on_delete, key.on_update):
        return None
    return next((name for name in rule.own_columns if name.lower() in map(str.lower, key.columns)), None)


def dropped_key(plan: ForeignKeyPlan) -> Finding:
    key, table = plan.link.key, plan.link.table
    subject = f"{key} {key.actions}".rstrip()
    if plan.is_undecided:
        cause = f"{subject} is dropped unless each row has its parent's {', '.join(plan.link.shared_columns)}"
        return Finding("warning", cause, _UNDECIDED, table=table)
    cause = f"{subject} is dropped, since {plan.why_dropped}"
    return Finding("warning", cause, _CASCADED if key.actions else _DROPPED, table=table)


def condensed(findings: Iterable[Finding], command: str) -> list[Finding]:
    """For a terminal: the first warnings with each remedy, and a count of the rest, which `command --json` names."""
    shown, counts = [], Counter[tuple[str | None, str | None]]()
    for finding in findings:
        kind = finding.workflow, finding.remedy
        counts[kind] += finding.level == "warning" and finding.remedy is not None
        if finding.level != "warning" or counts[kind] <= _SHOWN_OF_A_KIND:
            shown.append(finding)
    for (workflow, remedy), count in counts.items():
        if count > _SHOWN_OF_A_KIND:
            cause = f"and {count - _SHOWN_OF_A_KIND:,} more like these, which `shardferry {command} --json` names"
            shown.append(Finding("warning", cause, remedy, workflow))
    return shown


def causes_by_remedy(findings: Iterable[Finding]) -> dict[str | None, list[str]]:
    """The warnings of `plan` and `switch`, condensed, each with its table."""
    causes = defaultdict(list)
    for finding in condensed(findings, "plan"):
        causes[finding.remedy].append(f"table {finding.table}: {finding.cause}" if finding.table else finding.cause)
    return causes


def _unique_within_a_shard(catalog: Catalog, spec: TableSpec, rule: Sharded) -> Iterator[Finding]:
    """An index holds across shards if rows that it takes as equal have equal keyspace ids."""
    facts = catalog.entries[spec.name].facts
    hashed_as_text = {column for index, column in enumerate(rule.columns) if rule.vindex.hashes_text(index)}
    caseless = [c.name for c in facts.columns if c.name in hashed_as_text and (c.collation or "").endswith("_ci")]
    for index in facts.unique_indexes:
        parts = {part.lower() for part in index.parts}
        if parts & spec.excluded:
            continue  # The target does not get the index at all.
        if lacking := [column for column in rule.own_columns if column.lower() not in parts]:
            why = (
                f"it lacks {lacking[0]}, which leads to its parent"
                if rule.links
                else f"it lacks the sharding column {lacking[0]}"
            )
        elif caseless and not rule.links:
            why = f"{caseless[0]} ignores case, and {rule} does not"
        else:
            continue
        yield Finding("warning", f"{index} holds only within each shard, since {why}", _UNIQUE, table=spec.name)
