"""Tables as one workflow sees them: partitions as part of their parent, and only what the publication includes."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from shardferry.connectors.postgres.connection import Connection, quote, quote_table
from shardferry.connectors.postgres.notes import COMPOSITE, Notes
from shardferry.connectors.postgres.publication import Publication, Terms, creation_advice, listed_by
from shardferry.connectors.postgres.relations import Relation, load_relations
from shardferry.connectors.source import Listing
from shardferry.errors import TransientError
from shardferry.model.schema import Column, Table
from shardferry.model.workflow import Workflow

_KINDS = {"v": "a view", "m": "a materialized view", "f": "a foreign table"}
# Each column's type is followed through domains and arrays to that of its values.
_COLUMNS = """
WITH RECURSIVE typed (attrelid, attnum, depth, type, modifier, arrays, dimensions) AS (
    SELECT attrelid, attnum, 0, atttypid, atttypmod, 0, attndims::int FROM pg_attribute
    WHERE attrelid = ANY (%s::oid[]) AND attnum > 0 AND NOT attisdropped
  UNION ALL
    SELECT attrelid, attnum, depth + 1, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
        CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END, arrays + (typtype <> 'd')::int,
        greatest(dimensions, typndims)
    FROM typed JOIN pg_type t ON t.oid = type WHERE typtype = 'd' OR typoutput = 'array_out'::regproc
)
SELECT attrelid, attnum, attname, format_type(type, modifier),
    CASE WHEN arrays = 0 THEN '' WHEN arrays = 1 AND dimensions < 2 AND typdelim = ',' THEN '[]' ELSE '[][]' END,
    NOT attnotnull, attgenerated <> '',
    CASE WHEN typtype = 'e' THEN (SELECT json_object_agg(oid, enumlabel) FROM pg_enum WHERE enumtypid = type) END,
    (SELECT oid::text FROM pg_attrdef WHERE attgenerated <> '' AND (adrelid, adnum) = (attrelid, attnum)),
    attcollation, pg_attribute.xmin::text,
    CASE WHEN arrays = 0 AND typnamespace <> 'pg_catalog'::regnamespace THEN (
        SELECT json_object_agg(
            (ARRAY['<', '<=', '=', '>=', '>'])[amopstrategy],
            format('OPERATOR(%%s.%%s)', oprnamespace::regnamespace, oprname)
        )
        FROM pg_opclass JOIN pg_am am ON am.oid = opcmethod JOIN pg_amop ON amopfamily = opcfamily
            JOIN pg_operator o ON o.oid = amopopr
        WHERE amname = 'btree' AND opcdefault AND opcintype = type AND amoplefttype = type AND amoprighttype = type
    ) END,
    ARRAY(
        SELECT found[1]::int FROM pg_attrdef, regexp_matches(adbin::text, ':varattno ([0-9]+)', 'g') AS found
        WHERE attgenerated <> '' AND (adrelid, adnum) = (attrelid, attnum)
    )
FROM (SELECT DISTINCT ON (attrelid, attnum) * FROM typed ORDER BY attrelid, attnum, depth DESC) AS deepest
    JOIN pg_attribute USING (attrelid, attnum) JOIN pg_type t ON t.oid = type
