"""What a table asset's definition shows: its description, rules, filters and columns."""

from dataclasses import dataclass
from typing import Any, Self

import dagster as dg

from shardferry.assets.columns import TargetColumns, source_label
from shardferry.assets.filters import filter_metadata
from shardferry.assets.layout import streams_of
from shardferry.assets.names import Names
from shardferry.assets.text import by_member, explain_partitions, markdown
from shardferry.config import Workflow
from shardferry.cutover.steps import listed
from shardferry.planning.catalog import Catalog
from shardferry.planning.rule_text import rule_texts
from shardferry.planning.split_changes import table_changes
from shardferry.resources.lake import TABLE_LABEL


@dataclass(frozen=True)
class TableDefinition:
    """A change to this makes the sensor reload. So it names a member only if that differs from the others."""

    # Its name on the target, and its members' names or patterns.
    name: str
    sources: tuple[str, ...]
    source_rule: str
    target_rule: str
    # Why its pairs of shards are pruned as they are.
    reason: str
    filters: dict[str, str]
    columns: TargetColumns

    @classmethod
    def of(cls, catalog: Catalog, table: str) -> Self:
        workflow, specs = catalog.workflow, [catalog.planned[name] for name in catalog.by_target[table]]
        rules = {spec.name: rule_texts(workflow, spec.plan) for spec in specs}
        return cls(
            table,
            tuple(dict.fromkeys(source_label(workflow, spec.name) for spec in specs)),
            by_member({name: source for name, (source, _) in rules.items()}),
            by_member({name: target for name, (_, target) in rules.items()}),
            by_member({spec.name: spec.plan.reason for spec in specs}),
            filter_metadata(specs),
            TargetColumns.of(catalog, table),
        )

    def description(self, catalog: Catalog) -> str:
        workflow, streams = catalog.workflow, streams_of(catalog, self.name)
        specs = (catalog.planned[name] for name in catalog.by_target[self.name])
        changes = (finding.cause for spec in specs for finding in table_changes(catalog, spec))
        paragraphs = [
            *self._introduction(workflow),
            f"Source rule: {self.source_rule}.",
            f"Target rule: {self.target_rule}.",
            explain_partitions(streams),
            f"Of {_pairs(workflow):,} shard pairs, {_pairs(workflow) - len(streams):,} are pruned: {self.reason}.",
            *(f"On the target, {cause}." for cause in dict.fromkeys(changes)),
        ]
        return "\n\n".join(map(markdown, paragraphs))

    def metadata(self, catalog: Catalog) -> dict[str, Any]:
        workflow, streams = catalog.workflow, len(streams_of(catalog, self.name))
        return {
            "dagster/table_name": f"{workflow.target.name}.{self.name}",
            **({"source_tables": listed(self.sources)} if self.columns.is_renamed else {}),
            "source_rule": self.source_rule,
            "target_rule": self.target_rule,
            "streams": streams,
            "pruned": _pairs(workflow) - streams,
            "reason": self.reason,
            **self.filters,
            **self.columns.metadata(workflow),
        }

    def _introduction(self, workflow: Workflow) -> list[str]:
        snapshot = f"The snapshot of {listed(self.sources)}, from {workflow.source.name} to {workflow.target.name}"
        if not self.columns.is_renamed:
            return [f"{snapshot}."]
        naming = "Filters and jobs take the names that the source has."
        if self.name not in workflow.rename.merged:
            return [f"{snapshot}, where it is named {self.name}.", naming]
        whole = "A partition is materialized once all of these tables are copied there."
        return [f"{snapshot}, merged into {self.name}.", f"{whole} {naming}"]


def table_spec(names: Names, catalog: Catalog, table: str) -> dg.AssetSpec:
    # A run keeps the assets that it was launched with, and the table may have gone since.
    definition = TableDefinition.of(catalog, table) if table in catalog.by_target else None
    asset = names.spec(
        "table",
        table,
        description=definition and definition.description(catalog),
        metadata=definition and definition.metadata(catalog),
        kinds=kinds_of(catalog.workflow),
        skippable=True,
    )
    if not catalog.workflow.target.capabilities.feeds_assets:
        return asset
    return asset.merge_attributes(metadata={TABLE_LABEL: table}).with_io_manager_key(names.io_manager)


def kinds_of(workflow: Workflow) -> set[str]:
    """The asset kinds, which choose the icons that Dagster shows: those of the target."""
    return set(workflow.target.capabilities.icons or [workflow.target.kind])


def _pairs(workflow: Workflow) -> int:
    return len(workflow.source.shards) * len(workflow.target.shards)
