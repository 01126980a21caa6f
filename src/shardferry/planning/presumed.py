"""The catalog that the config alone implies, for Dagster's definitions before any source has been listed."""

from dataclasses import replace

from shardferry.errors import TableError
from shardferry.model.schema import Column
from shardferry.model.workflow import Workflow
from shardferry.patterns import TablePattern, qualified
from shardferry.planning.catalog import Catalog, build_catalog
from shardferry.sharding import Sharded
from shardferry.state import TableFacts

_DEFAULT_SCHEMA = "public"


def presumed_catalog(workflow: Workflow) -> Catalog:
    """The tables that `include` names exactly, planned as if they had the columns that the config names.

    Their facts have no columns. Nothing may be copied by this catalog: discovery replaces it.
    """
    names = [_table_name(workflow, pattern) for pattern in workflow.include if pattern.exact]
    facts = {name: TableFacts(name, _named_columns(workflow, name)) for name in names}
    catalog = build_catalog(workflow, facts, {}, {}, discovered=False)
    entries = {name: replace(entry, facts=TableFacts(name, ())) for name, entry in catalog.entries.items()}
    return replace(catalog, entries=entries)


def _table_name(workflow: Workflow, pattern: TablePattern) -> str:
    if not workflow.source.capabilities.has_schemas:
        return pattern.name
    return qualified(pattern.schema or _DEFAULT_SCHEMA, pattern.name)


def _named_columns(workflow: Workflow, table: str) -> tuple[Column, ...]:
    schemas = workflow.source.schemas
    names = [name for group in workflow.exclude_columns.all(table, schemas) for name in group]
    for keyspace in (workflow.source, workflow.target):
        try:
            rule = keyspace.sharding and keyspace.sharding.rule_for(table, keyspace.schemas | schemas)
        except TableError:
            continue  # Planning meets the same error, and gives it as the table's reason.
        if isinstance(rule, Sharded):
            names += rule.columns
    # Pruning asks only whether a type is the same on both sides.
    return tuple(Column(name, "bigint") for name in {name.lower(): name for name in names}.values())