ORDER BY attrelid, attnum
"""
# What the stored values of composite and range columns depend on. ALTER TYPE changes it, and writes no row.
# It follows each column down through domains, arrays, ranges, multiranges and the attributes of composite types.
# The names of attributes are left out, since no value shows them. `relnatts` counts the dropped ones too.
_MEANINGS = """
WITH RECURSIVE used (attrelid, attnum, type) AS (
    SELECT attrelid, attnum, atttypid FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    WHERE attrelid = ANY (%s::oid[]) AND attnum > 0 AND (typtype <> 'b' OR typelem <> 0)
  UNION
    SELECT used.attrelid, used.attnum, part.type FROM used JOIN pg_type t ON t.oid = used.type, LATERAL (
        VALUES (t.typbasetype), (t.typelem)
        UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
        UNION ALL SELECT a.atttypid FROM pg_attribute a WHERE a.attrelid = t.typrelid AND a.attnum > 0
    ) AS part (type)
    WHERE part.type <> 0
)
SELECT attrelid, attnum, e.oid::text, enumlabel::text FROM used JOIN pg_enum e ON enumtypid = type
UNION ALL
SELECT attrelid, attnum, %s || type, relnatts || ' ' || ARRAY(
    SELECT a.attnum FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT attisdropped ORDER BY 1
)::text
FROM used JOIN pg_type t ON t.oid = type JOIN pg_class c ON c.oid = typrelid
"""
_FILLS = """
SELECT attrelid, attname, array_to_string(attmissingval, '') FROM pg_attribute
WHERE attrelid = ANY (%s::oid[]) AND attnum > 0 AND atthasmissing AND NOT attisdropped
"""
# By table oid and column name: the value of the rows that are older than the column.
_Fills = dict[int, dict[str, str]]


@dataclass(frozen=True)
class Entry:
    """One table of the catalog."""

    relation: Relation
    table: Table
    # Why it cannot be replicated.
    obstacle: str | None

    def listing(self) -> Listing:
        leaves = self.relation.leaves
        rows, size = sum(leaf.rows for leaf in leaves), sum(leaf.bytes for leaf in leaves)
        return Listing(self.table.name, self.table.columns, rows, size, self.obstacle)


@dataclass(frozen=True)
class _Attribute:
    """One column, with the catalog details that go into its table's Notes."""

    number: int
    column: Column
    meanings: Mapping[str, str]
    collation: int
    version: str
    operators: dict[str, str] | None
    # For a generated column, the numbers of the columns that it is made from.
    inputs: list[int]


