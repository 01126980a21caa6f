"""The tables that the benchmarks move, and a checksum of their rows that MySQL and Arrow can each work out."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable

# The number of rows, and the sum of a CRC-32 of each. Those of shards add up.
Checksum = tuple[int, int]


@dataclass(frozen=True)
class Shape:
    """A table named `orders`, with an index on `customer_id`. `values` makes the row numbered `i`."""

    name: str
    definition: str
    values: str
    long_columns: tuple[str, ...] = ()

    @property
    def checksum_sql(self) -> str:
        # Delta writers differ in their types for money and time.
        values = ["id, customer_id, status, CAST(total * 100 AS SIGNED), items, email, IFNULL(note, '-')"]
        values += ["TIMESTAMPDIFF(MICROSECOND, '1970-01-01', created_at)", *self.long_columns]
        return f"SELECT COUNT(*), IFNULL(SUM(CRC32(CONCAT_WS('|', {', '.join(values)}))), 0) FROM orders"

    def lake_checksum(self, folder: Path) -> Checksum:
        return self.arrow_checksum(pa.RecordBatchReader.from_stream(DeltaTable(folder).scan()))

    def arrow_checksum(self, batches: Iterable[pa.RecordBatch]) -> Checksum:
        return total((rows.num_rows, sum(map(zlib.crc32, self._lines(rows)))) for rows in batches)

    def _lines(self, rows: pa.RecordBatch) -> list[bytes]:
        columns = {name: rows[name] for name in ("id", "customer_id", "status", "total", "items", "email", "note")}
        columns["total"] = pc.round(pc.multiply(rows["total"].cast(pa.float64()), 100)).cast(pa.int64())
        columns["created_at"] = rows["created_at"].cast(pa.int64())
        columns |= {name: rows[name] for name in self.long_columns}
        text = {name: column.cast(pa.string()).fill_null("-") for name, column in columns.items()}
        if "details" in text:
            text["details"] = pa.array(map(_as_mysql_prints, text["details"].to_pylist()), pa.string())
        return pc.binary_join_element_wise(*text.values(), "|").cast(pa.binary()).to_pylist()


def _as_mysql_prints(document: str) -> str:
    """Some writers respace JSON, and reorder its keys."""
    ordered = json.loads(document, object_pairs_hook=lambda pairs: dict(sorted(pairs, key=lambda p: (len(p[0]), p[0]))))
    return json.dumps(ordered)


def total(checksums: Iterable[Checksum]) -> Checksum:
    counts, sums = zip((0, 0), *checksums)
    return int(sum(counts)), int(sum(sums))


NARROW = Shape(
    "narrow",
    "id BIGINT PRIMARY KEY, customer_id BIGINT NOT NULL, status ENUM('new','paid','sent','void') NOT NULL,"
    " total DECIMAL(12,2) NOT NULL, items INT NOT NULL, email VARCHAR(100) NOT NULL, note VARCHAR(200),"
    " created_at DATETIME(6) NOT NULL",
    "i, CRC32(i) % 100000, 1 + i % 4, CRC32(i) % 100000 / 100, 1 + i % 9,"
    " CONCAT('customer', CRC32(i) % 100000, '@example.com'), IF(i % 5, CONCAT('ref ', MD5(i)), NULL),"
    " '2024-01-01' + INTERVAL i * 1000003 MICROSECOND",
)
# The text has line breaks and quotes, which every loader must escape.
WIDE = Shape(
    "wide",
    f"{NARROW.definition}, body TEXT NOT NULL, details JSON NOT NULL",
    f"""{NARROW.values},
    REPEAT(CONCAT('Lieferung für "', MD5(i), '": ', TO_BASE64(UNHEX(SHA2(i, 512))), ' ', SHA2(-i, 256), '\\n'),
      4 + i % 9),
    JSON_OBJECT('order', i, 'gift', i % 7 = 0, 'tags', JSON_ARRAY('web', MD5(-i), i % 31), 'trace', SHA2(i, 512),
      'address', JSON_OBJECT('street', CONCAT(i % 997, ' Long Lane'), 'zip', CRC32(i) % 100000, 'hint', SHA1(i)),
      'lines', JSON_ARRAY(JSON_OBJECT('sku', MD5(i + 1), 'n', i % 5), JSON_OBJECT('sku', MD5(i + 2), 'n', i % 3)))""",
    ("body", "details"),
)
