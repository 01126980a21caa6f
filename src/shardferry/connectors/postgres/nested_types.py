"""What the stored values of composite and range columns depend on. ALTER TYPE changes it, and writes no row."""

from collections import defaultdict
from collections.abc import Sequence

from shardferry.connectors.postgres.connection import Connection

# The prefix of a composite type's entry among a table's meanings.
COMPOSITE = "type "
# From each column down through domains, arrays, ranges, multiranges and the attributes of composite types.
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


def nested_meanings(connection: Connection, tables: Sequence[int]) -> dict[tuple[int, int], dict[str, str]]:
    """By table oid and column number: the attributes of each composite type in it, and each enum label."""
    found: dict[tuple[int, int], dict[str, str]] = defaultdict(dict)
    for table, column, what, meaning in connection.query(_MEANINGS, list(tables), COMPOSITE):
        found[table, column][what] = meaning
    return found