class Catalog:
    """A reader of table definitions. Use it inside a snapshot."""

    def __init__(self, connection: Connection, workflow: Workflow) -> None:
        self._connection, self._workflow = connection, workflow
        self._streams = workflow.mode == "stream"
        self._known: dict[str, Entry | None] = {}
        self._known_at = ""

    def entries(self, names: Collection[str]) -> dict[str, Entry]:
        """Those of the tables that exist. They are cached until any transaction on the server ends."""
        now = self._connection.value("SELECT pg_current_snapshot()::text")
        if now != self._known_at:
            self._known, self._known_at = {}, now
        if unknown := {*names} - self._known.keys():
            self._known |= dict.fromkeys(unknown) | self.load(unknown)
        return {name: entry for name in names if (entry := self._known[name])}

    def load(self, names: Collection[str] | None) -> dict[str, Entry]:
        """Read these tables. With None, list them all: that waits for no lock, but leaves row filters unfit for SQL."""
        relations = load_relations(self._connection, names)
        oids = [member.oid for relation in relations.values() for member in relation.members]
        publication = self._publication(oids, prints_filters=names is not None)
        attributes = self._attributes([relation.oid for relation in relations.values() if not relation.is_partition])
        fills: _Fills = defaultdict(dict)
        if self._streams:
            for oid, column, value in self._connection.query(_FILLS, oids):
                fills[oid][column] = value
        found = {}
        for name, relation in relations.items():
            obstacle = obstacle_of(relation, streams=self._streams) or (publication and publication.obstacle(relation))
            table = self._table(relation, attributes[relation.oid], publication, fills)
            found[name] = Entry(relation, table, obstacle or (None if table.columns else "it has no columns"))
        return found

    def _publication(self, oids: list[int], *, prints_filters: bool) -> Publication | None:
        """Its errors are transient, so that a follower survives while the user drops and recreates the publication."""
        workflow, endpoint = self._workflow, self._connection.endpoint
        if workflow.publication is None:
            return None
        publication = Publication.load(self._connection, workflow.publication, oids, prints_filters=prints_filters)
        if publication and (publication.publishes_all_writes or not self._streams):
            return publication
        sql_name = self._connection.value("SELECT quote_ident(%s)", workflow.publication)
        if publication:
            raise TransientError(
                f"{endpoint}: publication {workflow.publication} does not publish all of INSERT, UPDATE and DELETE",
                remedy=f"Run: ALTER PUBLICATION {sql_name} SET (publish = 'insert, update, delete, truncate');",
            )
        listed = listed_by(workflow, load_relations(self._connection))
        tables = [relation for relation in listed if not obstacle_of(relation, streams=True)]
        cause = f"{endpoint} has no publication {workflow.publication}"
        raise TransientError(cause, remedy=creation_advice(sql_name, tables))

    def _attributes(self, oids: list[int]) -> dict[int, list[_Attribute]]:
        found = defaultdict(list)
        nested = nested_meanings(self._connection, oids) if self._streams else {}
        rows = self._connection.query(_COLUMNS, oids)
        for oid, number, name, kind, brackets, nullable, generated, labels, expression, *rest in rows:
            meanings = (labels or {}) | ({f"column {number}": expression} if generated else {})
            meanings |= nested.get((oid, number), {})
            column = Column(name, kind + brackets, nullable, generated=generated)
            found[oid].append(_Attribute(number, column, meanings, *rest))
        return found

    def _table(
        self, relation: Relation, attributes: list[_Attribute], publication: Publication | None, fills: _Fills
    ) -> Table:
        terms = (publication and publication.terms.get(relation.oid)) or Terms("")
        generated_from = {
            each.column.name: [other.column.name for other in attributes if other.number in each.inputs]
            for each in attributes
            if each.inputs
        }
        attributes = [each for each in attributes if terms.columns is None or each.number in terms.columns]
        key = self._key(relation, [each.column for each in attributes])
        columns = tuple(_as_key(each.column) if each.column.name in key else each.column for each in attributes)
        collations = {str(each.number): each.collation for each in attributes if each.collation}
        operators = {a.column.name: a.operators for a in attributes if a.operators and a.column.name in key}
        notes = Notes(relation.kind == "p", terms.row_filter, collations, operators, generated_from)
        if self._streams:
            is_via_root = publication is not None and publication.is_via_root
            filled = {c.name: {fills[leaf.oid].get(c.name) for leaf in relation.leaves} for c in columns}
            notes = replace(
                notes,
                oid=relation.oid,
                numbers={each.column.name: each.number for each in attributes},
                members={str(member.oid): member.version for member in relation.members},
                published=terms.version,
                versions={str(each.number): each.version for each in attributes if is_via_root},
                meanings={what: meaning for each in attributes for what, meaning in each.meanings.items()},
                fills={c: found.pop() if len(found) == 1 else None for c, found in filled.items() if found - {None}},
            )
        parts = ", ".join(f"{quote(column.name)} {column.type}" for column in columns)
        definition = f"CREATE TABLE {quote_table(relation.name)} ({parts})"
        return Table(relation.name, columns, key, definition, notes=str(notes))

    def _key(self, relation: Relation, columns: list[Column]) -> tuple[str, ...]:
        """The first usable unique key. To stream, the WAL must give it for every change."""
        usable = {column.name for column in columns}
        if self._streams:
            usable -= {column.name for column in columns if column.generated}
            for leaf in relation.leaves:
                usable &= {*(leaf.identity or usable)}
        return next((tuple(key.columns) for key in relation.keys if {*key.columns} <= usable), ())


def nested_meanings(connection: Connection, tables: list[int]) -> dict[tuple[int, int], dict[str, str]]:
    """By table oid and column number: the attributes of each composite type in it, and each enum label."""
    found: dict[tuple[int, int], dict[str, str]] = defaultdict(dict)
    for table, column, what, meaning in connection.query(_MEANINGS, tables, COMPOSITE):
        found[table, column][what] = meaning
    return found


def obstacle_of(relation: Relation, *, streams: bool) -> str | None:
    if relation.kind in _KINDS:
        return f"it is {_KINDS[relation.kind]}"
    if relation.is_partition:
        return "it is a partition, and arrives as part of its parent"
    if not streams:
        return None
    for member in relation.members:
        if member.kind == "f" or not member.is_logged:
            which = "it" if member is relation else f"its partition {member.sql_name}"
            return f"{which} is {'foreign' if member.kind == 'f' else 'unlogged'}, so its changes are not in the WAL"
    return None


def _as_key(column: Column) -> Column:
    """Arrow cannot sort lists. So an array in a key is declared with two dimensions, which a lake stores as text."""
    return replace(column, type=column.type + "[]") if column.type.count("[]") == 1 else column
