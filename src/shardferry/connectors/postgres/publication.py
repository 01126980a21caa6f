"""What a publication says of each table, and the statement that would create one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from shardferry.connectors.postgres.connection import Connection
from shardferry.connectors.postgres.relations import Relation
from shardferry.model.workflow import Workflow

# The first version in which a publication can have row filters, column lists and whole schemas.
_FIRST_WITH_TERMS = 150_000
_TERMS = r"""
{}, prattrs::int2[],
ARRAY(SELECT found[1]::int FROM regexp_matches(prqual::text, ':varattno (\d+)', 'g') AS found)
"""
# A table's dependency on its schema is written anew when it moves, so a move out and back shows.
_BY_SCHEMA = """
SELECT d.objid, p.oid || '.' || d.xmin FROM pg_publication_namespace p JOIN pg_depend d ON d.refobjid = p.pnnspid
WHERE p.pnpubid = %s AND d.classid = 'pg_class'::regclass AND d.refclassid = 'pg_namespace'::regclass
    AND d.objid = ANY (%s::oid[])
"""


@dataclass(frozen=True)
class Terms:
    """How one table is published. Columns are given by number."""

    # Changes whenever the table may have been out of the publication, or in it on other terms.
    version: str
    row_filter: str | None = None
    columns: list[int] | None = None
    filter_columns: list[int] | None = None


@dataclass(frozen=True)
class Publication:
    """A publication, with its terms for some tables."""

    name: str
    publishes_all_writes: bool
    is_via_root: bool
    # By oid, for those of the tables asked about that are published, by name or through their schema.
    terms: Mapping[int, Terms]

    @classmethod
    def load(cls, connection: Connection, name: str, oids: list[int], *, prints_filters: bool = True) -> Self | None:
        """Printing a row filter waits for its table's lock. Without `prints_filters`, it only shows that one exists."""
        found = connection.query(
            "SELECT oid, oid || '.' || xmin, puballtables, pubinsert AND pubupdate AND pubdelete, pubviaroot"
            " FROM pg_publication WHERE pubname = %s",
            name,
        )
        if not found:
            return None
        [(oid, version, has_all_tables, publishes_all_writes, is_via_root)] = found
        if has_all_tables:
            return cls(name, publishes_all_writes, is_via_root, dict.fromkeys(oids, Terms(version)))
        has_terms = connection.version >= _FIRST_WITH_TERMS
        fields = _TERMS.format("pg_get_expr(prqual, prrelid)" if prints_filters else "prqual::text")
        # An entry is made anew whenever its filter or its columns change.
        listed = connection.query(
            f"SELECT prrelid, oid, {fields if has_terms else 'NULL'} FROM pg_publication_rel"
            " WHERE prpubid = %s AND prrelid = ANY (%s::oid[])",
            oid,
            oids,
        )
        terms = {table: Terms(f"{version}/{entry}", *rest) for table, entry, *rest in listed}
        # The server ignores the filter of a table whose whole schema is published.
        for table, entry in connection.query(_BY_SCHEMA, oid, oids) if has_terms else ():
            terms[table] = Terms(f"{version}/{entry}")
        return cls(name, publishes_all_writes, is_via_root, terms)

    def obstacle(self, relation: Relation) -> str | None:
        """Why the table cannot be replicated through it."""
        own = [self.terms[each.oid] for each in relation.partitions if each.oid in self.terms]
        if relation.oid not in self.terms:
            hint = ", which must name it and not its partitions" if own else ""
            return f"it is not in publication {self.name}{hint}"
        if not self.is_via_root and any(terms.row_filter or terms.columns for terms in own):
            return f"publication {self.name} filters its partitions apart: set publish_via_partition_root on it"
        return None


def listed_by(workflow: Workflow, relations: Mapping[str, Relation]) -> list[Relation]:
    """The tables that the config's lists ask for."""
    schemas = workflow.source.schemas
    return [
        relation
        for name, relation in relations.items()
        if relation.kind in "rp"
        and not relation.is_partition
        and any(pattern.matches(name, schemas) for pattern in workflow.include)
        and not any(pattern.matches(name, schemas) for pattern in workflow.ignore)
    ]


def lacking_identity(relation: Relation) -> list[Relation]:
    return [leaf for leaf in relation.leaves if leaf.identity == []]


def as_entry(relation: Relation) -> str:
    """Without ONLY, the tables that inherit from it would be published too, with or without an identity."""
    return f"ONLY {relation.sql_name}" if relation.kind == "r" and relation.has_children else relation.sql_name


def creation_advice(sql_name: str, tables: list[Relation]) -> str:
    """It never advises publishing a table whose UPDATE and DELETE would then fail."""
    unfit = [table.name for table in tables if lacking_identity(table)]
    entries = ", ".join(as_entry(table) for table in tables if not lacking_identity(table))
    statement = f"CREATE PUBLICATION {sql_name}" + (f" FOR TABLE {entries}" if entries else "")
    caution = f"Left out, since they have no replica identity and publishing breaks their updates: {', '.join(unfit)}. "
    advice = f"As the tables' owner, run: {statement} WITH (publish_via_partition_root = true);"
    return caution + advice if unfit else advice
