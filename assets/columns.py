"""A table asset's columns as the target has them, and where each comes from. No expression's SQL is shown."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import dagster as dg
import pyarrow as pa

from shardferry.assets.text import markdown
from shardferry.connectors.registry import conversion_for
from shardferry.cutover.steps import listed
from shardferry.model.schema import DELETED_AT, SOURCE_SHARD, SOURCE_TABLE, SYNCED_AT, Column
from shardferry.model.workflow import Workflow
from shardferry.planning.catalog import Catalog, Entry
from shardferry.planning.columns import known_columns

_DELTA_NAMES = {
    pa.int8(): "byte",
    pa.int16(): "short",
    pa.int32(): "integer",
    pa.int64(): "long",
    pa.date32(): "date",
}


@dataclass(frozen=True, order=True)
class Origin:
    """How the members that one entry of `rename` matches get one column."""

    # The entry's pattern, or a table's name. A new member that matches the pattern thus changes no definition.
    tables: str
    # The source's columns.
    inputs: tuple[str, ...]
    is_computed: bool = False
    # Whether the source has a column of the same name, which is not copied.
    replaces: bool = False


@dataclass(frozen=True)
class TargetColumns:
    """Plain values, so that the sensor can tell cheaply whether a reload would change them."""

    # Empty if the table's plan is only presumed.
    columns: tuple[Column, ...]
    # By column. Empty if the target table is a plain copy, with the source's name and no computed column.
    origins: dict[str, list[Origin]]
    is_renamed: bool
    # Name, type and description of each column that a lake adds.
    added: tuple[tuple[str, str, str], ...]

    @classmethod
    def of(cls, catalog: Catalog, table: str) -> Self:
        """A held member's columns are not the target's, so they are those that most of the others have."""
        workflow, entries = catalog.workflow, [catalog.entries[name] for name in catalog.by_target[table]]
        columns, entries = _usual([entry for entry in entries if not entry.blocked] or entries)
        is_merged = table in workflow.rename.merged
        is_renamed = is_merged or entries[0].facts.name != table
        origins = defaultdict(set)
        if is_renamed or any(entry.spec and entry.spec.expressions for entry in entries):
            for name, origin in (each for entry in entries for each in _origins(workflow, entry, columns)):
                origins[name].add(origin)
        added = tuple(_added(workflow, is_merged=is_merged))
        return cls(columns, {name: sorted(each) for name, each in origins.items()}, is_renamed, added)

    def metadata(self, workflow: Workflow) -> dict[str, Any]:
        """Dagster's open-source UI draws no column lineage, so the columns' descriptions say it too."""
        if not self.columns:
            return {}
        if conversion := conversion_for(workflow):
            columns = [
                dg.TableColumn(c.name, _delta_name(conversion.arrow_type(c)), self._description(c))
                for c in self.columns
            ]
            columns += (dg.TableColumn(*each) for each in self.added)
        else:
            columns = [
                dg.TableColumn(c.name, c.type, self._description(c), dg.TableColumnConstraints(nullable=c.nullable))
                for c in self.columns
            ]
        metadata: dict[str, Any] = {"dagster/column_schema": dg.TableSchema(columns)}
        if self.origins:
            metadata["dagster/column_lineage"] = self._lineage(workflow.source.name)
        return metadata

    def _lineage(self, keyspace: str) -> dg.TableColumnLineage:
        """The source's tables are no assets, so their keys are made up of their keyspace and their name or pattern."""
        deps = {}
        for column, origins in self.origins.items():
            inputs = sorted({(origin.tables, name) for origin in origins for name in origin.inputs})
            deps[column] = [dg.TableColumnDep(dg.AssetKey([keyspace, tables]), name) for tables, name in inputs]
        return dg.TableColumnLineage(deps)

    def _description(self, column: Column) -> str | None:
        origins = self.origins.get(column.name, [])
        computed = [origin for origin in origins if origin.is_computed]
        sentences = []
        if computed:
            sentences.append(f"Computed on the source from {_inputs(computed) or 'no column'}.")
        if any(origin.replaces for origin in origins):
            sentences.append(f"It replaces the source's own {column.name}.")
        if (self.is_renamed or computed) and (copied := [origin for origin in origins if not origin.is_computed]):
            sentences.append(f"Copied from {_inputs(copied)}.")
        return markdown(" ".join(sentences)) or None


def source_label(workflow: Workflow, table: str) -> str:
    """The pattern in `rename` that brings a source table into a merged table, or else its own name."""
    patterns = (pattern for pattern, new in workflow.rename.entries_for(table) if new and pattern.has_wildcard)
    return next(map(str, patterns), table)


def _usual(entries: list[Entry]) -> tuple[tuple[Column, ...], list[Entry]]:
    if len(entries) == 1:
        return entries[0].replicated_columns, entries
    each = [entry.replicated_columns for entry in entries]
    [(usual, _)] = Counter(each).most_common(1)
    return usual, [entry for entry, columns in zip(entries, each) if columns == usual]


def _origins(workflow: Workflow, entry: Entry, columns: Sequence[Column]) -> Iterator[tuple[str, Origin]]:
    label, expressions = source_label(workflow, entry.facts.name), entry.spec.expressions if entry.spec else ()
    inputs = {each.column.name: each.inputs for each in known_columns(entry.facts, expressions)}
    for name in (column.name for column in columns):
        if name in inputs:
            yield name, Origin(label, inputs[name], True, entry.facts.find_column(name) is not None)
        else:
            yield name, Origin(label, (name,))


def _inputs(origins: Sequence[Origin]) -> str:
    return listed(dict.fromkeys(f"{origin.tables}.{name}" for origin in origins for name in origin.inputs))


def _added(workflow: Workflow, *, is_merged: bool) -> Iterator[tuple[str, str, str]]:
    if workflow.lake_keep_deleted:
        yield DELETED_AT, "timestamp", "When the row's deletion was replicated. It is NULL in a live row."
    if workflow.lake_synced_at:
        yield SYNCED_AT, "timestamp", "When the row was written to the lake."
    yield SOURCE_SHARD, "string", "The source shard that has the row."
    if is_merged:
        yield SOURCE_TABLE, "string", "The source table that has the row."


def _delta_name(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    if pa.types.is_timestamp(kind):
        return "timestamp" if kind.tz else "timestamp_ntz"
    return _DELTA_NAMES.get(kind, str(kind))
