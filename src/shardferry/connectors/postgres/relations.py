"""The catalog's tables, each with its partitions and keys. It takes no lock on them, and so waits for no ALTER."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from shardferry.connectors.postgres.connection import Connection, parts_of
from shardferry.patterns import qualified

_TREES = """
WITH RECURSIVE tree (root, oid, link, descends) AS (
    SELECT c.oid, c.oid, '', NOT c.relispartition FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' {}
  UNION ALL
    SELECT t.root, c.oid, t.link || '/' || i.xmin, true
    FROM tree t JOIN pg_inherits i ON i.inhparent = t.oid JOIN pg_class c ON c.oid = i.inhrelid
    WHERE t.descends AND c.relispartition
)
SELECT t.root, n.nspname, c.relname, c.oid, quote_ident(n.nspname) || '.' || quote_ident(c.relname), c.relkind,
    c.relpersistence = 'p', c.relispartition, c.relhassubclass, c.relreplident, c.relfilenode || t.link,
    greatest(c.reltuples, 0)::bigint,
    (greatest(c.relpages, 0)::bigint + coalesce(toast.relpages, 0)) * current_setting('block_size')::int
FROM tree t JOIN pg_class c ON c.oid = t.oid JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_class toast ON toast.oid = c.reltoastrelid
ORDER BY t.link <> '', n.nspname, c.relname
"""
_NAMED = "AND (n.nspname, c.relname) IN (SELECT * FROM unnest(%s::name[], %s::name[]))"
_KEYS = """
SELECT i.indrelid, quote_ident(c.relname), array_agg(a.attname::text ORDER BY k.place),
    i.indisprimary, i.indisreplident, i.indimmediate
FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid, unnest(i.indkey::int2[]) WITH ORDINALITY AS k (attnum, place),
    pg_attribute a
WHERE i.indrelid = ANY (%s::oid[]) AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
    AND k.place <= i.indnkeyatts AND a.attrelid = i.indrelid AND a.attnum = k.attnum
GROUP BY i.indexrelid, c.relname, 1, 4, 5, 6 HAVING bool_and(a.attnotnull)
ORDER BY i.indisprimary DESC, i.indexrelid
"""


@dataclass(frozen=True)
class UniqueKey:
    """A unique index on NOT NULL columns."""

    sql_name: str
    columns: list[str]
    is_primary: bool
    is_identity: bool
    is_immediate: bool


@dataclass
class Relation:
    """One row of pg_class: a table, a view or a partition."""

    # With its schema, as the config names it.
    name: str
    oid: int
    # Quoted only where it must be, for statements that a user is to run.
    sql_name: str
    kind: str
    is_logged: bool
    is_partition: bool
    has_children: bool
    identity_kind: str
    # Changes when its rows are replaced, as by TRUNCATE, or when it is attached as a partition again.
    version: str
    rows: int
    bytes: int
    # The primary key first.
    keys: list[UniqueKey] = field(default_factory=list)
    # At every depth.
    partitions: list["Relation"] = field(default_factory=list)

    @property
    def members(self) -> list["Relation"]:
        return [self, *self.partitions]

    @property
    def leaves(self) -> list["Relation"]:
        """The members that hold rows."""
        return [member for member in self.members if member.kind != "p"]

    @property
    def identity(self) -> list[str] | None:
        """The columns of its replica identity. None means all. With [], a published table refuses UPDATE and DELETE."""
        if self.identity_kind == "f":
            return None
        for key in self.keys:
            if key.is_immediate and {"d": key.is_primary, "i": key.is_identity}.get(self.identity_kind):
                return key.columns
        return []


def load_relations(connection: Connection, names: Collection[str] | None = None) -> dict[str, Relation]:
    """Inside a snapshot. Without `names`, all of them."""
    if names is None:
        rows = connection.query(_TREES.format(""))
    else:
        parts = [parts_of(name) for name in names]
        rows = connection.query(_TREES.format(_NAMED), [part[0] for part in parts], [part[1] for part in parts])
    keys = defaultdict(list)
    for oid, *key in connection.query(_KEYS, [row[3] for row in rows]):
        keys[oid].append(UniqueKey(*key))
    found, roots = {}, {}
    for root, schema, name, *values in rows:
        relation = Relation(qualified(schema, name), *values)
        relation.keys = keys[relation.oid]
        if root == relation.oid:
            found[relation.name] = roots[root] = relation
        else:
            roots[root].partitions.append(relation)
    return found
